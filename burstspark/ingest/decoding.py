"""Opening a file as text: decompression by magic bytes, decoding, and workbook-to-CSV conversion."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook

from burstspark.errors import InputError
from burstspark.ingest.problems import FatalParseError
from burstspark.storage.path import StoragePath

# Reddit's dumps are compressed with --long=31.
_ZSTD_OPTIONS = {int(zstd.DecompressionParameter.window_log_max): 31}
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: zstd.open(stream, options=_ZSTD_OPTIONS),
}
_WORKBOOK_MAGIC_BYTES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CORRUPT_FILE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_EXCEL_PRECISION_DIGITS = 15  # Excel rounds a longer number


def get_codec_name(encoding: str) -> str:
    try:
        b"\0\0\0\0".decode(encoding)
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}: use a name like utf-8, cp1252 or utf-16") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@contextmanager
def open_binary_stream(path: StoragePath) -> Iterator[io.BufferedReader]:
    try:
        with path.filesystem.open_input_stream(path.filesystem_path, compression=None) as stream:
            yield io.BufferedReader(stream, 1 << 17)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except UnicodeError as error:
        content, offset = getattr(error, "object", b""), getattr(error, "start", 0)
        raise FatalParseError(
            "wrong_encoding", path, repr(content[max(offset - 20, 0) : offset + 20])[2:-1]
        ) from None
    except _CORRUPT_FILE_ERRORS as error:
        raise FatalParseError("broken_file", path, str(error)) from None


def open_text_stream(
    stream: io.BufferedReader, path: StoragePath, encoding: str, newline: str | None = None
) -> IO[str]:
    """Decompress and decode `stream`. `newline` is as in `io.TextIOWrapper`: None means universal newlines."""
    head = stream.peek(8)
    if head.startswith(_WORKBOOK_MAGIC_BYTES):
        return _convert_workbook_to_csv(stream.read(), path)
    decompressed = next(
        (decompress(stream) for magic, decompress in _DECOMPRESSORS.items() if head.startswith(magic)), stream
    )
    return io.TextIOWrapper(decompressed, get_codec_name(encoding), newline=newline)


def validate_text_head(head: str, path: StoragePath) -> str:
    """Return `head` without its byte-order mark. Reject NULs: UTF-16 without a mark decodes as valid UTF-8."""
    if "\0" in head[:2]:
        raise FatalParseError("wrong_encoding", path, repr(head[:20])[1:-1])
    return head.removeprefix("\ufeff")


def read_text_file(path: StoragePath, encoding: str) -> str:
    with open_binary_stream(path) as stream:
        return validate_text_head(open_text_stream(stream, path, encoding).read(), path)


def _convert_workbook_to_csv(content: bytes, path: StoragePath) -> IO[str]:
    """Concatenate the sheet with the most rows and every other sheet that has the same first row."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
            for name in workbook.sheet_names
        ]
    except CalamineError:
        raise InputError(
            f"{path} is a zip archive or a damaged workbook: extract it, or save it again"
        ) from None
    first_row = max(sheets, key=len)[:1]
    buffer = io.StringIO()
    rows = (row for sheet in sheets if sheet[:1] == first_row for row in sheet)
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows(map(_format_workbook_cell, row) for row in rows)
    buffer.seek(0)
    return buffer


def _format_workbook_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 10**_EXCEL_PRECISION_DIGITS else f"{cell:.14E}"
    return str(cell)
