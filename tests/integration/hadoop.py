"""Hadoop's mini cluster: HDFS, and YARN with one node whose containers are real processes, on loopback."""

import os
import re
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pyspark

from tests.integration.processes import REPOSITORY_ROOT, ManagedProcess, allocate_port, require_build_artifact
from tests.integration.standalone import FAST_JVM_OPTION

SPARK_JARS_DIRECTORY = Path(pyspark.__file__).with_name("jars")
ADDRESS_PROPERTIES = [
    *(
        f"yarn.resourcemanager.{name}address"
        for name in ("", "admin.", "scheduler.", "resource-tracker.", "webapp.")
    ),
    *(f"yarn.nodemanager.{name}address" for name in ("", "localizer.", "collector-service.", "webapp.")),
    *(f"dfs.datanode.{name}address" for name in ("", "http.", "ipc.")),
    "dfs.namenode.http-address",
]
HOST_PROPERTIES = [
    *(
        f"yarn.{name}.{key}"
        for name in ("resourcemanager", "nodemanager")
        for key in ("hostname", "bind-host")
    ),
    *(f"dfs.namenode.{name}-bind-host" for name in ("rpc", "servicerpc", "http")),
]
HADOOP_PROPERTIES = {
    "yarn.minicluster.fixed.ports": "true",
    "yarn.minicluster.use-rpc": "true",
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": 16384,
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,LANG,SPARK_LOCAL_IP,ARROW_LIBHDFS_DIR,LIBHDFS_OPTS",
    "yarn.scheduler.capacity.maximum-am-resource-percent": 1,
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": 100,
    "dfs.replication": 1,
}


class HadoopCluster(NamedTuple):
    hdfs_url: str
    daemons: ManagedProcess
    directory: Path
    client_environment: dict[str, str]  # variables that HDFS and YARN clients need

    def submit(self, job_directory, mode, arguments, *options):
        properties = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.executor.instances": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "10min",
            "spark.yarn.jars": f"local:{SPARK_JARS_DIRECTORY}/*",  # as if every node had Spark installed
            "spark.yarn.maxAppAttempts": 1,
            **{
                f"spark.{role}.extraJavaOptions": FAST_JVM_OPTION
                for role in ("driver", "executor", "yarn.am")
            },
        }
        conf_options = [f"--conf={name}={value}" for name, value in properties.items()]
        command = [
            REPOSITORY_ROOT / "submit.sh",
            "--master",
            "yarn",
            "--deploy-mode",
            mode,
            *conf_options,
            *options,
        ]
        return ManagedProcess([*command, "--", *arguments], job_directory, **self.client_environment)


@contextmanager
def start_hadoop_cluster(directory):
    tools = require_build_artifact(".tools/hadoop/libhdfs.so").parent
    java = Path(os.environ.get("JAVA_HOME") or Path(shutil.which("java")).resolve().parents[1])
    variables = {"JAVA_HOME": str(java), "ARROW_LIBHDFS_DIR": str(tools), "LIBHDFS_OPTS": FAST_JVM_OPTION}
    properties = {
        **{name: f"127.0.0.1:{allocate_port()}" for name in ADDRESS_PROPERTIES},
        **dict.fromkeys(HOST_PROPERTIES, "127.0.0.1"),
        **HADOOP_PROPERTIES,
    }
    command = [
        *(java / "bin" / "java", FAST_JVM_OPTION, "-Xmx1g", "--add-opens=java.base/java.lang=ALL-UNNAMED"),
        *(
            f"-Djava.io.tmpdir={directory}",
            "-cp",
            f"{tools}/*:{SPARK_JARS_DIRECTORY}/*",
            Path(__file__).with_name("MiniHadoop.java"),
        ),
        *(f"{name}={value}" for name, value in properties.items()),
    ]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory)  # each application unpacks gigabytes of Python environment
        daemons = stack.enter_context(ManagedProcess(command, directory, **variables))
        ready = daemons.wait_until(lambda: re.search(r"ready at (\S+)", daemons.stdout))
        assert daemons.is_loopback_only()
        conf_directory = directory / "conf"
        client_variables = {
            "HADOOP_CONF_DIR": str(conf_directory),
            "CLASSPATH": f"{conf_directory}:{SPARK_JARS_DIRECTORY}/*",
        }
        yield HadoopCluster(ready[1], daemons, directory, variables | client_variables)
