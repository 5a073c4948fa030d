"""The generated rows in other file formats, and with data skew."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd


def _format_times(posts: pd.DataFrame) -> pd.DataFrame:
    return posts.assign(time=posts["time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))


def write_gzipped_json(posts: pd.DataFrame, directory: Path) -> Path:
    path, compression = directory / "posts.jsonl.gz", {"method": "gzip", "compresslevel": 1}
    _format_times(posts).to_json(path, orient="records", lines=True, compression=compression)
    return path


def write_formats(posts: pd.DataFrame, directory: Path) -> Iterator[tuple[str, Path]]:
    yield "one gzipped JSON Lines file", write_gzipped_json(posts, directory)
    posts = _format_times(posts)
    posts.to_csv(directory / "posts.csv", index=False)
    yield "CSV", directory / "posts.csv"
    (directory / "small").mkdir(exist_ok=True)
    lines = posts.to_json(orient="records", lines=True).splitlines(keepends=True)
    for index in range(30_000):
        (directory / "small" / f"{index}.json").write_text("".join(lines[index::30_000]))
    yield "30,000 JSON Lines files", directory / "small"


def add_skew(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One account has half the rows, one day has half, and one tag is on a third of the bookmarks."""
    rng, rows = np.random.default_rng(seed), rows.copy()
    rows.loc[rng.random(len(rows)) < 0.5, "user"] = "user0"
    day = rows["time"].median().floor("D")
    rows["time"] = rows["time"].where(
        rng.random(len(rows)) < 0.5, day + (rows["time"] - rows["time"].dt.floor("D"))
    )
    if "tags" in rows:
        rows["tags"] = [
            [*tags, "everything"] if row % 3 == 0 else tags for row, tags in enumerate(rows["tags"])
        ]
    return rows


def add_universal_followee(follows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([follows, pd.DataFrame({"follower": follows["follower"].unique(), "followee": "user0"})])


def shift_rows_back(rows: pd.DataFrame, copy_index: int, span: pd.Timedelta) -> pd.DataFrame:
    """Shift `rows` back by `copy_index * span`, with post ids or URLs that are unique to this copy."""
    name = "id" if "id" in rows else "url"
    return rows.assign(
        time=rows["time"] - copy_index * span, **{name: rows[name] + f"-{copy_index}" * bool(copy_index)}
    )
