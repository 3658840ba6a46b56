"""Turns each aggregate of the outermost query into measurements, and an estimate from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from accountant_server.answers.estimates import Estimate, Linear, Mean, Ratio, estimate_leaf
from accountant_server.answers.losses import Exposure
from accountant_server.answers.quantiles import Quantile, Tree
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.sql import functions
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Kind
from accountant_server.sql.calls import Call
from accountant_server.sql.clauses import Select
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import FALSE, TRUE, Expression
from accountant_server.sql.foregone import require_possible
from accountant_server.sql.grids import NO_BOUND, Term, bounded, term
from accountant_server.sql.measurements import Measurements
from accountant_server.sql.paired import PAIRED, Paired
from accountant_server.sql.parsing import shown

MAX_AGGREGATES = 200
_BRANCHING = 16
_CEILING_BITS, _OPEN_BITS = 32, 52
_FEW_GROUPS = 500  # up to which a tree has three levels; beyond, two
# These are NULL just where an argument is.
_STRICT = frozenset(
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "abs",
        "square",
        "floor",
        "round",
        "flush",
        "clamp",
        "to_float",
        "to_int",
        "from_bool",
        "retype",
        "not",
        "in",
        "less",
        "at_most",
        "equal",
        "like",
    ]
)


@dataclass(frozen=True)
class _Request:
    function: str  # count, size (a count within a variance), units, sum, mean or quantile
    value: Expression  # clamped; for a count, the condition
    low: float = 0
    high: float = 0
    fraction: float = 0


class Aggregates:
    def __init__(
        self, select: Select, keys: Sequence[Expression], has_subtotals: bool, clips: bool
    ) -> None:
        self._clips = clips
        self._select, self._keys, self._has_subtotals = select, keys, has_subtotals
        self._requests: dict[_Request, int] = {}
        # Import enforces `required`. Nothing does in a live table.
        tables = select.schema.tables
        self._required_holds = not any(tables[scan.table].source for scan in select.rows.scans())

    def bind(self, call: Call) -> Expression:
        bind, name = self._select.binder.bind, shown(call.part)
        if isinstance(call.part, exp.LogicalAnd | exp.LogicalOr):
            raise InvalidRequest(
                f"One unit could decide {name}. Use COUNT_IF, or AVG of the condition."
            )
        if call.function in ("min", "max"):
            raise InvalidRequest(
                f"{name} is one unit's value, which noise cannot hide. Ask for a percentile, such"
                f" as QUANTILE_CONT(x, {0.01 if call.function == 'min' else 0.99})."
            )
        condition = build.expect(bind(call.condition), "FILTER", "bool") if call.condition else TRUE
        values = [bind(argument) for argument in call.arguments]
        require_possible(
            build.conjunction([condition, *values * (call.function == "count_if")]), name
        )
        if call.function == "count_if":
            return self._leaf(_Request("count", build.conjunction([condition, *values])))
        if call.function == "count":
            condition = build.conjunction([condition, *map(self._presence, values)])
            of_units = call.distinct and self._counts_units(values, name)
            return self._leaf(_Request("units" if of_units else "count", condition))

        if values[0].type in ("date", "timestamp", "text") and not values[0].is_null:
            raise InvalidRequest(
                f"{name} needs a number, not a {values[0].type}. Use CASE, CAST or DATE_DIFF."
            )
        domains = self._select.domains
        if condition != TRUE:
            domains = Domains(build.conjunction([self._select.rows.condition, condition]))
        if call.function in PAIRED:
            y, x = (bounded(build.number(value, name), domains, name) for value in values)
            is_pair = build.conjunction([condition, self._presence(y[0]), self._presence(x[0])])
            return PAIRED[call.function](Paired(y, x, is_pair, self._mean, self._rows))
        may_be_open = self._clips and call.function in ("sum", "avg")
        value, low, high = bounded(build.number(values[0], name), domains, name, may_be_open)
        value = build.guard(value, condition)
        if call.function in ("sum", "avg"):
            return self._leaf(
                _Request("sum" if call.function == "sum" else "mean", value, low, high)
            )
        if call.function not in ("median", "quantile"):
            return self._spread(call.function, value, low, high, name)
        given = build.real(0.5) if call.function == "median" else bind(call.fraction)
        fraction = functions.setting(given, "A quantile's fraction", "float", 0, 1)
        fraction = 1 - fraction if call.descending else fraction
        return self._leaf(_Request("quantile", value, low, high, fraction))

    def _mean(self, value: Expression, low: float, high: float) -> Expression:
        return self._leaf(_Request("mean", value, low, high))

    def _rows(self, condition: Expression) -> Expression:
        return self._leaf(_Request("count", condition))

    @property
    def exposures(self) -> tuple[Exposure, ...]:
        """A row adds 0 or 1 to a count."""
        return tuple(
            Exposure(each.function, each.value, each.low, each.high + (each.low == each.high))
            for each in self._requests
        )

    def _centre(self, low: float, high: float) -> tuple[float, float]:
        """And the reach from it. A clip finds units that are near zero, not near a midpoint."""
        if not self._clips:
            return (low + high) / 2, (high - low) / 2
        centre = min(max(low, 0.0), high)
        return centre, max(high - centre, centre - low)

    def _term(self, value: Expression, origin: float, reach: float) -> Term:
        """Under a ceiling that is far too high, the values need a finer grid."""
        if not self._clips:
            return term(value, origin, reach)
        return term(value, origin, reach, _OPEN_BITS if reach >= NO_BOUND / 2 else _CEILING_BITS)

    def _leaf(self, request: _Request) -> Expression:
        index = self._requests.setdefault(request, len(self._requests))
        if index >= MAX_AGGREGATES:
            raise InvalidRequest(f"The query is past the limit of {MAX_AGGREGATES} aggregates.")
        return estimate_leaf(index)

    def _presence(self, value: Expression) -> Expression:
        """That it is not NULL, spelled alike for all values that are NULL on the same rows."""
        if value.is_literal:
            return FALSE if value.is_null else TRUE
        if self._required_holds and value.origin and not self._select.domains.span(value).nullable:
            return TRUE
        if not value.origin:
            if value.operation in _STRICT:
                return build.conjunction(map(self._presence, value.arguments))
            if value.operation == "guard":
                return build.conjunction([value.arguments[1], self._presence(value.arguments[0])])
            if value.operation == "case" and len(value.arguments) == 2:
                return build.conjunction([value.arguments[0], self._presence(value.arguments[1])])
        return build.negation(build.is_null(value))

    def _counts_units(self, values: Sequence[Expression], name: str) -> bool:
        """Checks a COUNT(DISTINCT …). False where a count of rows is the same thing."""
        select, unit = self._select, self._select.schema.unit
        counted = [
            v.arguments[1] if v.operation == "case" and len(v.arguments) == 2 else v for v in values
        ]
        parts = {f.unit_part for v in (*counted, *self._keys) if (f := select.unit_fields.get(v))}
        if len(parts) < len(unit) or not all(value in select.unit_fields for value in counted):
            key = f"({', '.join(unit)})" if len(unit) > 1 else "".join(unit)
            instead = f"COUNT(DISTINCT {key})" if unit else "COUNT(*)"
            raise InvalidRequest(
                f"{name} is not supported: only units can be counted as distinct, by {instead}."
                " To see which values occur, GROUP BY them."
            )
        if self._has_subtotals and (len(counted) < len(unit) or not select.rows.single):
            raise InvalidRequest(
                f"{name} has no subtotals, as a unit may be in several groups. Ask for each level"
                " in a query of its own."
            )
        return not select.rows.single

    def _spread(
        self, function: str, value: Expression, low: float, high: float, name: str
    ) -> Expression:
        """A variance is the mean square about the centre, less the square of the mean about it."""
        middle, reach = self._centre(low, high)
        centre, widest = build.real(middle), reach**2
        if not 1e-100 < widest < 1e100:
            raise InvalidRequest(f"{name} needs bounds that are between 1e-50 and 1e50 apart.")
        square = build.square(build.arithmetic("subtract", value, centre))
        squares = self._leaf(_Request("mean", build.clamp(square, 0, widest), 0.0, widest))
        mean = build.arithmetic("subtract", self._leaf(_Request("mean", value, low, high)), centre)
        spread = build.arithmetic("subtract", squares, build.make("square", "float", mean))
        spread = build.clamp(spread, 0, widest)
        if function.endswith("samp"):  # times n / (n − 1)
            count = build.clamp(self._leaf(_Request("size", self._presence(value))), 2, 1e30)
            extra = build.divide(build.real(1), build.arithmetic("subtract", count, build.real(1)))
            spread = build.arithmetic(
                "multiply", spread, build.arithmetic("add", extra, build.real(1))
            )
        return build.square_root(spread) if function.startswith("stddev") else spread

    def estimates(
        self, measurements: Measurements, mechanism: NoiseKind, groups: int | None
    ) -> tuple[Estimate, ...]:
        """Means come first, since a count or a sum that follows from one needs no more budget."""
        counts: dict[Expression, Linear] = {}
        sums: dict[Expression, Linear] = {}
        found: dict[_Request, Estimate] = {}

        def count(condition: Expression) -> Linear:
            return counts.get(condition) or _count(measurements, "count", condition)

        for request in sorted(self._requests, key=lambda request: request.function != "mean"):
            value, low, high = request.value, request.low, request.high
            match request.function:
                case "mean":
                    if mechanism == "laplace" and not self._clips:
                        rows, offsets, centre = _pair(measurements, term(value, low, high - low))
                        counts.setdefault(self._presence(value), rows)
                    else:
                        rows, (centre, reach) = (
                            count(self._presence(value)),
                            self._centre(low, high),
                        )
                        offsets = _sum(measurements, self._term(value, centre, reach))
                    sums[value] = offsets.plus(rows.times(centre))
                    found[request] = Mean(Ratio(offsets, rows), centre, low, high)
                case "sum":
                    found[request] = sums.get(value) or _sum(
                        measurements, self._term(value, 0.0, max(-low, high))
                    )
                case "count":
                    found[request] = count(value)
                case "size":
                    found[request] = replace(count(value), is_count=False, asked_for=False)
                case "units":
                    found[request] = _count(measurements, "units", value)
                case _:
                    levels = 3 if groups is not None and groups <= _FEW_GROUPS else 2
                    found[request] = _quantile(measurements, request, levels)
        return tuple(found[request] for request in self._requests)


def _reach(integer: Expression) -> int:
    return 1 if integer.is_null else max(math.ceil(integer.span.magnitude), 1)


def _count(measurements: Measurements, kind: Kind, condition: Expression) -> Linear:
    index, scale = measurements.add(kind, (condition,))
    return Linear({(index, 0): 1 / scale}, is_count=True)


def _sum(measurements: Measurements, offset: Term) -> Linear:
    index, scale = measurements.add(
        "sum", (offset.integer,), _reach(offset.integer), step=offset.step
    )
    return Linear({(index, 0): offset.step / scale})


def _pair(measurements: Measurements, above_low: Term) -> tuple[Linear, Linear, float]:
    """The count, the sum about the centre, and the centre, from (x − min, max − x).

    The two are never negative and add up to the range, which is thus their joint L1 reach
    (Kulesza, Suresh & Wang 2023).
    """
    reach = _reach(above_low.integer)
    if above_low.integer.span.low < 0:
        raise ValueError("a clamped value lies below its own minimum")
    below_high = build.arithmetic("subtract", build.whole(reach), above_low.integer)
    index, scale = measurements.add("sum", (above_low.integer, below_high), reach)
    each, half = 1 / (reach * scale), above_low.step / (2 * scale)
    rows = Linear({(index, 0): each, (index, 1): each}, is_count=True)
    offsets = Linear({(index, 0): half, (index, 1): -half})
    return rows, offsets, above_low.origin + above_low.step * reach / 2


def _quantile(measurements: Measurements, request: _Request, levels: int) -> Quantile:
    value, low, high = request.value, request.low, request.high
    exact = value.type == "int" and high - low < _BRANCHING**levels
    if exact:
        count = int(high - low) + 1
        levels = next(n for n in range(1, levels + 1) if _BRANCHING**n >= count)
        tree = Tree(next(b for b in range(2, _BRANCHING + 1) if b**levels >= count), levels)
        leaf, width = term(value, low, high - low).integer, 1.0
    else:
        tree = Tree(_BRANCHING, levels)
        width = (high - low) / tree.leaves * (1 + 2**-40)  # so that `high` is in the last leaf
        offset = build.arithmetic("subtract", value, build.real(low))
        leaf = build.to_int(
            build.floor(build.arithmetic("multiply", offset, build.real(1 / width)))
        )
    index, scale = measurements.add("tree", (leaf,), tree=tree)
    return Quantile(index, scale, tree, request.fraction, low, high, width, exact)
