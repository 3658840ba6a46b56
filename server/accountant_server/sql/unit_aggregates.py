"""Exact aggregates over one unit's rows, or over public ones, in a group or in a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.facts import LARGEST_INT
from accountant_server.kernel.ranges import ValueRange
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import operations as build
from accountant_server.sql.calls import Call
from accountant_server.sql.conversions import cast
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression, Origin, node
from accountant_server.sql.grids import bounded, grid_exponent, on_grid
from accountant_server.sql.parsing import shown
from accountant_server.sql.relation import Over
from accountant_server.sql.scope import Binder

COUNTS = ValueRange(0.0, 2.0**52, False)
_TOTAL_BITS = 40  # of a float's grid

Ordering = tuple[Expression, bool, bool]  # descending, and NULL first


def origin_in(domains: Domains, value: Expression) -> Origin:
    values = partial(domains.values, value)
    return Origin(domains.span(value), values, value, value.is_loose)


@dataclass(frozen=True)
class Window:
    """The rows that a function sees from each row."""

    partition: Sequence[Expression]
    order: Sequence[Ordering] = ()
    frame: tuple[int | None, int | None] | None = None

    def call(
        self,
        operator: str,
        type: ColumnType,
        *operands: Expression,
        span: ValueRange,
        offset: int | None = None,
    ) -> Expression:
        directions = tuple(ordering[1:] for ordering in self.order)
        over = Over(operator, len(operands), offset, directions, self.frame)
        arguments = *operands, *self.partition, *(ordering[0] for ordering in self.order)
        return node("window", type, *arguments, setting=over, span=span)

    def picked(
        self, operator: str, value: Expression, domains: Domains, offset: int | None = None
    ) -> Expression:
        """The value in another row, or NULL."""
        origin = origin_in(domains, value)
        origin = replace(origin, span=_or_null(origin.span), in_cell=None)
        found = self.call(operator, value.type, value, span=_or_null(value.span), offset=offset)
        return found.having(origin)


@dataclass(frozen=True)
class UnitAggregates:
    """Their bounds are those of a unit within its limit, which has `most` rows."""

    domains: Domains
    most: float
    make: Callable[..., Expression] = node  # or a window's `call`
    may_be_empty: bool = False

    def count(self, counted: Expression, operation: str = "count") -> Expression:
        least = float(not (counted.span.nullable or self.may_be_empty))
        origin = Origin(ValueRange(least, self.most, False), loose=True)
        return self.make(operation, "int", counted, span=COUNTS).having(origin)

    def extreme(self, function: str, value: Expression) -> Expression:
        ordered = cast(value, "int") if value.type == "bool" else value
        origin = origin_in(self.domains, ordered)
        origin = replace(origin, span=self._of_rows(origin.span), in_cell=None)
        found = self.make(function, ordered.type, ordered, span=_or_null(ordered.span))
        return cast(found.having(origin), value.type)

    def _total(self, term: Expression) -> Expression:
        low, high, nullable = self._of_rows(self.domains.span(term))
        ends = min(low, low * self.most if low else 0), max(high, high * self.most if high else 0)
        origin = Origin(ValueRange(*ends, nullable), loose=True)
        widest = ValueRange(-LARGEST_INT, LARGEST_INT)
        return self.make("total", "int", term, span=widest).having(origin)

    def _of_rows(self, span: ValueRange) -> ValueRange:
        return _or_null(span) if self.may_be_empty else span

    def bind(self, binder: Binder, keys: Sequence[Expression], call: Call) -> Expression:
        if call.distinct and len(call.arguments) > 1:
            raise InvalidRequest(f"In a subquery, {shown(call.part)} can count only one value.")
        value = binder.bind(call.arguments[0]) if call.arguments else TRUE
        if call.condition:
            value = build.guard(value, build.expect(binder.bind(call.condition), "FILTER", "bool"))
        match call.function:
            case "count":
                return self.count(value, "count_distinct" if call.distinct else "count")
            case "count_if":
                return self.count(build.guard(TRUE, build.expect(value, "COUNT_IF", "bool")))
            case "min" | "max" if call.by:  # rows where either is NULL do not count
                by = build.guard(binder.bind(call.by), build.negation(build.is_null(value)))
                value = build.guard(value, build.negation(build.is_null(by)))
                window = Window(keys, [(by, call.function == "max", False)])
                return self.extreme("min", window.picked("first_value", value, self.domains))
            case "min" | "max":
                return self.extreme(call.function, value)
            case "sum" | "avg":
                return self._sum_or_mean(call, build.number(value, call.function.upper()))
        raise InvalidRequest(
            f"A subquery cannot use {shown(call.part)} on one unit's rows. It can use COUNT, SUM,"
            " AVG, MIN, MAX, ARG_MIN, ARG_MAX, ANY_VALUE, BOOL_AND and BOOL_OR."
        )

    def _sum_or_mean(self, call: Call, value: Expression) -> Expression:
        span = self._of_rows(self.domains.span(value))
        if value.type == "int":
            result = self._total(value)
        else:  # on a grid, so that the order of the rows cannot matter
            value, low, high = bounded(value, self.domains, shown(call.part))
            exponent = grid_exponent(max(-low, high), _TOTAL_BITS)
            step = build.real(2.0**-exponent)
            result = build.arithmetic("multiply", self._total(on_grid(value, exponent)), step)
            span = ValueRange(low, high, span.nullable)
        if call.function == "sum":
            return result
        return build.divide(result, self.count(value)).having(Origin(span, loose=value.is_loose))


def _or_null(span: ValueRange) -> ValueRange:
    return span._replace(nullable=True)
