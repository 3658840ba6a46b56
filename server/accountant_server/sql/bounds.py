"""Suggests bounds for a column, or a limit on a unit's rows, from one noisy histogram.

The bins are fixed beforehand, and the histogram is measured like any other tree of counts. Reading
the bounds off it is post-processing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

import numpy as np
from sqlglot import exp

from accountant_server.answers.estimates import Interval, Totals, estimate_leaf
from accountant_server.answers.quantiles import Tree
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.ownership import SURPLUS
from accountant_server.kernel.periods import EPOCH
from accountant_server.kernel.schema import Column, ColumnType, Schema
from accountant_server.sql import columns
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation, OutputColumn, Presentation
from accountant_server.sql.conversions import cast, retype
from accountant_server.sql.expression import TRUE, Expression, literal, node
from accountant_server.sql.joins import Member, join
from accountant_server.sql.overruns import exported
from accountant_server.sql.planner import Draft, QueryOptions
from accountant_server.sql.relation import Rows
from accountant_server.sql.scope import spelled
from accountant_server.sql.selects import read_query
from accountant_server.sql.sources import TableInput

_FALSE_BIN = 1e-6  # the chance that noise alone makes any bin stand out

Bin = tuple[float, float]  # its least and its greatest value


def _between(edges: Sequence[float]) -> list[Bin]:
    return list(pairwise(edges))


def _signed(first_power: int, last_power: int) -> list[Bin]:
    """Edges at 1, 2 and 5 times each power of ten, on both sides of a bin for zero alone."""
    powers = range(first_power, last_power + 1)
    positive = _between(
        [0.0, *(float(f"{step}e{power}") for power in powers for step in (1, 2, 5))]
    )
    return [*((-high, 0.0 - low) for low, high in reversed(positive)), (0.0, 0.0), *positive]


def _years() -> list[Bin]:
    """Dates have no zero to take a logarithm from."""
    starts = [date(year, 1, 1) for year in (1, *range(1850, 2101), 9999)]
    return [(a, b - 1) for a, b in _between([(day - EPOCH.date()).days for day in starts])]


_BINS = {"int": _signed(0, 18), "float": _signed(-12, 30), "date": _years(), "timestamp": _years()}
_ROW_BINS = _between(
    [0, *(step * 10**power for power in range(6) for step in (1, 2, 3, 5, 7)), 10**6]
)


@dataclass(frozen=True)
class _Bound:
    bins: Sequence[Bin]
    side: int  # 0 for the least value, 1 for the greatest
    is_number: bool

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        value = np.array([self._bounds(totals.values[0][0], totals)[self.side]], float)
        return Interval(value, value, value)

    def _bounds(self, counts: Floats, totals: Totals) -> Bin:
        """From the first bin that stands out to the last, or NaN where none does.

        A tail thins out, so a neighbouring bin needs less evidence: a mistake there costs one step.
        """
        noise, bins = totals.noises[0], self.bins
        certain = np.flatnonzero(counts > noise.half_width(1 - 2 * _FALSE_BIN / len(bins)))
        if not len(certain):
            return np.nan, np.nan
        likely = counts > noise.half_width()
        first, last = certain[0], certain[-1]
        while first > 0 and likely[first - 1] and bins[first] != (0, 0):
            first -= 1
        while last + 1 < len(bins) and likely[last + 1] and bins[last] != (0, 0):
            last += 1
        low, high = bins[first][0], bins[last][1]
        if not self.is_number:
            return low, high
        # Reaching zero adds little noise then, and the narrow bins near it hold too few to be seen.
        low, high = (0 if 0 < low <= high / 10 else low), (0 if low / 10 <= high < 0 else high)
        return (low, high) if low < high else (0, 1)


def plan_bounds(schema: Schema, table: str, column: str, options: QueryOptions) -> Aggregation:
    """One row: (min, max) of the column as it is stored, or with no column (max_rows_per_unit)."""
    table = _private_table(schema, table)
    type: ColumnType = "int"
    if column:
        rows, value = _stored(schema, table, column)
        bins, sides, type = _BINS[value.type], {"min": 0, "max": 1}, value.type
    else:
        rows, value = _rows_of_each_unit(schema, table)
        bins, sides = _ROW_BINS, {"max_rows_per_unit": 1}
    is_number = type in ("int", "float")
    value = value if is_number else cast(value, "date")

    # Each unit spreads a weight of 1 over its rows, so the declared limit need not be right.
    draft = Draft(
        schema, rows, (), replace(options, max_groups=1, max_rows_per_group=1, clip=False)
    )
    leaf = build.guard(_bin_of(value, bins, 0), build.negation(build.is_null(value)))
    draft.measurements.add("tree", (leaf,), tree=Tree(len(bins), 1))
    estimates = tuple(_Bound(bins, side, is_number) for side in sides.values())
    outputs = tuple(_typed(estimate_leaf(at), type, side) for at, side in enumerate(sides.values()))
    headings = [OutputColumn(name, type, is_key=False, has_interval=False) for name in sides]
    return draft.plan(headings, Presentation(estimates, outputs))


def _private_table(schema: Schema, name: str) -> str:
    if not name and len(schema.private_tables) != 1:
        known = ", ".join(schema.private_tables) or "it has none"
        raise InvalidRequest(f"Name one of the dataset's private tables: {known}.")
    name = spelled("table", name, schema.tables) if name else next(iter(schema.private_tables))
    if schema.tables[name].public:
        raise InvalidRequest(f'The table "{name}" is public, so take its bounds from its rows.')
    return name


def _stored(schema: Schema, table: str, name: str) -> tuple[Rows, Expression]:
    """Whatever bounds or values the column has now are set aside."""
    declared, source = schema.tables[table].columns, TableInput(schema, table)
    name = spelled("column", name, declared)
    if (type := declared[name].type) not in _BINS:
        raise InvalidRequest(
            f'A {type} column has no bounds. To see which values "{name}" has, GROUP BY it.'
        )
    value = columns.read(source.stored(0, name), Column(type=type))
    return join(schema, [Member(source, table)], TRUE), value


def _rows_of_each_unit(schema: Schema, table: str) -> tuple[Rows, Expression]:
    if not schema.unit:
        raise InvalidRequest("Each row is a unit here, so there is no row limit. Name a column.")
    counts = exp.select("COUNT(*)").from_(exp.table_(table, quoted=True))
    counts = counts.group_by(*(exp.column(name, quoted=True) for name in schema.unit))
    select = read_query(schema, exp.select("*").from_(counts.subquery()), {})
    # Rows far past the limit are not read, but each row that is read says how many they are.
    surplus = node("max", "int", columns.stored(0, SURPLUS, Column(type="int")))
    cut = exported(build.clamp(surplus, 0, 2**52), 0, select.rows)
    return select.rows, build.arithmetic("add", select.binder.fields[0].value, cut)


def _bin_of(value: Expression, bins: Sequence[Bin], first: int) -> Expression:
    """By binary search. An edge belongs to the bin nearer zero, and the outer bins have no end."""
    if len(bins) == 1:
        return build.whole(first)
    half = len(bins) // 2
    (start, end), (following, _) = bins[half - 1 : half + 1]
    edge = literal(following if value.type == "float" else int(following), value.type)
    below = build.at_most if start >= 0 and end == following else build.less
    lower, upper = _bin_of(value, bins[:half], first), _bin_of(value, bins[half:], first + half)
    return build.case([(below(value, edge), lower)], upper)


def _typed(bound: Expression, type: ColumnType, side: int) -> Expression:
    if type in ("int", "float"):
        return cast(bound, type)
    day = build.to_int(bound)
    if type == "timestamp":  # the greatest is the end of its day
        day = build.arithmetic("add", day, build.whole(side))
    return cast(retype(day, "date"), type)
