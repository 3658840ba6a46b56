"""SQL for expressions, and for the rows that a plan measures.

Only checked trees come here. Names are made up or come from the schema, and literals are quoted.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from accountant_server.engines.dialect import Dialect
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import operations as build
from accountant_server.sql.expression import TRUE, Expression, digest_of
from accountant_server.sql.relation import ROW_ID, Rows, Scan, Source, Subquery

_AGGREGATES = ("count", "count_distinct", "total", "min", "max")
_MOST_RANGES = 4


class Writer:
    """`leaf` gives the SQL of what has a name already, and None for the rest."""

    def __init__(self, dialect: Dialect, leaf: Callable[[Expression], str | None]) -> None:
        self._dialect, self._leaf = dialect, leaf

    def value(self, value: Expression) -> str:
        if name := self._leaf(value):
            return name
        write, arguments, setting = self._dialect.write, value.arguments, value.setting
        match value.operation:
            case "literal":
                return self._dialect.literal(setting, value.type)
            case "in":
                return self._one_of(arguments[0], setting)
            case "declared":
                return write("guard", self.value(arguments[0]), self._one_of(arguments[0], setting))
            case "guard":
                return write("guard", self.value(arguments[0]), self.condition(arguments[1]))
            case "case":
                pairs = zip(arguments[::2], arguments[1::2], strict=False)
                parts = [f"WHEN {self.condition(a)} THEN {self.value(b)}" for a, b in pairs]
                parts += [f"ELSE {self.value(last)}" for last in arguments[len(arguments) & ~1 :]]
                return f"CASE {' '.join(parts)} END"
        return self.call(value, [self.value(argument) for argument in arguments])

    def call(self, value: Expression, operands: list[str]) -> str:
        write, quote, setting = self._dialect.write, self._dialect.quote_text, value.setting
        match value.operation:
            case "and" | "or":
                return f"({f' {value.operation.upper()} '.join(operands)})"
            case "coalesce" | "least" | "greatest":
                return f"{value.operation.upper()}({', '.join(operands)})"
            case "clamp" if value.type == "float":
                return write("clamp_float", *operands)
            case "floor" | "round":
                floor = "floor_small" if value.arguments[0].span.reach < 1e17 else "floor"
                if value.operation == "floor":
                    return write(floor, *operands)
                half = self._dialect.literal(0.5, "float")  # which goes away from zero
                size = write(floor, write("add", write("abs", *operands), half))
                return write("multiply", write("sign", *operands), size)
            case "like" | "matches":
                return write(value.operation, *operands, quote(setting), quote("\\"))
            case "substring":
                return write("substring", *operands, *setting)
            case "period":
                return write(
                    "days", write("period", write("date_of_days", *operands), quote(setting))
                )
            case "year" | "month" | "day" | "week":
                return write("extract", write("date_of_days", *operands), value.operation.upper())
            case "total":
                total, most = write("sum", *operands), int(build.LARGEST_INT)
                return write("read_int", write("guard", total, f"ABS({total}) <= {most}"))
        return write(value.operation, *operands)

    def condition(self, test: Expression) -> str:
        """True just where the test is, though it may be false for NULL.

        That lets it compare a stored column directly, which an engine can do as it scans.
        """
        if test.operation in ("and", "or"):
            return self.call(test, [self.condition(part) for part in test.arguments])
        return self.value(_on_stored(test))

    def _one_of(self, value: Expression, listed: Sequence[Any]) -> str:
        operand = self.value(value)
        if value.type in ("int", "date", "timestamp") and listed[0] > -(2**63):
            breaks = [at for at in range(1, len(listed)) if listed[at] > listed[at - 1] + 1]
            # Each range repeats the operand, so only a short one may have several.
            if len(breaks) < min(_MOST_RANGES if value.size < 10 else 1, len(listed) - 1):
                ranges = zip([0, *breaks], [*breaks, 0], strict=True)
                tests = [f"{operand} BETWEEN {listed[a]} AND {listed[b - 1]}" for a, b in ranges]
                return f"({' OR '.join(tests)})"
            return self._dialect.write("in", operand, ", ".join(map(str, listed)))
        items = (self._dialect.literal(item, value.type) for item in listed)
        return self._dialect.write("in", operand, ", ".join(items))


def _on_stored(test: Expression) -> Expression:
    """The same test without the clamp or the mapping of its column, where that changes nothing."""
    if test.operation == "in" and test.arguments[0].operation == "declared":
        read = test.arguments[0]
        listed = set(test.setting) & set(read.setting)
        return build.one_of(read.arguments[0], listed) if listed else test
    if test.operation not in ("in", "less", "at_most"):
        return test
    read, *others = sorted(test.arguments, key=lambda side: side.is_literal)
    if read.operation != "clamp" or not all(other.is_literal for other in others):
        return test
    inner, low, high = read.arguments
    constants = [other.setting for other in others] or test.setting
    if not all(low.setting < constant < high.setting for constant in constants):
        return test
    sides = [inner if side is read else side for side in test.arguments]
    plain = build.make(test.operation, "bool", *sides, setting=test.setting)
    if inner.type == "float" and sides[0] is not inner:  # NaN is above every constant
        return build.conjunction([plain, build.at_most(inner, build.real(float("inf")))])
    return plain


def select(
    columns: Mapping[str, str], source: str, where: str = "", group_by: Sequence[str] = ()
) -> str:
    listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items()) or "1 AS one"
    grouped = f" GROUP BY {', '.join(group_by)}" if group_by else ""
    return f"SELECT {listed} FROM {source}{f' WHERE {where}' if where else ''}{grouped}"


def _column_name(name: str) -> str:
    return f"c{digest_of(name)[:16]}"


class RowWriter:
    """`tables` gives each table's SQL. In those of `within_limits`, no unit is past its limit."""

    def __init__(
        self,
        dialect: Dialect,
        tables: Mapping[str, str],
        within_limits: Collection[str],
        restriction: Expression,
    ) -> None:
        self._dialect, self._tables, self._restriction = dialect, tables, restriction
        self._within_limits = within_limits

    def is_within_limits(self, relation: Rows | Scan | Subquery) -> bool:
        if isinstance(relation, Scan):
            return relation.limit is None or relation.table in self._within_limits
        if isinstance(relation, Subquery):
            return False
        return relation.single or (
            relation.tight and all(map(self.is_within_limits, relation.scans()))
        )

    def rows(self, rows: Rows, columns: Mapping[str, Expression], *tests: Expression) -> str:
        used: list[dict[str, ColumnType]] = [{} for _ in rows.sources]

        def leaf(value: Expression) -> str | None:
            if value.operation != "column":
                return None
            position, name = value.setting
            used[position][name] = value.type
            return f"t{position}.{_column_name(name)}"

        writer = Writer(self._dialect, leaf)
        listed = {name: writer.value(value) for name, value in columns.items()}
        where = _where(writer, rows.condition, *tests)
        conditions = [writer.condition(source.condition) for source in rows.sources]
        joined = ""
        for position, source in enumerate(rows.sources):
            shown = list(used[position])
            cut = self._rank(source, writer)
            sql = f"({self._relation(source.relation, used[position])}) t{position}"
            if source.cut and cut:
                kept = {name: name for name in map(_column_name, shown)}
                ranked = select(kept | {"place": cut}, sql)
                sql = (
                    f"({select(kept, f'({ranked}) r', f'place <= {source.cut.limit}')}) t{position}"
                )
            joined += (
                f" {source.kind.upper()} JOIN {sql} ON {conditions[position]}" if position else sql
            )
        return select(listed, joined, where)

    def _rank(self, source: Source, writer: Writer) -> str | None:
        """Rows are ranked by all that can be read of them, so a tie is between equal rows."""
        if source.cut is None or self.is_within_limits(source.relation):
            return None
        unit = ", ".join(map(writer.value, source.cut.unit))
        order = ", ".join(f"{writer.value(value)} NULLS LAST" for value in source.cut.order)
        return f"ROW_NUMBER() OVER (PARTITION BY {unit} ORDER BY {order})"

    def _relation(self, relation: Scan | Subquery, used: Mapping[str, ColumnType]) -> str:
        if isinstance(relation, Subquery):
            return self._subquery(relation, {_column_name(n): relation.outputs[n] for n in used})

        def leaf(value: Expression) -> str | None:
            return (
                self._stored(value.setting[1], value.type) if value.operation == "column" else None
            )

        tests = () if relation.limit is None else (relation.condition, self._restriction)
        columns = {_column_name(name): self._stored(name, type) for name, type in used.items()}
        where = _where(Writer(self._dialect, leaf), *tests)
        sql = select(columns, f"{self._tables[relation.table]} s", where)
        return self._dialect.write("numbered", sql) if ROW_ID in used else sql

    def _stored(self, name: str, type: ColumnType) -> str:
        write = self._dialect.write
        if name == ROW_ID:
            return write("row_id")
        value = write(f"read_{type}", f"s.{self._dialect.quote_name(name)}")
        as_integer = {"date": "days", "timestamp": "microseconds"}.get(type)
        return write(as_integer, value) if as_integer else value

    def _subquery(self, subquery: Subquery, outputs: Mapping[str, Expression]) -> str:
        if subquery.groups is None:
            return self.rows(subquery.rows, outputs)
        keys = {f"k{index}": key for index, key in enumerate(subquery.groups)}
        key_names = {key.digest: name for name, key in keys.items()}
        aggregates: dict[Expression, str] = {}

        def leaf(value: Expression) -> str | None:
            if value.operation in _AGGREGATES:
                return aggregates.setdefault(value, f"a{len(aggregates)}")
            return key_names[value.setting] if value.operation == "key" else None

        writer = Writer(self._dialect, leaf)
        listed = {name: writer.value(value) for name, value in outputs.items()}
        having = _where(writer, subquery.having)
        rows = self.rows(subquery.rows, keys | {n: a.arguments[0] for a, n in aggregates.items()})
        totals = {name: writer.call(aggregate, [name]) for aggregate, name in aggregates.items()}
        columns = {name: name for name in keys} | totals or {"n": "COUNT(*)"}
        return select(listed, f"({select(columns, f'({rows}) r', group_by=list(keys))}) g", having)


def _where(writer: Writer, *tests: Expression) -> str:
    return " AND ".join(writer.condition(test) for test in tests if test != TRUE)
