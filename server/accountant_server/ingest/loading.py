"""One load, all or nothing: a file's rows become a new version of a table."""

import hashlib
import secrets
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

from accountant_server.engines.heavy_units import write_facts
from accountant_server.errors import InvalidRequest
from accountant_server.ingest import cell_record as cells
from accountant_server.ingest import storage
from accountant_server.ingest.files.batches import quoted
from accountant_server.ingest.files.converting import Converter
from accountant_server.ingest.files.formats import read_batches
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.screening import Screen
from accountant_server.kernel.schema import Schema, Table


@dataclass(frozen=True)
class LoadReport:
    """True counts, for the administrator alone. The dictionaries leave out columns with none."""

    version: str
    rows_loaded: int
    rows_in_table: int
    rows_without_unit: int
    outside_bounds: dict[str, int]
    undeclared_values: dict[str, int]
    units_over_limit: int  # in the whole table, as is the next
    rows_over_limit: int


def import_file(
    data_folder: Path,
    schema: Schema,
    table: str,
    file: Path,
    file_name: str,
    options: FileOptions,
    append_to: str | None,
    memory_limit: str = "2GB",
) -> LoadReport:
    """Writes a durable new version, or leaves nothing. The caller holds the dataset's lock."""
    declared = schema.tables.get(table)
    if declared is None or declared.source:
        raise InvalidRequest(f'"{schema.name}" has no table {quoted(table)} that takes a file.')
    version = secrets.token_hex(16)
    screen = Screen(schema, table)
    record = None if declared.public else cells.record_name(schema)
    with _scratch_folder(data_folder, schema.name) as scratch:
        if append_to:
            shutil.copyfile(data_folder / f"{append_to}.duckdb", scratch / "version.duckdb")
        with _database(scratch / "version.duckdb", memory_limit) as connection:
            if append_to:
                storage.require_same_columns(connection, declared)
            else:
                storage.create_rows(connection, declared)
            with closing(_rows(file, file_name, options, declared, screen)) as rows:
                storage.insert_rows(connection, declared, rows)
            (rows_in_table,) = storage.one_row(connection, "SELECT count(*) FROM rows")
            units_over_limit, rows_over_limit = write_facts(connection, schema, declared)
            if record:
                cells.write_record(connection, schema, data_folder / record, scratch / record)
            connection.execute("CHECKPOINT")
        # The record goes first, so that no version ever holds a unit that it lacks.
        if record:
            storage.move_durably(scratch / record, data_folder / record)
        storage.move_durably(scratch / "version.duckdb", data_folder / f"{version}.duckdb")
    return LoadReport(
        version,
        screen.rows_loaded,
        rows_in_table,
        screen.rows_without_unit,
        dict(+screen.outside_bounds),
        dict(+screen.undeclared_values),
        units_over_limit,
        rows_over_limit,
    )


def _rows(
    file: Path, file_name: str, options: FileOptions, table: Table, screen: Screen
) -> Generator[pa.RecordBatch, None, None]:
    read = partial(read_batches, file, file_name, options, list(table.columns))
    converter = Converter(table.columns, options, read)
    with closing(read()) as batches:
        for batch in batches:
            yield screen.keep(batch, {n: converter.convert(batch, n) for n in table.columns})
    converter.finish()


@contextmanager
def _scratch_folder(data_folder: Path, dataset: str) -> Iterator[Path]:
    """One for each dataset, so that a load clears what a crash left of the one before."""
    scratch = data_folder / f"{hashlib.sha256(dataset.encode()).hexdigest()[:32]}.loading"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(mode=0o700, parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _database(path: Path, memory_limit: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Past `memory_limit`, DuckDB spills to a folder beside the file."""
    try:
        with duckdb.connect(
            str(path), config={"memory_limit": memory_limit, "autoinstall_known_extensions": False}
        ) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.OutOfMemoryException:
        raise InvalidRequest(
            f"The load needs more than the server's memory limit of {memory_limit}, or more disk"
            " space than it has. Raise the limit, or declare fewer columns."
        ) from None
