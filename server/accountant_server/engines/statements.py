"""The SQL that computes a plan's exact sums, on any engine. It enforces the limits on a unit.

Each statement bounds what a unit adds from the rows that it reads itself, so a table that changes
between two of them breaks no sensitivity.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from accountant_server.engines.dialect import Dialect
from accountant_server.engines.row_sql import RowWriter, select
from accountant_server.sql import operations as build
from accountant_server.sql.expression import TRUE, Expression, node
from accountant_server.sql.noisy import Integers, Keys, Sums
from accountant_server.sql.plan import Measurement, Plan

BATCH_ROWS = 16_384
_SHORT_ROWS = 500
# A weight below 1 is lowered by this factor, which outweighs all rounding in its floats.
_SLACK = 1 - 2.0**-24


@dataclass(frozen=True)
class Statement:
    """Its columns are the keys, then a tree's leaf, then the sums."""

    sql: str
    keys: int
    has_leaf: bool
    places: Mapping[int, slice]  # of each measurement among the sums
    is_short: bool  # it gives few rows, whatever the data

    def _sums(self, keys: Keys, numbers: Sequence[Any]) -> Sums:
        sums = numbers[self.has_leaf :]
        values = {index: _exact(sums[place]) for index, place in self.places.items()}
        return Sums(keys, values, np.array(numbers[0], np.int64) if self.has_leaf else None)

    def read(self, result: Iterable[Sequence[Any]]) -> Iterator[Sums]:
        """From the rows that `sql` gave, a batch at a time."""
        remaining = iter(result)
        while rows := list(islice(remaining, BATCH_ROWS)):
            columns = tuple(zip(*rows, strict=True))
            yield self._sums(columns[: self.keys], columns[self.keys :])

    def read_arrow(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Sums]:
        """As `read`, but makes no Python object for a sum."""
        for columns in (batch.columns for batch in batches if len(batch)):
            keys = tuple(column.to_pylist() for column in columns[: self.keys])
            yield self._sums(keys, list(map(_integers, columns[self.keys :])))


def _integers(column: pa.Array) -> Any:
    if pa.types.is_floating(column.type):
        raise TypeError("a sum has passed through a float")
    try:
        return column.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return column.to_pylist()


def _exact(columns: Sequence[Sequence[Any]]) -> Integers:
    """A wide sum comes as an int or a Decimal, and must not pass through a float."""
    try:
        return np.array(columns, np.int64).T
    except OverflowError:
        return np.array([list(map(int, column)) for column in columns], object).T


def statements(
    plan: Plan,
    wanted: Sequence[bool],
    dialect: Dialect,
    tables: Mapping[str, str],
    within_limits: Collection[str] = (),
    heavy: Mapping[str, str] = {},
) -> list[Statement]:
    """To be run in order. `tables` and `within_limits` are as in `RowWriter`.

    `heavy` names, for some tables, a copy that has all rows of each unit past the table's limit.
    """
    known = (dialect, list(wanted), tables, within_limits, heavy)
    cached: tuple[Any, list[Statement]] | None = plan.derived.get(Statement)
    if cached is None or cached[0] != known:
        rows = RowWriter(dialect, tables, within_limits, plan.restriction)
        heavy_rows = None
        # Were two tables past their limits, neither copy would hold all the heavy units.
        if len(heavy) == 1 and RowWriter(
            dialect, tables, [*within_limits, *heavy], plan.restriction
        ).is_within_limits(plan.rows):
            heavy_rows = RowWriter(dialect, {**tables, **heavy}, within_limits, plan.restriction)
        chosen = {index: each for index, each in enumerate(plan.measurements) if wanted[index]}
        parts = [{index: each for index, each in chosen.items() if not each.tree}]
        parts += [{index: each} for index, each in chosen.items() if each.tree]
        builders = (_Builder(plan, part, dialect, rows) for part in parts if part)
        cached = plan.derived[Statement] = known, [each.statement(heavy_rows) for each in builders]
    return cached[1]


def _same(names: Sequence[str]) -> dict[str, str]:
    return {name: name for name in names}


class _Builder:
    """Columns are named u for the unit, k for keys, v for terms and their sums, and n for rows."""

    def __init__(
        self, plan: Plan, chosen: Mapping[int, Measurement], dialect: Dialect, rows: RowWriter
    ) -> None:
        self._plan, self._chosen, self._dialect, self._rows = plan, chosen, dialect, rows
        self._keys = [f"k{index}" for index in range(len(plan.keys))]
        self._unit = [f"u{index}" for index in range(len(plan.rows.unit or ()))]
        self._columns = dict(zip(self._keys, (key.expression for key in plan.keys), strict=True))
        self._measured: dict[str, Measurement] = {}
        self._totals: dict[str, str] = {}
        self._leaf: list[str] = []
        for measurement in chosen.values():
            for term in measurement.terms or (TRUE,):
                name = f"v{len(self._measured)}"
                self._measured[name] = measurement
                self._totals[name] = self._total(measurement, term, name)
        # Every weight is 1 in that case. The schema's limit is compared, never the analyst's.
        self._all_light = rows.is_within_limits(plan.rows) and not plan.limits.lowered
        self._cuts_groups = plan.selects_keys and not self._all_light

    def _total(self, measurement: Measurement, term: Expression, name: str) -> str:
        if measurement.kind == "sum":
            self._columns[name] = term
            return self._sum(name)
        if measurement.tree:
            self._columns["leaf"], self._leaf = term, ["leaf"]
        if measurement.tree or term == TRUE:
            return "COUNT(*)"
        tests_null = term.operation == "not" and term.arguments[0].operation == "is_null"
        counted = term.arguments[0].arguments[0] if tests_null else build.guard(TRUE, term)
        if counted.operation == "clamp":  # which a count has no need of
            counted = counted.arguments[0]
            if counted.type == "float":
                counted = node("unless_nan", "float", counted)
        self._columns[name] = counted
        return f"COUNT({name})"

    def statement(self, heavy_rows: RowWriter | None) -> Statement:
        adds_rows = not any(each.kind in ("units", "selection") for each in self._chosen.values())
        if self._plan.rows.single or (adds_rows and self._all_light):
            sql = self._grouped(*self._by_row())
        elif heavy_rows and adds_rows and not self._plan.limits.lowered and not self._cuts_groups:
            sql = self._grouped(*self._corrected(heavy_rows))
        else:
            sql = self._grouped(*self._by_unit(self._rows))
        places, start = {}, 0
        for index, measurement in self._chosen.items():
            places[index] = slice(start, start := start + max(len(measurement.terms), 1))
        leaves = max(each.tree.leaves if each.tree else 1 for each in self._chosen.values())
        is_short = not self._plan.selects_keys and self._plan.groups * leaves <= _SHORT_ROWS
        return Statement(sql, len(self._keys), bool(self._leaf), places, is_short)

    def _grouped(self, source: str, sums: Mapping[str, str]) -> str:
        groups = self._keys + self._leaf
        where = "leaf IS NOT NULL" if self._leaf else ""
        return select(_same(groups) | dict(sums), source, where, groups)

    def _corrected(self, heavy_rows: RowWriter) -> tuple[str, dict[str, str]]:
        """The same integers as `_by_unit`: all rows in full, less what the heavy units lose.

        Any other unit is within its limits, also without its rows in the table that was copied.
        Its weight is 1, so it loses nothing.
        """
        source, weighted = self._by_unit(heavy_rows)
        changes = {n: f"{sql} - {self._scaled(n, self._sum(n))}" for n, sql in weighted.items()}
        both = f"{self._grouped(*self._by_row())} UNION ALL {self._grouped(source, changes)}"
        return f"({both}) b", {name: self._sum(name) for name in weighted}

    def _sum(self, value: str) -> str:
        return f"COALESCE({self._dialect.write('sum', value)}, 0)"

    def _by_row(self) -> tuple[str, dict[str, str]]:
        source = f"({self._rows.rows(self._plan.rows, self._columns)}) r"
        return source, {name: self._scaled(name, total) for name, total in self._totals.items()}

    def _scaled(self, name: str, value: str) -> str:
        scale = self._measured[name].scale
        return value if scale == 1 else f"({value} * {scale})"

    def _by_unit(self, writer: RowWriter) -> tuple[str, dict[str, str]]:
        """A row for each unit and group, with the norms of the unit's vectors beside it."""
        plan, unit = self._plan, ", ".join(self._unit)
        columns = self._columns | dict(zip(self._unit, plan.rows.unit or (), strict=True))
        # A row with NULL for a key that has no NULL group is in no group, so it must not weigh.
        in_a_group = [
            build.negation(build.is_null(key.expression))
            for key in plan.keys
            if key.values and key.values[-1] is not None
        ]
        groups = self._unit + self._keys + self._leaf
        rows = writer.rows(plan.rows, columns, *in_a_group)
        totals = _same(groups) | {"n": self._float("COUNT(*)")} | self._totals
        sql = select(totals, f"({rows}) r", group_by=groups)

        in_group = "n"
        if self._leaf:
            both = ", ".join(self._unit + self._keys)
            sql = f"SELECT g.*, SUM(n) OVER (PARTITION BY {both}) AS m FROM ({sql}) g"
            in_group = "m"
        if self._cuts_groups:
            # A unit keeps its fullest groups. Scaling is no substitute: the threshold counts keys.
            order = ", ".join([f"{in_group} DESC", *(f"{key} NULLS LAST" for key in self._keys)])
            rank = f"DENSE_RANK() OVER (PARTITION BY {unit} ORDER BY {order})"
            sql = f"SELECT g.*, {rank} AS place FROM ({sql}) g"
            sql = f"SELECT * FROM ({sql}) g WHERE place <= {plan.limits.groups}"

        norms: dict[str, str] = {}
        sums = {name: self._weighted(name, in_group, norms) for name in self._measured}
        listed = "".join(f", {norm} AS {name}" for norm, name in norms.items())
        return f"(SELECT g.*{listed} FROM ({sql}) g) w", sums

    def _weighted(self, name: str, in_group: str, norms: dict[str, str]) -> str:
        """The sum over units of value × min(1, (most / norm)^(1/power)), each toward zero."""
        limits, write, kind = self._plan.limits, self._dialect.write, self._measured[name].kind
        if kind in ("units", "selection"):
            value = write("from_bool", f"({name} > 0)")
            size, most = self._float(value), limits.groups if kind == "units" else 1
        else:
            value, size, most = name, f"n * {in_group}" if limits.power == 2 else "n", limits.rows
        if self._all_light and kind != "selection":
            return self._scaled(name, self._sum(value))

        if self._keys or self._leaf:
            size = f"SUM({size}) OVER (PARTITION BY {', '.join(self._unit)})"
        norm = norms.setdefault(size, f"norm{len(norms)}")
        ratio = f"{self._dialect.literal(float(most), 'float')} / GREATEST({norm}, {most})"
        lowered = f"{write('sqrt', ratio) if limits.power == 2 else ratio} * "
        lowered += self._dialect.literal(_SLACK, "float")
        weight = f"CASE WHEN {norm} <= {most} THEN 1 ELSE {lowered} END"
        # With a weight of 1 the product is exact, as it is under 2³¹ × 10⁶ < 2⁵³.
        product = f"{self._scaled(name, self._float(value))} * {weight}"
        return self._sum(write("toward_zero", product))

    def _float(self, value: str) -> str:
        return self._dialect.write("to_float", value)
