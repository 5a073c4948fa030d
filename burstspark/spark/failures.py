"""Distinguishing memory or disk exhaustion from other failures."""

import re
import signal
from collections.abc import Iterator

OUT_OF_MEMORY_STATUS = 52  # the exit status of Spark's JVMs; see SparkExitCode
_KILLED_STATUSES = (-getattr(signal, "SIGKILL", 9), 137)  # as Python and as a shell report it

_REDUCE_MEMORY_ADVICE = "fewer cores with --master 'local[N]', or a smaller --driver-memory"


class ResourceExhaustedError(OSError):
    """Memory or disk ran out. The message is one line that names the setting."""


def diagnose_resource_exhaustion(log: str, jvm_status: int | None, *, is_local: bool) -> str | None:
    """Return a one-line message if `log` or `jvm_status` shows exhaustion. `jvm_status` is None while the JVM runs."""
    if "No space left on device" in log:
        return "No space left on device: make room at --out, or for Spark's own files name a disk in SPARK_LOCAL_DIRS"
    if "spark.driver.maxResultSize" in log:
        return "the driver was sent more than Spark allows: raise spark.driver.maxResultSize"
    if re.search(r"exceeding (physical )?memory limits|beyond the 'PHYSICAL' memory limit|OOMKilled", log):
        return "the cluster stopped an executor that ran out of memory: raise spark.executor.memoryOverhead"
    if jvm_status == OUT_OF_MEMORY_STATUS or re.search(r"OutOfMemoryError|exit(ed with)? code:? 52\b", log):
        in_executor = not is_local and jvm_status is None and "Lost task" in log
        return f"Spark ran out of memory: raise --{'executor' if in_executor else 'driver'}-memory"
    if jvm_status in _KILLED_STATUSES:
        advice = (
            f"allow more, or use {_REDUCE_MEMORY_ADVICE}" if is_local else "raise spark.driver.memoryOverhead"
        )
        return f"Spark's JVM was killed, as happens when the machine runs out of memory: {advice}"
    if re.search(r"Python worker exited unexpectedly|MemoryError\b", log):
        advice = (
            f"allow more, or use {_REDUCE_MEMORY_ADVICE}"
            if is_local
            else "raise spark.executor.memoryOverhead"
        )
        return f"a Python process stopped, as happens when it runs out of memory: {advice}"
    return None


def iter_error_messages(error: BaseException | None) -> Iterator[str]:
    """Yield the messages of `error` and its context chain. Cleanup after a JVM crash raises errors that mask it."""
    while error:
        try:
            yield f"{type(error).__name__}: {error}"
        except Exception:  # Py4J asks the JVM for the text of a Java exception
            yield type(error).__name__
        error = error.__context__
