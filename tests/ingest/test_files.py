import pytest

from burstspark.errors import InputError
from burstspark.ingest.files import list_input_files
from burstspark.settings import TagSettings, TopicSettings


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("x")


def list_relative_paths(directory, *paths):
    files = list_input_files([str(directory / path) for path in paths], TopicSettings())
    return [file.path.key.removeprefix(f"{directory}/") for file in files]


def test_files_directories_and_globs(tmp_path):
    create_files(
        tmp_path, "a.csv", "b[1].csv", "d/e/c.csv", "d/f.json", "_SUCCESS", ".a.csv.crc", "_temporary/x.csv"
    )
    (tmp_path / "empty.csv").touch()
    assert list_relative_paths(tmp_path, ".", "a.csv") == ["a.csv", "b[1].csv", "d/e/c.csv", "d/f.json"]
    assert list_relative_paths(tmp_path, "b[1].csv") == ["b[1].csv"]
    assert list_relative_paths(tmp_path, "*/*.json") == ["d/f.json"]
    assert list_relative_paths(tmp_path, "**/*.csv") == ["a.csv", "b[1].csv", "d/e/c.csv"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("no", "does not exist"),
        ("*.json", "matches no files"),
        ("empty", "is empty"),
        ("_a.csv", "rename it"),
    ],
)
def test_a_path_without_readable_files_is_refused(tmp_path, path, message):
    create_files(tmp_path, "_a.csv")
    (tmp_path / "empty").touch()
    with pytest.raises(InputError, match=message):
        list_relative_paths(tmp_path, path)


def test_a_window_lists_only_its_partitions(tmp_path):
    create_files(tmp_path, *(f"dt=2024-03-0{day}/{day}" for day in range(1, 9)))

    def list_days(settings_class, since="2024-03-04"):
        files = list_input_files(
            [str(tmp_path)], settings_class(partition_column="dt", since=since, until="2024-03-06")
        )
        return [(int(file.path.name), file.is_history) for file in files]

    window = [(day, False) for day in (3, 4, 5, 6)]
    assert list_days(TopicSettings) == window
    assert list_days(TagSettings) == [(1, True), (2, True), *window]
    with pytest.raises(InputError, match="no dt= partition"):
        list_input_files([str(tmp_path)], TagSettings(partition_column="dt", since="2024-04-01"))


def test_a_table_is_one_input_and_never_its_parquet_files(tmp_path):
    create_files(
        tmp_path,
        "a.csv",
        "delta/_delta_log/0.json",
        "delta/day=1/a.parquet",
        "hudi/.hoodie/x",
        "hudi/a.parquet",
    )
    create_files(
        tmp_path, "ice/metadata/v1.metadata.json", "ice/metadata/version-hint.text", "ice/data/a.parquet"
    )
    files = list_input_files([str(tmp_path), "table:db.posts"], TopicSettings())
    assert [file.table_format for file in files] == ["", "delta", "hudi", "iceberg", "table:"]
    assert str(files[-1].path) == "table:db.posts"
    for part in ("delta/day=1", "delta/*/*.parquet", "delta/**", "ice/data", "hudi/a.parquet"):
        with pytest.raises(InputError, match=r"part of the \w+ table"):
            list_relative_paths(tmp_path, part)
    (tmp_path / "ice/metadata/version-hint.text").unlink()
    with pytest.raises(InputError, match="table:NAME"):
        list_relative_paths(tmp_path, "ice")
