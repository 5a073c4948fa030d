"""The command line. Heavy imports are deferred until a command runs, so that `--help` and `show` start quickly."""

import argparse
import atexit
import gc
import logging
import os
import sys
import tomllib
import typing
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn

from burstspark.errors import InputError
from burstspark.progress import ProgressHandler, log
from burstspark.settings import (
    LAYOUT_SETTINGS,
    SETTINGS_BY_JOB,
    UPDATE_SETTINGS,
    Settings,
    list_setting_fields,
    resolve_settings,
)
from burstspark.utils import GC_ALLOCATION_THRESHOLD

_QUERY_COMMANDS = ("show", "posts", "trend", "brief", "edit")
_OPTION_GROUP_TITLES = {"input": "input", "model": "model", "detect": "detection", "run": "execution"}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="burstspark", description="Find what suddenly drew attention in posts or bookmarks."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    demo = add_command("demo", "run both jobs on generated data")
    demo.add_argument(
        "--out", default="out/demo", metavar="DIR", help="directory for the data and the results"
    )

    for name, rows in (("topics", "posts"), ("tags", "bookmarks")):
        job = add_command(name, f"find bursty {name} in {rows}")
        job.add_argument("inputs", nargs="+", metavar="INPUT", help=f"files, directories or globs of {rows}")
        job.add_argument("--out", required=True, metavar="DIR", help="directory for the result")
        _add_overwrite_option(job)
        _add_setting_options(job, [SETTINGS_BY_JOB[name]], _OPTION_GROUP_TITLES)

    _add_query_commands(add_command)

    redetect = add_command("redetect", "rerun detection with other settings, without sampling or HITS")
    redetect.add_argument("result", metavar="DIR")
    redetect.add_argument("--out", required=True, metavar="DIR", help="directory for the result")
    _add_overwrite_option(redetect)
    _add_setting_options(redetect, SETTINGS_BY_JOB.values(), ("detect", "run"))

    update = add_command("update", "add new rows to a result, with the settings that it was made with")
    update.add_argument("result", metavar="DIR")
    update.add_argument("inputs", nargs="+", metavar="INPUT", help="files, directories or globs of new rows")
    update.add_argument("--out", metavar="NEW", help="write the updated result here, leaving DIR unchanged")
    _add_overwrite_option(update)
    _add_setting_options(update, SETTINGS_BY_JOB.values(), (), UPDATE_SETTINGS + LAYOUT_SETTINGS)

    erase = add_command("erase", "remove some accounts' rows, or some posts, from every file of a result")
    erase.add_argument("result", metavar="DIR")
    selection = erase.add_mutually_exclusive_group(required=True)
    selection.add_argument("--users", metavar="FILE", help="ids or names of accounts, one per line")
    selection.add_argument("--posts", metavar="FILE", help="ids of posts, one per line")
    _add_setting_options(
        erase, SETTINGS_BY_JOB.values(), (), ("master", "driver_memory", "checkpoint_dir", "encoding")
    )

    alerts = add_command("alerts", "print or send the alerts on the latest revision that have not been sent")
    alerts.add_argument("result", metavar="DIR")
    alerts.add_argument("--format", choices=["table", "json"], default="table")
    stream = add_command(
        "stream", "update a result, and send alerts, as rows arrive; it can start a new result"
    )
    stream.add_argument("result", metavar="DIR")
    stream.add_argument("source", metavar="SOURCE", help="a directory, or kafka://HOST:PORT/TOPIC")
    stream.add_argument("--job", choices=list(SETTINGS_BY_JOB), help="of a new result (default: topics)")
    stream.add_argument(
        "--trigger", type=float, default=5, metavar="SECONDS", help="between batches (default: 5)"
    )
    stream.add_argument("--once", action="store_true", help="stop when the source is drained")
    for command in (alerts, stream):
        command.add_argument("--rules", metavar="FILE", help="TOML file of alert rules")
        command.add_argument(
            "--notify",
            action="append",
            default=[],
            metavar="URL",
            help="an Apprise address; or set BURSTSPARK_NOTIFY",
        )
    _add_setting_options(stream, SETTINGS_BY_JOB.values(), _OPTION_GROUP_TITLES)

    label = add_command("label", "assign each row a topic, burst and story from a result")
    label.add_argument("result", metavar="DIR")
    label.add_argument("inputs", nargs="+", metavar="INPUT", help="files, directories or globs of rows")
    label.add_argument("--out", required=True, metavar="DIR", help="directory for the labelled rows")
    _add_setting_options(label, SETTINGS_BY_JOB.values(), (), ("master", "driver_memory"))

    generate = add_command("generate", "write a generated corpus with labelled events")
    generate.add_argument("rows", choices=["posts", "bookmarks"])
    generate.add_argument(
        "--size", type=_parse_positive_int, required=True, metavar="N", help="number of rows"
    )
    generate.add_argument("--out", required=True, metavar="DIR")
    generate.add_argument("--seed", type=int, default=0, metavar="N")
    generate.add_argument(
        "--events", type=int, metavar="N", help="planted events; by default set by the size"
    )
    return parser


def _add_query_commands(add_command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    """Add the commands that need no Spark."""
    show = add_command("show", "list the bursts or the stories of a result, best first")
    show.add_argument("result", metavar="DIR")
    scope = show.add_mutually_exclusive_group()
    scope.add_argument("--stories", action="store_true", help="list stories, not bursts")
    scope.add_argument("--story", metavar="ID", help="list the bursts of this story, by its id or rank")
    show.add_argument("--sort", choices=["score", "time", "size"], help="score; but time with --story")
    show.add_argument(
        "--top", type=_parse_positive_int, metavar="N", help="row limit; 20 in a table, else none"
    )
    show.add_argument("--status", choices=["new", "continuing", "ended"], help="as of the last update")

    posts = add_command("posts", "list the posts or bookmarks that are in a burst or a story")
    posts.add_argument("result", metavar="DIR")
    scope = posts.add_mutually_exclusive_group()
    for name in ("burst", "story"):
        scope.add_argument(f"--{name}", metavar="ID", help=f"only those of this {name}, by its id or rank")

    trend = add_command("trend", "count any word, phrase or tag over time, against what was expected")
    trend.add_argument("result", metavar="DIR")
    trend.add_argument("terms", nargs="+", metavar="TERM", help="a word, tag or phrase; `a OR b`; `prefix*`")

    brief = add_command("brief", "print the report as one page of Markdown")
    brief.add_argument("result", metavar="DIR")
    for parser in (show, brief):
        parser.add_argument("--tag", help="only those of this tag")
        parser.add_argument(
            "--word", metavar="TEXT", help="only those with this word or phrase; `a OR b`; `prefix*`"
        )
    for parser in (show, posts, trend, brief):
        parser.add_argument("--since", metavar="T", help="only the posts from this time on")
        parser.add_argument("--until", metavar="T", help="only the posts before this time")
        parser.add_argument(
            "--group", metavar="VALUE", help="only the posts with this value of --group-column"
        )

    edit = add_command("edit", "correct a burst or a story, and list the corrections")
    edit.add_argument("result", metavar="DIR")
    scope, action = edit.add_mutually_exclusive_group(), edit.add_mutually_exclusive_group()
    for name in ("story", "burst"):
        scope.add_argument(f"--{name}", metavar="ID", help=f"the {name} to correct, by its id or rank")
    action.add_argument("--headline", metavar="TEXT", help="rename it")
    action.add_argument("--hide", action="store_true", help="leave it out of every list")
    action.add_argument("--merge-into", metavar="ID", help="make it part of this story or burst")
    action.add_argument("--detach", action="store_true", help="take the burst out of its story")
    action.add_argument("--reset", action="store_true", help="undo its corrections, and the merges into it")

    evaluate = add_command("evaluate", "score results against labels or judgments")
    evaluate.add_argument("results", nargs="+", metavar="DIR")
    mode = evaluate.add_mutually_exclusive_group(required=True)
    mode.add_argument("--labels", metavar="FILE", help="known events, labelled posts, or labelled tag bursts")
    mode.add_argument("--sheet", metavar="FILE", help="write a blind judging sheet for topics results")
    mode.add_argument("--judgments", metavar="FILE", help="the filled sheet, for precision at K")
    evaluate.add_argument(
        "--top", type=_parse_positive_int, default=60, metavar="N", help="bursts searched for known events"
    )
    evaluate.add_argument("--encoding", default="utf-8-sig", help="encoding of --labels or --judgments")
    for parser in (show, posts, trend, edit, evaluate):
        parser.add_argument("--format", choices=["table", "csv", "json"], default="table")


def _add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a result in --out even if it holds rows from updates, or edits",
    )


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _add_setting_options(
    parser: argparse.ArgumentParser,
    settings_classes: Iterable[type[Settings]],
    stages: Collection[str],
    names: Collection[str] = (),
) -> None:
    """Add an option for each setting whose stage is in `stages` or whose name is in `names`."""
    parser.add_argument("--config", metavar="FILE", help="TOML file of settings, named like the options")
    groups = {stage: parser.add_argument_group(_OPTION_GROUP_TITLES[stage]) for stage in _OPTION_GROUP_TITLES}
    fields = {
        field.name: (field, text, stage)
        for cls in settings_classes
        for field, text, stage in list_setting_fields(cls)
    }
    for field, text, stage in fields.values():
        if stage in stages or field.name in names:
            value_type = field.type.__origin__
            choices = typing.get_args(value_type) if typing.get_origin(value_type) is typing.Literal else None
            default = (
                ""
                if field.default is None
                else f" (default: {str(field.default).lower() if value_type is bool else field.default})"
            )
            groups[stage].add_argument(
                "--" + field.name.replace("_", "-"),
                dest=f"setting:{field.name}",
                default=argparse.SUPPRESS,
                choices=("true", "false") if value_type is bool else choices,
                metavar=None if choices or value_type is bool else "X",
                help=(text + default).replace("%", "%%"),
            )


def collect_setting_overrides(options: argparse.Namespace) -> dict[str, Any]:
    """Merge the `--config` file with the command-line options, which take precedence."""
    option_values = {name.partition(":")[2]: value for name, value in vars(options).items() if ":" in name}
    if not options.config:
        return option_values
    from burstspark.storage.path import StoragePath

    try:
        file_values = tomllib.loads(StoragePath.from_path(options.config).read_bytes().decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = "no such file" if isinstance(error, FileNotFoundError) else error
        raise InputError(f"--config {options.config}: {reason}") from None
    return {name.replace("-", "_"): value for name, value in file_values.items()} | option_values


def _dispatch_command(options: argparse.Namespace) -> None:
    if options.command in SETTINGS_BY_JOB:
        settings = resolve_settings(SETTINGS_BY_JOB[options.command], collect_setting_overrides(options))
        from burstspark.commands.run import run_job_on_files

        result = run_job_on_files(settings, options.inputs, options.out, overwrite=options.overwrite)
        print(result.get_path("report.html"))
    elif options.command == "redetect":
        from burstspark.commands.run import run_redetect
        from burstspark.storage.path import StoragePath
        from burstspark.storage.reader import ResultReader

        result = run_redetect(
            ResultReader.open(options.result),
            collect_setting_overrides(options),
            StoragePath.from_path(options.out),
            None,
            overwrite=options.overwrite,
        )
        print(result.get_path("report.html"))
    elif options.command == "update":
        from burstspark.commands.run import run_update
        from burstspark.storage.path import StoragePath

        source = StoragePath.from_path(options.result)
        directory = StoragePath.from_path(options.out or options.result)
        result = run_update(
            source,
            options.inputs,
            None,
            collect_setting_overrides(options),
            directory,
            None,
            overwrite=options.overwrite,
        )
        print(result.get_path("report.html"))
    elif options.command == "erase":
        from burstspark.commands.erase import run_erase
        from burstspark.storage.path import StoragePath

        result = run_erase(
            StoragePath.from_path(options.result),
            options.users,
            options.posts,
            collect_setting_overrides(options),
            None,
        )
        print(result.get_path("report.html"))
    elif options.command == "label":
        from burstspark.commands.label import run_label
        from burstspark.storage.path import StoragePath
        from burstspark.storage.reader import ResultReader

        result, out = ResultReader.open(options.result), StoragePath.from_path(options.out)
        print(run_label(result, options.inputs, out, collect_setting_overrides(options), None))
    elif options.command == "stream":
        _run_stream_command(options)
    elif options.command in (*_QUERY_COMMANDS, "alerts", "evaluate"):
        from burstspark.commands import queries

        getattr(queries, f"run_{options.command}_command")(options)
    elif options.command == "generate":
        from burstspark.datasets.write import generate_corpus

        print(generate_corpus(options.rows, options.size, options.out, options.seed, options.events))
    else:
        from burstspark.commands.demo import run_demo

        run_demo(options.out)


def _run_stream_command(options: argparse.Namespace) -> None:
    from burstspark.alerts.delivery import create_notifiers
    from burstspark.alerts.rules import read_rules
    from burstspark.commands.queries import print_alerts
    from burstspark.commands.stream import run_stream
    from burstspark.storage.path import StoragePath

    run_stream(
        StoragePath.from_path(options.result),
        options.source,
        collect_setting_overrides(options),
        read_rules(options.rules),
        create_notifiers(options.notify),
        lambda alerts: print_alerts(alerts, "table"),
        **{name: getattr(options, name) for name in ("job", "trigger", "once")},
    )


class _OptionalImportBlocker:
    """PyArrow imports pandas, and numba SciPy, if they can. That takes as long as a query, which needs neither."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(f"{name} is blocked for query commands", name=name)


def _prepare_standalone_process(options: argparse.Namespace) -> None:
    """Shorten the start and the exit, by changes that are safe only when nothing else uses the interpreter."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)  # skips the final collection
    if options.command in _QUERY_COMMANDS:
        sys.meta_path.insert(0, _OptionalImportBlocker())
    elif "inputs" in options:
        from burstspark.commands.startup import start_jvm_async

        start_jvm_async(options.command, options.inputs, collect_setting_overrides(options))


def report_input_error(error: InputError) -> int:
    """Print `error` as one line on stderr, and return the exit status."""
    from burstspark.report.printing import sanitize_line

    print(f"burstspark: {sanitize_line(str(error))}", file=sys.stderr)
    return 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 on success, 2 for invalid input or options, 1 for any other failure."""
    handler = ProgressHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        options = build_parser().parse_args(arguments)
        if arguments is None:
            _prepare_standalone_process(options)
        _dispatch_command(options)
        sys.stdout.flush()
    except InputError as error:
        return report_input_error(error)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:  # a full disk or an unreachable store is not a bug: no traceback
        print(f"burstspark: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("burstspark: interrupted; the same command resumes", file=sys.stderr)
        return 1
    finally:
        log.removeHandler(handler)
    return 0
