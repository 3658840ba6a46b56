"""What a schema's `key` and `belongs_to` settings say of a table's columns."""

from collections.abc import Iterator
from typing import NamedTuple

from accountant_server.kernel.schema import Schema


class TableKey(NamedTuple):
    """Columns whose values name one row of a private table, and so one unit."""

    table: str
    columns: tuple[str, ...]


def unique_keys(schema: Schema, table: str) -> list[tuple[str, ...]]:
    """Its declared key, and the columns by which other tables belong to it."""
    links = [other.belongs_to for other in schema.tables.values()]
    keys = [link.on.values() for link in links if link and link.table == table]
    return sorted({tuple(sorted(key)) for key in (schema.tables[table].key, *keys) if key})


def _lineage(schema: Schema, table: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The table and each ancestor, with the table's own names for the columns that it repeats."""
    names = {name: name for name in schema.tables[table].columns}
    yield table, names
    while link := schema.tables[table].belongs_to:
        table = link.table
        names = {theirs: names[own] for own, theirs in link.on.items() if own in names}
        yield table, names


def keys_held(schema: Schema, table: str) -> Iterator[tuple[TableKey, tuple[str, ...]]]:
    """The keys of a private table and of its ancestors that it holds, by its own names."""
    for ancestor, names in _lineage(schema, table):
        for key in unique_keys(schema, ancestor):
            if names.keys() >= set(key):
                yield TableKey(ancestor, key), tuple(names[name] for name in key)


def own_name(schema: Schema, table: str, name: str) -> str | None:
    """The declared column of a private table that holds a column of the unit or the partition."""
    *_, (root, names) = _lineage(schema, table)
    return names.get(schema.stored_name(root, name))
