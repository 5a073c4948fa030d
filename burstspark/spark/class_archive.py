"""Class-data sharing: an archive of Spark's parsed and verified classes, from which later JVMs start faster.

Each local run lists the classes that it loads. If the archive lacks many of them, it is rebuilt in the background
after the run. The JVM validates an archive against its own version and jars, and ignores one that does not match.

`-XX:+AutoCreateSharedArchive` keeps only the first run's classes, so a rejected first run would halve the gain.
"""

import atexit
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pyspark.find_spark_home import _find_spark_home

from burstspark.spark import machine

CLASS_ARCHIVE_FILE, CLASS_LIST_FILE = "classes.jsa", "classes.txt"
MAX_CLASS_ARCHIVES = 4  # about 200 MB each: one per recently used pair of Java and Spark installations
MAX_MISSING_CLASS_SHARE = 0.05  # below this share of new classes, a rebuild would save under 0.2 s per run
ARCHIVE_RETRY_SECONDS = 24 * 3600  # after an attempt that left no archive
_JAVA_OPTION_VARIABLES = (
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "SPARK_SUBMIT_OPTS",
    "PYSPARK_SUBMIT_ARGS",
)

# The archive is renamed only once it is complete and synced, so no JVM maps a partial file.
_BUILD_ARCHIVE_SCRIPT = (
    'tmp=$1 archive=$2; shift 2; nice -n 19 "$@" && sync "$tmp" && mv -f "$tmp" "$archive"; rm -f "$tmp"'
)


def get_class_archive_directory() -> Path:
    """Return the cache directory for this Java and Spark. Upgrading either changes the path."""
    java_home = os.environ.get("JAVA_HOME")
    java = Path(shutil.which("java", path=f"{java_home}/bin" if java_home else None) or "java").resolve()
    files = [java, Path(_find_spark_home(), "jars").resolve()]
    identity = [(str(file), int(file.stat().st_mtime)) for file in files if file.exists()]
    conf_paths = [os.environ.get(name) for name in ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "YARN_CONF_DIR")]
    key = hashlib.sha256(repr((identity, conf_paths)).encode()).hexdigest()[:16]
    return machine.get_cache_directory() / f"jvm-{key}"


def get_class_archive_options() -> list[str]:
    """Return the JVM options that load the archive, if it exists."""
    archive = get_class_archive_directory() / CLASS_ARCHIVE_FILE
    java_options = " ".join(os.environ.get(name, "") for name in _JAVA_OPTION_VARIABLES)
    # A JVM can crash when an agent or the flight recorder requests the source of a class that is only archived.
    if "agent" in java_options or "FlightRecord" in java_options or not os.access(archive, os.R_OK):
        return []
    return [f"-XX:SharedArchiveFile={archive}", "-Xlog:cds*=off"]


@contextmanager
def open_class_list() -> Iterator[IO[str]]:
    """Yield a file for a starting JVM's class list. It is then unlinked but stays open, so a kill leaves no file."""
    class_list = tempfile.NamedTemporaryFile("r", errors="replace", delete=False)  # noqa: SIM115
    try:
        yield class_list
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            Path(class_list.name).unlink()


def register_archive_refresh(jvm: Any, class_list: IO[str]) -> None:
    if os.name == "posix":
        java = Path(jvm.System.getProperty("java.home"), "bin", "java")
        atexit.register(
            refresh_class_archive,
            get_class_archive_directory(),
            java,
            jvm.System.getProperty("java.class.path"),
            class_list,
        )


def refresh_class_archive(
    directory: Path, java: Path, class_path: str, class_list: IO[str]
) -> subprocess.Popen[bytes] | None:
    """Start a background rebuild if `class_list` has enough new classes. The caller need not wait for it."""
    with suppress(OSError), class_list:  # with no writable cache, runs just start more slowly
        directories = [entry for entry in map(Path, class_path.split(os.pathsep)) if entry.is_dir()]
        if any(any(entry.iterdir()) for entry in directories):  # Java archives only a class path of jars
            return None
        directory.mkdir(0o700, parents=True, exist_ok=True)
        os.utime(directory)
        archived = _read_archived_classes(directory)
        classes = archived | _parse_class_list(class_list.read())
        if len(classes) <= len(archived) * (1 + MAX_MISSING_CLASS_SHARE):
            return None
        _remove_stale_archives(directory.parent)
        # Written first, so that runs which end during the rebuild do not start another.
        temp_file = directory / f"{os.getpid()}.part"
        temp_file.write_text("".join(classes))
        temp_file.replace(directory / CLASS_LIST_FILE)
        command = [str(java), "-Xshare:dump", "-XX:+UseSerialGC", "-cp", class_path]
        options = [
            f"-XX:SharedClassListFile={directory / CLASS_LIST_FILE}",
            f"-XX:SharedArchiveFile={temp_file}",
        ]
        arguments: list[str | Path] = [temp_file, directory / CLASS_ARCHIVE_FILE, *command, *options]
        return subprocess.Popen(
            ["/bin/sh", "-c", _BUILD_ARCHIVE_SCRIPT, "sh", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=directory,
            process_group=0,
        )
    return None


def _read_archived_classes(directory: Path) -> dict[str, None]:
    """Return the classes in the archive, or in the one that is being built."""
    file = directory / CLASS_LIST_FILE
    if not file.exists():
        return {}
    has_failed = (
        not (directory / CLASS_ARCHIVE_FILE).exists()
        and time.time() - file.stat().st_mtime > ARCHIVE_RETRY_SECONDS
    )
    return {} if has_failed else _parse_class_list(file.read_text())


def _parse_class_list(listing: str) -> dict[str, None]:
    """Return the complete lines of a JVM's class list, in order, without the data specific to that run."""
    lines = listing.split("\n")[:-1]
    portable = (line for line in lines if " source: " not in line and not line.startswith("@cp "))
    return dict.fromkeys(line.partition(" id: ")[0] + "\n" for line in portable)


def _remove_stale_archives(cache_directory: Path) -> None:
    directories = sorted(cache_directory.glob("jvm-*"), key=lambda path: path.stat().st_mtime)
    for stale in directories[:-MAX_CLASS_ARCHIVES]:
        shutil.rmtree(stale, ignore_errors=True)
    for temp_file in cache_directory.glob("jvm-*/*.part"):
        if time.time() - temp_file.stat().st_mtime > ARCHIVE_RETRY_SECONDS:
            temp_file.unlink()
