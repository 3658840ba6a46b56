"""What stored rows rely on in the schema, and whether they still meet it.

A shape is a list: a digest of how rows find their unit and cell, then "name type period" for each
column, then a digest of the key if one was verified.
"""

import hashlib
from collections.abc import Sequence

from accountant_server.kernel.schema import Schema, folded_name

RETIRED = ("",)  # the shape of rows that no declaration may bring back
_KEY = "__key"


def _digest(declarations: object) -> str:
    return hashlib.sha256(repr(declarations).encode()).hexdigest()


def _owner(schema: Schema, table: str) -> str:
    declared = schema.tables[table]
    if declared.public:
        return _digest(None)
    owner: list[object] = [schema.unit, [(n, c.cell_keys) for n, c in schema.partition.items()]]
    if declared.belongs_to or declared.unit not in (None, schema.unit):
        chain = [schema.tables[name] for name in (table, *schema.ancestors(table))]
        links = [
            (t.belongs_to.table, sorted(t.belongs_to.on.items())) for t in chain if t.belongs_to
        ]
        owner += [links, chain[-1].unit or schema.unit]
    return _digest(tuple(owner))


def _key(schema: Schema, table: str) -> list[str]:
    """Bounds and values count, as a key must be unique in the form that queries read."""
    declared = schema.tables[table]
    columns = [(name, declared.columns[name]) for name in sorted(declared.key)]
    read_as = [(name, c.min, c.max, c.values and sorted(c.values)) for name, c in columns]
    return [f"{_KEY} {_digest(read_as)} verified"] if columns else []


def _columns(shape: Sequence[str]) -> dict[str, list[str]]:
    entries = (entry.rsplit(" ", 2) for entry in shape[1:])
    return {folded_name(name): kind for name, *kind in entries if name != _KEY}


def shape_of(schema: Schema, table: str, earlier: Sequence[str] = ()) -> list[str]:
    """After a load. Rows that stay from a shape `earlier` keep columns that are not declared."""
    stored = schema.stored_columns(table)
    columns = _columns(earlier) | {
        folded_name(n): [c.type, str(c.period)] for n, c in stored.items()
    }
    entries = [" ".join([name, *kind]) for name, kind in columns.items()]
    return [_owner(schema, table), *entries, *_key(schema, table)]


def with_key(schema: Schema, table: str, shape: Sequence[str], *, verified: bool) -> list[str]:
    others = [entry for entry in shape if entry.rsplit(" ", 2)[0] != _KEY]
    return [*others, *(_key(schema, table) if verified else ())]


def is_public(shape: Sequence[str]) -> bool:
    return shape[0] == _digest(None)


def misfit(schema: Schema, table: str, shape: Sequence[str]) -> str | None:
    """Why rows of that shape cannot be read as declared. A column that they lack reads as NULL."""
    if shape[0] != _owner(schema, table):
        return "was loaded under another declaration of its unit or cells"
    stored = _columns(shape)
    for name, column in schema.stored_columns(table).items():
        declared = [column.type, str(column.period)]
        if stored.get(folded_name(name), declared) != declared:
            return f'was loaded under another declaration of "{name.removeprefix("__")}"'
    if not set(_key(schema, table)) <= set(shape):
        return "has rows whose declared key is empty or not unique"
    return None
