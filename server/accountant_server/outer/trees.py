"""Small pieces of sqlglot's trees."""

from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime

from sqlglot import exp

from accountant_server.kernel.schema import ColumnType, Value
from accountant_server.sql.parsing import spelling

SQL_TYPES: dict[ColumnType, str] = {
    "bool": "BOOLEAN",
    "int": "BIGINT",
    "float": "DOUBLE",
    "text": "TEXT",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}


def become(part: exp.Expr, other: exp.Expr) -> None:
    """Gives a node the content of another of its class, so that what refers to it still does."""
    for name in {*part.args, *other.args}:
        part.set(name, other.args.get(name))


def named(item: exp.Expr, write: Callable[[exp.Expr], str] = spelling) -> exp.Alias:
    """An item of a SELECT list, under the name that the planner would give it."""
    if isinstance(item, exp.Alias):
        return item
    name = item.name if isinstance(item, exp.Column) else write(item)
    return exp.Alias(this=item, alias=exp.to_identifier(name, quoted=True))


def from_subquery(query: exp.Expr, alias: str, width: int) -> exp.From:
    """Its columns are named by their places, for `column`."""
    names = [column(alias, place).this for place in range(width)]
    heading = exp.TableAlias(this=exp.to_identifier(alias), columns=names)
    return exp.From(this=exp.Subquery(this=query, alias=heading))


def column(alias: str, place: int) -> exp.Column:
    return exp.column(f"__column_{place}", alias)


def conjuncts(condition: exp.Expr | None) -> Iterator[exp.Expr]:
    """The conditions that a WHERE or an ON joins by AND."""
    pending = [condition] if condition else []
    while pending:
        part = pending.pop()
        if isinstance(part, exp.And | exp.Paren | exp.Where):
            pending += part.iter_expressions(reverse=True)
        else:
            yield part


def literal(value: Value | None) -> exp.Expr:
    """Never a bare number, which GROUP BY or ORDER BY would take for an ordinal."""
    if value is None or isinstance(value, bool | str):
        return exp.convert(value)
    if isinstance(value, int) and abs(value) < 2**31:
        return exp.cast(exp.Literal.string(value), "INT")  # as DuckDB's functions take them
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    kinds: dict[type, ColumnType] = {int: "int", float: "float", date: "date"}
    return exp.cast(exp.Literal.string(value), SQL_TYPES[kinds.get(type(value), "timestamp")])
