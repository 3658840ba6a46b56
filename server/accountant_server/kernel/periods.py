"""The calendar: days since 1970, and the periods that hold them. Weeks start on Monday."""

from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

EPOCH = datetime(1970, 1, 1)
DAY = 86_400_000_000  # microseconds
FIRST_DAY, LAST_DAY = -719_162, 2_932_896  # of the years 1 and 9999
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
PERIODS = (*_DAYS, *_MONTHS)


def to_constant(value: Any) -> Any:
    """A date as days and a timestamp as microseconds. Any other value stays as it is."""
    if isinstance(value, datetime):
        return (value - EPOCH) // timedelta(microseconds=1)
    return (value - EPOCH.date()).days if isinstance(value, date) else value


def period_start(days: Any, period: str, later: Any = 0) -> Any:
    """The first day of the period that holds each day, or of that many periods later."""
    days = np.asarray(days, np.int64)
    if step := _DAYS.get(period):
        return days - (days + 3) % step + later * step  # 1 January 1970 was a Thursday
    months, step = days.astype("M8[D]").astype("M8[M]").astype(np.int64), _MONTHS[period]
    return (months - months % step + later * step).astype("M8[M]").astype("M8[D]").astype(np.int64)


def period_end(day: date, period: str) -> int:
    return min(int(period_start(to_constant(day), period, later=1)) - 1, LAST_DAY)
