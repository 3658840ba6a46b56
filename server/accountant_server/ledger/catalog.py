"""The stored datasets."""

from collections.abc import Mapping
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


class Load(NamedTuple):
    version: str  # names the file of rows
    shape: list[str]  # what the schema said of them when they were imported


class DatasetRecord(NamedTuple):
    name: str
    revision: str
    definition: Mapping[str, Any]
    budget: Budget
    quotas: Mapping[str, float]  # shares of the budget, by caller
    loads: Mapping[str, Load]  # by table
    archived: bool


def read_datasets(session: Session, name: str | None = None) -> dict[str, DatasetRecord]:
    rows = session.rows(_DATASETS) if name is None else session.rows(_DATASET, name=name)
    return {
        name: DatasetRecord(
            name,
            revision,
            orjson.loads(definition),
            Budget.from_record(orjson.loads(budget)),
            orjson.loads(quotas),
            {table: Load(**load) for table, load in orjson.loads(loads).items()},
            bool(archived),
        )
        for name, revision, definition, budget, quotas, loads, archived in rows
    }


def save_dataset(transaction: Transaction, record: DatasetRecord) -> None:
    """The locked account takes the new revision, so a request planned on the old cannot commit."""
    account = transaction.accounts[record.name]
    account.revision = new_version(transaction.session)
    transaction.session.run(
        _SAVE_DATASET,
        name=record.name,
        revision=account.revision,
        definition=json_text(record.definition),
        budget=json_text(record.budget.to_record()),
        quotas=json_text(record.quotas),
        loads=json_text({table: load._asdict() for table, load in record.loads.items()}),
        archived=record.archived,
    )
