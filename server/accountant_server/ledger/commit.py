"""The commit: the only place where a request is approved, or an outcome stored.

One transaction locks the accounts, re-checks everything that the request was planned on, debits,
journals and stores the outcome. A crash leaves all of that or none, and the locks put all commits
on a dataset in one order, across threads, processes and replicas.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from accountant_server.errors import BudgetExhausted, InvalidRequest, Refusal, Unavailable
from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.ledger import measurements, outcomes
from accountant_server.ledger.group_commit import GroupCommit
from accountant_server.ledger.journal import Entry, Event
from accountant_server.ledger.limits import Debit, check_limits
from accountant_server.ledger.measurements import CachedMeasurement
from accountant_server.ledger.outcomes import Outcome, RequestKey
from accountant_server.ledger.transaction import Ledger, Transaction


class Stale(Exception):
    """Something that the request was planned on has changed. Nothing was charged."""


class Posting(NamedTuple):
    entry: Entry
    spent: Cost  # afterwards, in the fullest of the cells charged


class Claim(NamedTuple):
    """Asks to pay for a request and give its id an outcome, or to replace a pending outcome."""

    event: Event
    datasets: Sequence[str]
    debits: Sequence[Debit]
    # Makes the outcome to store. None: the request is not expected to fit, and wants its refusal.
    seal: Callable[[list[Posting]], Outcome] | None
    replaces: Outcome | None = None
    # By key, the scale that each measurement to be paid for had in the store, or infinity.
    scales_seen: Mapping[str, float] = MappingProxyType({})
    reused: Collection[str] = ()
    kept: Mapping[str, CachedMeasurement] = MappingProxyType({})
    warnings: Sequence[str] = ()  # codes that follow from noisy values, to be journalled
    is_free: bool = False  # so that no budget limits how many such entries there are

    @property
    def key(self) -> RequestKey:
        return self.event.caller, self.event.request_id


class Stored(NamedTuple):
    """The outcome of a claim's id. Noisy values may be seen only as they are stored in one."""

    outcome: Outcome
    is_own: bool  # and not that of another call with the same id


Decision = Stored | Refusal | Stale


class _Commit:
    """Decides claims in order, each seeing the ones before it."""

    def __init__(self, transaction: Transaction, claims: Sequence[Claim], room: int) -> None:
        self._transaction, self._room = transaction, room
        self._stored = outcomes.find_outcomes(transaction.session, (claim.key for claim in claims))
        self._scales = measurements.find_scales(
            transaction.session, {key for claim in claims for key in claim.scales_seen}
        )
        self._outcomes: dict[RequestKey, Outcome] = {}

    def decide(self, claim: Claim) -> Decision:
        key, transaction = claim.key, self._transaction
        earlier = self._outcomes.get(key) or self._stored.get(key)
        if earlier != claim.replaces:
            for dataset in claim.datasets:
                if isinstance(stoppage := transaction.stopped.get(dataset), Unavailable):
                    return stoppage  # the earlier outcome's mark may not have been written
            return Stored(earlier, is_own=False) if earlier else Stale()
        for dataset in claim.datasets if claim.replaces else ():
            if dataset in transaction.unmarked:  # its debit may have left no mark
                return transaction.stopped[dataset]
        if self._is_stale(claim):
            return Stale()
        for debit in claim.debits:
            if debit.dataset in transaction.stopped:
                return transaction.stopped[debit.dataset]
            try:
                check_limits(transaction.accounts[debit.dataset], debit, claim.event)
            except BudgetExhausted as refusal:
                return refusal
        if claim.seal is None:
            return Stale()
        if claim.is_free and not self._make_room(claim.event.caller):
            return InvalidRequest(
                f'The records of the free answers that "{claim.event.caller}" was given fill its'
                f" room of {self._room:,} bytes. Nothing was charged. Wait for them to expire, or"
                " ask an administrator to raise ACCOUNTANT_ANSWER_SIZE."
            )
        outcome = claim.seal([self._post(claim, debit) for debit in claim.debits])
        if outcome.size and not claim.is_free:
            self._make_room(claim.event.caller)
        for dataset in claim.datasets if claim.warnings else ():
            event = claim.event._replace(kind="warning", summary=", ".join(claim.warnings))
            transaction.post(dataset, event, {"warnings": claim.warnings})
        measurements.note_use(transaction.session, claim.reused, transaction.at)
        measurements.keep_measurements(transaction.session, claim.kept, transaction.at)
        self._outcomes[key] = outcome
        return Stored(outcome, is_own=True)

    def _is_stale(self, claim: Claim) -> bool:
        for debit in claim.debits:
            account = self._transaction.accounts.get(debit.dataset)
            if account is None or account.revision != debit.revision:
                return True
        # Another request has just stored a measurement that this one would pay for again.
        return any(
            self._scales.get(key, math.inf) < seen for key, seen in claim.scales_seen.items()
        )

    def _make_room(self, caller: str) -> bool:
        return outcomes.make_room(self._transaction.session, caller, self._room)

    def _post(self, claim: Claim, debit: Debit) -> Posting:
        entry = self._transaction.post(
            debit.dataset, claim.event, debit.detail, debit.cost, debit.cells, debit.loss_saved
        )
        return Posting(entry, self._transaction.accounts[debit.dataset].spent(debit.cells))

    def save(self) -> None:
        outcomes.store_outcomes(
            self._transaction.session, self._outcomes, self._stored, self._transaction.at
        )


class Committer:
    """Claims that arrive together share one transaction, and so one wait for the disk."""

    def __init__(self, ledger: Ledger, room_per_caller: int) -> None:
        self._ledger, self._room = ledger, room_per_caller
        self._group = GroupCommit(self._commit_group)
        self.failed_at = -math.inf  # when a commit last could not be made

    def commit(self, claims: Sequence[Claim]) -> Sequence[Decision]:
        return self._group.run(claims)

    def _commit_group(self, claims: list[Claim]) -> list[Decision]:
        first: list[Decision] = []
        second: list[Decision] = []
        try:
            self._transact(claims, first)
            return first
        except Unavailable:
            # The commit may or may not have landed. Its request ids tell the second try which.
            try:
                self._transact(claims, second)
            except Unavailable:
                self.failed_at = time.monotonic()
                raise
        for index, (tried, found) in enumerate(zip(first, second, strict=False)):
            if isinstance(tried, Stored) and found == Stored(tried.outcome, is_own=False):
                second[index] = tried
        return second

    def _transact(self, claims: list[Claim], decisions: list[Decision]) -> None:
        datasets = {dataset for claim in claims for dataset in claim.datasets}
        with self._ledger.transaction(datasets) as transaction:
            self._ledger.database.require_room(transaction.session)
            commit = _Commit(transaction, claims, self._room)
            decisions += map(commit.decide, claims)
            commit.save()
