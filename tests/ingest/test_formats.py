"""One corpus, written in every file format, gives identical rows."""

import bz2
import csv
import gzip
import io
import json
import lzma
from collections import Counter
from compression import zstd
from datetime import UTC, datetime
from email.utils import format_datetime
from html import escape

import pandas as pd
import pytest

from burstspark.ingest import scan
from burstspark.ingest.files import list_input_files
from burstspark.ingest.readers import read_posts
from burstspark.settings import TopicSettings
from burstspark.spark import session

POSTS = [
    ("1311853262681841664", "007", 1601605165, 'She said "hi", twice; a|b\\c'),
    ("0042", "1276232539510919168", 1604212200, "two\nlines, 日本語 🎉 \ufffd"),
    ("3", "zoë", 1604215800, "plain words"),
]
EXPECTED = Counter((i, user, time * 10**6, text, None, None) for i, user, time, text in POSTS)
HEADER = ["id", "user", "time", "text"]


def to_datetime(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def format_iso(seconds):
    return to_datetime(seconds).isoformat().replace("+00:00", ".000Z")


def format_twitter_time(seconds):
    return to_datetime(seconds).strftime("%a %b %d %H:%M:%S +0000 %Y")


def build_csv(header=HEADER, order=(0, 1, 2, 3), **dialect):
    buffer = io.StringIO()
    rows = [header, *((i, user, format_iso(time), text) for i, user, time, text in POSTS)]
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(
        [row[i] for i in order] for row in rows
    )
    return buffer.getvalue()


def build_records(
    make_record=lambda post_id, user, time, text: {"id": post_id, "user": user, "time": time, "text": text},
):
    return [make_record(*post) for post in POSTS]


def to_jsonl(items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def make_v1_tweet(post_id, user, time, text):
    retweeted = {"text": "cut…", "extended_tweet": {"full_text": text}}
    tweet = {
        "id": 1,
        "id_str": post_id,
        "user": {"id": 1, "id_str": user},
        "created_at": format_twitter_time(time),
    }
    return tweet | (
        {"text": "RT @a: cut…", "retweeted_status": retweeted} if post_id == "3" else {"full_text": text}
    )


def make_v2_tweet(post_id, user, time, text):
    tweet = {
        "id": post_id,
        "author_id": user,
        "created_at": format_iso(time),
        "text": "RT @a: cut…" if post_id == "3" else text,
    }
    return tweet | {
        "referenced_tweets": [{"type": "retweeted" if post_id == "3" else "quoted", "text": "plain words"}]
    }


def make_retweet_page():
    *tweets, retweet = build_records(make_v2_tweet)
    original = {"id": "9", "text": retweet["referenced_tweets"][0].pop("text")}
    retweet["referenced_tweets"][0]["id"] = "9"
    return {"data": [*tweets, retweet], "includes": {"tweets": [{"id": "8", "text": "another"}, original]}}


def make_mastodon_post(post_id, user, time, text):
    html = "<p>" + escape(text, quote=False).replace("words", '<a href="x">wo<span>rds</span></a>') + "</p>"
    return {
        "id": post_id,
        "account": {"id": "1", "acct": user},
        "created_at": format_iso(time),
        "content": html,
    }


def make_reddit_comment(post_id, user, time, text):
    return {
        "id": post_id,
        "author": user,
        "created_utc": str(time) if post_id == "3" else float(time),
        "body": text,
    }


def make_camel_case_post(post_id, user, time, text):
    return {"ID": post_id, "screenName": user, "createdAt": format_datetime(to_datetime(time)), "Text": text}


def compress_with_long_window(text):
    """Compress like Reddit's dumps: in streaming mode, so that the zstd frame requires the full 2 GiB window."""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(text.encode()) + compressor.flush()


def assert_corpus_copies(rows, copy_count):
    assert Counter((r.id, r.user, r.time, r.text, r.problem, r.raw) for r in rows) == Counter(
        dict.fromkeys(EXPECTED, copy_count)
    )


def test_delimited_files(reader):
    files = {
        "plain.csv": build_csv(),
        "packed.csv.gz": build_csv(),
        "no extension (copy) [2] {3}": build_csv(),
        "at 10:00.csv": build_csv(),
        "excel.CSV": "\ufeff"
        + build_csv(delimiter=";", lineterminator="\r\n", quoting=csv.QUOTE_ALL)
        + ";;;\r\n",
        "tabs.tsv": build_csv(
            ["Tweet ID", "Author", "Created At", "FULL_TEXT "], (3, 2, 0, 1), delimiter="\t"
        ),
        "pipes.txt": "Export für März\n\nrows|3\n" + build_csv(delimiter="|").replace("\n3|", "\n\n   \n3|"),
        "spark.csv": build_csv().replace("\\", "\\\\").replace('""', '\\"'),
        "bare.csv": "\ufeff" + build_csv().partition("\n")[2],
        "misnamed.csv": gzip.compress(build_csv().encode()),
        "packed.xz": lzma.compress(build_csv().encode()),
        "wide.csv": "".join(f"column number {n}," for n in range(5000))
        + build_csv()
        .replace("\n1", "\n" + "," * 5000 + "1")
        .replace("\n0", "\n" + "," * 5000 + "0")
        .replace("\n3", "\n" + "," * 5000 + "3"),
        "old mac.csv": build_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
        "twice.csv": build_csv(lineterminator="\r\n") + build_csv(),
    }
    for name, content in files.items():
        reader.write(name, content)
    assert_corpus_copies(reader.read_posts(columns="id,user,time,text"), len(files) + 1)


def test_json_files(reader):
    files = {
        "lines.jsonl": "\ufeff" + to_jsonl(build_records()).replace("\n", "\r\n \r\n"),
        "lines.gz": to_jsonl(build_records()),
        "array.json.gz": json.dumps(build_records()),
        "indented.json": "\ufeff" + json.dumps(build_records(), indent=2, ensure_ascii=False),
        "arrays.json": to_jsonl([build_records()[:1], build_records()[1:]]),
        "camel.json": to_jsonl(build_records(make_camel_case_post)),
        "v1.jsonl": to_jsonl(build_records(make_v1_tweet)),
        "v2.jsonl": to_jsonl(build_records(make_v2_tweet)),
        "pages.jsonl": to_jsonl(
            [
                {"data": build_records(make_v2_tweet)[:2], "meta": {}},
                {"data": build_records(make_v2_tweet)[2]},
            ]
        ),
        "page.json": json.dumps(
            {"meta": {"result_count": 3}, "data": build_records(make_v2_tweet)}, indent=1
        ),
        "retweet.jsonl": to_jsonl([make_retweet_page()]),
        "mastodon.jsonl": to_jsonl(build_records(make_mastodon_post)),
        "RC_2020-10.zst": compress_with_long_window(to_jsonl(build_records(make_reddit_comment))),
        "misnamed.jsonl": bz2.compress(to_jsonl(build_records()).encode()),
        "joined.json": "".join(json.dumps(record, indent=1) for record in build_records()),
        "long lines.jsonl": to_jsonl([[record | {"note": "x" * 70_000}] for record in build_records()]),
        "any key.json": json.dumps(
            {"name": "x", "chats": {"list": [{"said": [r]} for r in build_records()]}}
        ),
        "by id.json": json.dumps({record["id"]: record for record in build_records()}, indent=1),
        "listing.json": json.dumps(
            {"data": {"children": [{"data": r} for r in build_records(make_reddit_comment)]}}
        ),
        "feed.json": json.dumps({"title": "Feed", "updated": "2024-03-01", "entries": build_records()}),
        "tweets.js": "window.YTD.tweets.part0 = "
        + json.dumps([{"tweet": r} for r in build_records()], indent=1),
    }
    for name, content in files.items():
        reader.write(name, content)
    assert_corpus_copies(reader.read_posts(), len(files))


def test_parquet_files(reader):
    frame = pd.DataFrame(build_records())
    timestamps = pd.to_datetime(frame.time, unit="s", utc=True)
    local_times = timestamps.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None)
    times = [
        frame.time * 1000,
        timestamps,
        local_times,
        local_times.astype("datetime64[us]"),
        local_times.astype(str),
    ]
    for index, time in enumerate(times):
        frame.assign(time=time).to_parquet(reader.directory / f"part-{index}")
    pd.DataFrame(build_records(make_mastodon_post)).to_parquet(reader.directory / "nested.parquet")
    pd.json_normalize(build_records(make_v1_tweet)).to_parquet(reader.directory / "flattened.parquet")
    assert_corpus_copies(reader.read_posts(timezone="Asia/Tokyo"), len(times) + 2)


def test_a_workbook_with_its_dates_and_without_its_other_sheets(reader):
    frame = pd.DataFrame(build_records())
    frame["time"] = pd.to_datetime(frame.time, unit="s")
    with pd.ExcelWriter(reader.directory / "posts.xlsx") as workbook:
        pd.DataFrame({"note": ["collected in October"]}).to_excel(workbook, sheet_name="About", index=False)
        frame[:2].to_excel(workbook, sheet_name="First", index=False)
        frame[2:].to_excel(workbook, sheet_name="Second", index=False)
    assert_corpus_copies(reader.read_posts(), 1)


def test_a_dataframe_with_columns_named_by_dotted_paths(reader, spark):
    rows = [(i, (user,), to_datetime(time), {"en": text}) for i, user, time, text in POSTS]
    frame = spark.createDataFrame(
        rows, "id string, by struct<Who: string>, `at.utc` timestamp, t map<string, string>"
    )
    assert_corpus_copies(
        reader.read_posts(frame, user_column="by.who", time_column="at.utc", text_column="t.en"), 1
    )
    assert reader.columns == {"id": "id", "user": "by.Who", "time": "at.utc", "text": "t.en"}


@pytest.mark.parametrize(
    ("encoding", "text"), [("utf-16", "é 日本 🎉"), ("cp1252", "é “€”"), ("cp932", "表①")]
)
def test_other_encodings(reader, encoding, text):
    post = {"user": "a", "time": "2024-03-01", "text": text}
    reader.write("a.csv", f"user,time,text\r\na,2024-03-01,{text}\r\n".encode(encoding))
    reader.write("a.jsonl", to_jsonl([post, post]).encode(encoding))
    reader.write("a.json", json.dumps([post], ensure_ascii=False).encode(encoding))
    assert [(row.text, row.problem) for row in reader.read_posts(encoding=encoding)] == [(text, None)] * 4


def test_non_post_events_are_counted_but_are_not_parse_errors(reader):
    def make_event(collection, operation, **record):
        commit = {"collection": f"app.bsky.feed.{collection}", "operation": operation, "rkey": "k"}
        return {"did": "did:a", "time_us": 1725911162329308, "kind": "commit", "commit": commit | record}

    submission = {"id": "s", "author": "b", "created_utc": 1600000000, "title": "Title"}
    items = [
        make_event("like", "create", record={"subject": {}}),
        make_event("post", "delete"),
        {"did": "did:a", "time_us": 1725911162329308, "kind": "identity"},
        {"delete": {"status": {"id": 1}}},
        make_event("post", "create", record={"text": "hello sky"}),
        submission | {"selftext": "Body"},
        submission | {"selftext": "[removed]"},
        submission | {"author": "[deleted]"},
        {"author": "b", "created_utc": 1600000000, "body": "[removed]"},
    ]
    rows = reader.read_posts(reader.write("mixed.jsonl", to_jsonl(items)))
    assert [row.problem for row in rows] == ["not_a_post"] * 4 + [None] * 3 + ["deleted_author", "empty_text"]
    assert (rows[4].id, rows[4].user, rows[4].time, rows[4].text) == (
        "did:a/k",
        "did:a",
        1725911162329308,
        "hello sky",
    )
    assert [row.text for row in rows[5:7]] == ["Title\nBody", "Title"]
    assert {row.raw for row in rows} == {None}


def test_a_large_file_is_split_across_tasks_and_small_files_are_coalesced(reader, spark, monkeypatch):
    def count_tasks(path):
        with session.apply_sql_settings(spark):
            frame = read_posts(spark, list_input_files([str(path)], TopicSettings()), TopicSettings()).frame
            return frame.rdd.getNumPartitions()

    for index in range(200):
        reader.write(f"small/{index}.csv", build_csv())
    assert count_tasks(reader.directory / "small") <= 4
    monkeypatch.setattr(scan, "_BYTES_PER_TASK", 500)
    large_file = reader.write("big.csv.gz", build_csv())
    assert count_tasks(large_file) > 1
    assert_corpus_copies(reader.read_posts(large_file), 1)
