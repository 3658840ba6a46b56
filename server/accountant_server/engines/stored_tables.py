"""Lends a query the imported tables that it reads, each as a light part and a heavy part."""

import threading
import uuid
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from accountant_server.engines.unit_split import (
    SQL_TYPES,
    all_rows,
    columns_of,
    declared_split,
    identifier,
    key_parts,
    same_key,
    stored_split,
    text_literal,
    union,
    unit_of,
    with_parents_unit,
    write_segment,
)
from accountant_server.errors import Unavailable
from accountant_server.kernel.compile_rows import Parts
from accountant_server.kernel.ownership import SURPLUS
from accountant_server.kernel.schema import Column, Schema, folded_name

_MOST_ATTACHED = 256  # apart from those in use


class _Segment(NamedTuple):
    name: str  # in SQL
    split: str
    columns: Mapping[str, Collection[str]]  # of `light` and of `heavy`, folded


def _describe(connection: duckdb.DuckDBPyConnection, name: str) -> _Segment:
    columns = {
        part: set(map(folded_name, columns_of(connection, f"{name}.{part}")))
        for part in ("light", "heavy")
    }
    return _Segment(name, stored_split(connection, name), columns)


def _listed(columns: Mapping[str, Column], present: Collection[str]) -> str:
    return ", ".join(
        f"CAST({identifier(name) if folded_name(name) in present else 'NULL'}"
        f" AS {SQL_TYPES[column.type]}) AS {identifier(name)}"
        for name, column in columns.items()
    )


def _parts(schema: Schema, table: str, segments: Sequence[_Segment]) -> Parts:
    """No unit is in both parts, and none has more rows in `light` than the declared limit.

    Rows only ever leave a segment as whole units, from all segments at once. So a unit's count
    never falls from one segment to the next, and the last segment that has a row of the unit
    counted all of them. If they are within the limit, no segment lists the unit as heavy: it has
    no row in any `heavy`, and all in `light`. If not, that segment lists it, which removes the
    unit from every `light` and from every earlier `heavy`. Its own `heavy` is what remains.

    The text follows from the schema and the list of segments alone.
    """
    if any(segment.split != declared_split(schema, table) for segment in segments):
        raise Unavailable(
            f'The rows of "{table}" were stored under another unit or row limit. A steward must'
            " run `accountant dataset update`, or load them again. Nothing was charged."
        )
    columns, unit = schema.stored_columns(table), unit_of(schema, table)
    numbered = len(segments) > 1 and bool(unit)

    def each(part: str, more: str = "") -> str:
        return union(
            f"(SELECT {_listed(columns, segment.columns[part])}{more.format(at)}"
            f" FROM {segment.name}.{part})"
            for at, segment in enumerate(segments)
        )

    if not numbered:
        return Parts(each("light"), each("heavy", f", {SURPLUS}"))
    light, heavy = each("light"), each("heavy", f', {SURPLUS}, {{}} AS "__ segment"')
    listed = union(
        f'(SELECT *, {at} AS "__ segment" FROM {segment.name}.heavy_units)'
        for at, segment in enumerate(segments)
    )
    # Under "=", DuckDB would drop the row of NULLs, and skip the join where no unit is heavy.
    same = same_key(unit, "r", "k", "IS NOT DISTINCT FROM")
    return Parts(
        f"(FROM {light} r ANTI JOIN {listed} k ON {same})",
        f'(SELECT * EXCLUDE ("__ segment") FROM {heavy} r'
        f' ANTI JOIN {listed} k ON {same} AND k."__ segment" > r."__ segment")',
    )


def parts_of(
    connection: duckdb.DuckDBPyConnection, schema: Schema, table: str, segments: Sequence[str]
) -> Parts:
    """From segments that the connection can read already, by their names in SQL."""
    return _parts(schema, table, [_describe(connection, name) for name in segments])


def in_memory_parts(
    connection: duckdb.DuckDBPyConnection, schema: Schema, tables: Mapping[str, Any]
) -> dict[str, Parts]:
    """Copies Arrow tables into the connection's database. Rows without a unit are left out.

    A table with `belongs_to` that lacks the copied columns takes them from its parent.
    """
    places = {name: f"place{uuid.uuid4().hex}" for name in tables}
    for name in sorted(tables, key=lambda name: len(schema.ancestors(name))):
        connection.register("given", tables[name])
        present = set(map(folded_name, columns_of(connection, "given")))
        unit = unit_of(schema, name)
        rows = f"(SELECT {_listed(schema.stored_columns(name), present)} FROM given)"
        if schema.tables[name].belongs_to and not present.issuperset(map(folded_name, unit)):
            own = f"(SELECT {_listed(schema.tables[name].columns, present)} FROM given)"
            parents = all_rows([places[schema.ancestors(name)[0]]])
            rows = with_parents_unit(schema, name, own, parents)
        has_unit = [
            f"NOT isnan({part})" if column.type == "float" else f"{part} IS NOT NULL"
            for part, column in zip(key_parts(unit, "r"), unit.values(), strict=True)
        ]
        connection.execute(
            f"CREATE SCHEMA {places[name]};"
            f" CREATE TEMP TABLE copied AS FROM {rows} r WHERE {' AND '.join(has_unit) or 'true'}"
        )
        write_segment(connection, places[name], schema, name, "copied")
        connection.execute("DROP TABLE copied")
        connection.unregister("given")
    return {name: parts_of(connection, schema, name, [places[name]]) for name in tables}


class StoredTables:
    """Attaches files in `folder`, which never change, to the connection's database. Thread-safe."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._connection, self._folder = connection.cursor(), folder
        self._lock = threading.Lock()
        self._attached: OrderedDict[str, _Segment] = OrderedDict()
        self._users: Counter[str] = Counter()
        self._deleted_in_use: set[str] = set()

    @contextmanager
    def lend(
        self, schema: Schema, files: Mapping[str, Sequence[str]]
    ) -> Iterator[dict[str, Parts]]:
        """`files` is part of `Dataset.files`. Reads no row, and a later load changes nothing."""
        used = [file for names in files.values() for file in names]
        try:
            with self._lock:
                self._users.update(used)
                if not self._attached.keys() >= set(used):
                    self._detach_unused()
                segments = {table: list(map(self._attach, files[table])) for table in files}
            yield {table: _parts(schema, table, segments[table]) for table in files}
        finally:
            with self._lock:
                self._users -= Counter(used)
                if self._deleted_in_use:
                    self._detach_unused()

    def forget_deleted(self) -> None:
        """Lets go of deleted files: at once, or when the queries that read them end."""
        with self._lock:
            self._detach_unused()

    def _attach(self, file: str) -> _Segment:
        if file not in self._attached:
            alias, path = identifier(f"v{uuid.uuid4().hex}"), text_literal(self._folder / file)
            try:
                self._connection.execute(f"ATTACH {path} AS {alias} (READ_ONLY)")
                self._attached[file] = _describe(self._connection, alias)
            except duckdb.Error as error:
                self._connection.execute(f"DETACH DATABASE IF EXISTS {alias}")
                raise Unavailable(
                    "The dataset's rows cannot be opened just now. If this lasts, a steward must"
                    " restore the server's data folder or load them again. Nothing was charged."
                ) from error
        self._attached.move_to_end(file)
        return self._attached[file]

    def _detach_unused(self) -> None:
        """Those that are deleted, and those least recently used."""
        deleted = {file for file in self._attached if not (self._folder / file).exists()}
        self._deleted_in_use = deleted & self._users.keys()
        unused = [file for file in self._attached if file not in self._users]
        for age, file in enumerate(reversed(unused)):
            if age >= _MOST_ATTACHED or file in deleted:
                self._connection.execute(f"DETACH {self._attached.pop(file).name}")
