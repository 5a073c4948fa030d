"""Input, side files, checkpoints and results on a real S3-compatible server, with keys for one prefix only."""

import json
from contextlib import suppress

import pytest
from pyarrow import fs

from burstspark.errors import InputError
from burstspark.storage.path import StoragePath
from burstspark.storage.reader import ResultReader
from burstspark.storage.writer import open_result_writer
from tests.integration import results
from tests.integration.processes import (
    S3_PORT,
    SUBPROCESS_ENVIRONMENT,
    ManagedProcess,
    allocate_port,
    require_build_artifact,
)
from tests.integration.results import BURSTSPARK_COMMAND, assert_no_extra_files, assert_results_equal
from tests.integration.standalone import INSTALLED_PYTHON_OPTIONS, start_standalone_cluster

pytestmark = pytest.mark.slow
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}  # the workers have none
ADMIN_CREDENTIALS = {"access_key": "owner", "secret_key": "not-a-secret-either"}
S3A_PROPERTIES = {
    "endpoint": SUBPROCESS_ENVIRONMENT["AWS_ENDPOINT_URL"],
    "endpoint.region": SUBPROCESS_ENVIRONMENT["AWS_REGION"],
    "path.style.access": "true",
    "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
}
CONNECTOR_PACKAGE = "org.apache.hadoop:hadoop-aws:3.5.0"


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    """Run a command on a standalone cluster."""
    options = [
        *("--packages", CONNECTOR_PACKAGE),
        *("--exclude-packages", "org.wildfly.openssl:wildfly-openssl"),  # the server uses plain HTTP
        *(f"--conf=spark.hadoop.fs.s3a.{name}={value}" for name, value in S3A_PROPERTIES.items()),
        *INSTALLED_PYTHON_OPTIONS,
    ]
    with start_standalone_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield lambda directory, arguments: cluster.submit(
            directory, arguments, *options, **CREDENTIALS
        ).wait_for_exit()


@pytest.fixture(scope="module")
def bucket(reference, tmp_path_factory):
    """The one prefix that `CREDENTIALS` may access."""
    directory = tmp_path_factory.mktemp("s3")
    roles = [
        (ADMIN_CREDENTIALS, ["Admin"]),
        (CREDENTIALS, [f"{action}:bucket/team/*" for action in ("Read", "Write", "List")]),
    ]
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": secret}], "actions": actions}
        for (name, secret), actions in ((keys.values(), actions) for keys, actions in roles)
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = ["master.port", "volume.port", "filer.port"]
    flags = {
        **{name: allocate_port() for name in [*ports, *(f"{name}.grpc" for name in [*ports, "s3.port"])]},
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
        "dir": directory,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 50,
        "volume.minFreeSpace": "100MiB",
        "s3": "true",
        "s3.port": S3_PORT,
        "s3.port.iceberg": 0,
        "s3.config": directory / "s3.json",
    }
    command = [
        require_build_artifact(".tools/seaweedfs/bin/weed"),
        "server",
        *(f"-{name}={flag_value}" for name, flag_value in flags.items()),
    ]
    with ManagedProcess(command, directory) as server, pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in (SUBPROCESS_ENVIRONMENT | CREDENTIALS).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        s3 = fs.S3FileSystem(
            endpoint_override=S3A_PROPERTIES["endpoint"], allow_bucket_creation=True, **ADMIN_CREDENTIALS
        )

        def try_upload_inputs():
            with suppress(OSError):
                s3.create_dir("bucket")
                fs.copy_files(str(reference.posts), "bucket/team/posts", destination_filesystem=s3)
                fs.copy_files(
                    str(reference.side_input_directory), "bucket/team/side", destination_filesystem=s3
                )
                return True

        server.wait_until(try_upload_inputs)
        assert server.is_loopback_only()
        yield "s3a://bucket/team"


@pytest.mark.matrix
def test_topics_and_an_update_equal_the_local_results(submit, bucket, reference, tmp_path):
    output_directory, checkpoints = f"{bucket}/{tmp_path.name}", f"{bucket}/checkpoints"
    submit(
        tmp_path,
        [*results.build_topics_command(f"{bucket}/posts", output_directory), "--checkpoint-dir", checkpoints],
    )
    assert_results_equal(output_directory, reference.topics)
    assert not [
        entry for entry in StoragePath.from_path(checkpoints).list_entries(recursive=True) if entry.is_file
    ]
    submit(tmp_path, results.build_update_command(output_directory, f"{bucket}/posts"))
    assert_results_equal(output_directory, reference.updated)
    assert_no_extra_files(output_directory)


@pytest.mark.matrix
def test_tags_with_local_and_remote_side_files_equals_the_local_result(submit, bucket, reference, tmp_path):
    output_directory = f"{bucket}/{tmp_path.name}".replace("s3a:", "s3:")
    arguments = results.build_tags_command(
        f"{bucket}/side/bookmarks", output_directory, reference.side_input_directory
    )
    submit(tmp_path, [*arguments, "--labels", f"{bucket}/side/labels.csv"])
    assert_results_equal(output_directory, reference.tags)
    assert_no_extra_files(output_directory)


def publish_copy(writer, source):
    result = ResultReader.open(source)
    parts = writer.import_parts(result, result.manifest.parts)
    return writer.publish(result.manifest.replace_fields(parts=parts), result.read_sidecar_files())


def test_prefix_scoped_credentials_can_write_copy_and_show_a_result(bucket, reference, tmp_path):
    first, second = StoragePath.from_path(f"{bucket}/first"), StoragePath.from_path(f"{bucket}/second")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        first.filesystem.create_dir(first.filesystem_path)
    for directory, source in ((first, reference.tags), (first, reference.topics), (second, first)):
        with open_result_writer(directory) as writer:
            (writer.checkpoint_directory / "corpus" / "block").write_bytes(b"")
            publish_copy(writer, source)
        assert_no_extra_files(directory)
    outputs = [
        ManagedProcess([*BURSTSPARK_COMMAND, "show", result, "--format", "json"], tmp_path, **CREDENTIALS)
        .wait_for_exit()
        .stdout
        for result in (reference.topics, first, str(second).replace("s3a:", "s3:"))
    ]
    assert outputs[0] == outputs[1] == outputs[2]


def test_of_two_runs_into_one_directory_only_the_later_commits(bucket, reference):
    directory = StoragePath.from_path(f"{bucket}/contested")
    with open_result_writer(directory) as earlier:
        with open_result_writer(directory) as later:
            publish_copy(later, reference.tags)
        with pytest.raises(InputError, match="another run has taken over"):
            publish_copy(earlier, reference.topics)
    assert_results_equal(directory, reference.tags)
    assert_no_extra_files(directory)


def test_a_wrong_secret_key_gives_a_one_line_error(bucket, tmp_path):
    keys = CREDENTIALS | {"AWS_SECRET_ACCESS_KEY": "mistyped"}
    job = ManagedProcess([*BURSTSPARK_COMMAND, "show", f"{bucket}/topics"], tmp_path, **keys).wait_for_exit(2)
    [line] = job.stderr.splitlines()
    assert line.startswith(f"burstspark: cannot reach {bucket}/topics")
