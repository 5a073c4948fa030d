"""A standalone Spark master with two workers, each a process of its own, on loopback."""

import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.integration.processes import REPOSITORY_ROOT, ManagedProcess, allocate_port, require_build_artifact

# Use the installed Python, to skip unpacking the environment, compiling kernels and per-worker imports.
INSTALLED_PYTHON_OPTIONS = (
    f"--conf=spark.pyspark.python={sys.executable}",
    "--conf=spark.python.daemon.module=burstspark.spark.daemon",
)
EXECUTOR_PATTERN = "CoarseGrainedExecutorBackend"
PYTHON_WORKER_PATTERN = "spark.daemon"  # matches burstspark.spark.daemon and pyspark.daemon
FAST_JVM_OPTION = "-XX:TieredStopAtLevel=1"  # several JVMs share few cores
UNWRITABLE_PATH = "/dev/null"  # root could write to a read-only directory


class StandaloneCluster(NamedTuple):
    spark_home: Path
    master_url: str
    workers: list[ManagedProcess]
    directory: Path

    def submit(self, job_directory, arguments, *options, **variables):
        properties = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.cores.max": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "10min",
            "spark.executor.extraJavaOptions": FAST_JVM_OPTION,
            "spark.driver.extraJavaOptions": FAST_JVM_OPTION,
        }
        conf_options = [arg for name, value in properties.items() for arg in ("--conf", f"{name}={value}")]
        command = [
            REPOSITORY_ROOT / "submit.sh",
            "--master",
            self.master_url,
            *conf_options,
            *options,
            "--",
            *arguments,
        ]
        return ManagedProcess(command, job_directory, SPARK_HOME=self.spark_home, **variables)

    def find_processes(self, pattern):
        return [process for worker in self.workers for process in worker.list_process_tree(pattern)]


@contextmanager
def start_standalone_cluster(directory):
    [home] = require_build_artifact(".venv").glob("lib/python3.??/site-packages/pyspark")
    port = allocate_port()
    url = f"spark://127.0.0.1:{port}"

    def start_daemon(name, main_class, *arguments):
        command = [
            home / "bin" / "spark-class",
            f"org.apache.spark.deploy.{main_class}",
            "--host",
            "127.0.0.1",
        ]
        return ManagedProcess(
            [*command, "--webui-port", allocate_port(), *arguments],
            directory / name,
            SPARK_HOME=home,
            SPARK_DAEMON_JAVA_OPTS=f"-Dspark.master.rest.enabled=false {FAST_JVM_OPTION}",
            SPARK_LOCAL_DIRS=directory / name / "local",
            HOME=UNWRITABLE_PATH,
        )

    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory)  # each application unpacks gigabytes of Python environment
        master = stack.enter_context(start_daemon("master", "master.Master", "--port", port))
        master.wait_until(lambda: "I have been elected leader" in master.stderr)
        workers = [
            stack.enter_context(
                start_daemon(
                    name, "worker.Worker", "--cores", 1, "--memory", "2g", "--work-dir", directory / name, url
                )
            )
            for name in ("first", "second")
        ]
        master.wait_until(lambda: master.stderr.count("Registering worker") >= 2)
        assert all(daemon.is_loopback_only() for daemon in (master, *workers))
        yield StandaloneCluster(home, url, workers, directory)
