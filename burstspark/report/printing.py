"""Print rows to stdout as a text table, CSV or JSON."""

import csv
import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

RowDict = dict[str, Any]

# Characters that a terminal interprets, except tab and line feed. Arrow also uses these patterns.
CONTROL_CHARACTER_PATTERN = "[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"
FORMULA_PREFIX_PATTERN = r"^\s*[=+\-@＝＋－＠]"
NEGATIVE_NUMBER_PATTERN = r"^-[0-9]+(\.[0-9]+)?$"  # has a formula prefix, but is safe
_NONPRINTABLE_PATTERN = re.compile(rf"(?:{CONTROL_CHARACTER_PATTERN}|[\t\n])+")


def sanitize_line(text: str) -> str:
    """Replace each run of control characters, tabs and line breaks with a space."""
    return _NONPRINTABLE_PATTERN.sub(" ", text)


def get_display_width(text: str) -> int:
    """The width in terminal columns. An East Asian wide character takes two."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) <= 1 else f"{value:.1f}"
    if isinstance(value, dict):
        return " ".join(f"{name}={_format_cell(part)}" for name, part in value.items() if part is not None)
    if isinstance(value, list):
        return (" | " if value and isinstance(value[0], dict) else ", ").join(map(_format_cell, value))
    return "" if value is None else sanitize_line(str(value))


def _escape_csv_cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = _format_cell(value)
    return (
        f"'{text}"
        if re.match(FORMULA_PREFIX_PATTERN, text) and not re.match(NEGATIVE_NUMBER_PATTERN, text)
        else text
    )


def write_escaped_csv(rows: Iterable[RowDict], column_names: list[str], stream: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(column_names)
    writer.writerows([_escape_csv_cell(row[name]) for name in column_names] for row in rows)


def escape_json_control_characters(text: str) -> str:
    """Escape DEL and the C1 controls, which JSON leaves unescaped and some terminals interpret."""
    return re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)


def print_table(batches: Iterable[Sequence[RowDict]], column_names: list[str]) -> None:
    """The first batch sets the column widths, so that printing can start before the last batch is read."""
    widths: list[int] = []
    for rows in batches:
        lines = [[_format_cell(row[name]) for name in column_names] for row in rows]
        if not widths:
            lines.insert(0, column_names)
            widths = [max(map(get_display_width, column)) for column in list(zip(*lines, strict=True))[:-1]]
            is_number = [any(isinstance(row[name], int | float) for row in rows) for name in column_names]
            widths.append(max(len(line[-1]) for line in lines) if is_number[-1] else 0)
        sys.stdout.writelines(
            "  ".join(map(_pad_cell, line, widths, is_number, strict=False)).rstrip() + "\n" for line in lines
        )


def _pad_cell(cell: str, width: int, is_number: bool) -> str:
    padding = " " * (width - get_display_width(cell)) if width else ""
    return padding + cell if is_number else cell + padding


def print_rows(rows: list[RowDict], output_format: str, column_names: list[str] | None = None) -> None:
    column_names = column_names or list(dict.fromkeys(name for row in rows for name in row))
    if output_format == "json":
        print(escape_json_control_characters(json.dumps(rows, ensure_ascii=False, indent=1)))
    elif output_format == "csv":
        write_escaped_csv(rows, column_names, sys.stdout)
    elif column_names:
        print_table([rows], column_names)
