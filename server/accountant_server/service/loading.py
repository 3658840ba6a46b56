"""Receives a file and makes it a table's rows: all or nothing, and once for each id."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from accountant_server.errors import InvalidRequest, NotFound, RequestIdConflict
from accountant_server.ingest.cell_record import movable_columns, new_record
from accountant_server.ingest.loading import Import, Upload
from accountant_server.ingest.segments import Segments
from accountant_server.ingest.shapes import RETIRED, is_public, shape_of
from accountant_server.ingest.storage import Workspace
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.ledger import journal
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.catalog import CellRecord, DatasetRecord, Load, save_dataset
from accountant_server.ledger.journal import Event
from accountant_server.service import periods
from accountant_server.service.dataset import Dataset
from accountant_server.service.load_terms import Header, Terms, terms_of
from accountant_server.service.receipts import Receipts
from accountant_server.service.text import checked_reason, checked_text
from accountant_server.service.upkeep import Upkeep, tables_of
from accountant_server.service.uploads import file_options
from privacy_accountant.v1 import admin_pb2 as pb

_DONE = {"append": "appended", "replace": "loaded", "upsert": "upserted"}


@dataclass(frozen=True)
class Loads:
    upkeep: Upkeep

    def load(self, by: Caller, parts: Iterator[pb.LoadTableRequest]) -> pb.LoadTableResponse:
        first = next(parts, None)
        if first is None or not first.HasField("header"):
            raise InvalidRequest("The first message of a load must be its header.")
        header, upkeep = first.header, self.upkeep
        checked_reason(header.reason)
        checked_text("file's name", header.file_name, 1000)
        header.load_id = checked_text("load's id", header.load_id, 128) or secrets.token_hex(16)
        dataset = upkeep.catalog.current().dataset(by, header.dataset)
        receipts = self._receipts(dataset.name)
        if not receipts.find(["id", header.load_id]):
            terms_of(dataset, header)  # refuses before the upload
        chunks = (part.chunk for part in parts)
        with (
            upkeep.sources.uploads.received(chunks, header.size) as (file, checksum),
            upkeep.changing(dataset.name) as (dataset, space),
        ):
            asked = hashlib.sha256(header.SerializeToString() + b"%d" % checksum).hexdigest()
            if earlier := receipts.find(["id", header.load_id]):
                if earlier["asked"] != asked:
                    raise RequestIdConflict(
                        f'The id "{header.load_id}" was used for another file, or with other'
                        " options. Give each load an id of its own."
                    )
                return pb.LoadTableResponse(**earlier["report"], replayed=True)
            upload = Upload(file, header.file_name, file_options(header.options))
            return self._import(by, header, asked, dataset, space, upload)

    def look_up(self, by: Caller, request: pb.GetLoadRequest) -> pb.GetLoadResponse:
        name = self.upkeep.catalog.current().dataset(by, request.dataset, even_archived=True).name
        receipts, subject = self._receipts(name), ["id", request.load_id]
        if not (receipt := receipts.find(subject)):
            with self.upkeep.sources.exclusive(name, wait=False):  # or it may be about to commit
                receipt = receipts.find(subject)
        if not receipt:
            raise NotFound(
                f'No load with the id "{request.load_id[:128]}" has taken effect in "{name}".'
                " It is safe to send it again under that id."
            )
        return pb.GetLoadResponse(report=pb.LoadTableResponse(**receipt["report"], replayed=True))

    def _receipts(self, dataset: str) -> Receipts:
        return Receipts(self.upkeep.sources.receipts, self.upkeep.ledger.database, dataset)

    def _import(
        self,
        by: Caller,
        header: Header,
        asked: str,
        dataset: Dataset,
        space: Workspace,
        upload: Upload,
    ) -> pb.LoadTableResponse:
        name, schema, receipts = dataset.name, dataset.schema, self._receipts(dataset.name)
        terms, record = self._with_record(dataset, terms_of(dataset, header))
        table, mode, version = terms.table, terms.mode, secrets.token_hex(16)
        tables = tables_of(space, dataset)
        reading = Import(tables.get(table) or Segments(space, schema, table), tables, upload)
        report = reading.report
        if not report.rows_loaded and terms.earlier and not terms.earlier.empty:
            _require_purpose(header, table)
        same_rows = ["rows", terms.earlier.origin if terms.earlier else version, reading.digest()]
        before = report.rows_loaded and receipts.find(same_rows)
        if before and mode.kind == "append" and not header.again:
            raise InvalidRequest(
                f'These same rows went into "{table}" with the load "{before["load_id"]}", so each'
                " would count twice. If they really are further rows, give --again."
            )
        through = max(filter(None, [schema.budget.loaded_through, terms.through]), default=None)
        cells = reading.apply(mode, through, record)
        loads = _loads_after(dataset, terms, version, reading.tables, through)
        loads[table] = loads[table]._replace(empty=not report.rows_in_table)
        after = dataset.record._replace(loads=loads, cells=cells or dataset.record.cells)
        space.publish(after.files)

        # No row count goes in: auditors read the journal, and may not see true values.
        detail: dict[str, Any] = {"table": table, "version": version, "load_id": header.load_id}
        detail |= {"through": str(through) if terms.through else "", "mode": mode.kind}
        detail |= {k: v for k in ("restate", "since", "until") if (v := getattr(header, k))}
        summary = f"{_DONE[mode.kind]} {header.file_name} to {table}"
        # The notes may quote keys, so they are given once and never stored.
        outcome = asdict(report)
        outcome.update(table=table, load_id=header.load_id)
        notes = [*outcome.pop("notes"), *_not_yet_complete(dataset, loads, terms.through)]
        with self.upkeep.commit(name) as (transaction, current):
            if mode.level:
                movable = movable_columns(schema)
                axes = zip(schema.partition, schema.cell_keys, strict=True)
                detail["level"] = [(len(keys), column in movable) for column, keys in axes]
                rise = transaction.accounts[name].level(detail["level"])
                outcome["share_levelled"] = current.budget.share_of(rise)
                summary += ", and levelled the cells"
            current = _dated(current, detail["through"])
            save_dataset(transaction, current._replace(loads=after.loads, cells=after.cells))
            entry = transaction.post(name, Event("load", by.name, summary, header.reason), detail)
            receipts.write(["id", header.load_id], entry, {"asked": asked, "report": outcome})
            if not before:
                receipts.write(same_rows, entry, {"load_id": header.load_id})
        return pb.LoadTableResponse(**outcome, notes=notes)

    def _with_record(self, dataset: Dataset, terms: Terms) -> tuple[Terms, CellRecord | None]:
        """The record of cells that the load must agree with, and whether it levels after all."""
        schema, ledger = dataset.schema, self.upkeep.ledger
        if not movable_columns(schema):
            return terms._replace(mode=terms.mode._replace(level=False)), None
        if terms.mode.level:
            return terms, new_record(schema)
        if not (fault := self.upkeep.sources.record_fault(dataset)):
            return terms, dataset.record.cells
        with ledger.database.reading() as session:
            if not journal.read_page(session, dataset.name, 0, 1, kind="load"):
                return terms, new_record(schema)
        if schema.tables[terms.table].public:
            return terms, None
        with ledger.balance(dataset.name) as account:
            if account.total != FREE:
                raise InvalidRequest(fault)
        # With nothing spent, levelling charges nothing.
        return terms._replace(mode=terms.mode._replace(level=True)), new_record(schema)


def _require_purpose(header: Header, table: str) -> None:
    if not (header.replace or header.loaded_through or header.level):
        raise InvalidRequest(
            f'The file has no rows for "{table}", so nothing was changed. Check the export.'
            " With --through, an empty file marks a period as complete."
        )


def _dated(record: DatasetRecord, through: str) -> DatasetRecord:
    budget = {**record.definition["budget"], "loaded_through": through}
    return (
        record._replace(definition={**record.definition, "budget": budget}) if through else record
    )


def _loads_after(
    dataset: Dataset,
    terms: Terms,
    version: str,
    tables: Mapping[str, Segments],
    through: date | None,
) -> dict[str, Load]:
    """Each table that the load was allowed to change takes the new version, changed or not."""
    schema, loads, mode = dataset.schema, dict(dataset.record.loads), terms.mode
    own = terms.earlier or Load(version, (), (), version, version, [["", version]], "")
    loads[terms.table] = own._replace(shape=shape_of(schema, terms.table, own.shape))
    reached = {terms.table}
    if mode.kind != "append":
        reached.update(schema.descendants(terms.table))
    if mode.level:
        reached.update(name for name in loads if not is_public(loads[name].shape))
    for name in reached & loads.keys():
        if name in tables:
            load = periods.restated(schema, loads[name], version, mode.periods)
            loads[name] = load._replace(files=tables[name].files, appends=tables[name].appends)
        else:  # it cannot be read just now, so nothing has checked it against this change
            loads[name] = loads[name]._replace(shape=RETIRED)

    opened = schema.budget.loaded_through
    if through and through != opened:
        loads = periods.after_opening(schema, loads, through)
    if terms.through or not terms.earlier:
        complete = terms.through or opened
        loads[terms.table] = loads[terms.table]._replace(
            through=str(complete or ""), ahead=complete is None
        )
    elif mode.kind == "append" and mode.periods is not None and not terms.restates:
        # With no date typed, the table either catches up with the dataset or goes ahead of it.
        ahead = periods.complete_through(schema, terms.earlier) == opened
        loads[terms.table] = loads[terms.table]._replace(through=str(opened or ""), ahead=ahead)
    return loads


def _not_yet_complete(
    dataset: Dataset, loads: Mapping[str, Load], through: date | None
) -> Iterator[str]:
    for name in sorted(dataset.schema.private_tables.keys() & loads.keys()):
        complete = periods.complete_through(dataset.schema, loads[name])
        if through and (complete or date.min) < through:
            yield (
                f'"{name}" has not been loaded through {through}. Queries read it as it is for the'
                " periods that are now open, so append its rows soon."
            )
