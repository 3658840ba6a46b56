"""Functions of text, and dates written as text."""

import re
from collections.abc import Sequence
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import dates
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import cast
from accountant_server.sql.expression import Expression, literal

_MOST_WILDCARDS = 4  # matching takes time that grows as a power of their number
_PLACES = {"%Y": (1, 4), "%m": (6, 2), "%d": (9, 2)}  # in a date as text
_MONTHS = "January February March April May June July August September October November December"
_NAMES = {
    "%B": ("month", _MONTHS),
    "%A": ("isodow", "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"),
}


def function(name: str, value: Expression, type: ColumnType = "text", **more: Any) -> Expression:
    return build.make(name, type, build.expect(value, name.upper(), "text"), **more)


def concatenate(left: Expression, right: Expression) -> Expression:
    return build.make("concatenate", "text", cast(left, "text"), cast(right, "text"))


def joined(parts: Sequence[Expression]) -> Expression:
    """In halves, which keeps the tree shallow."""
    if len(parts) < 2:
        return parts[0] if parts else literal("", "text")
    half = len(parts) // 2
    return concatenate(joined(parts[:half]), joined(parts[half:]))


def skipping_null(parts: Sequence[Expression]) -> Expression:
    empty = literal("", "text")
    return joined([build.among("coalesce", [cast(part, "text"), empty]) for part in parts])


def like(value: Expression, pattern: str, escape: str | None, any_case: bool) -> Expression:
    """The pattern is rewritten, so that its escape is a backslash and escapes only what it can."""
    pieces, characters = [], iter(pattern)
    for character in characters:
        plain = next(characters, None) if character == escape else character
        if plain is None:
            raise InvalidRequest("The pattern of LIKE ends with its escape character.")
        escaped = plain == "\\" or (character == escape and plain in "%_")
        pieces.append("\\" * escaped + plain)
    if pieces.count("%") > _MOST_WILDCARDS:
        raise InvalidRequest(f"The pattern of LIKE may have at most {_MOST_WILDCARDS} of '%'.")
    rewritten = literal("".join(pieces), "text")
    if any_case:
        value, rewritten = function("lower", value), function("lower", rewritten)
    return function("like", value, "bool", setting=rewritten.setting)


def holds(value: Expression, text: str, form: str) -> Expression:
    """`form` is a pattern of LIKE, with {} for the text."""
    return like(value, form.format(re.sub(r"[%_\\]", r"\\\g<0>", text)), "\\", any_case=False)


def formatted(moment: Expression, form: str) -> Expression:
    day = cast(build.expect(moment, "STRFTIME", "date", "timestamp"), "date")

    def piece(code: str) -> Expression:
        if code in _PLACES:
            return function("substring", cast(day, "text"), setting=_PLACES[code])
        if code.upper() in _NAMES:
            part, names = _NAMES[code.upper()]
            number, length = dates.extract(part, day), None if code.isupper() else 3
            return build.case(
                [
                    (build.one_of(number, [at]), literal(name[:length], "text"))
                    for at, name in enumerate(names.split(), start=1)
                ]
            )
        if code.startswith("%"):
            raise InvalidRequest(
                f"STRFTIME takes %Y, %m, %d, %B, %b, %A and %a, not {code!r}. Use DATE_TRUNC or"
                " EXTRACT."
            )
        return literal(code, "text")

    return joined([piece(code) for code in re.findall(r"%.?|[^%]+", form)])
