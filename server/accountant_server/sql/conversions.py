"""Casts, and the common type of values that are compared or chosen among."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.facts import NUMERALS
from accountant_server.kernel.periods import DAY, to_constant
from accountant_server.kernel.ranges import ValueRange
from accountant_server.kernel.schema import MAX_BOUND, ColumnType, Value
from accountant_server.sql import operations as build
from accountant_server.sql.expression import Expression, literal

_TYPES: dict[type, ColumnType] = {
    bool: "bool",
    int: "int",
    float: "float",
    str: "text",
    date: "date",
    datetime: "timestamp",
}
_VIA = {("float", "text"): "INT", ("timestamp", "text"): "DATE"}
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_WIDENING: tuple[tuple[ColumnType, ...], ...] = (("bool", "int", "float"), ("date", "timestamp"))


def from_value(value: Value | None) -> Expression:
    """A literal or a parameter."""
    if value is None:
        return literal(None, "int")
    if isinstance(value, int | float) and not abs(value) < MAX_BOUND:
        raise InvalidRequest("A number in a query must be finite, and below 1e100 in size.")
    if isinstance(value, int) and abs(value) >= 2**63:
        value = float(value)
    if isinstance(value, datetime) and value.tzinfo:
        try:
            value = value.astimezone(UTC).replace(tzinfo=None)
        except OverflowError:
            raise InvalidRequest("A timestamp must lie in the years 1 to 9999.") from None
    return build.constant(to_constant(value), _TYPES[type(value)])


def _parsed(text: str, type: ColumnType) -> Expression:
    try:
        if type in ("date", "timestamp"):
            value = from_value(datetime.fromisoformat(text.strip()))
        elif type == "bool":
            value = from_value(_TRUTHS[text.strip().lower()])
        else:
            value = from_value(int(text) if text.strip().lstrip("+-").isdigit() else float(text))
    except (ValueError, KeyError):
        example = " Write it as 2027-01-31." if type in ("date", "timestamp") else ""
        raise InvalidRequest(f"{text!r} is not a valid {type}.{example}") from None
    return value


def cast(value: Expression, type: ColumnType) -> Expression:
    """A value that does not fit the type gives NULL."""
    if value.type == type:
        return value
    if value.is_null:
        return literal(None, type)
    if value.is_literal and value.type == "text":
        return cast(_parsed(value.setting, type), type)
    match value.type, type:
        case "bool", "int" | "float":
            return cast(build.number(value, "CAST"), type)
        case "bool", "text":
            words = literal("true", "text"), literal("false", "text")
            return build.case([(value, words[0]), (build.negation(value), words[1])])
        case "int" | "float", "bool":
            return build.negation(build.equal(value, literal(0, value.type)))
        case "int", "float":
            return build.to_float(value)
        case "float", "int":
            return build.to_int(value)
        case "int", "text":
            return build.make("to_text", "text", value)
        case "date", "text":
            return build.make("date_to_text", "text", value)
        case "text", "int" | "float":
            valid = build.make("matches", "bool", value, setting=NUMERALS[type])
            return build.make(f"parse_{type}", type, build.guard(value, valid), span=_any(type))
        case "date", "timestamp":
            return retype(
                build.arithmetic("multiply", retype(value, "int"), build.whole(DAY)), type
            )
        case "timestamp", "date":
            return build.make("date_of", "date", value)
    via = _VIA.get((value.type, type))
    advice = f"Cast it to {via} first" if via else "Have the column declared with that type"
    raise InvalidRequest(f"A value of type {value.type} cannot be cast to {type}. {advice}.")


def _any(type: ColumnType) -> ValueRange:
    most = 1e18 if type == "int" else 1e30
    return ValueRange(-most, most)


def retype(value: Expression, type: ColumnType) -> Expression:
    """Between a date or a timestamp and the integer that stands for it."""
    return value if value.type == type else build.make("retype", type, value)


def unify(values: Sequence[Expression], user: str) -> list[Expression]:
    """The values in their common type. Quoted text is read as the type of the others."""
    firm = {v.type for v in values if not (v.is_null or (v.is_literal and v.type == "text"))}
    if firm and "text" not in firm:
        example = max(firm)
        values = [_read_like(value, example) for value in values]
    types = {value.type for value in values if not value.is_null} or {values[0].type}
    for family in (tuple(types)[:1], *_WIDENING):
        if types <= set(family):
            return [cast(value, max(types, key=family.index)) for value in values]
    raise InvalidRequest(f"{user} cannot mix the types {' and '.join(sorted(types))}. Use CAST.")


def comparable(
    values: Sequence[Expression], user: str, for_equality: bool = True
) -> list[Expression]:
    """As `unify`, but text that is compared with numbers is read as a number, as codes often are.

    A code such as 'V10' is unequal to every number, and neither above nor below one.
    """
    numbers = [value for value in values if value.type in ("int", "float") and not value.is_null]
    is_long = any(n.is_literal and n.type == "int" and abs(n.setting) > 2**53 for n in numbers)

    def read(value: Expression) -> Expression:
        if value.type != "text" or value.is_literal or not numbers:
            return value
        number = cast(value, "int" if is_long else "float")
        if not for_equality:
            return number
        no_number = literal(-(2**63) if is_long else -2 * MAX_BOUND, number.type)
        unequal = build.guard(no_number, build.negation(build.is_null(value)))
        return build.among("coalesce", [number, unequal])

    return unify(list(map(read, values)), user)


def _read_like(value: Expression, type: ColumnType) -> Expression:
    if value.type != "text" or value.is_null:
        return value
    read = _parsed(value.setting, type)
    return cast(read, "date") if type == "date" and read.setting % DAY == 0 else read
