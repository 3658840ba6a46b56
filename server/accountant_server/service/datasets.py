"""Creating and changing datasets. Nothing here can lower a spend."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from accountant_server.errors import InvalidRequest, Refusal
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.schema import Schema, read_dataset_file
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.catalog import DatasetRecord, Load, read_datasets, save_dataset
from accountant_server.ledger.journal import Event
from accountant_server.ledger.transaction import Ledger, Transaction
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.dataset import Dataset
from accountant_server.service.definitions import (
    as_toml,
    budget_of,
    loads_under,
    require_stewards_change,
    terms,
)
from accountant_server.service.quotas import put_quota
from accountant_server.service.reading import describe, read_budget, unit_in_words
from accountant_server.service.sources import Sources
from accountant_server.service.text import checked_caller, checked_reason
from accountant_server.service.upkeep import Upkeep
from privacy_accountant.results import optional
from privacy_accountant.v1 import admin_pb2 as pb
from privacy_accountant.v1.accountant_pb2 import Dataset as Description


def _fixed(schema: Schema, budget: Budget) -> dict[str, object]:
    """What has been spent was priced under these, so changing one would void the account."""
    return {
        "unit": (schema.unit, unit_in_words(schema)),
        "partition columns": [
            (name, c.type, c.period, c.cell_keys, c.min, c.max)
            for name, c in schema.partition.items()
        ],
        "policy": budget.policy,
    }


def _promise(schema: Schema, budget: Budget) -> str:
    return hashlib.sha256(repr((_fixed(schema, budget), budget.reserve)).encode()).hexdigest()[:16]


def require_remembered_promise(transaction: Transaction, name: str) -> None:
    """A restored ledger may not know what its forgotten spend was priced under. The mark does."""
    if transaction.marks[name].contradicts(transaction.accounts[name]):
        raise InvalidRequest(
            f'"{name}" has spent under another policy, reserve, unit or partition, which this'
            " ledger has forgotten. Create or update it from the dataset file that was in force."
        )


def _key_spellings(schema: Schema) -> set[tuple[str, object]]:
    texts = {name: c for name, c in schema.unit_columns.items() if c.type == "text"}
    return {(name, value) for name, column in texts.items() for value in column.values or ()}


def _require_same_promise(old: Dataset, schema: Schema, budget: Budget) -> None:
    before = _fixed(old.schema, old.budget)
    for name, after in _fixed(schema, budget).items():
        if before[name] != after:
            raise InvalidRequest(
                f'Some of the budget of "{old.name}" is spent, so its {name} cannot change.'
            )
    if terms(old.budget) != terms(budget):
        raise InvalidRequest(
            f'Some of the budget of "{old.name}" is spent, so the file must state it as it stands:'
            f" {terms(old.budget)}. `accountant budget raise` raises it."
        )


class Datasets:
    def __init__(self, ledger: Ledger, catalog: CatalogCache, sources: Sources) -> None:
        self.ledger, self.catalog, self.sources = ledger, catalog, sources
        self.upkeep = Upkeep(ledger, catalog, sources)
        self.upkeep.tidy()  # before any request meets a file of format 1

    def create(self, by: Caller, request: pb.CreateDatasetRequest) -> pb.CreateDatasetResponse:
        schema = read_dataset_file(request.definition)
        return pb.CreateDatasetResponse(dataset=self._define("create", by, schema, request.reason))

    def update(self, by: Caller, request: pb.UpdateDatasetRequest) -> pb.UpdateDatasetResponse:
        schema = read_dataset_file(request.definition)
        self.catalog.current().dataset(by, schema.name)
        return pb.UpdateDatasetResponse(dataset=self._define("update", by, schema, request.reason))

    def definition(self, by: Caller, request: pb.GetDefinitionRequest) -> pb.GetDefinitionResponse:
        dataset = self.catalog.current().dataset(by, request.dataset, even_archived=True)
        return pb.GetDefinitionResponse(definition=as_toml(dataset))

    def problems(self, name: str) -> list[str]:
        """For an audit: what is wrong with the dataset's state outside the ledger."""
        dataset = self.catalog.current().datasets.get(name)
        if dataset is None or not dataset.record.loads.keys() & dataset.schema.private_tables:
            return []
        return list(filter(None, [self.sources.record_fault(dataset)]))

    def _define(self, kind: str, by: Caller, schema: Schema, reason: str) -> Description:
        name, section = schema.name, schema.budget
        event = Event(kind, by.name, f"{kind}d the dataset", checked_reason(reason))
        budget, definition = budget_of(section), schema.to_record()
        if section.max_share is not None:
            budget.portion(section.max_share)  # refuses one that is out of range
        if by.role == "admin":  # a steward cannot change a live table
            self.sources.check(schema)
        with self.sources.exclusive(name):
            loads: Mapping[str, Load] = {}
            if old := self.catalog.current().datasets.get(name):
                if kind == "create" and not old.record.archived:
                    raise InvalidRequest(
                        f'"{name}" exists already. `accountant dataset update` changes it.'
                    )
                if by.role != "admin":
                    require_stewards_change(old, schema)
                dates = filter(None, [old.schema.budget.loaded_through, section.loaded_through])
                if through := max(dates, default=None) if schema.has_periods else None:
                    definition["budget"]["loaded_through"] = str(through)
                if old.record.loads:
                    with self.sources.data.workspace(name) as space:
                        loads = loads_under(space, old, schema, through)
                        space.publish(old.record._replace(loads=loads).files)
            try:
                self._save(
                    event, schema, DatasetRecord(name, "", definition, budget, {}, loads, False)
                )
            finally:
                if old:
                    with suppress(Refusal, OSError):  # the next tidying tries again
                        self.upkeep.collect(name)
        return describe(self.ledger, self.catalog.current().datasets[name])

    def _save(self, event: Event, schema: Schema, record: DatasetRecord) -> None:
        name = record.name
        with self.ledger.transaction([name], create=True) as transaction:
            old = read_datasets(transaction.session, name).get(name)
            if old and transaction.accounts[name].total != FREE:
                _require_same_promise(Dataset(old), schema, record.budget)
                record = record._replace(budget=old.budget)
            else:
                transaction.accounts[name].promise = _promise(schema, record.budget)
                require_remembered_promise(transaction, name)
            if old:
                # New spellings can merge stored keys, which changing them back would not undo.
                is_respelled = _key_spellings(Dataset(old).schema) != _key_spellings(schema)
                record = record._replace(
                    quotas=old.quotas, cells=None if is_respelled else old.cells
                )
            save_dataset(transaction, record)
            detail = {"budget": record.budget.to_record(), "definition": record.definition}
            transaction.post(name, event, detail)

    @contextmanager
    def changing(self, by: Caller, name: str) -> Iterator[tuple[Transaction, DatasetRecord]]:
        self.catalog.current().dataset(by, name)
        with self.ledger.transaction([name]) as transaction:
            yield transaction, read_datasets(transaction.session, name)[name]

    def archive(self, by: Caller, request: pb.ArchiveDatasetRequest) -> pb.ArchiveDatasetResponse:
        event = Event("archive", by.name, "archived the dataset", checked_reason(request.reason))
        with self.changing(by, request.dataset) as (transaction, record):
            save_dataset(transaction, record._replace(archived=True))
            transaction.post(record.name, event, {})
        return pb.ArchiveDatasetResponse()

    def raise_budget(self, by: Caller, request: pb.RaiseBudgetRequest) -> pb.RaiseBudgetResponse:
        if not checked_reason(request.reason).strip():
            raise InvalidRequest("A raise weakens the guarantee, so it needs a reason.")
        with self.changing(by, request.dataset) as (transaction, record):
            budget = record.budget.raised(
                *(optional(request, f) for f in ("epsilon", "delta", "rho"))
            )
            save_dataset(transaction, record._replace(budget=budget))
            summary = f"raised the budget to epsilon={budget.epsilon:g}, delta={budget.delta:g}"
            event = Event("raise", by.name, summary, request.reason)
            transaction.post(record.name, event, {"budget": budget.to_record()})
        dataset = self.catalog.current().datasets[record.name]
        return pb.RaiseBudgetResponse(budget=read_budget(self.ledger, dataset, by))

    def set_quota(self, by: Caller, request: pb.SetQuotaRequest) -> pb.SetQuotaResponse:
        """The caller need not exist yet, so that its token is never without its limit."""
        caller, share = checked_caller(request.caller), optional(request, "share")
        reason = checked_reason(request.reason)
        with self.changing(by, request.dataset) as (transaction, record):
            put_quota(transaction, record.name, caller, share, by.name, reason)
        dataset = self.catalog.current().datasets[record.name]
        return pb.SetQuotaResponse(budget=read_budget(self.ledger, dataset, by))
