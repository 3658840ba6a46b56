"""How a table that no import has cleaned is read as the schema declares it."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.compile_rows import select
from accountant_server.kernel.dialect import Dialect
from accountant_server.kernel.schema import ColumnType, Schema

# Kinds of stored column. "padded" is CHAR(n), and "zoned" a timestamp with a time zone.
Kind = Literal[
    "int", "float", "decimal", "fraction", "bool", "text", "padded", "date", "timestamp", "zoned"
]
_READABLE: dict[ColumnType, tuple[Kind, ...]] = {
    "int": ("int", "decimal"),  # a decimal may hold whole numbers; a fraction is declared not to
    "float": ("float", "int", "decimal", "fraction"),
    "bool": ("bool",),
    "text": ("text", "padded"),
    "date": ("date",),
    "timestamp": ("timestamp", "zoned"),
}
_NAME_PART = r'"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`]+)'


class StoredColumn(NamedTuple):
    name: str
    type: str  # in the source's words
    kind: Kind | None
    exact: bool = True  # the source holds values equal only if they are spelled alike


class StoredTable(NamedTuple):
    sql: str  # its quoted name
    columns: Sequence[StoredColumn]
    computed: bool  # as a view is: reading it runs expressions that may fail


class Conversions(NamedTuple):
    """SQL for columns of other types. A number too large for its type goes to the nearest, but a
    unit's key to NULL; a fraction is no int."""

    padded: str
    zoned: str
    decimal_to_float: str
    decimal_to_key: str
    decimal_to_int: str
    touch: str  # an aggregate that computes its operand on every row


class LiveTable(NamedTuple):
    stored: str
    sql: str  # a subquery with the declared names and types
    rehearsal: str | None  # to be run before any query that reads it


def name_parts(name: str) -> list[str]:
    if not re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*", name):
        raise InvalidRequest(
            f'{name!r} is not a table\'s name. Write schema.table, with "quotes" around a part that'
            " holds a dot."
        )
    return [
        quoted.replace('""', '"') or ticked.replace("``", "`") or bare
        for quoted, ticked, bare in re.findall(_NAME_PART, name)
    ]


def best_match(wanted: str, names: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case alone."""
    alike = {name for name in names if name.casefold() == wanted.casefold()}
    return wanted if wanted in alike else alike.pop() if len(alike) == 1 else None


def as_declared(
    schema: Schema, name: str, stored: StoredTable, dialect: Dialect, conversions: Conversions
) -> LiveTable:
    table, found = schema.tables[name], {column.name: column for column in stored.columns}
    unit = {schema.stored_name(name, part) for part in schema.unit}
    values, touched = {}, {}
    for index, (column_name, column) in enumerate(table.columns.items()):
        where = f'The column "{column_name}" of "{name}"'
        if (match := best_match(column_name, found)) is None:
            raise InvalidRequest(f"{where} is not in its source.")
        is_unit = not table.public and column_name in unit
        template = _reader(found[match], column.type, is_unit, where, conversions)
        raw = dialect.quote_name(match)
        values[dialect.quote_name(column_name)] = template.format(raw)
        touched[f"c{index}"] = conversions.touch.format(raw)
    sql = select(values, stored.sql)
    if not stored.computed:
        return LiveTable(stored.sql, f"({sql})", None)
    # If a view fails on some row, an analyst's filter must not decide whether that row is reached.
    # So the view is first read in full, and no filter is ever moved into it.
    return LiveTable(stored.sql, f"({dialect.fence.format(sql)})", select(touched, stored.sql))


def _reader(
    stored: StoredColumn, declared: ColumnType, is_unit: bool, where: str, sql: Conversions
) -> str:
    """A unit's key must neither merge units that the source tells apart, nor split one."""
    kind = stored.kind
    if kind not in _READABLE[declared]:
        fits = [type for type, kinds in _READABLE.items() if kind in kinds]
        raise InvalidRequest(
            f"{where} is declared {declared}, but its source holds {stored.type}. "
            + (f"Declare it {fits[0]}." if fits else "Leave it out, or cast it in a view.")
        )
    if is_unit and not stored.exact:
        raise InvalidRequest(
            f"{where} is part of the unit, but its source holds different spellings equal, so one"
            " unit could count as several. Give it one spelling, as with LOWER in a view."
        )
    if is_unit and declared == "float" and kind != "float":
        raise InvalidRequest(
            f"{where} is part of the unit, and as a float two of its keys could become one."
            " Declare it int, or cast it to text in a view."
        )
    if kind in ("decimal", "fraction"):
        whole = sql.decimal_to_key if is_unit else sql.decimal_to_int
        return sql.decimal_to_float if declared == "float" else whole
    return {"padded": sql.padded, "zoned": sql.zoned}.get(kind or "", "{0}")
