"""The commit: the only place where a request is approved.

One transaction locks the accounts, re-checks everything that the request was planned on, debits,
journals and stores the outcome. A crash leaves all of that or none, and the locks put all commits
on a dataset in one order, across threads, processes and replicas.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accountant_server.errors import BudgetExhausted, LedgerBehind, Refusal, Unavailable
from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.ledger import outcomes
from accountant_server.ledger.group_commit import GroupCommit
from accountant_server.ledger.journal import Entry, Event
from accountant_server.ledger.limits import Debit, check_limits
from accountant_server.ledger.outcomes import CachedMeasurement, Outcome, RequestKey
from accountant_server.ledger.transaction import Ledger, Transaction


class Posting(NamedTuple):
    entry: Entry
    spent: Cost  # afterwards, in the fullest of the cells charged


@dataclass(slots=True)
class Claim:
    """A request that asks to be paid for.

    Afterwards `result` is its stored outcome, or a refusal, or None where something that it was
    planned on has changed. Only in the first case may any noisy value be seen.
    """

    event: Event
    debits: Sequence[Debit]
    # Makes the outcome to store. None: the request was found not to fit, so was not measured.
    seal: Callable[[list[Posting]], Outcome] | None
    resumes: Outcome | None = None  # the unfinished outcome that it has already paid for
    scales_seen: Mapping[str, float] = field(default_factory=dict)  # of what it could have reused
    kept: Mapping[str, CachedMeasurement] = field(default_factory=dict)
    result: Outcome | Refusal | None = None

    @property
    def key(self) -> RequestKey:
        return self.event.caller, self.event.request_id


class _Commit:
    """Decides claims in order, each seeing the ones before it."""

    def __init__(self, transaction: Transaction, claims: Sequence[Claim]) -> None:
        self._transaction = transaction
        self._stored = outcomes.find_outcomes(transaction.session, (claim.key for claim in claims))
        self._scales = outcomes.find_scales(
            transaction.session, {key for claim in claims for key in claim.scales_seen}
        )
        self._behind = {
            name
            for name, account in transaction.accounts.items()
            if transaction.marks[name].is_ahead_of(account)
        }
        self._outcomes: dict[RequestKey, Outcome] = {}
        self._kept: dict[str, CachedMeasurement] = {}

    def decide(self, claim: Claim) -> Outcome | Refusal | None:
        key = claim.key
        earlier = self._outcomes.get(key) or self._stored.get(key)
        if earlier != claim.resumes:
            return earlier
        if self._is_stale(claim):
            return None
        accounts = self._transaction.accounts
        for debit in claim.debits:
            if debit.dataset in self._behind:
                return LedgerBehind(
                    f'The ledger of "{debit.dataset}" records less than has been spent, as after'
                    " a restore from backup. Nothing was charged. An administrator must run"
                    f" `accountant audit reconcile {debit.dataset}`.",
                    dataset=debit.dataset,
                )
            try:
                check_limits(accounts[debit.dataset], debit, claim.event)
            except BudgetExhausted as refusal:
                return refusal
        if claim.seal is None:
            return None
        self._outcomes[key] = claim.seal([self._post(claim, debit) for debit in claim.debits])
        for name, held in claim.kept.items():
            if name not in self._kept or held.scale < self._kept[name].scale:
                self._kept[name] = held
                self._scales[name] = min(held.scale, self._scales.get(name, math.inf))
        return self._outcomes[key]

    def _is_stale(self, claim: Claim) -> bool:
        for debit in claim.debits:
            account = self._transaction.accounts.get(debit.dataset)
            if account is None or account.revision != debit.revision:
                return True
        # Another request has just paid for a measurement that this one would pay for again.
        return any(
            self._scales.get(key, math.inf) < seen for key, seen in claim.scales_seen.items()
        )

    def _post(self, claim: Claim, debit: Debit) -> Posting:
        entry = self._transaction.post(
            debit.dataset, claim.event, debit.detail, debit.cost, debit.cells, debit.loss_saved
        )
        return Posting(entry, self._transaction.accounts[debit.dataset].spent(debit.cells))

    def save(self) -> None:
        outcomes.store_outcomes(
            self._transaction.session, self._outcomes, self._stored, self._transaction.at
        )
        outcomes.keep_measurements(self._transaction.session, self._kept, self._transaction.at)


class Committer:
    """Claims that arrive together share one transaction, and so one wait for the disk."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._grouper = GroupCommit(self._commit_group)
        self.failed_at = -math.inf  # when a commit last could not be made

    def commit(self, claims: Sequence[Claim]) -> None:
        if claims:
            self._grouper.run(claims)

    def _commit_group(self, claims: list[Claim]) -> None:
        try:
            self._transact(claims)
        except Unavailable:
            # The commit may or may not have landed. Its request ids tell the second try which.
            try:
                self._transact(claims)
            except Unavailable:
                self.failed_at = time.monotonic()
                raise

    def _transact(self, claims: list[Claim]) -> None:
        datasets = {debit.dataset for claim in claims for debit in claim.debits}
        with self._ledger.transaction(datasets) as transaction:
            commit = _Commit(transaction, claims)
            results = [commit.decide(claim) for claim in claims]
            commit.save()
        for claim, result in zip(claims, results, strict=True):
            claim.result = result
