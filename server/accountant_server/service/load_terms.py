"""What a load's header asks for, checked against the dataset before any row is read."""

from datetime import date
from typing import NamedTuple

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.loading import Mode
from accountant_server.kernel.schema import Schema
from accountant_server.ledger.catalog import Load
from accountant_server.service import periods
from accountant_server.service.dataset import Dataset
from privacy_accountant.v1 import admin_pb2 as pb

Header = pb.LoadTableRequest.Header


class Terms(NamedTuple):
    table: str
    mode: Mode
    earlier: Load | None  # the table's rows, if some of them may stay
    through: date | None  # as typed
    restates: bool


def terms_of(dataset: Dataset, header: Header) -> Terms:
    schema, table = dataset.schema, _table(dataset.schema, header.table)
    declared, stored = schema.tables[table], dataset.record.loads.get(table)
    has_rows = stored is not None and not stored.empty
    if header.append + header.replace + header.upsert > 1:
        raise InvalidRequest("Give only one of --append, --replace and --upsert.")
    if has_rows and not (header.append or header.replace or header.upsert):
        raise InvalidRequest(
            f'The table "{table}" has rows. Say what becomes of them: --append keeps them,'
            " --upsert replaces those of the units in the file, and --replace discards them all."
        )
    if header.upsert and not (declared.key if declared.public else schema.unit):
        raise InvalidRequest(
            f'--upsert needs a unit with a key, or a public table with one, and "{table}" has'
            " neither. Use --append or --replace."
        )
    if header.level and (declared.public or not schema.unit):
        raise InvalidRequest(f'--level moves units with a key, and "{table}" has none.')
    if (link := declared.belongs_to) and link.table not in dataset.loads:
        raise InvalidRequest(f'"{table}" belongs to "{link.table}", so load that table first.')

    earlier = dataset.loads.get(table)
    changed = _periods(schema, table, header, earlier)
    if not (header.append or header.upsert or changed is not None):
        earlier = None
    elif has_rows and not earlier:
        raise InvalidRequest(
            f'The table "{table}" {dataset.fault_of(table)}. Load all of it again with --replace.'
        )
    through = periods.typed_date("--through", header.loaded_through)
    if through and not schema.has_periods:
        raise InvalidRequest("--through needs a partition column with a period.")
    complete = stored and periods.complete_through(schema, stored)
    if through and complete and through < complete:
        raise InvalidRequest(
            f'"{table}" is complete through {complete}, and that date only moves forward.'
            " Leave --through out."
        )
    mode = Mode(
        "append" if header.append else "upsert" if header.upsert else "replace",
        changed,
        header.level,
    )
    return Terms(table, mode, earlier, through, header.restate)


def _periods(schema: Schema, table: str, header: Header, earlier: Load | None) -> set[date] | None:
    """Those that the load may change, or None for all."""
    since = periods.typed_date("--since", header.since)
    until = periods.typed_date("--until", header.until)
    if schema.period_column is None or schema.tables[table].public:
        if since or until:
            raise InvalidRequest(f'--since and --until name periods, and "{table}" has none.')
        return None
    column = schema.partition[schema.period_column]
    named = periods.between(column, since, until) if since or until else None
    if named is not None and not named:
        raise InvalidRequest("No declared period lies from --since to --until.")
    if not header.append:
        return named
    if named and not header.restate:
        raise InvalidRequest("With --append, --since and --until need --restate.")
    if earlier is None or (header.restate and not named):
        return None
    return periods.incomplete(column, periods.complete_through(schema, earlier)) | (named or set())


def _table(schema: Schema, named: str) -> str:
    imported = [name for name, table in schema.tables.items() if not table.source]
    matches = [name for name in imported if named.casefold() in ("", name.casefold())]
    for name, declared in schema.tables.items():
        is_meant = named.casefold() == name.casefold() or not (named or imported)
        if declared.source and is_meant:
            raise InvalidRequest(
                f'The table "{name}" is live: it is read where it lives, and nothing is loaded'
                " into it."
            )
    if len(matches) != 1:
        raise InvalidRequest(
            f'Say which table of "{schema.name}" to load, with --table: {", ".join(imported)}.'
            if imported
            else f'"{schema.name}" declares no table to load. Add one with `dataset update`.'
        )
    return matches[0]
