"""Keeps each unit in one cell, from one levelling to the next.

Queries on different cells cost their maximum and not their sum, which holds only if no unit was
ever readable in two cells. So the record spans all of a dataset's tables and all of its loads,
and forgets no unit, even one whose rows have since been replaced or erased.

It holds a keyed hash of each unit's key, and the ledger holds the secret and names the files. Two
keys with one hash could only cause a refusal, never a second cell for either.
"""

import hashlib
import secrets
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import duckdb

from accountant_server.engines.unit_split import (
    identifier,
    key_parts,
    same_key,
    text_literal,
    union,
)
from accountant_server.errors import InvalidRequest
from accountant_server.ingest.keys import as_read, described, require_declared_key
from accountant_server.ingest.segments import Segments
from accountant_server.ingest.storage import Workspace, files_to_merge, fingerprint
from accountant_server.kernel.schema import Column, Schema
from accountant_server.ledger.catalog import CellRecord


def movable_columns(schema: Schema) -> dict[str, Column]:
    """The partition columns along which a unit could move: those outside its key."""
    names = sorted(set(schema.partition) - set(schema.unit)) if schema.unit else []
    return {name: schema.partition[name] for name in names}


def declared_cells(schema: Schema) -> list[tuple[str, str, list[str]]]:
    return [
        (name, column.type, [str(key) for key in column.cell_keys or () if key is not None])
        for name, column in movable_columns(schema).items()
    ]


def declarations(schema: Schema) -> str:
    """A digest of all that decides what key and cell a line of a file is read as."""
    unit = [
        (name, column.type, column.period, column.type == "text" and sorted(column.values or ()))
        for name, column in sorted(schema.unit_columns.items())
    ]
    return hashlib.sha256(ascii((schema.name, unit, declared_cells(schema))).encode()).hexdigest()


def new_record(schema: Schema) -> CellRecord:
    return CellRecord(declarations(schema), secrets.token_hex(32), ())


def record_fault(folder: Path, declared: str, record: CellRecord | None) -> str | None:
    """What is wrong with a record, given the `declarations` in force."""
    if record is None:
        return "is missing"
    if record.declarations != declared:
        return "was made under another declaration of the unit's key or the cells"
    for file in record.files:
        try:
            if _seal_in(folder / file, fingerprint(folder / file)) != _seal(record, file):
                return f"has an older file, or another's, in place of data/{file}"
        except (OSError, duckdb.Error):
            return f"has lost its file data/{file}, or that is damaged"
    return None


def _seal(record: CellRecord, file: str) -> str:
    return hashlib.sha256(f"{record.secret} {file}".encode()).hexdigest()


@lru_cache(maxsize=4096)
def _seal_in(path: Path, _fingerprint: object) -> str:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute(f"ATTACH {text_literal(path)} AS record (TYPE duckdb, READ_ONLY)")
        return str(connection.execute("FROM record.seal").fetchall()[0][0])


def _fields(schema: Schema) -> tuple[list[str], list[str]]:
    return (
        [f"unit_{index}" for index in range(len(schema.unit))],
        [f"cell_{index}" for index in range(len(movable_columns(schema)))],
    )


def homes_in(schema: Schema, table: str, rows: str) -> str:
    """SQL for each row's unit and cell. The parts of both are in the order of their names."""
    unit = {schema.stored_name(table, n): c for n, c in sorted(schema.unit_columns.items())}
    cell = [
        as_read(schema.stored_name(table, n), c, "r") for n, c in movable_columns(schema).items()
    ]
    units, cells = _fields(schema)
    pairs = zip([*key_parts(unit, "r"), *cell], [*units, *cells], strict=True)
    return f"(SELECT {', '.join(f'{sql} AS {field}' for sql, field in pairs)} FROM {rows} r)"


def extended(
    space: Workspace, schema: Schema, record: CellRecord, homes: Iterable[str]
) -> CellRecord:
    """The record with those units added. Refuses one that would then have two cells."""
    units, cells = _fields(schema)
    key, cell = ", ".join(units), ", ".join(cells)
    space.run(f"CREATE OR REPLACE TEMP TABLE homes AS SELECT DISTINCT * FROM {union(homes)}")
    split = f"(SELECT {key} FROM homes GROUP BY ALL HAVING count(*) > 1 ORDER BY ALL LIMIT 1)"
    if found := space.run(f"FROM homes SEMI JOIN {split} USING ({key}) ORDER BY ALL LIMIT 2"):
        raise _two_cells(schema, "has rows in two cells", found, "Give all of its rows one cell.")

    # Each part comes with its length, so that no two keys are spelled alike.
    spelled = " || ".join(f"strlen({part}::VARCHAR) || ':' || {part}::VARCHAR" for part in units)
    space.run(
        "CREATE OR REPLACE TEMP TABLE hashed AS SELECT *,"
        f" ('0x' || left(sha256(? || {spelled}), 16))::UBIGINT AS unit FROM homes",
        record.secret,
    )
    unrecorded = f"(SELECT unit, {cell} FROM hashed)"
    if record.files:
        known = union(f"{space.place(file)}.cells" for file in record.files)
        space.run(
            f"CREATE OR REPLACE TEMP TABLE known AS FROM {known} SEMI JOIN hashed USING (unit)"
        )
        moved = " OR ".join(f"h.{field} IS DISTINCT FROM k.{field}" for field in cells)
        for row in space.run(
            f"SELECT h.* EXCLUDE (unit), k.* EXCLUDE (unit) FROM hashed h JOIN known k USING (unit)"
            f" WHERE {moved} ORDER BY ALL LIMIT 1"
        ):
            found = [row[: len(units)] + row[-len(cells) :], row[: -len(cells)]]
            advice = "Give its rows the first of those, or move it with --level."
            raise _two_cells(schema, "was in another cell in an earlier load", found, advice)
        unrecorded = f"(FROM {unrecorded} ANTI JOIN known USING (unit))"
        if not space.count(unrecorded):
            return record

    appends = record.appends + 1 if record.files else 0
    kept = len(record.files) - (appends and files_to_merge(appends))
    merged = [f"{space.place(file)}.cells" for file in record.files[kept:]]
    file = space.new_file("cells")
    # In the hashes' order, which tells nothing of the keys' and lets a look-up skip most blocks.
    rows = union([*merged, unrecorded])
    space.run(f"CREATE TABLE {space.place(file)}.cells AS FROM {rows} ORDER BY unit")
    space.run(f"CREATE TABLE {space.place(file)}.seal AS SELECT ? AS seal", _seal(record, file))
    return record._replace(files=[*record.files[:kept], file], appends=appends)


def _two_cells(
    schema: Schema, fault: str, homes: list[tuple[object, ...]], advice: str
) -> InvalidRequest:
    parts = len(schema.unit)
    cells = " and ".join(described(movable_columns(schema), home[parts:]) for home in homes)
    return InvalidRequest(
        f"The unit with {described(sorted(schema.unit), homes[0][:parts])} {fault}: {cells}. Each"
        f" cell has a budget of its own, so a unit must stay in one. {advice}"
    )


def moved(stored: Segments, source: str, rows: str) -> Segments:
    """Gives each unit's stored rows the cell that it has in `rows`, which are of table `source`."""
    schema, space, movable = stored.schema, stored.space, movable_columns(stored.schema)
    renamed = ", ".join(
        f"{identifier(schema.stored_name(source, name))}"
        f" AS {identifier(schema.stored_name(stored.table, name))}"
        for name in (*schema.unit, *movable)
    )
    space.run(
        f"CREATE OR REPLACE TEMP TABLE moves AS SELECT DISTINCT ON"
        f" ({', '.join(key_parts(stored.unit, 'r'))}) * FROM (SELECT {renamed} FROM {rows}) r"
    )
    cell = {schema.stored_name(stored.table, name): column for name, column in movable.items()}
    differs = " OR ".join(
        f"({as_read(n, c, 'r')}) IS DISTINCT FROM ({as_read(n, c, 'k')})" for n, c in cell.items()
    )
    same = same_key(stored.unit, "r", "k")
    replaced = ", ".join(
        f"CASE WHEN k.{identifier(next(iter(stored.unit)))} IS NOT NULL AND ({differs})"
        f" THEN k.{name} ELSE r.{name} END AS {name}"
        for name in map(identifier, cell)
    )
    after = stored.edited(
        f"JOIN moves k ON {same} WHERE {differs}",
        lambda part: f"SELECT r.* REPLACE ({replaced}) FROM {part} r LEFT JOIN moves k ON {same}",
        keeps_units=True,
    )
    if list(after.files) != list(stored.files):
        require_declared_key(after.emptied(), after.rows)  # the cell may be part of the key
    return after
