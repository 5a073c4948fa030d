import subprocess
import sys
from datetime import date

import pytest

from burstspark.errors import InputError
from burstspark.ingest.side_files import parse_dates, read_csv_records, read_lines, read_tag_names

ROWS = [
    {"tag": "café, bar", "start": "2024-03-01", "end": "2024-03-02"},
    {"tag": "b", "start": "", "end": ""},
]


@pytest.mark.parametrize(
    "content",
    [
        'tag,start,end\n"café, bar",2024-03-01,2024-03-02\nb,,\n',
        'Tag, Start, End\r"café, bar", 2024-03-01, 2024-03-02\rb',
        "\ufeffsep=;\r\nTitle\r\n\r\nEND;start;tag;\r\n2024-03-02;2024-03-01;café, bar;\r\n;;b;\r\n;;;\r\n",
        "tag\tstart\tend\ncafé, bar\t2024-03-01\t2024-03-02\n\nb\t\t\n",
    ],
)
def test_csv_dialects_give_the_same_records(tmp_path, content):
    (tmp_path / "t").write_bytes(content.encode())
    assert read_csv_records(str(tmp_path / "t"), ["tag", "start", "end"]) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tag,from\na,b\n", "no column named start; it has tag, from"),
        (b"", "it has nothing"),
        (b"tag,start,tag\n", "two columns named tag"),
        (b"tag,start\na,b,c\n", "more cells than columns"),
        (b'tag,start\n"a,b\nc,d\n', "not closed"),
        (b"tag,start\ncaf\xe9,b\n", "--encoding"),
    ],
)
def test_bad_tables(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_csv_records(str(tmp_path / "t"), ["tag", "start"])


def test_lines_and_tag_names(tmp_path):
    path = tmp_path / "t"
    path.write_bytes(" 1\tzoë \r\n\r\n2\tb\r\n".encode("utf-16"))
    assert read_lines(str(path), "utf-16") == ["1\tzoë", "2\tb"]
    assert read_tag_names(str(path), "utf-16") == {"1": "zoë", "2": "b"}
    with pytest.raises(InputError, match="unknown encoding"):
        read_lines(str(path), "klingon")
    with pytest.raises(InputError, match="does not exist"):
        read_lines(str(tmp_path / "missing"))


def test_dates_of_spreadsheets():
    assert parse_dates(["45352", "1-Mar-24", "20240301"], "labels") == [date(2024, 3, 1)] * 3
    with pytest.raises(InputError, match="labels: '2024-02-30' is not a date"):
        parse_dates(["2024-02-30"], "labels")


def test_side_files_do_not_import_pyspark():
    script = (
        "import sys, burstspark.text.stop_words, burstspark.ingest.files; sys.exit('pyspark' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
