"""When a budget will run out, in the report's terms. The service forecasts each cell."""

from dataclasses import dataclass
from datetime import timedelta

from accountant_server.pages.cell_names import CellNames
from accountant_server.pages.wording import counted
from privacy_accountant import Usage

_HORIZON = timedelta(days=36_525)
_SPANS = {
    "year": timedelta(days=365.25),
    "month": timedelta(days=30.4375),
    "day": timedelta(days=1),
    "hour": timedelta(hours=1),
    "minute": timedelta(minutes=1),
}


@dataclass(frozen=True)
class Outlook:
    cell: str  # empty where the dataset has no cells
    left: float
    recently_spent: float
    time_left: timedelta | None  # None where that is over a century


def outlooks(usage: Usage, names: CellNames) -> list[Outlook]:
    """The first cell to run out comes first."""
    return [
        Outlook(
            names.in_full(forecast.keys),
            forecast.fraction_remaining,
            forecast.recent_share,
            timedelta(seconds=forecast.seconds_left)
            if forecast.seconds_left < _HORIZON.total_seconds()
            else None,
        )
        for forecast in usage.forecasts
    ]


def in_words(span: timedelta) -> str:
    """In the largest unit that it holds at least two of, so that 30 days are not one month."""
    for name, length in _SPANS.items():
        if span >= 2 * length:
            return counted(round(span / length), name)
    return counted(max(round(span.total_seconds()), 1), "second")
