"""Erases units from every table, or all rows. Spend, stored measurements and cells all stay."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from accountant_server.engines.unit_split import identifier, same_key
from accountant_server.errors import InvalidRequest, Refusal, Unavailable
from accountant_server.ingest.files.batches import quoted
from accountant_server.ingest.files.reading import read_table
from accountant_server.ingest.loading import Upload
from accountant_server.ingest.refitting import format_1_record_name
from accountant_server.ingest.segments import stage
from accountant_server.ingest.shapes import is_public
from accountant_server.ingest.storage import Workspace
from accountant_server.kernel.schema import Column, Schema, Table
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.catalog import Load, save_dataset
from accountant_server.ledger.journal import Event
from accountant_server.service.dataset import Dataset
from accountant_server.service.text import checked_reason, checked_text
from accountant_server.service.upkeep import Upkeep, tables_of
from accountant_server.service.uploads import file_options
from privacy_accountant.v1 import admin_pb2 as pb


def erase(upkeep: Upkeep, by: Caller, parts: Iterator[pb.EraseRowsRequest]) -> pb.EraseRowsResponse:
    """Safe to repeat. The journal gets no key, and nothing of which keys had rows."""
    first = next(parts, None)
    if first is None or not first.HasField("header"):
        raise InvalidRequest("The first message of an erasure must be its header.")
    header, response = first.header, pb.EraseRowsResponse()
    name = upkeep.catalog.current().dataset(by, header.dataset, even_archived=True).name
    checked_text("file's name", header.file_name, 1000)
    if not checked_reason(header.reason).strip():
        raise InvalidRequest("An erasure cannot be undone, so it needs a reason.")
    if bool(header.unit) + bool(header.file_name) + header.all_rows != 1:
        raise InvalidRequest("Say what to erase, with one of --unit, --file and --all.")
    if header.table and not header.all_rows:
        raise InvalidRequest("A unit is erased from every table. --table goes with --all.")
    chunks = (part.chunk for part in parts)
    with (
        upkeep.sources.uploads.received(chunks, header.size) as (file, _),
        upkeep.changing(name) as (dataset, space),
    ):
        if header.all_rows:
            response.tables_emptied.extend(emptied := _tables_named(dataset, header.table))
            loads = {t: load for t, load in dataset.record.loads.items() if t not in emptied}
            summary = f"erased all rows of {', '.join(emptied) or 'no table'}"
        else:
            upload = Upload(file, header.file_name, file_options(header.options))
            if header.unit:
                upload = _typed_keys(dataset.schema, header.unit, file)
            loads = _without_units(space, dataset, upload, response)
            summary = f"erased {response.units_named:,} unit{'s' * (response.units_named != 1)}"
        space.publish(dataset.record._replace(loads=loads).files)
        with upkeep.commit(name) as (transaction, record):
            save_dataset(transaction, record._replace(loads=loads))
            transaction.post(name, Event("erase", by.name, summary, header.reason), {})
        try:
            # A record of format 1 that is still here could not be upgraded, and holds keys.
            upkeep.sources.discard([format_1_record_name(dataset.schema)])
            upkeep.collect(name, dataset.record.files)
            upkeep.sources.clear_abandoned_uploads()
        except (Refusal, OSError):
            raise Unavailable(
                "No query can read the erased rows, but their files could not be deleted yet."
                " Send the erasure again."
            ) from None
    response.notes.extend(
        f'The table "{table}" is live, and was not touched. Erase its rows where it lives.'
        for table, declared in dataset.schema.private_tables.items()
        if declared.source
    )
    return response


def _tables_named(dataset: Dataset, table: str) -> list[str]:
    """Among those that have rows, which takes in any that are no longer declared."""
    stored, schema = dataset.record.loads, dataset.schema
    named = [
        name for name in (*stored, *schema.tables) if table.casefold() in ("", name.casefold())
    ]
    if table and not named:
        raise InvalidRequest(f'"{dataset.name}" has no table {quoted(table)}.')
    below = [child for name in named for child in schema.descendants(name)]
    return sorted(stored.keys() & {*named, *below})


def _identity(schema: Schema) -> dict[str, Column]:
    """The unit's key without its period: a patient is erased from all months."""
    if not (key := schema.unit_columns):
        raise InvalidRequest(
            f'"{schema.name}" has no table with a unit key to erase by. Load the table again'
            " without those rows, with --replace, or erase all rows with --all."
        )
    return {name: column for name, column in key.items() if not column.period} or key


def _typed_keys(schema: Schema, values: Sequence[str], file: Path) -> Upload:
    """As a file, so that a typed key is read just as a loaded one was."""
    names = list(_identity(schema))
    if len(values) % len(names):
        raise InvalidRequest(f"Give --unit once for each part of the key: {', '.join(names)}.")
    columns = {name: list(values[at :: len(names)]) for at, name in enumerate(names)}
    pyarrow.parquet.write_table(pa.table(columns), file)
    return Upload(file, "keys.parquet")


def _without_units(
    space: Workspace, dataset: Dataset, upload: Upload, response: pb.EraseRowsResponse
) -> dict[str, Load]:
    schema, loads = dataset.schema, dict(dataset.record.loads)
    unreadable = [t for t in loads if t not in dataset.loads and not is_public(loads[t].shape)]
    if name := min(unreadable, default=""):
        raise InvalidRequest(
            f'The table "{name}" {dataset.fault_of(name)}, so the unit cannot be found in it.'
            f" Load it again, or erase its rows with --all --table {name}. Nothing was erased."
        )
    identity = _identity(schema)
    notes: list[str] = []
    read = read_table(*upload, Table(columns=identity), notes, list(identity), space.scratch)
    with closing(read):
        staged = stage(space, identity, (pa.record_batch(columns) for _, columns in read))
    response.notes.extend(notes)
    given = f"{space.place(staged)}.light"
    empty = " OR ".join(f"{identifier(name)} IS NULL" for name in identity)
    response.units_named = space.count(f"(SELECT DISTINCT * FROM {given})")
    if not response.units_named or space.count(f"{given} WHERE {empty}"):
        raise InvalidRequest("A key is empty, or there is none. Nothing was erased.")

    found = []
    for name, stored in tables_of(space, dataset).items():
        if not stored.unit:
            continue
        key = {schema.stored_name(name, part): column for part, column in identity.items()}
        keys = f"(FROM {given} AS g({', '.join(map(identifier, key))}))"
        found.append(f"FROM {keys} k SEMI JOIN {stored.rows} r ON {same_key(key, 'r', 'k')}")
        kept = stored.without(key, keys)
        left = space.count(kept.rows)
        if erased := space.count(stored.rows) - left:
            response.rows_erased[name] = erased
        # Whether or not it had the unit, which a retry must not be able to tell.
        row_version = secrets.token_hex(16)
        loads[name] = loads[name]._replace(
            files=kept.files, row_version=row_version, empty=not left
        )
    if found:
        response.units_found = space.count(
            f"(SELECT DISTINCT * FROM ({' UNION ALL '.join(found)}))"
        )
    return loads
