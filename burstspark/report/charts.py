"""The time axis, panels and traces of the Plotly figures, as plain JSON."""

import html
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from burstspark.report.curves import Curve, round_chart_values
from burstspark.report.printing import sanitize_line
from burstspark.storage.manifest import Manifest
from burstspark.utils.timeline import CLOCK_INTERVALS, MINUTE, Timeline

PlotlySpec = dict[str, Any]  # a part of a Plotly figure, as plain JSON

_MINUTES_PER_INTERVAL = {"day": 1440, "week": 7 * 1440, "month": 30 * 1440, "year": 365 * 1440}
_MINUTES_PER_INTERVAL |= {name: length // MINUTE for name, length in CLOCK_INTERVALS.items()}
_HOVER_TIME_FORMATS = {
    **dict.fromkeys(CLOCK_INTERVALS, "%a %-d %b %Y, %H:%M"),
    "day": "%a %-d %b %Y",
    "week": "week of %-d %b %Y",
    "month": "%B %Y",
    "year": "%Y",
}
_MAX_EXPLICIT_TICKS = 4

TEXT_COLOR, MUTED_TEXT_COLOR, GRID_COLOR = "#1b2430", "#5b6675", "#e9ecf0"
SERIES_LINE_COLOR, SERIES_FILL_COLOR, BURST_COLOR, GLOBAL_POSTS_COLOR = (
    "#3b6ea8",
    "#cfdeef",
    "#e2620f",
    "#12857a",
)
_COMPARISON_COLORS = (
    SERIES_LINE_COLOR,
    BURST_COLOR,
    GLOBAL_POSTS_COLOR,
    "#8e44ad",
    "#c0264b",
    "#8a6d1f",
    TEXT_COLOR,
)
_HIGHLIGHT_COLOR = "rgba(245,166,35,0.2)"
_FONT_FAMILY = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Noto Sans', sans-serif"
_PANEL_TITLE_PIXELS = 38  # space above a panel for its title
_SIGNAL_STYLES = {
    "personal": ["Personal", "#7d8794", "rgba(125,135,148,0.25)"],
    "global": ["Global", GLOBAL_POSTS_COLOR, "rgba(18,133,122,0.45)"],
    "fused": ["Fused score"],
}


class TimeAxis:
    """Each interval is centred on its start, so that a day is drawn above its date label.

    Times are the result's wall-clock times without a zone, so that Plotly ignores the viewer's time zone.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.interval, self.interval_count = timeline.interval, len(timeline)
        starts = timeline.compute_local_times()
        starts = np.insert(starts, 0, starts[0] - np.timedelta64(_MINUTES_PER_INTERVAL[self.interval], "m"))
        self._edges = starts[:-1] + np.diff(starts) // 2
        # Interval `i` is `labels[i + 1]`: a step curve needs a point beyond each end.
        self.labels: list[str] = np.datetime_as_string(
            starts, "m" if self.interval in CLOCK_INTERVALS else "D"
        ).tolist()

    def get_range(self, first: int, last: int) -> list[str]:
        """Where the intervals from `first` to `last` begin and end on the axis."""
        return [str(self._edges[first]), str(self._edges[last + 1])]

    def compute_midpoints(self, first: np.ndarray, last: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The middle of each period, and half of its length in milliseconds."""
        half = (self._edges[last + 1] - self._edges[first]) // 2
        midpoints = np.datetime_as_string(self._edges[first] + half)
        return midpoints.tolist(), half.astype("timedelta64[ms]").astype(np.int64)

    def build_layout(self, first: int, last: int) -> PlotlySpec:
        """Plotly's axis settings for the intervals from `first` to `last`."""
        layout: PlotlySpec = {
            "range": self.get_range(first, last),
            "hoverformat": _HOVER_TIME_FORMATS[self.interval],
        }
        if last - first < _MAX_EXPLICIT_TICKS:  # Plotly would put ticks inside an interval
            layout |= {"tickvals": self.labels[first + 1 : last + 2], "tickformat": layout["hoverformat"]}
        return layout


class ChartPanel(NamedTuple):
    title: str
    height: int
    traces: list[PlotlySpec]
    yaxis: PlotlySpec | None = None


def escape_plotly_text(text: str) -> str:
    """Escape the HTML tags and TeX that Plotly would interpret in user text, and isolate its text direction."""
    return "\u2068" + html.escape(sanitize_line(text), quote=False).replace("$", "&#36;") + "\u2069"


def stack_panels(panels: Sequence[ChartPanel], **layout: Any) -> PlotlySpec:
    """Panels from top to bottom, over one x axis."""
    total = sum(panel.height + _PANEL_TITLE_PIXELS for panel in panels)
    data, titles, axes, top = [], [], {}, total
    for index, panel in enumerate(panels):
        suffix = str(index + 1) if index else ""
        top -= _PANEL_TITLE_PIXELS
        data += [{**trace, "yaxis": f"y{suffix}"} for trace in panel.traces]
        axes[f"yaxis{suffix}"] = {
            "domain": [(top - panel.height) / total, top / total],
            "rangemode": "tozero",
            "fixedrange": True,
            "gridcolor": GRID_COLOR,
            "zerolinecolor": "#c5ccd6",
            "nticks": 4,
            "automargin": True,
            "ticklabelstandoff": 4,
            "separatethousands": True,
            **(panel.yaxis or {}),
        }
        titles.append(
            {"text": f"<b>{panel.title}</b>", "showarrow": False, "font": {"color": TEXT_COLOR, "size": 13}}
            | {"xref": "paper", "x": 0, "xanchor": "left"}
            | {"yref": "paper", "y": (top + 6) / total, "yanchor": "bottom"}
        )
        top -= panel.height
    xaxis = {
        "type": "date",
        "anchor": f"y{suffix}",
        "gridcolor": GRID_COLOR,
        "zeroline": False,
        "ticklabelstandoff": 4,
    }
    defaults = {
        "height": total + 44,
        "margin": {"l": 46, "r": 14, "t": 4, "b": 40},
        "font": {"family": _FONT_FAMILY, "size": 12, "color": MUTED_TEXT_COLOR},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "x unified",
        "hoverlabel": {
            "bgcolor": "white",
            "bordercolor": "#c5ccd6",
            "font": {"color": TEXT_COLOR},
            "align": "left",
        },
        "showlegend": False,
        "annotations": titles,
    }
    return {"data": data, "layout": defaults | axes | layout | {"xaxis": xaxis | layout.get("xaxis", {})}}


def build_step_points(axis: TimeAxis, intervals: np.ndarray, values: np.ndarray) -> PlotlySpec:
    """The points of a step curve that falls to zero on both sides of each run of `intervals`."""
    padded_intervals = np.union1d(intervals, np.concatenate([intervals - 1, intervals + 1]))
    padded = np.zeros(len(padded_intervals))
    padded[np.searchsorted(padded_intervals, intervals)] = values
    return _build_trace_points(axis, padded_intervals, padded)


def _build_trace_points(axis: TimeAxis, intervals: np.ndarray, values: np.ndarray) -> PlotlySpec:
    return {"x": [axis.labels[interval + 1] for interval in intervals], "y": round_chart_values(values)}


def build_area_trace(
    meta: str, name: str, line: str = SERIES_LINE_COLOR, fill: str = SERIES_FILL_COLOR
) -> PlotlySpec:
    """`meta` identifies the trace for `Figure.select_traces`."""
    return {
        "type": "scatter",
        "meta": meta,
        "name": name,
        "legendgroup": name,
        "mode": "lines",
        "line": {"shape": "hvh", "width": 1, "color": line},
        "fill": "tozeroy",
        "fillcolor": fill,
        "hovertemplate": "%{y:,}",
    }


def _build_curve_traces(axis: TimeAxis, curve: Curve) -> list[PlotlySpec]:
    signal, intervals, observed, expected, is_bursty = curve
    traces = [
        build_area_trace(signal, *_SIGNAL_STYLES.get(signal, ["Observed"]))
        | build_step_points(axis, intervals, observed)
    ]
    if is_bursty.any():
        bursty: PlotlySpec = build_area_trace(f"{signal} bursty", "Bursting", BURST_COLOR, BURST_COLOR) | {
            "hoverinfo": "skip",
            "hovertemplate": None,
        }
        bursty["line"]["width"] = 0
        traces.append(bursty | build_step_points(axis, intervals[is_bursty], observed[is_bursty]))
    if (is_known := np.isfinite(expected)).any():
        dashed = {"line": {"width": 1.3, "color": TEXT_COLOR, "dash": "3px,2px"}, "fill": "none"}
        traces.append(
            build_area_trace(f"{signal} expected", "Expected")
            | dashed
            | _build_trace_points(axis, intervals[is_known], expected[is_known])
        )
    return traces


def build_series_chart(manifest: Manifest, axis: TimeAxis, curves: Sequence[Curve]) -> PlotlySpec:
    """Plot `curves` like Diao et al.'s Figures 3 and 4 for topics, and Yao et al.'s Figure 3 for tags."""
    global_personal = [curve for curve in curves[::-1] if curve.signal in ("global", "personal")]
    panels = [
        ChartPanel(curve.format_title(manifest), 64 if index else 170, _build_curve_traces(axis, curve))
        for index, curve in enumerate(curves[: len(curves) - len(global_personal)])
    ]
    if global_personal:
        traces = [trace for curve in global_personal for trace in _build_curve_traces(axis, curve)]
        panels.append(ChartPanel("The topic's global and personal posts", 100, traces))
    return _stack_series_panels(manifest, axis, panels)


def build_comparison_chart(manifest: Manifest, axis: TimeAxis, curves: Mapping[str, Curve]) -> PlotlySpec:
    """Plot the observed counts of `curves`, which are keyed by their escaped names, in one panel."""
    traces = [
        build_area_trace(curve.signal, name, color)
        | {"fill": "none", "line": {"shape": "hvh", "color": color}}
        | _build_trace_points(axis, curve.intervals, curve.observed)
        for (name, curve), color in zip(curves.items(), cycle(_COMPARISON_COLORS), strict=False)
    ]
    title = next(iter(curves.values())).format_title(manifest)
    return _stack_series_panels(manifest, axis, [ChartPanel(title, 240, traces)])


def _stack_series_panels(manifest: Manifest, axis: TimeAxis, panels: Sequence[ChartPanel]) -> PlotlySpec:
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"}
    chart = stack_panels(
        panels,
        showlegend=True,
        legend=legend,
        xaxis=axis.build_layout(manifest.first_kept, axis.interval_count - 1),
    )
    chart["layout"]["height"] += 30
    legend_names = set()
    for trace in chart["data"]:
        trace["showlegend"] = trace["name"] not in legend_names
        legend_names.add(trace["name"])
    return chart


def build_highlight_shape(axis: TimeAxis, first: int, last: int) -> PlotlySpec:
    """A band behind a burst's period."""
    x0, x1 = axis.get_range(first, last)
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "x0": x0, "x1": x1, "layer": "below"}
    return band | {"fillcolor": _HIGHLIGHT_COLOR, "line": {"width": 1, "color": _HIGHLIGHT_COLOR}}
