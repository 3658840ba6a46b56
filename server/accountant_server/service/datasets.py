"""Creating and changing datasets. Nothing here can lower a spend."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.schema import Schema, read_dataset_file
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.catalog import DatasetRecord, read_datasets, save_dataset
from accountant_server.ledger.journal import Event
from accountant_server.ledger.transaction import Ledger, Transaction
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.dataset import Dataset
from accountant_server.service.reading import describe, read_budget, unit_in_words
from accountant_server.service.request import optional
from accountant_server.service.sources import Sources
from accountant_server.service.text import checked_caller, checked_reason
from privacy_accountant.v1 import admin_pb2 as pb
from privacy_accountant.v1.accountant_pb2 import Dataset as Description


def _terms(budget: Budget) -> str:
    amount = f"epsilon = {budget.epsilon!r}"
    if budget.rho is not None:
        amount += f" (rho = {budget.rho:g})"
    return f"{amount}, delta = {budget.delta!r}, reserve = {budget.reserve!r}"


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


def _require_same_promise(old: Dataset, schema: Schema, budget: Budget) -> None:
    before = _fixed(old.schema, old.budget)
    for name, after in _fixed(schema, budget).items():
        if before[name] != after:
            raise InvalidRequest(
                f'Some of the budget of "{old.name}" is spent, so its {name} cannot change.'
            )
    if _terms(old.budget) != _terms(budget):
        raise InvalidRequest(
            f'Some of the budget of "{old.name}" is spent, so the file must state it as it stands:'
            f" {_terms(old.budget)}. `accountant budget raise` raises it."
        )


@dataclass(frozen=True)
class Datasets:
    ledger: Ledger
    catalog: CatalogCache
    sources: Sources

    def create(self, by: Caller, request: pb.CreateDatasetRequest) -> pb.CreateDatasetResponse:
        schema = read_dataset_file(request.definition)
        return pb.CreateDatasetResponse(dataset=self._define("create", by, schema, request.reason))

    def update(self, by: Caller, request: pb.UpdateDatasetRequest) -> pb.UpdateDatasetResponse:
        schema = read_dataset_file(request.definition)
        self.catalog.current().dataset(by, schema.name)
        return pb.UpdateDatasetResponse(dataset=self._define("update", by, schema, request.reason))

    def _define(self, kind: str, by: Caller, schema: Schema, reason: str) -> Description:
        name, section = schema.name, schema.budget
        event = Event(kind, by.name, f"{kind}d the dataset", checked_reason(reason))
        budget = Budget.create(
            section.policy, section.epsilon, section.delta, section.rho, section.reserve
        )
        if section.max_share is not None:
            budget.portion(section.max_share)  # refuses one that is out of range
        self.sources.check(schema)
        with (
            self.sources.exclusive(name),
            self.ledger.transaction([name], create=True) as transaction,
        ):
            old = read_datasets(transaction.session, name).get(name)
            if kind == "create" and old and not old.archived:
                raise InvalidRequest(
                    f'"{name}" exists already. `accountant dataset update` changes it.'
                )
            if old and transaction.accounts[name].total != FREE:
                _require_same_promise(Dataset(old), schema, budget)
                budget = old.budget
            else:
                transaction.accounts[name].promise = _promise(schema, budget)
                require_remembered_promise(transaction, name)
            definition = schema.to_record()
            through = old and old.definition["budget"].get("loaded_through")
            if through and schema.has_periods:
                definition["budget"].setdefault("loaded_through", through)
            quotas, loads = (old.quotas, old.loads) if old else ({}, {})
            save_dataset(
                transaction, DatasetRecord(name, "", definition, budget, quotas, loads, False)
            )
            transaction.post(name, event, {"budget": budget.to_record(), "definition": definition})
        return describe(self.ledger, self.catalog.current().datasets[name])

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
        """A caller's spend is counted from its first quota on, even while that quota is lifted.

        The caller need not exist yet, so that its token is never without its limit.
        """
        caller, share = checked_caller(request.caller), optional(request, "share")
        summary = f"set the quota of {caller} to {'none' if share is None else share}"
        event = Event("quota", by.name, summary, checked_reason(request.reason))
        with self.changing(by, request.dataset) as (transaction, record):
            spent = transaction.accounts[record.name].quotas.setdefault(caller, FREE)
            quotas = {name: kept for name, kept in record.quotas.items() if name != caller}
            if share is not None:
                if not spent.fits_within(record.budget.portion(share)):
                    raise InvalidRequest(
                        f'"{caller}" has already spent {record.budget.share_of(spent):.6g} of the'
                        " budget, and its quota cannot be less. To stop it, revoke its token."
                    )
                quotas[caller] = share
            save_dataset(transaction, record._replace(quotas=quotas))
            transaction.post(record.name, event, {"caller": caller, "share": share})
        dataset = self.catalog.current().datasets[record.name]
        return pb.SetQuotaResponse(budget=read_budget(self.ledger, dataset, by))
