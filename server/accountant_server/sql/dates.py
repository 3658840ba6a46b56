"""Dates and timestamps, mostly as integer arithmetic, which no time zone can touch."""

from calendar import monthrange
from datetime import timedelta

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.periods import DAY, EPOCH, FIRST_DAY, LAST_DAY
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import cast, from_value, retype, unify
from accountant_server.sql.expression import Expression
from accountant_server.sql.operations import arithmetic, make, whole

_MICROSECONDS = {"hour": 3_600_000_000, "minute": 60_000_000, "second": 1_000_000}
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_UNITS = (*_MONTHS, *_DAYS, *_MICROSECONDS)
_PARTS = (*_UNITS, "dow", "isodow", "doy")
_SPELLINGS = {"dayofweek": "dow", "dayofweekiso": "isodow", "dayofyear": "doy", "dayofmonth": "day"}


def _named(name: str, known: tuple[str, ...], user: str) -> str:
    part = name.lower().removesuffix("s")
    part = _SPELLINGS.get(part, part)
    if part not in known:
        raise InvalidRequest(f"{user} takes one of {', '.join(known)}, not {name!r}.")
    return part


def _moment(value: Expression, user: str) -> Expression:
    if value.is_literal and value.type == "text":
        return cast(value, "timestamp")
    return build.expect(value, user, "date", "timestamp")


def _modulo(value: Expression, divisor: int, shift: int = 0) -> Expression:
    value = arithmetic("add", value, whole(shift)) if shift else value
    return make("modulo", "int", value, whole(divisor))


def _quotient(value: Expression, divisor: int) -> Expression:
    return build.divide_whole("divide_whole", value, whole(divisor)) if divisor > 1 else value


def extract(name: str, value: Expression) -> Expression:
    part, value = _named(name, _PARTS, "EXTRACT"), _moment(value, "EXTRACT")
    if part in _MICROSECONDS:
        size = _MICROSECONDS[part]
        cycle = DAY if part == "hour" else 60 * size
        return _quotient(_modulo(retype(cast(value, "timestamp"), "int"), cycle), size)
    day = cast(value, "date")
    match part:
        case "quarter":
            return _quotient(arithmetic("add", extract("month", day), whole(2)), 3)
        case "dow":  # 1 January 1970 was a Thursday
            return _modulo(retype(day, "int"), 7, shift=4)
        case "isodow":
            return arithmetic("add", _modulo(retype(day, "int"), 7, shift=3), whole(1))
        case "doy":
            passed = difference("day", truncate("year", day), day)
            return build.clamp(arithmetic("add", passed, whole(1)), 1, 366)
    return make(part, "int", day)


def truncate(name: str, value: Expression) -> Expression:
    """A day or a longer period gives a date. Weeks start on Monday."""
    unit, value = _named(name, _UNITS, "DATE_TRUNC"), _moment(value, "DATE_TRUNC")
    if unit in _MONTHS:
        return make("period", "date", cast(value, "date"), setting=unit)
    value = cast(value, "date" if unit in _DAYS else "timestamp")
    if unit == "day":
        return value
    count = retype(value, "int")
    if unit != "week" and count.span.low >= 0:  # the quotient has a range that can be listed
        size = _MICROSECONDS[unit]
        return retype(arithmetic("multiply", _quotient(count, size), whole(size)), value.type)
    past = _modulo(count, 7, shift=3) if unit == "week" else _modulo(count, _MICROSECONDS[unit])
    return retype(arithmetic("subtract", count, past), value.type)


def difference(name: str, start: Expression, end: Expression) -> Expression:
    """As in DuckDB: the boundaries that lie between, or for weeks the whole weeks."""
    unit = _named(name, _UNITS, "DATE_DIFF")
    start, end = unify([_moment(side, "DATE_DIFF") for side in (start, end)], "DATE_DIFF")

    def count(value: Expression) -> Expression:
        if unit in _MONTHS:
            years = arithmetic("multiply", extract("year", value), whole(12 // _MONTHS[unit]))
            return years if unit == "year" else arithmetic("add", years, extract(unit, value))
        return retype(truncate("day" if unit == "week" else unit, value), "int")

    between = arithmetic("subtract", count(end), count(start))
    return _quotient(between, (_DAYS | _MICROSECONDS).get(unit, 1))


def shift(value: Expression, amount: Expression, name: str) -> Expression:
    """The value, later by that many units. Past the years 1 to 9999 it is NULL."""
    unit, value = _named(name, _UNITS, "INTERVAL"), _moment(value, "Adding an interval")
    amount = build.expect(amount, "An interval", "int")
    if unit in _MONTHS:
        return _shift_months(value, arithmetic("multiply", amount, whole(_MONTHS[unit])))
    if value.type == "date" and unit in _DAYS:
        size, first, last = _DAYS[unit], FIRST_DAY, LAST_DAY
    else:
        value, size = cast(value, "timestamp"), _MICROSECONDS.get(unit) or _DAYS[unit] * DAY
        first, last = FIRST_DAY * DAY, (LAST_DAY + 1) * DAY - 1_000_000
    amount = arithmetic("multiply", amount, whole(size)) if size > 1 else amount
    later = arithmetic("add", retype(value, "int"), amount)
    return retype(build.within(later, first, last), value.type)


def from_parts(*parts: Expression) -> Expression:
    """From a year, a month and a day. NULL where there is no such date."""
    year, month, day = (
        build.within(build.expect(part, "MAKE_DATE", "int"), 1, most)
        for part, most in zip(parts, (9999, 12, 31), strict=True)
    )
    months = arithmetic("add", arithmetic("multiply", year, whole(12)), month)
    first = _month_start(whole(FIRST_DAY), arithmetic("subtract", months, whole(13)))
    found = _date(arithmetic("add", first, arithmetic("subtract", day, whole(1))))
    return (
        found
        if day.span.high <= 28
        else build.guard(found, build.equal(extract("day", found), day))
    )


def _date(days: Expression) -> Expression:
    return retype(build.within(days, FIRST_DAY, LAST_DAY), "date")


def _month_start(start: Expression, months: Expression, later: int = 0) -> Expression:
    """In days, so many months after a month's start. Months of mean length reach its middle."""
    most = 12 * 9999
    days = _quotient(
        arithmetic("multiply", build.within(months, -most, most), whole(146_097)), 4800
    )
    middle = arithmetic("add", start, arithmetic("add", days, whole(15 + 31 * later)))
    return retype(truncate("month", _date(middle)), "int")


def _shift_months(value: Expression, months: Expression) -> Expression:
    if not (value.is_literal and months.is_literal):
        day = cast(value, "date")
        own_first = retype(truncate("month", day), "int")
        first = _month_start(own_first, months)
        last = arithmetic("subtract", _month_start(own_first, months, later=1), whole(1))
        same_day = arithmetic("add", first, arithmetic("subtract", extract("day", day), whole(1)))
        moved = build.among("least", [same_day, last])
        if value.type == "date":
            return _date(moved)
        # A day's margin outweighs the rounding in a timestamp's range, and so saves a clamp.
        midnight = arithmetic(
            "multiply", build.within(moved, FIRST_DAY + 1, LAST_DAY - 1), whole(DAY)
        )
        return retype(arithmetic("add", midnight, _modulo(retype(value, "int"), DAY)), "timestamp")
    if value.is_null or months.is_null:
        return build.constant(None, value.type)
    moment = EPOCH + timedelta(microseconds=cast(value, "timestamp").setting)
    year, month = divmod(moment.year * 12 + moment.month - 1 + months.setting, 12)
    if not 1 <= year <= 9999:
        return build.constant(None, value.type)
    later = moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))
    return cast(from_value(later), value.type)
