"""Brings stored rows into line with changed declarations, and those of format 1 up to date."""

import hashlib
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet

from accountant_server.engines.unit_split import declared_split, identifier, stored_split
from accountant_server.errors import InvalidRequest
from accountant_server.ingest import cell_record
from accountant_server.ingest.files.headers import folded
from accountant_server.ingest.segments import Segments
from accountant_server.ingest.storage import Workspace
from accountant_server.kernel.schema import Schema
from accountant_server.ledger.catalog import CellRecord


def refitted(stored: Segments, *, respell: bool) -> Segments:
    """Split by the declared limit, and with text spelled as it is declared now."""
    upgrade_rows(stored)
    space, respelled = stored.space, list[str]()
    for name, column in stored.schema.stored_columns(stored.table).items():
        if not (respell and column.type == "text" and column.values):
            continue
        declared, text = {folded(value): value for value in column.values}, identifier(name)
        undeclared = space.run(
            f"SELECT DISTINCT {text} FROM {stored.rows} WHERE {text} NOT IN (SELECT unnest(?))",
            list(column.values),
        )
        if found := {
            old: declared[folded(old)] for (old,) in undeclared if folded(old) in declared
        }:
            spellings = f'"__ spellings {len(respelled)}"'
            space.run(
                f"CREATE OR REPLACE TEMP TABLE {spellings} AS"
                " SELECT unnest(?) AS old, unnest(?) AS new",
                list(found),
                list(found.values()),
            )
            new = f"(SELECT s.new FROM {spellings} s WHERE s.old = r.{text})"
            respelled.append(f"coalesce({new}, r.{text}) AS {text}")
    if respelled:
        return stored.rebuilt(f"(SELECT * REPLACE ({', '.join(respelled)}) FROM {stored.rows} r)")
    return stored if _is_split_as_declared(stored) else stored.rebuilt(stored.rows)


def _is_split_as_declared(stored: Segments) -> bool:
    space, declared = stored.space, declared_split(stored.schema, stored.table)
    places = map(space.place, stored.files)
    return all(stored_split(space.connection, place) == declared for place in places)


def upgrade_rows(stored: Segments) -> None:
    """A file of format 1 is replaced under its own name, so a ledger's backup still finds it."""
    space, file = stored.space, stored.files[0]
    space.place(file, checked=False)
    if "rows" in space.tables(file):
        [new] = stored.rebuilt(f"{space.place(file)}.rows").files
        space.publish_as(new, file)


def format_1_record_name(schema: Schema) -> str:
    unit = [(name, c.type, c.period) for name, c in sorted(schema.unit_columns.items())]
    declarations = ascii((schema.name, unit, cell_record.declared_cells(schema)))
    return f"{hashlib.sha256(declarations.encode()).hexdigest()[:32]}.cells"


def upgraded_record(
    space: Workspace, schema: Schema, tables: Iterable[Segments]
) -> CellRecord | None:
    """From one of format 1, which held the keys. None if that lacks a unit which has rows."""
    try:
        # Through a stream, as DuckDB would read [ ] * and ? in a path as a pattern.
        with (space.folder.path / format_1_record_name(schema)).open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            batches = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
            space.connection.register("format_1", batches)
            space.run("CREATE TEMP TABLE recorded AS FROM format_1")
            space.connection.unregister("format_1")
        for stored in tables:
            homes = stored.unit and cell_record.homes_in(schema, stored.table, stored.rows)
            if homes and space.count(f"(FROM {homes} EXCEPT FROM recorded)"):
                return None
        return cell_record.extended(space, schema, cell_record.new_record(schema), ["recorded"])
    except (FileNotFoundError, pa.ArrowInvalid, InvalidRequest):
        return None
