"""Receives a file and makes it a table's rows, all or nothing."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.ingest import FileOptions
from accountant_server.ingest.shapes import shape_of
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.catalog import Load, save_dataset
from accountant_server.ledger.journal import Event
from accountant_server.service.dataset import Dataset
from accountant_server.service.datasets import Datasets
from accountant_server.service.text import checked_reason, checked_text
from privacy_accountant.v1 import admin_pb2 as pb

Header = pb.LoadTableRequest.Header


def load_table(
    datasets: Datasets, by: Caller, parts: Iterator[pb.LoadTableRequest]
) -> pb.LoadTableResponse:
    first = next(parts, None)
    if first is None or not first.HasField("header"):
        raise InvalidRequest("The first message of a load must be its header.")
    header, sources = first.header, datasets.sources
    checked_reason(header.reason)
    checked_text("file's name", header.file_name, 1000)
    _target(datasets.catalog.current().dataset(by, header.dataset), header)  # before the upload
    try:
        with sources.scratch() as folder:
            _receive(parts, folder / "upload", header.size)
            with sources.exclusive(header.dataset):
                return _import(datasets, by, header, folder / "upload")
    except OSError as error:
        raise Unavailable(f"The server cannot store the file: {error.strerror}.") from None


def _receive(parts: Iterator[pb.LoadTableRequest], path: Path, size: int) -> None:
    """A client that dies can look like the end of its stream, so the length is checked."""
    with path.open("wb") as file:
        for part in parts:
            file.write(part.chunk)
            if file.tell() > size:
                break
        if file.tell() != size:
            raise InvalidRequest(
                f"The file was not the {size:,} bytes announced. Nothing was loaded."
            )


def _target(dataset: Dataset, header: Header) -> tuple[str, dict[str, Any]]:
    """The table to load, and the dataset's definition afterwards."""
    schema = dataset.schema
    imported = [name for name, table in schema.tables.items() if not table.source]
    matches = [name for name in imported if header.table.casefold() in ("", name.casefold())]
    for name, declared in schema.tables.items():
        is_meant = header.table.casefold() == name.casefold() or not (header.table or imported)
        if declared.source and is_meant:
            raise InvalidRequest(
                f'The table "{name}" is live: it is read where it lives, and nothing is loaded'
                " into it."
            )
    if len(matches) != 1:
        raise InvalidRequest(
            f'Say which table of "{dataset.name}" to load, with --table: {", ".join(imported)}.'
            if imported
            else f'"{dataset.name}" declares no table to load. Add one with `dataset update`.'
        )
    [table] = matches
    if header.append and table in dataset.record.loads and table not in dataset.versions:
        raise InvalidRequest(
            f'The declaration of "{table}" has changed since its rows were loaded. Load them'
            " again before you append."
        )
    definition = schema.to_record()
    if header.loaded_through:
        if not schema.has_periods:
            raise InvalidRequest("--through needs a partition column with a period.")
        try:
            definition["budget"]["loaded_through"] = str(date.fromisoformat(header.loaded_through))
        except ValueError:
            raise InvalidRequest("--through takes a date, such as 2027-01-31.") from None
    return table, definition


def _import(datasets: Datasets, by: Caller, header: Header, file: Path) -> pb.LoadTableResponse:
    dataset, sources = datasets.catalog.current().dataset(by, header.dataset), datasets.sources
    table, definition = _target(dataset, header)
    given = header.options
    options = FileOptions(
        given.delimiter, given.decimal, given.date_order, given.encoding, given.sheet
    )
    append_to = dataset.versions.get(table) if header.append else None
    report = asdict(
        sources.import_file(dataset.schema, table, file, header.file_name, options, append_to)
    )
    version, shape = report.pop("version"), shape_of(dataset.schema, table)
    load = Load(version, shape, [f"{version}.duckdb"], version, version, [["", version]])
    summary = f"{'appended' if header.append else 'loaded'} {header.file_name} to {table}"
    with datasets.changing(by, dataset.name) as (transaction, record):
        replaced = record.loads.get(table)
        loads = {**record.loads, table: load}
        save_dataset(transaction, record._replace(definition=definition, loads=loads))
        # No row count goes in: auditors read the journal, and may not see true values.
        through = header.loaded_through and definition["budget"]["loaded_through"]
        detail = {"table": table, "version": load.version, "through": through}
        transaction.post(dataset.name, Event("load", by.name, summary, header.reason), detail)
    if replaced:
        sources.discard(replaced.version)
    return pb.LoadTableResponse(table=table, **report)
