"""Keys that must be unique, and the rows that reach their unit through one."""

from collections.abc import Iterable, Mapping

from accountant_server.engines.unit_split import (
    SQL_TYPES,
    identifier,
    key_parts,
    same_parent,
    text_literal,
    union,
    with_parents_unit,
)
from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import quoted
from accountant_server.ingest.segments import Segments
from accountant_server.kernel.schema import MAX_BOUND, Column


class BrokenKey(InvalidRequest):
    """A key is empty, or in two rows."""


def as_read(name: str, column: Column, alias: str) -> str:
    """SQL for a column as queries read it: clamped, by period, and NULL if undeclared."""
    value = f"{alias}.{identifier(name)}"

    def literal(constant: object) -> str:
        return f"{text_literal(constant)}::{SQL_TYPES[column.type]}"

    if column.values:
        return f"CASE WHEN {value} IN ({', '.join(map(literal, column.values))}) THEN {value} END"
    if column.min is None and column.type != "float":
        return value
    low, high = map(
        literal, (-MAX_BOUND, MAX_BOUND) if column.min is None else (column.min, column.max)
    )
    value = (
        f"CASE WHEN {value} < {low} THEN {low} WHEN {value} > {high} THEN {high} ELSE {value} END"
    )
    return f"CAST(date_trunc('{column.period}', {value}) AS DATE)" if column.period else value


def described(names: Iterable[str], values: Iterable[object]) -> str:
    return ", ".join(
        f"{name} {'empty or undeclared' if value is None else quoted(str(value))}"
        for name, value in zip(names, values, strict=True)
    )


def require_keys(stored: Segments, new_rows: str) -> None:
    """The table's own key, and those that its children use, over `stored` and `new_rows`."""
    require_declared_key(stored, new_rows)
    for table in stored.schema.tables.values():
        if (link := table.belongs_to) and link.table == stored.table:
            parts = {name: f"r.{identifier(name)}" for name in link.on.values()}
            _require_unique(stored, new_rows, parts, may_be_empty=True)


def require_declared_key(stored: Segments, new_rows: str) -> None:
    """A join on a key is taken to give one row, so two values that queries read alike are one."""
    table = stored.schema.tables[stored.table]
    if parts := {name: as_read(name, table.columns[name], "r") for name in table.key}:
        _require_unique(stored, new_rows, parts, may_be_empty=False)


def _require_unique(
    stored: Segments, new_rows: str, parts: Mapping[str, str], *, may_be_empty: bool
) -> None:
    fields = [f"k{index}" for index in range(len(parts))]
    listed = ", ".join(f"{sql} AS {f}" for sql, f in zip(parts.values(), fields, strict=True))
    keys = new = f"(SELECT {listed} FROM {new_rows} r)"
    if stored.files:
        old = f"(SELECT {listed} FROM {stored.rows} r)"
        keys = union([new, f"(FROM {old} SEMI JOIN {new} USING ({', '.join(fields)}))"])
    empty = " OR ".join(f"{field} IS NULL" for field in fields)
    fault = f"count(*) > 1 AND NOT ({empty})" if may_be_empty else f"count(*) > 1 OR {empty}"
    for key in stored.space.run(
        f"FROM {keys} GROUP BY {', '.join(fields)} HAVING {fault} ORDER BY ALL LIMIT 1"
    ):
        raise BrokenKey(
            f'The key of "{stored.table}" must be unique and never empty, but'
            f" {'a row has' if None in key else 'two rows would have'} {described(parts, key)}"
            " (as queries read it). Correct the file, or use --upsert to replace earlier rows."
        )


def resolved(child: Segments, parent: Segments, rows: str) -> str:
    """Stages `rows` with their parents' unit and cell, and without orphans."""
    space, link = child.space, child.schema.tables[child.table].belongs_to
    same = same_parent(child.schema, child.table, "c", "p")
    space.run(f"CREATE TEMP TABLE parents AS FROM {parent.rows} p SEMI JOIN {rows} c ON {same}")
    # The parent may have been loaded before this table was declared.
    parts = {name: f"r.{identifier(name)}" for name in (link.on.values() if link else ())}
    _require_unique(parent.emptied(), "parents", parts, may_be_empty=True)
    file = space.new_file()
    with_unit = with_parents_unit(child.schema, child.table, rows, "parents")
    space.run(f"CREATE TABLE {space.place(file)}.light AS FROM {with_unit}")
    return file


def following(child: Segments, parent: Segments) -> tuple[Segments, int]:
    """After a change to `parent`: the child without its orphans, and how many they were."""
    space, link = child.space, child.schema.tables[child.table].belongs_to
    names = list(link.on if link else ())
    same = same_parent(child.schema, child.table, "c", "p")
    units = zip(key_parts(child.unit, "c"), key_parts(parent.unit, "p"), strict=True)
    for key in space.run(
        f"SELECT {', '.join(f'c.{identifier(name)}' for name in names)}"
        f" FROM {child.rows} c JOIN {parent.rows} p ON {same}"
        f" WHERE {' OR '.join(f'{own} <> {theirs}' for own, theirs in units)} ORDER BY ALL LIMIT 1"
    ):
        raise InvalidRequest(
            f'This would give the rows of "{child.table}" with {described(names, key)} to another'
            " unit. If that is meant, remove the parent row with one load, which drops those"
            " rows, and then load it and them again."
        )
    orphans = space.count(f"{child.rows} c ANTI JOIN {parent.rows} p ON {same}")
    if orphans:
        child = child.rebuilt(f"(FROM {child.rows} c SEMI JOIN {parent.rows} p ON {same})")
    return child, orphans
