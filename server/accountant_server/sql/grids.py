"""From a value to a bounded integer: clamp it, then round it to a grid. Floats are never summed."""

import math
from dataclasses import dataclass

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import MAX_BOUND
from accountant_server.sql import operations as build
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression

GRID_BITS = 30
NO_BOUND = 1e11  # the ceiling under clip=True of a value that has none
_NARROWEST = 1e-100


@dataclass(frozen=True)
class Term:
    """An integer that stands for `origin + step × integer`. Its span is its bound on any data."""

    integer: Expression
    origin: float
    step: float


def bounded(
    value: Expression, domains: Domains, user: str, may_be_open: bool = False
) -> tuple[Expression, float, float]:
    """The value, clamped to the narrowest range that the schema and the conditions give it."""
    spans = [domains.span(value), Domains(TRUE).span(value)]
    finite = [span for span in spans if span.magnitude < MAX_BOUND]
    if not finite and may_be_open:
        low, high = max(spans[0].low, -NO_BOUND), min(spans[0].high, NO_BOUND)
        finite = [spans[0]._replace(low=low, high=high)] if low < high else []
    if not finite and not value.is_null:
        raise InvalidRequest(
            f"{user} needs bounds below 1e100, or one unit could move it by any amount."
            " Bound the value in the query, as in LEAST(GREATEST(x, 0), 100) or WHERE x BETWEEN 0"
            " AND 100, or have min and max declared for its columns. SUM and AVG need no bounds"
            " with clip=True."
        )
    ranges = [(float(span.low), float(span.high)) for span in finite]
    # A value that can be only one number, or none, is given a range that reaches zero.
    ranges += [(min(*ends, 0.0), max(*ends, 0.0)) for ends in ranges] + [(-1.0, 1.0)]
    low, high = next(ends for ends in ranges if ends[1] - ends[0] > _NARROWEST)
    if value.type == "int" and max(-low, high) > 2**GRID_BITS:
        value = build.to_float(value)
    if not (_is_plain(value) and low <= value.span.low and value.span.high <= high):
        ends = (int(low), int(high)) if value.type == "int" else (low, high)
        value = build.clamp(value, *ends)
    return value, low, high


def _is_plain(value: Expression) -> bool:
    """Whether its span takes no arithmetic to believe. The rest is clamped again, to be sure."""
    match value.operation:
        case "guard" | "to_float":
            return _is_plain(value.arguments[0])
        case "case":
            return all(map(_is_plain, value.branches))
    return value.operation in ("literal", "clamp", "declared", "from_bool")


def grid_exponent(reach: float, bits: int = GRID_BITS) -> int:
    return bits - math.frexp(reach)[1]


def on_grid(value: Expression, exponent: int) -> Expression:
    return build.to_int(build.arithmetic("multiply", value, build.real(2.0**exponent)))


def term(value: Expression, origin: float, reach: float, bits: int = GRID_BITS) -> Term:
    """For a value that `bounded` gave, within `reach` of `origin`. Integers stay exact."""
    if value.type == "int":
        halves = 1 if origin.is_integer() else 2
        value = build.arithmetic("multiply", value, build.whole(2)) if halves == 2 else value
        offset = build.whole(int(origin * halves))
        return Term(
            build.arithmetic("subtract", value, offset) if origin else value, origin, 1 / halves
        )
    exponent = grid_exponent(reach, bits)
    value = build.arithmetic("subtract", value, build.real(origin)) if origin else value
    return Term(on_grid(value, exponent), origin, 2.0**-exponent)
