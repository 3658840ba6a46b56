"""The statement that computes a checked plan's exact sums. Its last step bounds each unit.

A statement bounds what a unit adds from the rows that it reads itself, so a table that changes
between two statements breaks no sensitivity. Its text follows from the plan and the schema alone.
"""

import math
from collections.abc import Mapping, Sequence

from accountant_server.kernel.check import Checked
from accountant_server.kernel.compile_rows import Part, Parts, RowWriter, extended, same, select
from accountant_server.kernel.dialect import Dialect
from accountant_server.kernel.ownership import Ownership
from accountant_server.kernel.plan import Relation, Tally, constant
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.totality import require

# A weight below 1 is lowered by this factor, which outweighs all rounding in its floats.
_SLACK = 1 - 2.0**-24


def compile_plan(
    checked: Checked, dialect: Dialect, tables: Mapping[str, Parts], *, shortcuts: bool = True
) -> str:
    """Its columns are the keys, then any bin, then each tally's sums.

    A shortcut leaves out a step that provably changes nothing, so it gives the same integers. With
    one private scan, each unit is in one part of it, and the parts can be added up apart. Light
    units have few rows, which often shows that their weight is 1.
    """
    writer = RowWriter(dialect, checked.schema, tables, checked.cell_filter)
    parts: dict[Part, float] = {"all": checked.rows if shortcuts else math.inf}
    is_split = bool(checked.schema.unit) and all(tables[name].heavy for name in checked.tables)
    if shortcuts and is_split and checked.private_scans == 1:
        split = _Sums(checked, dialect, writer, checked.light_rows)
        if split.needs_less_than(_Sums(checked, dialect, writer, checked.rows)):
            parts = {"light": checked.light_rows, "heavy": checked.rows}
    steps = [_Sums(checked, dialect, writer, rows) for rows in parts.values()]
    sql = " UNION ALL ".join(step.write(part) for step, part in zip(steps, parts, strict=True))
    groups, sums = steps[0].groups, steps[0].sums
    if len(steps) > 1 or not steps[0].adds_rows:
        totals = {name: f"COALESCE({dialect.total(name)}, 0)" for name in sums}
        sql = select(same(*groups) | totals, f"({sql}) s", group=groups)
    if checked.plan.listed is None:  # rows that are not live must not offer their keys
        sql = select(same("*"), f"({sql}) s", " OR ".join(f"{name} <> 0" for name in sums))
        # One row that adds nothing, so that the same code reads the result whether it has any key.
        sql += f" UNION ALL SELECT {', '.join(['NULL'] * len(groups) + ['0'] * len(sums))}"
    return writer.common_tables() + sql


def compile_public(
    schema: Schema, public: Relation, dialect: Dialect, tables: Mapping[str, Parts]
) -> str:
    """A statement for a relation that reads no private table, and so is free."""
    ownership = Ownership(schema, lambda *_: 1)
    require(not ownership.of(public).private, "only public rows can be read for free")
    rows = RowWriter(dialect, schema, tables, constant(True, "bool")).write(public, "all")
    return select({f"k{at}": name for at, name in enumerate(rows.columns)}, f"({rows.sql}) s")


def _step(tally: Tally) -> int:
    """A size by values in L2 counts whole steps, rounded up, so that it is a sum of integers."""
    if tally.size_by != "values" or tally.power == 1:
        return 1
    return max(math.isqrt(max(tally.clip, *tally.edges, 0)) >> 16, 1)


class _Sums:
    """For units that have at most `rows` rows. Columns: k keys, t terms, n rows and v sums."""

    def __init__(self, checked: Checked, dialect: Dialect, writer: RowWriter, rows: float) -> None:
        plan = self._plan = checked.plan
        self._dialect, self._writer, self._rows = dialect, writer, rows
        self._keys = [f"k{at}" for at in range(len(plan.keys))]
        self.groups = self._keys + ["bin"] * bool(plan.bins)
        self.sums = [f"v{at}" for at in range(sum(map(checked.width, plan.tallies)))]
        self._cuts = bool(plan.keys) and rows > (plan.max_groups or math.inf)
        self._clipped = [self._may_pass(tally) for tally in plan.tallies]
        by_presence = any(t.size_by == "presence" and not t.edges for t in plan.tallies)
        self.adds_rows = not (self._cuts or any(self._clipped) or (by_presence and rows > 1))

    def needs_less_than(self, other: "_Sums") -> bool:
        return (self._cuts, self._clipped) != (other._cuts, other._clipped)

    def _may_pass(self, tally: Tally) -> bool:
        """Whether a unit's size could pass the clip, or the first edge."""
        largest = self._rows**tally.power
        if tally.size_by == "presence":
            largest = self._rows if self._keys else 1
        elif tally.size_by == "values":
            exact = _step(tally) == 1 and self._rows < math.inf
            largest = (
                len(tally.terms) * (int(self._rows) * tally.bound) ** tally.power
                if exact
                else math.inf
            )
        return largest > (tally.edges[0] if tally.edges else tally.clip)

    def write(self, part: Part) -> str:
        """With `adds_rows`, a row for each group. Otherwise one for each unit and group."""
        plan, dialect = self._plan, self._dialect
        terms = [term for tally in plan.tallies for term in tally.terms]
        nodes = [*plan.keys, *(plan.bins[:1] if plan.bins else ()), *terms]
        rows, names = self._writer.named(self._writer.write(plan.rows, part), nodes)
        groups, remaining = dict(zip(self.groups, names, strict=False)), names[len(self.groups) :]
        totals: list[list[str]] = []
        for tally in plan.tallies:
            own, remaining = remaining[: len(tally.terms)], remaining[len(tally.terms) :]
            totals.append([self._total(tally, name, rows.live) for name in own])
        if self.adds_rows:
            sums = [
                sql
                for tally, own in zip(plan.tallies, totals, strict=True)
                for sql in self._unclipped(tally, own)
            ]
            columns = groups | dict(zip(self.sums, sums, strict=True))
            return select(columns, f"({rows.sql}) s", group=groups.values())
        unit = self._writer.unit_of(rows)
        named = [[f"t{at}_{n}" for n in range(len(own))] for at, own in enumerate(totals)]
        columns = same(*unit) | groups
        columns["n"] = dialect.cast(f"COUNT(CASE WHEN {rows.live} THEN 1 END)", "float")
        for own_names, own in zip(named, totals, strict=True):
            columns |= dict(zip(own_names, own, strict=True))
        sql = select(columns, f"({rows.sql}) s", group=dict.fromkeys([*unit, *groups.values()]))
        return self._clip(sql, ", ".join(unit), named)

    def _total(self, tally: Tally, term: str, live: str) -> str:
        """Here each row's term is clamped, whatever range its expression was thought to have."""
        low = -tally.bound
        if tally.size_by == "presence" and self.adds_rows:  # each unit has one row at most
            low, tally = 0, tally._replace(bound=1)
        value = self._dialect.bounded.format(term, low, tally.bound)
        value = value if live == "TRUE" else f"CASE WHEN {live} THEN {value} END"
        return f"COALESCE({self._dialect.total(value)}, 0)"

    def _unclipped(self, tally: Tally, totals: Sequence[str]) -> list[str]:
        zero = self._dialect.literal(0, "int")
        return [zero] * len(tally.edges) or [f"({sql} * {tally.scale})" for sql in totals]

    def _clip(self, sql: str, unit: str, totals: Sequence[Sequence[str]]) -> str:
        plan, dialect, in_group = self._plan, self._dialect, "n"
        if plan.bins:
            in_group = "m"
            sql = extended(
                sql, {"m": f"SUM(n) OVER (PARTITION BY {', '.join([unit, *self._keys])})"}
            )
        is_first = "TRUE"
        if self._keys and (self._cuts or any(tally.edges for tally in plan.tallies)):
            # A unit keeps its fullest groups. Scaling is no substitute: the threshold counts keys.
            order = ", ".join([f"{in_group} DESC", *(f"{key} NULLS LAST" for key in self._keys)])
            sql = extended(
                sql, {"place": f"DENSE_RANK() OVER (PARTITION BY {unit} ORDER BY {order})"}
            )
            sql = select(same("*"), f"({sql}) s", f"place <= {plan.max_groups}" * self._cuts)
            is_first = "place = 1"
        sizes: dict[str, str] = {}
        sums: list[str] = []
        for tally, names, clipped in zip(plan.tallies, totals, self._clipped, strict=True):
            values, size = self._vector(tally, names, in_group)
            if not clipped:
                sums += [dialect.cast(each, "int") for each in self._unclipped(tally, values)]
                continue
            if self.groups:
                over = f" OVER (PARTITION BY {unit})"
                size = (
                    f"SUM({size}){over}" if tally.size_by == "rows" else dialect.total(size, over)
                )
            name = sizes.setdefault(dialect.cast(size, "float"), f"size{len(sizes)}")
            if tally.edges:
                sums += self._counted(tally, name, is_first)
            else:
                sums += [self._weighted(tally, value, name) for value in values]
        sql = dialect.fence.format(extended(sql, {name: size for size, name in sizes.items()}))
        return select(same(*self.groups) | dict(zip(self.sums, sums, strict=True)), f"({sql}) s")

    def _vector(self, tally: Tally, totals: Sequence[str], in_group: str) -> tuple[list[str], str]:
        """What a unit adds to one group before its weight, and what that adds to its size."""
        dialect = self._dialect
        if tally.size_by == "rows":  # with bins, Σ n·m is the sum of each group's rows, squared
            return list(totals), f"n * {in_group}" if tally.power == 2 else "n"
        if tally.size_by == "presence":
            present = dialect.cast(f"CASE WHEN {totals[0]} > 0 THEN 1 ELSE 0 END", "int")
            return [present], present
        # Far past the clip, totals are clamped first, so that their size cannot overflow.
        step = _step(tally)
        most = 2**53 if tally.power == 1 else min(step << 26, 2**62)
        values = [
            dialect.cast(f"LEAST(GREATEST({each}, {-most}), {most})", "int") for each in totals
        ]
        steps = [f"((ABS({value}) + {step - 1}) {dialect.divide_whole} {step})" for value in values]
        return values, f"({' + '.join(' * '.join([each] * tally.power) for each in steps)})"

    def _weighted(self, tally: Tally, value: str, size: str) -> str:
        """value × scale × min(1, (clip / size)^(1/power)), cut toward zero.

        With a weight of 1 the product is exact, as `check` has found it to be under 2⁵³.
        """
        dialect = self._dialect
        most = dialect.literal(float(tally.clip // _step(tally) ** tally.power), "float")
        ratio = f"{most} / GREATEST({size}, {most})"
        lowered = f"SQRT({ratio})" if tally.power == 2 else ratio
        lowered += f" * {dialect.literal(_SLACK, 'float')}"
        weight = f"CASE WHEN {size} <= {most} THEN 1 ELSE {lowered} END"
        return dialect.toward_zero.format(
            f"{dialect.cast(value, 'float')} * {tally.scale} * {weight}"
        )

    def _counted(self, tally: Tally, size: str, is_first: str) -> list[str]:
        passes = [f"{size} > {edge // _step(tally) ** tally.power}" for edge in tally.edges]
        return [
            self._dialect.cast(
                f"CASE WHEN {is_first} AND {own} AND NOT {next_} THEN 1 ELSE 0 END", "int"
            )
            for own, next_ in zip(passes, [*passes[1:], "FALSE"], strict=True)
        ]
