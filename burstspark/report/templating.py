"""The Jinja environment, which escapes every value not marked as `Markup`, and the HTML summary for notebooks."""

from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from burstspark.query.selection import Query, execute_query
from burstspark.query.view import open_view
from burstspark.report import wording
from burstspark.storage.reader import ResultReader


def encode_json(value: Any) -> str:
    """Compact JSON, several times as fast as `json.dumps`. The `tojson` filter then escapes it for HTML."""
    return msgspec.json.encode(value).decode()


TEMPLATE_ENVIRONMENT = Environment(
    loader=PackageLoader("burstspark.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATE_ENVIRONMENT.policies |= {"json.dumps_function": encode_json, "json.dumps_kwargs": {}}
TEMPLATE_ENVIRONMENT.globals["wording"] = wording
TEMPLATE_ENVIRONMENT.filters |= {
    name: getattr(wording, name)
    for name in (
        "format_number",
        "format_count",
        "truncate_text",
        "format_percent",
        "compute_share_lower_bound",
    )
}

_NOTEBOOK_MAX_BURSTS = 10


def render_summary_html(result: ResultReader) -> str:
    """A summary of the input and a table of the top bursts."""
    result = open_view(result)
    bursts = execute_query(result, Query(_NOTEBOOK_MAX_BURSTS)).to_pylist()
    return TEMPLATE_ENVIRONMENT.get_template("summary.html").render(manifest=result.manifest, bursts=bursts)
