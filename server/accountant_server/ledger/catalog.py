"""The stored datasets."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import date
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, select

from accountant_server.kernel.accounting.budget import Budget
from accountant_server.ledger.database import Session, Statement, json_text, upsert
from accountant_server.ledger.state import new_version
from accountant_server.ledger.tables import datasets
from accountant_server.ledger.transaction import Transaction

_DATASETS = Statement(select(datasets))
_DATASET = Statement(select(datasets).where(datasets.c.name == bindparam("name")))
_SAVE_DATASET = upsert(datasets)
_CELL_RECORD = "__cells"  # its place among the loads, where no table can have that name


class Load(NamedTuple):
    """A table's rows. Format 1 stored the first two fields alone."""

    version: str  # new with each load
    shape: Sequence[str]  # what the schema said of the rows when they were imported
    files: Sequence[str]  # its segments, oldest first
    row_version: str  # new whenever the rows that a query sees may have changed
    origin: str  # the version that last replaced all rows
    periods: Sequence[Sequence[str]]  # pairs of an ISO date, and the version from that day on
    through: str | None = None  # the table is complete to this ISO date. None: as the dataset is
    ahead: bool = False  # it was last loaded for a date that the dataset has yet to reach
    appends: int = 0  # since the first segment was written
    empty: bool = False

    def version_from(self, day: date) -> str:
        """Of the period that starts on that day."""
        return self.periods[bisect_right(self.periods, str(day), key=itemgetter(0)) - 1][1]


class CellRecord(NamedTuple):
    """Names the record of cells in force, so that no other can pass for it."""

    declarations: str  # a digest of what decides a unit's key and cell
    secret: str  # keys its hashes
    files: Sequence[str]
    appends: int = 0


def _read_load(stored: dict[str, Any]) -> Load:
    version = stored["version"]
    format_1 = Load(version, (), [f"{version}.duckdb"], version, version, [["", version]])
    return format_1._replace(**stored)


class DatasetRecord(NamedTuple):
    name: str
    revision: str
    definition: Mapping[str, Any]
    budget: Budget
    quotas: Mapping[str, float]  # shares of the budget, by caller
    loads: Mapping[str, Load]  # by table
    archived: bool
    cells: CellRecord | None = None

    @property
    def files(self) -> set[str]:
        """All that it refers to in the data folder."""
        rows = {file for load in self.loads.values() for file in load.files}
        return rows.union(self.cells.files if self.cells else ())


def read_datasets(session: Session, name: str | None = None) -> dict[str, DatasetRecord]:
    rows = session.rows(_DATASETS) if name is None else session.rows(_DATASET, name=name)
    records = {}
    for dataset, revision, definition, budget, quotas, stored, archived in rows:
        loads = orjson.loads(stored)
        cells = loads.pop(_CELL_RECORD, None)
        records[dataset] = DatasetRecord(
            dataset,
            revision,
            orjson.loads(definition),
            Budget.from_record(orjson.loads(budget)),
            orjson.loads(quotas),
            {table: _read_load(load) for table, load in loads.items()},
            bool(archived),
            cells and CellRecord(**cells),
        )
    return records


def save_dataset(transaction: Transaction, record: DatasetRecord) -> None:
    """The locked account takes the new revision, so a request planned on the old cannot commit."""
    account = transaction.accounts[record.name]
    account.revision = new_version(transaction.session)
    loads = {table: load._asdict() for table, load in record.loads.items()}
    if record.cells:
        loads[_CELL_RECORD] = record.cells._asdict()
    transaction.session.run(
        _SAVE_DATASET,
        name=record.name,
        revision=account.revision,
        definition=json_text(record.definition),
        budget=json_text(record.budget.to_record()),
        quotas=json_text(record.quotas),
        loads=json_text(loads),
        archived=record.archived,
    )
