"""The report's charts, as Plotly figures. The look that they share is in drawing.js."""

import html
import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from accountant_server.pages.cell_names import shortened
from accountant_server.pages.forecast import Outlook
from accountant_server.pages.heat_map import MOST_LABELS_ACROSS, Axis, HeatMap
from accountant_server.pages.wording import RIGHT_TO_LEFT, one_line
from accountant_server.percentages import percent
from privacy_accountant import SpendPoint, Usage

Figure = dict[str, Any]

_BLUE, _PALE_BLUE, _RED, _GREY = "#1f5fa8", "rgba(31,95,168,0.13)", "#b3261e", "#7a8594"
# It darkens steadily, so it also reads in grey.
_HEAT = [[0, "#eef3f8"], [0.35, "#f8d98b"], [0.7, "#e8853a"], [1, "#8f1d17"]]
_PERCENT_AXIS = {"tickformat": ".0%", "range": [0, 1.04], "dtick": 0.25}
_LONGEST_TITLE, _LONGEST_HOVER = 44, 120
_MOST_TILES_WITH_FIGURES = 6  # in a row, on a phone
_LABELS_IF_CROWDED = 7
_SHORTEST_HISTORY = timedelta(minutes=1)


def _label(text: str, longest: int = _LONGEST_HOVER) -> str:
    """Plotly reads tags in labels, links among them, and shows their entities as plain text.

    Right-to-left words are isolated, so that those around them keep their order.
    """
    [text] = shortened([one_line(text)], longest)
    return RIGHT_TO_LEFT.sub("\u2068\\g<0>\u2069", html.escape(text, quote=False))


def _line(name: str, x: Sequence[object], y: Sequence[float], **line: object) -> dict[str, Any]:
    return {"name": name, "x": x, "y": y, "mode": "lines", "line": line, "hoverinfo": "skip"}


def _filled(trace: dict[str, Any], hover: str) -> dict[str, Any]:
    shading = {"fill": "tozeroy", "fillcolor": _PALE_BLUE}
    return trace | shading | {"hoverinfo": "all", "hovertemplate": f"{hover}<extra></extra>"}


def spend_over_time(
    spend: Sequence[SpendPoint], left: float, first: Outlook | None, now: datetime
) -> Figure:
    """The dotted line is that of the first cell to run out, which need not be the fullest."""

    def times(*moments: datetime) -> list[str]:
        return [f"{moment:%Y-%m-%d %H:%M:%S.%f}" for moment in moments]

    start = min([now - _SHORTEST_HISTORY, *(point.at for point in spend)])
    shares = [0, *(point.fraction_spent for point in spend), 1 - left]
    moments = times(start, *(point.at for point in spend), now)
    history = _line("Spent", moments, shares, color=_BLUE, shape="hv")
    history["text"] = list(map(percent, shares))
    traces = [_filled(history, "%{x|%-d %b %Y, %H:%M}: %{text}")]
    end = now
    if first and first.time_left:
        ahead = min(first.time_left, 2 * (now - start))  # the past keeps a third of the width
        end, spent = now + ahead, 1 - first.left
        reached = spent + first.left * (ahead / first.time_left)
        traces.append(_line("Forecast", times(now, end), [spent, reached], color=_BLUE, dash="dot"))
    traces.append(_line("Limit", times(start, end), [1, 1], color=_RED, width=1.5))
    return {
        "data": traces,
        "layout": {
            "xaxis": {"type": "date", "showgrid": False, "nticks": 4},
            "yaxis": _PERCENT_AXIS,
        },
    }


def cells(tiles: HeatMap) -> Figure:
    def described(axis: Axis) -> list[str]:
        return [f"{_label(axis.title)}: {_label(s)}<br>" if axis.title else "" for s in axis.spans]

    columns, rows = described(tiles.across), described(tiles.down)
    is_crowded = len(columns) > MOST_LABELS_ACROSS
    across = _tile_axis(
        tiles.across, math.ceil(len(columns) / _LABELS_IF_CROWDED) if is_crowded else 1
    )
    has_figures = len(columns) <= _MOST_TILES_WITH_FIGURES
    heat = {
        "type": "heatmap",
        "z": tiles.spent,
        "zmin": 0,
        "zmax": 1,
        "colorscale": _HEAT,
        "showscale": not has_figures,
        "colorbar": {
            "tickformat": ".0%",
            "dtick": 0.5,
            "thickness": 8,
            "outlinewidth": 0,
            "orientation": "h",  # beside the tiles it would take a quarter of a phone's width
            "y": 1,
        },
        "xgap": 0 if is_crowded else 1,
        "ygap": 1,
        "text": [list(map(percent, row)) for row in tiles.spent],
        "customdata": [[column + row for column in columns] for row in rows],
        "hovertemplate": "%{customdata}%{text} spent<extra></extra>",
        "texttemplate": "%{text}" if has_figures else "",
    }
    tiles_height = max(15 * len(rows), min(34 * len(rows), 260))
    return {
        "data": [heat],
        "layout": {
            "height": 114 + tiles_height + 6 * max(map(len, tiles.across.labels)),
            "xaxis": across | {"autotickangles": [0, -90]},
            "yaxis": _tile_axis(tiles.down, 1) | {"autorange": "reversed"},
        },
    }


def _tile_axis(axis: Axis, step: int) -> dict[str, Any]:
    return {
        "title": {"text": _label(axis.title, _LONGEST_TITLE), "standoff": 10},
        "ticks": "",
        "tickfont": {"size": 11},
        "ticklabeloverflow": "allow",  # or a long label is hidden, and gets no room
        "tickvals": list(range(0, len(axis.labels), step)),
        "ticktext": list(map(_label, axis.labels[::step])),
        "showgrid": False,
    }


def attacker(usage: Usage, rate_at_one_percent: float) -> Figure:
    curve = _line(
        "Best attacker", usage.false_positive_rates, usage.true_positive_rates, color=_BLUE
    )
    curve["text"] = list(map(percent, usage.true_positive_rates))
    quoted = {"x": [0.01], "y": [rate_at_one_percent], "mode": "markers", "cliponaxis": False}
    return {
        "data": [
            _filled(curve, "Wrongly names %{x:.2~%}, spots %{text}"),
            _line("Guessing", [0, 1], [0, 1], color=_GREY, dash="dash", width=1.5),
            quoted
            | {"marker": {"color": _RED, "size": 8}, "showlegend": False, "hoverinfo": "skip"},
        ],
        "layout": {
            "xaxis": _PERCENT_AXIS | {"title": {"text": "Not in the data, but named"}},
            "yaxis": _PERCENT_AXIS | {"title": {"text": "In the data, and spotted"}},
        },
    }
