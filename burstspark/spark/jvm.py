"""Starting Spark's JVM with captured output and private scratch directories, and diagnosing its failures.

Shuffle and cache files contain post text, and Spark creates its own directories with the umask's permissions.
"""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway

from burstspark.errors import InputError
from burstspark.spark import class_archive, jars
from burstspark.spark.properties import build_local_properties, is_local_master

_LOCAL_DIRS_VARIABLE, _LOCAL_DIR_PROPERTY = "SPARK_LOCAL_DIRS", "spark.local.dir"

JVM_EXIT_TIMEOUT_SECONDS = 30  # an exiting JVM first deletes its files
_jvm_start_lock = threading.Lock()


def create_scratch_properties() -> dict[str, str]:
    """Return `spark.local.dir` for a new session: private directories inside the configured ones."""
    if SparkContext._active_spark_context:
        return {}
    SparkContext._ensure_initialized()  # without the JVM, `SparkConf` does not see spark-submit's properties
    parents = SparkConf().get(_LOCAL_DIR_PROPERTY, tempfile.gettempdir())
    return {_LOCAL_DIR_PROPERTY: _create_private_directories(parents)}


def create_scratch_environment() -> dict[str, str]:
    """Return `SPARK_LOCAL_DIRS`, which overrides `spark.local.dir`, as private directories for a new JVM."""
    parents = os.environ.get(_LOCAL_DIRS_VARIABLE)
    return {_LOCAL_DIRS_VARIABLE: _create_private_directories(parents)} if parents else {}


def _create_private_directories(parents: str) -> str:
    """Create a directory with mode 700 in each of the comma-separated `parents`, to be deleted when Python exits."""
    directories = []
    for parent in parents.split(","):
        Path(parent).mkdir(parents=True, exist_ok=True)
        directories.append(tempfile.mkdtemp(prefix="burstspark-scratch-", dir=parent))
        atexit.register(shutil.rmtree, directories[-1], ignore_errors=True)
    return ",".join(directories)


def require_java() -> None:
    """Set `JAVA_HOME` to the Java that `make` or conda installed in this Python environment, or require another."""
    java_home = Path(sys.prefix, "lib", "jvm")
    if (java_home / "bin" / "java").exists():
        os.environ["JAVA_HOME"] = str(java_home)
    elif not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError("Spark needs Java 25: install it, or set JAVA_HOME")


def start_jvm(master: str, input_bytes: int, properties: Mapping[str, str]) -> None:
    """Start the JVM, or wait for the thread that is starting it. `properties` apply to all of its sessions."""
    with _jvm_start_lock:
        if SparkContext._gateway:
            return
        require_java()
        os.environ |= create_scratch_environment()
        if not is_local_master(master):
            _launch_gateway({"spark.master": master, **properties})
            return
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        os.environ["PYSPARK_PYTHON"] = sys.executable
        with class_archive.open_class_list() as class_list:
            java_options = [f"-XX:DumpLoadedClassList={class_list.name}"]
            defaults = build_local_properties(input_bytes, master, java_options)
            _launch_gateway({"spark.master": master, **defaults, **jars.use_cached_jars(properties)})
        class_archive.register_archive_refresh(SparkContext._jvm, class_list)


def _launch_gateway(properties: Mapping[str, str]) -> None:
    conf = SparkConf(loadDefaults=False).setAll(list(properties.items()))
    try:
        gateway = launch_gateway(conf, {"stdout": _get_jvm_log_file(), "stderr": _get_jvm_log_file()})
    except Exception as error:
        raise build_startup_error(error) from None
    SparkContext._ensure_initialized(gateway=gateway)


def build_startup_error(error: Exception) -> InputError:
    jars.check_jar_download(read_jvm_log())
    return InputError(f"Spark did not start: {find_failure_reason(error)}")


def find_failure_reason(error: Exception) -> str:
    """Return the first line that reports an error, from the JVM's log or else from `error`."""
    lines = [line.strip() for line in f"{read_jvm_log()}\n{error}".splitlines() if line.strip()]
    return next((line for line in lines if re.search("Exception|Error|fatal error", line)), lines[0])


@cache
def _get_jvm_log_file() -> IO[bytes]:
    return tempfile.TemporaryFile("a+b")


def read_jvm_log() -> str:
    """Return all output of the JVM that this process started."""
    _get_jvm_log_file().seek(0)
    return _get_jvm_log_file().read().decode(errors="replace")


def wait_for_jvm_exit() -> int | None:
    """Return the exit status of the JVM that this process started, or None if there is none or on timeout."""
    if process := getattr(SparkContext._gateway, "proc", None):
        with suppress(subprocess.TimeoutExpired):
            return int(process.wait(JVM_EXIT_TIMEOUT_SECONDS))
    return None
