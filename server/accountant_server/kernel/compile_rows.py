"""SQL for a checked relation. It keeps the lemma of `ownership`, by adding the unit to every join,
grouping, window and cut of private rows.

No condition removes a private row: it only clears the row's `live` flag, and an inner join runs as
a left join. An engine does less work for *all* rows where an input turns out empty or narrow, so
a filter would let one unit's values decide whether other units' rows are read.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Literal, NamedTuple

from accountant_server.kernel.dialect import Dialect
from accountant_server.kernel.operators import OPERATORS
from accountant_server.kernel.ownership import ROWS_KEPT, SURPLUS
from accountant_server.kernel.plan import (
    Filter,
    Group,
    Join,
    Node,
    Project,
    Relation,
    Scan,
    Truncate,
    Union,
    Window,
    column,
)
from accountant_server.kernel.schema import Schema

Part = Literal["light", "heavy", "all"]
_ZEROS: dict[str, bool | float | str] = {"float": 0.0, "text": "", "bool": False}


class Parts(NamedTuple):
    """SQL for a table's stored rows. No unit is in both parts."""

    light: str  # the units within the table's limit; or all rows, where nothing has split them
    heavy: str | None = None  # the others, each cut to `ROWS_KEPT` times it, and with `SURPLUS`


class Rows(NamedTuple):
    sql: str  # a SELECT. Its columns have names that are used once in a statement
    columns: Sequence[str]
    unit: Sequence[str] = ()  # none where the rows are public
    live: str = "TRUE"  # a condition on the columns of `sql`, where NULL counts as false


def select(
    columns: Mapping[str, str], source: str, where: str = "", group: Iterable[str] = ()
) -> str:
    listed = ", ".join(sql if sql == name else f"{sql} AS {name}" for name, sql in columns.items())
    clauses = {" WHERE ": where, " GROUP BY ": ", ".join(group)}
    return f"SELECT {listed or '1 AS one'} FROM {source}" + "".join(
        word + sql for word, sql in clauses.items() if sql
    )


def extended(sql: str, columns: Mapping[str, str]) -> str:
    return select({"*": "*", **columns}, f"({sql}) s") if columns else sql


def same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _both(*tests: str) -> str:
    return " AND ".join(test for test in tests if test != "TRUE") or "TRUE"


def _works_on_text(node: Node) -> bool:
    operator = OPERATORS.get(node.operator)
    return bool(operator and operator.per_character) or any(map(_works_on_text, node.arguments))


class RowWriter:
    def __init__(
        self, dialect: Dialect, schema: Schema, tables: Mapping[str, Parts], cell_filter: Node
    ) -> None:
        self._dialect, self._schema, self._tables = dialect, schema, tables
        self._cell_filter, self._numbers = cell_filter, count()
        self._row_units: dict[str, dict[str, str]] = {}  # by table, the columns that are read
        self._numbers_rows = False

    def name(self) -> str:
        return f"c{next(self._numbers)}"

    def unit_of(self, rows: Rows) -> Sequence[str]:
        self._numbers_rows = True
        return rows.unit

    def common_tables(self) -> str:
        """To go before the statement. A row unit has one number, however often it is read."""
        dialect, tables = self._dialect, []
        for at, (table, columns) in enumerate(self._row_units.items()):
            number = dialect.row_number if self._numbers_rows else "0"
            stored = self._stored(table, columns | {"number": number}, self._tables[table].light)
            tables.append(f"t{at} AS {dialect.materialized * self._numbers_rows}({stored})")
        return f"WITH {', '.join(tables)} " if tables else ""

    def named(self, rows: Rows, nodes: Iterable[Node]) -> tuple[Rows, list[str]]:
        """Gives each expression, and `live`, a column."""
        new: dict[str, str] = {}

        def name_of(sql: str) -> str:
            return sql if sql in rows.columns else new.setdefault(sql, self.name())

        names = [name_of(self._dialect.write(node, rows.columns)) for node in nodes]
        is_named = rows.live.isidentifier() and rows.live != "FALSE"
        live = rows.live if is_named else name_of(f"COALESCE({rows.live}, FALSE)")
        sql = extended(rows.sql, {name: sql for sql, name in new.items()})
        return rows._replace(sql=sql, live=live), names

    def _within_unit(self, rows: Rows, names: Iterable[str] = ()) -> list[str]:
        """For rows from `named`. Those that are not live keep apart from the rest."""
        flag = [rows.live] * (rows.live != "TRUE")
        return list(dict.fromkeys([*self.unit_of(rows), *flag, *names]))

    def write(self, relation: Relation, part: Part) -> Rows:
        match relation:
            case Scan():
                return self._scan(relation, part)
            case Project(source, columns):
                rows, names = self.named(self.write(source, part), columns)
                # An engine may otherwise write each step out again wherever the next one uses it.
                if isinstance(source, Project) or any(map(_works_on_text, columns)):
                    rows = rows._replace(sql=self._dialect.fence.format(rows.sql))
                return rows._replace(columns=names)
            case Filter(source, condition):
                rows = self.write(source, part)
                test = self._dialect.write(condition, rows.columns)
                if rows.unit:
                    return rows._replace(live=_both(rows.live, test))
                return rows._replace(sql=select(same("*"), f"({rows.sql}) s", test))
            case Join():
                return self._join(relation, part)
            case Group(source, keys, aggregates):
                operands = [call.arguments[0] for call in aggregates]
                rows, names = self.named(self.write(source, part), [*keys, *operands])
                groups = self._within_unit(rows, names[: len(keys)])
                calls = zip(aggregates, names[len(keys) :], strict=True)
                totals = {self.name(): self._dialect.call(call, [name]) for call, name in calls}
                sql = select(same(*groups) | totals, f"({rows.sql}) s", group=groups)
                return rows._replace(sql=sql, columns=[*names[: len(keys)], *totals])
            case Window():
                return self._window(relation, part)
            case Union(branches):
                return self._union([self.write(branch, part) for branch in branches])
            case Truncate(Scan(table) as scan, limit) if part == "all" and self._fits(table, limit):
                heavy = self._truncated(self._scan(scan, "heavy"), limit)
                return self._union([self._scan(scan, "light"), heavy])
            case Truncate(source, limit):
                return self._truncated(self.write(source, part), limit)

    def _fits(self, table: str, limit: int) -> bool:
        """Whether a cut to that limit leaves the table's light part as it is."""
        declared = self._schema.tables[table].max_rows_per_unit
        return bool(self._tables[table].heavy and declared and declared <= limit)

    def _read(self, table: str, name: str) -> str:
        type = self._schema.stored_columns(table)[name].type
        return self._dialect.read[type].format(f"s.{self._dialect.quote_name(name)}")

    def _stored(self, table: str, columns: Mapping[str, str], source: str) -> str:
        """The rows of a private table that have a unit, and lie in the charged cells."""
        schema, dialect = self._schema, self._dialect
        partition = [self._read(table, schema.stored_name(table, n)) for n in schema.partition]
        tests = [dialect.write(self._cell_filter, partition)]
        for name, declared in schema.unit_columns.items():
            key = self._read(table, schema.stored_name(table, name))
            not_nan = f"{key} <= {dialect.literal(float('inf'), 'float')}"
            tests.append(not_nan if declared.type == "float" else f"{key} IS NOT NULL")
        return select(columns, f"{source} s", _both(*tests))

    def _scan(self, scan: Scan, part: Part) -> Rows:
        table, schema, dialect = scan.table, self._schema, self._dialect
        light, heavy = self._tables[table]
        none = dialect.literal(0, "int")
        reads = [none if name == SURPLUS else self._read(table, name) for name in scan.columns]
        if schema.tables[table].public:
            columns = {self.name(): sql for sql in reads}
            return Rows(select(columns, f"{light} s"), list(columns))
        if not schema.unit:
            return self._scan_row_units(table, reads)
        if heavy and part == "all":
            return self._union([self._scan(scan, "light"), self._scan(scan, "heavy")])
        keys = []
        for name, declared in schema.unit_columns.items():
            key = self._read(table, schema.stored_name(table, name))
            period = Node("period", "date", (column(0, "date"),), declared.period)
            keys.append(key if declared.period in (None, "day") else dialect.call(period, [key]))
        if heavy and part == "heavy":
            reads = [f"s.{SURPLUS}" if sql == none else sql for sql in reads]
        names = {sql: self.name() for sql in [*reads, *keys]}
        source = heavy if heavy and part == "heavy" else light
        sql = self._stored(table, {name: sql for sql, name in names.items()}, source)
        rows = Rows(sql, [names[sql] for sql in reads], [names[sql] for sql in keys])
        if not heavy:
            return self._cut_as_loading_would(scan, rows)
        if part == "light":
            return rows
        # One row that is not live, so that the same operators start whether any unit is heavy.
        live, nulls = self.name(), ", ".join(["NULL"] * len(names))
        padded = f"{extended(sql, {live: 'TRUE'})} UNION ALL SELECT {nulls}, FALSE"
        return rows._replace(sql=f"SELECT * FROM ({padded}) s", live=live)

    def _scan_row_units(self, table: str, reads: Sequence[str]) -> Rows:
        shared = self._row_units.setdefault(table, {})
        names = {sql: name for name, sql in shared.items()}
        columns = {self.name(): names.setdefault(sql, self.name()) for sql in reads}
        shared |= {name: sql for sql, name in names.items()}
        place = list(self._row_units).index(table)
        unit = {self.name(): "number", self.name(): self._dialect.literal(place, "int")}
        return Rows(select(columns | unit, f"t{place}"), list(columns), list(unit))

    def _cut_as_loading_would(self, scan: Scan, rows: Rows) -> Rows:
        most = ROWS_KEPT * (self._schema.tables[scan.table].max_rows_per_unit or 1)
        if SURPLUS in scan.columns:
            surplus, size = self.name(), f"COUNT(*) OVER (PARTITION BY {', '.join(rows.unit)})"
            pairs = zip(scan.columns, rows.columns, strict=True)
            rows = rows._replace(
                sql=extended(rows.sql, {surplus: f"GREATEST({size} - {most}, 0)"}),
                columns=[surplus if name == SURPLUS else own for name, own in pairs],
            )
        return self._truncated(rows, most)

    def _truncated(self, rows: Rows, limit: int) -> Rows:
        """Rows are ranked by all that can be read of them, so a tie is between equal rows."""
        rows, place = self.named(rows, ())[0], self.name()
        order = ", ".join(f"{name} NULLS LAST" for name in [*rows.columns, rows.unit[0]])
        over = f"PARTITION BY {', '.join(self._within_unit(rows))} ORDER BY {order}"
        ranked = extended(rows.sql, {place: f"ROW_NUMBER() OVER ({over})"})
        return rows._replace(sql=select(same("*"), f"({ranked}) s", f"{place} <= {limit}"))

    def _union(self, branches: Sequence[Rows]) -> Rows:
        first, live = branches[0], self.name()
        columns, unit = ([self.name() for _ in names] for names in (first.columns, first.unit))
        # A column that is the unit itself in every branch stays so, and is grouped by only once.
        for at in range(len(columns)):
            for part in range(len(unit)):
                if all(rows.columns[at] == rows.unit[part] for rows in branches):
                    columns[at] = unit[part]
        selects = []
        for rows in branches:
            listed = dict(zip([*columns, *unit], [*rows.columns, *rows.unit], strict=True))
            selects.append(
                select(listed | {live: f"COALESCE({rows.live}, FALSE)"}, f"({rows.sql}) s")
            )
        sql = f"SELECT * FROM ({' UNION ALL '.join(selects)}) s"
        return Rows(sql, columns, unit, live if unit else "TRUE")

    def _window(self, window: Window, part: Part) -> Rows:
        call, ordering = window.call, [order.value for order in window.order]
        rows = self.write(window.input, part)
        rows, names = self.named(rows, [*window.partition, *ordering, *call.arguments])
        partition = self._within_unit(rows, names[: (start := len(window.partition))])
        order = [
            f"{name}{' DESC' * descending} NULLS {'FIRST' if nulls_first else 'LAST'}"
            for name, (_, descending, nulls_first) in zip(names[start:], window.order, strict=False)
        ]
        kind = OPERATORS[call.operator].kind
        # Rows that tie get the same rank, and share a default frame. Elsewhere their order shows.
        if kind == "position" or (kind == "aggregate" and window.frame):
            order += [f"{name} NULLS LAST" for name in rows.columns]
        order = order or partition[:1] * (kind != "aggregate" or bool(window.frame))
        over = f"PARTITION BY {', '.join(partition)}" * bool(partition)
        over += f" ORDER BY {', '.join(order)}" * bool(order)
        if window.frame and (kind == "aggregate" or call.operator.endswith("_value")):
            first, last = map(_frame_end, window.frame, ("PRECEDING", "FOLLOWING"))
            over += f" ROWS BETWEEN {first} AND {last}"
        name, operands = self.name(), names[start + len(ordering) :]
        sql = extended(rows.sql, {name: self._dialect.call(call, operands, f" OVER ({over})")})
        return rows._replace(sql=sql, columns=[*rows.columns, name])

    def _join(self, join: Join, part: Part) -> Rows:
        dialect = self._dialect
        left, left_keys = self.named(self.write(join.left, part), (a for a, _ in join.equal))
        right, right_keys = self.named(self.write(join.right, part), (b for _, b in join.equal))
        columns = [*left.columns, *right.columns]
        condition = dialect.write(join.condition, columns)
        pairs = list(zip(left_keys, right_keys, strict=True))
        if not left.unit:
            on = _both(*(f"{a} = {b}" for a, b in pairs), condition)
            return Rows(_joined(left.sql, join.kind, right.sql, on), columns)
        units = list(zip(left.unit, self.unit_of(right), strict=True)) if right.unit else []
        found = self.name()
        equal, added, matches = [f"{a} = {b}" for a, b in units], {found: right.live}, condition
        may_pair = right.live
        for (a, b), (_, key) in zip(pairs, join.equal, strict=True):
            if not right.unit:
                equal.append(f"{a} = {b}")
            elif (a, b) not in units:  # a NULL key would keep its row out of the hash table
                zero = dialect.literal(_ZEROS.get(key.type, 0), key.type)
                added[filled := self.name()] = f"COALESCE({b}, {zero})"
                equal.append(f"{a} = {filled}")
                may_pair = _both(may_pair, f"{b} IS NOT NULL")
        if right.unit and _both(left.live, may_pair) != "TRUE":
            # `ownership` counts live rows with keys, so no others may meet in the hash table.
            added[side := self.name()] = f"CASE WHEN {may_pair} THEN 1 ELSE 2 END"
            own = f"CASE WHEN {left.live} AND {left.unit[0]} IS NOT NULL THEN 1 ELSE 0 END"
            left = left._replace(sql=extended(left.sql, {(probe := self.name()): own}))
            equal.append(f"{probe} = {side}")
        sql = extended(right.sql, added)
        if join.kind == "inner":
            live = _both(left.live, found, matches)
            return Rows(_joined(left.sql, "left", sql, _both(*equal)), columns, left.unit, live)
        if join.kind == "full":
            left = left._replace(
                sql=extended(left.sql, {(kept := self.name()): left.live}), live=kept
            )
            matches = _both(kept, matches)
        if (matches := _both(*[found] * (right.live != "TRUE"), matches)) != "TRUE":
            # It reads both sides, so that no engine can make it a filter on one.
            equal.append(f"CASE WHEN {left.unit[0]} IS NOT NULL THEN {matches} END")
        sql = _joined(left.sql, join.kind, sql, _both(*equal))
        if join.kind == "left":
            return left._replace(sql=sql, columns=columns)
        unit = {self.name(): f"COALESCE({a}, {b})" for a, b in units}
        return Rows(extended(sql, unit), columns, list(unit), f"({left.live} OR {found})")


def _joined(left: str, kind: str, right: str, on: str) -> str:
    return f"SELECT * FROM ({left}) l {kind.upper()} JOIN ({right}) r ON {on}"


def _frame_end(offset: int | None, unbounded: str) -> str:
    if offset is None:
        return f"UNBOUNDED {unbounded}"
    return (
        f"{abs(offset)} {'PRECEDING' if offset < 0 else 'FOLLOWING'}" if offset else "CURRENT ROW"
    )
