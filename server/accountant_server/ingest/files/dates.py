"""Dates and times as people write them. A time with no zone is in UTC.

01/02/2024 has two readings. It is accepted under --date-order, or where another date in the
file, such as 25/02/2024, has only one.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time

import pyarrow as pa

from accountant_server.ingest.files.batches import Texts
from accountant_server.kernel.schema import Column

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for length in (3, 4, len(name))
}
_DAY = r"(\d{1,4}|[a-z]{3,9})[-/., ]{1,2}(\d{1,2}|[a-z]{3,9})[-/., ]{1,2}(\d{1,4})"
_COMPACT_DAY = r"(\d{4})(\d\d)(\d\d)"
_SAS_DAY = re.compile(r"^(\d\d?)([a-z]{3})(\d+):?")  # 31JAN2024:13:45:00
_TIME = (
    r"(?:t|,? +)(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<offset>[-+]\d\d(?::?\d\d)?))?"
)
_MOMENT = re.compile(rf"(?:{_DAY}|{_COMPACT_DAY})(?:{_TIME})?", re.ASCII)
_MONTH_ALONE = re.compile(
    r"(?P<year>\d{4})[-/m](?P<month>\d\d)|(?P<named>\d\d|[a-z]{3,9})[-/ ](?P<of>\d{4})", re.ASCII
)
_NOT_A_DATE = "is not a date that can be read. Write it like 2024-01-31 or 2024-01-31 13:45:00"


def cast_iso(texts: Texts, arrow_type: pa.DataType) -> pa.Array | None:
    """The quick way, or None where some value needs `Dates`."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_timestamp(arrow_type) and texts.may_hold("Z+"):
            return texts.values.cast(pa.timestamp("us", "UTC")).cast(arrow_type)
        return texts.values.cast(arrow_type)
    return None


class Dates:
    """Reads all the dates of one file, which share one order of day and month."""

    def __init__(self, order: str, all_dates: Callable[[], Iterable[str]]) -> None:
        """`all_dates` reads the file's dates afresh, to look ahead for one that shows the order."""
        self._given = order
        self._order = order
        self._all_dates = all_dates

    def read_date(self, text: str, column: Column) -> date:
        moment = self._read(text, column)
        if moment.time() != time():
            raise ValueError('has a time of day. Remove it, or declare the column as "timestamp"')
        return moment.date()

    def read_timestamp(self, text: str, column: Column) -> datetime:
        moment = self._read(text, column)
        try:
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except OverflowError:
            raise ValueError(_NOT_A_DATE) from None

    def _read(self, text: str, column: Column) -> datetime:
        found = _match(text)
        if not found:
            raise ValueError(_NOT_A_DATE)
        parts = _day_parts(found)
        named = dict(zip(self._order_of(parts), parts, strict=True))
        year = self._year(named["y"], column)
        try:
            day = date(year, _MONTHS.get(named["m"]) or int(named["m"]), int(named["d"]))
            return datetime.combine(day, _time_of(found))
        except ValueError:
            raise ValueError(_NOT_A_DATE) from None

    def _order_of(self, parts: list[str]) -> str:
        first, second, third = parts
        if first.isalpha():
            return "mdy"
        if len(first) == 4 or (self._given == "ymd" and len(third) <= 2):
            return "ymd"
        if second.isalpha() or len(third) != 4:
            return "mdy" if self._given == "mdy" and second.isdigit() else "dmy"
        if int(first) == int(second):
            return "dmy"
        shown = _order_shown(parts)
        self._order = self._order or shown or self._look_ahead()
        if not self._order:
            raise ValueError(
                "could have the day or the month first. Give --date-order dmy or --date-order mdy"
            )
        if self._order == "ymd" or shown not in ("", self._order):
            source = "--date-order gives" if self._given else "other dates in the file have"
            raise ValueError(
                f"is not in the order {self._order}, which {source}."
                " Use one order throughout, and name it with --date-order"
            )
        return self._order

    def _look_ahead(self) -> str:
        matches = filter(None, map(_match, self._all_dates()))
        return next(filter(None, (_order_shown(_day_parts(found)) for found in matches)), "")

    def _year(self, digits: str, column: Column) -> int:
        if len(digits) == 4 and digits.isdigit():
            return int(digits)
        if len(digits) != 2:
            raise ValueError(_NOT_A_DATE)
        if self._given and column.min is not None:
            first = column.min.year + (int(digits) - column.min.year) % 100
            if first <= column.max.year < first + 100:
                return int(first)
        raise ValueError(
            "has a year of two digits. Write all four, or give --date-order and declare a min and"
            " max between which only one year ends so"
        )


def is_month(text: str) -> bool:
    return bool(_MONTH_ALONE.fullmatch(text.lower()))


def _match(text: str) -> re.Match[str] | None:
    if month := _MONTH_ALONE.fullmatch(text.lower()):
        text = f"{month['year'] or month['of']}-{month['month'] or month['named']}-01"
    spaced = _SAS_DAY.sub(r"\1 \2 \3 ", text.lower())
    return _MOMENT.fullmatch(" ".join(spaced.split()))


def _day_parts(found: re.Match[str]) -> list[str]:
    return [part for part in found.groups()[:6] if part]


def _order_shown(parts: list[str]) -> str:
    """The one order in which a date that ends in its year makes sense, if there is just one."""
    if not all(map(str.isdigit, parts)) or len(parts[2]) != 4:
        return ""
    first, second = int(parts[0]), int(parts[1])
    return "dmy" if second <= 12 < first <= 31 else "mdy" if first <= 12 < second <= 31 else ""


def _time_of(found: re.Match[str]) -> time:
    if not found["hour"]:
        return time()
    hour = int(found["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(_NOT_A_DATE)
        hour = hour % 12 + 12 * (found["half"] == "pm")
    return time.fromisoformat(f"{hour:02}{found['rest']}{found['offset'] or ''}")
