"""The implementation of submit.sh: add the spark-submit options that a job needs, and never override the user's."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from burstspark import cli
from burstspark.errors import EmptyInputError, InputError, reject_credentials
from burstspark.ingest.files import CATALOG_PREFIX, list_input_files, sum_file_sizes
from burstspark.settings import SETTINGS_BY_JOB, Settings, TagSettings, resolve_settings
from burstspark.spark import failures, jars, jvm, kubernetes
from burstspark.spark.installation import SUBMIT_FLAGS, SparkInstallation
from burstspark.spark.jvm import create_scratch_environment
from burstspark.spark.properties import (
    SMALL_INPUT_BYTES,
    WORKER_PROPERTIES,
    build_local_properties,
    choose_local_master,
    is_local_master,
)
from burstspark.storage.path import StoragePath

SUBMIT_USAGE = "usage: submit.sh [spark-submit options] -- topics|tags|update|erase|label|stream ARGUMENTS..."
SUBMIT_COMMANDS = ("topics", "tags", "update", "erase", "label", "stream")  # each has a file in jobs/
SIDE_FILE_OPTIONS = (
    "exclude_users",
    "stop_words",
    "tag_names",
    "follows",
    "labels",
    "ranker",
    "users",
    "posts",
)
SIDE_FILE_DIRECTORY = "burstspark-files"


def submit_job(repository: Path, arguments: Sequence[str]) -> int:
    """Run a job of `repository` through spark-submit, and return its exit status."""
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    options, command = list(arguments[:separator_index]), list(arguments[separator_index + 1 :])
    if not command or command[0] not in SUBMIT_COMMANDS:
        raise InputError(SUBMIT_USAGE)
    notify_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    notify_parser.add_argument("--notify", action="append", default=[])
    notify, command = notify_parser.parse_known_args(command)
    if notify.notify:  # spark-submit logs its arguments, so addresses go through the environment
        os.environ["BURSTSPARK_NOTIFY"] = " ".join(notify.notify)
    for argument in command:
        reject_credentials(argument)
    option_defaults = argparse.Namespace(inputs=[], out=None, overwrite=False)  # not every command has these
    job = cli.build_parser().parse_args(command, option_defaults)
    values = cli.collect_setting_overrides(job)
    # `update` and `label` take a few settings of either job, and the rest from the result.
    job_name = (job.job or "topics") if job.command == "stream" else job.command
    settings = resolve_settings(SETTINGS_BY_JOB.get(job_name, TagSettings), values)
    values |= {name: path for name in ("users", "posts") if (path := getattr(job, name, None))}
    installation = SparkInstallation.find()
    properties = installation.resolve_properties(options)
    has_remote_driver = properties.get("spark.submit.deployMode") == "cluster"
    if has_remote_driver and job.command == "stream":
        raise InputError(
            "stream runs in client mode, where its rules and addresses are: remove --deploy-mode cluster"
        )
    jvm.require_java()

    defaults, appended = _build_required_properties(repository, properties, settings, job, has_remote_driver)
    with tempfile.TemporaryDirectory(prefix="burstspark-") as temp_directory:
        if has_remote_driver:
            archive = Path(temp_directory, "files.zip")
            if packed_paths := _pack_side_files(values, archive):
                appended.append(("spark.archives", f"{archive.as_uri()}#{SIDE_FILE_DIRECTORY}"))
            command = _build_remote_command(job, values | packed_paths)
        options += _build_extra_options(properties, defaults, appended)
        application = str(repository / "jobs" / f"{job.command}.py")
        # A remote driver logs its progress on the cluster, so Spark's log cannot obscure it here.
        is_quiet = not (
            has_remote_driver
            or _has_custom_logging(installation, properties)
            or {"-v", "--verbose"} & {*options}
        )
        status = _run_spark_submit(
            [installation.submit_program, *options, application, *command[1:]],
            repository / "conf" / "log4j2.properties" if is_quiet else None,
            _get_output_path(job),
            is_local=is_local_master(defaults["spark.master"]),
        )
    if status:
        return status
    if failure := kubernetes.find_driver_failure(
        [installation.submit_program, *options], defaults | properties
    ):
        print(f"burstspark: {failure}", file=sys.stderr)
        return 1
    print(_get_output_path(job))
    return 0


def _get_output_path(job: argparse.Namespace) -> StoragePath:
    """Return the path that the command prints on success."""
    directory = StoragePath.from_path(job.out or job.result)
    return directory if job.command == "label" else directory / "report.html"


def _build_required_properties(
    repository: Path,
    properties: Mapping[str, str],
    settings: Settings,
    job: argparse.Namespace,
    has_remote_driver: bool,
) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Return default properties, and entries to append to the list-valued properties."""
    master = properties.get("spark.master") or settings.master or choose_local_master()
    defaults = {"spark.master": master, "spark.app.name": f"burstspark {job.command}"}
    appended: list[tuple[str, str]] = []
    driver_python = sys.executable
    if is_local_master(master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        defaults |= build_local_properties(_measure_input_bytes(job, settings), master)
        defaults["spark.pyspark.python"] = sys.executable
    elif "spark.pyspark.python" not in properties:
        make_command = ["make", "--silent", "--directory", str(repository), "environment"]
        if subprocess.run(make_command, stdout=sys.stderr).returncode:
            raise InputError(
                "`make environment` failed: fix that, or name the executors' spark.pyspark.python"
            )
        archive = repository / "dist" / "burstspark-spark4.3.tar.gz"
        appended.append(("spark.archives", f"{archive.as_uri()}#environment"))
        defaults |= {"spark.pyspark.python": "./environment/bin/python", **WORKER_PROPERTIES}
        driver_python = str(repository / "build" / "spark4.3" / "bin" / "python")  # the archive, unpacked
    if settings.driver_memory:
        defaults["spark.driver.memory"] = settings.driver_memory
    if kubernetes.has_awaited_driver_pod({**defaults, **properties}):
        defaults[kubernetes.POD_NAME_PROPERTY] = kubernetes.generate_pod_name(job.command)
    if not has_remote_driver:
        defaults["spark.pyspark.driver.python"] = driver_python

    has_jar = any("graphframes" in properties.get(name, "") for name in ("spark.jars", "spark.jars.packages"))
    if isinstance(settings, TagSettings) and settings.follows and not has_jar:
        appended += jars.build_graphframes_properties(settings.graphframes_jars).items()
    if getattr(job, "source", "").startswith(jars.KAFKA_PREFIX) and "kafka" not in str(properties.values()):
        appended.append(("spark.jars.packages", jars.KAFKA_PACKAGE))
    return defaults, appended


def _measure_input_bytes(job: argparse.Namespace, settings: Settings) -> int:
    """Return 0 for empty input: the job decides whether that is an error."""
    if job.command == "stream":
        return SMALL_INPUT_BYTES
    try:
        return sum_file_sizes(list_input_files(job.inputs, settings))
    except EmptyInputError:
        return 0


def _build_extra_options(
    properties: Mapping[str, str], defaults: Mapping[str, str], appended: Sequence[tuple[str, str]]
) -> list[str]:
    """Return the options to append to the user's. The last of a repeated option wins, so lists are restated in full."""
    added = {name: value for name, value in defaults.items() if name not in properties}
    for name, entry in appended:
        added[name] = ",".join(filter(None, [added.get(name, properties.get(name)), entry]))
    pairs = (
        (SUBMIT_FLAGS[key], value) if key in SUBMIT_FLAGS else ("--conf", f"{key}={value}")
        for key, value in added.items()
    )
    return [argument for pair in pairs for argument in pair]


def _pack_side_files(values: Mapping[str, Any], archive: Path) -> dict[str, str]:
    """Zip the local side files into `archive`, and return their paths on a driver where Spark has unpacked it."""
    paths = {}
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as zip_file:
        for name in SIDE_FILE_OPTIONS:
            path = str(values.get(name) or "")
            if (
                not path
                or path.startswith(CATALOG_PREFIX)
                or not (source := StoragePath.from_path(path)).is_local
            ):
                continue
            if source.get_info().is_file:
                zip_file.write(source.key, f"{name}/{source.name}")
                paths[name] = f"{SIDE_FILE_DIRECTORY}/{name}/{source.name}"
            else:
                files = list_input_files([source.key], TagSettings())
                if any(file.table_format for file in files):  # a table is read from its original path
                    paths[name] = source.key
                    continue
                for index, file in enumerate(files):
                    zip_file.write(file.path.key, f"{name}/{index}-{file.path.name}")
                paths[name] = f"{SIDE_FILE_DIRECTORY}/{name}"
    return paths


def _build_remote_command(job: argparse.Namespace, values: Mapping[str, Any]) -> list[str]:
    """Build the job's command for a driver that has neither the settings file nor this working directory."""
    directories = {
        name: StoragePath.from_path(values[name])
        for name in ("previous", "checkpoint_dir")
        if values.get(name)
    }
    settings = {**values, **directories, **({"out": StoragePath.from_path(job.out)} if job.out else {})}
    settings.pop("graphframes_jars", None)  # Spark itself ships those
    formatted = {
        name: str(value).lower() if isinstance(value, bool) else value for name, value in settings.items()
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in formatted.items()]
    result = [str(StoragePath.from_path(job.result))] if "result" in job else []
    inputs = [
        path if path.startswith(CATALOG_PREFIX) else str(StoragePath.from_path(path)) for path in job.inputs
    ]
    return [job.command, *result, *inputs, *flags, *["--overwrite"] * job.overwrite]


def _has_custom_logging(installation: SparkInstallation, properties: Mapping[str, str]) -> bool:
    java_options = properties.get("spark.driver.extraJavaOptions", "")
    java_options += os.environ.get("SPARK_SUBMIT_OPTS", "")
    return (
        "log4j" in java_options
        or "spark.log.level" in properties
        or (installation.conf_directory / "log4j2.properties").exists()
    )


def _run_spark_submit(
    command: list[str], log_config: Path | None, output_path: StoragePath, is_local: bool
) -> int:
    """Run spark-submit with its output on stderr, except the line `output_path`, which the caller prints."""
    environment = {**os.environ, **create_scratch_environment()}
    if log_config:
        java_options = environment.get("SPARK_SUBMIT_OPTS", "")
        environment["SPARK_SUBMIT_OPTS"] = f"{java_options} -Dlog4j2.configurationFile={log_config.as_uri()}"
    with tempfile.TemporaryFile("w+", errors="replace") as log_file:  # from the JVM and the jar resolver
        stderr = log_file if log_config else None
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, env=environment) as process:
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, lambda *_: _terminate_job(process))
            assert process.stdout
            output_tail = _forward_output(process.stdout, excluded_line=os.fsencode(str(output_path)))
        if process.returncode not in (0, 2) and not re.search(rb"^burstspark: ", output_tail, re.MULTILINE):
            log_file.seek(0)
            _report_submit_failure(
                log_file.read(), output_tail.decode(errors="replace"), process.returncode, is_local=is_local
            )
    return process.returncode if process.returncode in (0, 2) else 1


def _terminate_job(process: subprocess.Popen[bytes]) -> None:
    """A stream's Python driver finishes its micro-batch, which it could not do if its JVM were stopped first."""
    # Unlike `Process.children`, this skips a process that exits meanwhile, as Hadoop's shell commands do.
    for other in psutil.process_iter(["ppid", "cmdline"]):
        script = "".join((other.info["cmdline"] or [])[1:2])
        if other.info["ppid"] == process.pid and script.endswith("jobs/stream.py"):
            with suppress(psutil.NoSuchProcess):
                return other.terminate()
    return process.terminate()


def _forward_output(stream: IO[bytes], excluded_line: bytes) -> bytes:
    """Copy `stream` to stderr without `excluded_line` and the jar resolver's banner, and return its tail.

    spark-submit merges the driver's stdout and stderr into its own stdout, which is `stream`.
    """
    excluded_pattern = re.compile(
        rb"^(:: loading settings ::.*\n|" + re.escape(excluded_line) + rb"$\n?)", re.MULTILINE
    )
    output_tail = b""
    while chunk := os.read(stream.fileno(), 1 << 16):
        output_tail = output_tail[-(1 << 16) :] + chunk
        sys.stderr.buffer.write(excluded_pattern.sub(b"", chunk))
        sys.stderr.buffer.flush()
    return output_tail


def _report_submit_failure(jvm_log: str, output_tail: str, status: int, *, is_local: bool) -> None:
    """Print a diagnosis or else `jvm_log`: when the JVM crashes, the driver's own error message is lost."""
    jars.check_jar_download(jvm_log)
    message = failures.diagnose_resource_exhaustion(jvm_log + output_tail, status, is_local=is_local)
    sys.stderr.write(f"burstspark: {message}\n" if message else jvm_log)


if __name__ == "__main__":
    try:
        sys.exit(submit_job(Path(sys.argv[1]), sys.argv[2:]))
    except InputError as error:
        sys.exit(cli.report_input_error(error))
