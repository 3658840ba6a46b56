"""The one way to change the ledger: lock accounts, post entries, commit, advance the marks."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from accountant_server.errors import LedgerBehind, Refusal, Unavailable
from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.ledger import journal
from accountant_server.ledger.accounts import Account, open_account, read_accounts, save_account
from accountant_server.ledger.cell_spend import Cells, cells_to_text
from accountant_server.ledger.database import Database, Session, json_text
from accountant_server.ledger.journal import Entry, Event
from accountant_server.ledger.marks import DamagedMark, HighWaterMark, HighWaterMarks
from accountant_server.ledger.tables import now


def _behind(dataset: str) -> LedgerBehind:
    return LedgerBehind(
        f'The ledger of "{dataset}" records less than has been spent, as after a restore from'
        " backup. Nothing was charged. An administrator must run"
        f" `accountant audit reconcile {dataset}`.",
        dataset=dataset,
    )


def _require_recent(session: Session, account: Account, mark: HighWaterMark) -> None:
    """Refuses a mark that is missing or older: it could not show that the ledger was restored.

    A transaction brings the mark up to date before it commits. So a sound mark lacks at most the
    entries of the last transaction, which all have one time.
    """
    if mark.sequence >= account.sequence:
        return
    name = account.dataset
    first, last = (
        [entry.at for entry in journal.read_page(session, name, after, 1)]
        for after in (mark.sequence, account.sequence - 1)
    )
    if mark.sequence == 0 or first != last:
        raise LedgerBehind(
            f'The record of "{name}" in the server\'s marks/ is'
            f" {'older than the ledger' if mark.sequence else 'missing'}, so the server cannot tell"
            " whether the ledger has forgotten spend. Nothing was charged. An administrator must"
            " put back the newest marks/ or, if the ledger is whole, run"
            f" `accountant audit reconcile {name}`.",
            dataset=name,
        )


class Transaction:
    """Some accounts, locked for one transaction.

    `stopped` has the reason for each that must not spend. Other changes to those still commit, so
    that no mark can keep a token from being revoked.
    """

    def __init__(self, session: Session, datasets: Collection[str], marks: HighWaterMarks) -> None:
        self.session = session
        self.accounts = read_accounts(session, datasets, lock=True)
        self.marks = dict.fromkeys(self.accounts, HighWaterMark())
        self.stopped: dict[str, Refusal] = {}
        self.unmarked: set[str] = set()  # those whose mark is missing, older or unusable
        for name, account in self.accounts.items():
            try:
                self.marks[name] = mark = marks.read(name)
                if mark.is_ahead_of(account):
                    self.stopped[name] = _behind(name)
                elif mark.sequence < account.sequence:
                    _require_recent(session, account, mark)
                    marks.advance(account)
            except (LedgerBehind, Unavailable) as refusal:
                self.stopped[name] = refusal
                self.unmarked.add(name)
        self.at = now()
        self._entries: list[Entry] = []

    def post(
        self,
        dataset: str,
        event: Event,
        detail: Mapping[str, object],
        cost: Cost = FREE,
        cells: Cells = None,
        loss_saved: int = 0,
        occurrences: int = 1,
    ) -> Entry:
        """Debits and journals together. Whoever calls this has checked the limits."""
        account = self.accounts[dataset]
        account.debit(cost, cells, event.caller if event.request_id else "")
        account.sequence += 1
        fields = (
            dataset,
            account.sequence,
            self.at,
            event.kind,
            event.caller,
            event.request_id,
            event.summary,
            event.reason,
            json_text(detail if cells is None else {**detail, "cells": cells_to_text(cells)}),
            occurrences,
            str(cost.loss),
            str(cost.delta),
            float(loss_saved),
            float(account.everywhere.loss + account.peak.loss),
        )
        account.head = journal.chain(account.head, fields)
        entry = Entry(*fields, account.head)
        self._entries.append(entry)
        return entry

    def save(self) -> None:
        journal.append(self.session, self._entries)
        for dataset in {entry.dataset for entry in self._entries}:
            save_account(self.session, self.accounts[dataset])


@dataclass(frozen=True)
class Ledger:
    database: Database
    marks: HighWaterMarks

    @contextmanager
    def transaction(
        self, datasets: Collection[str], *, create: bool = False
    ) -> Iterator[Transaction]:
        with self.database.writing() as session:
            for dataset in datasets if create else ():
                open_account(session, dataset)
            transaction = Transaction(session, datasets, self.marks)
            yield transaction
            transaction.save()
        for name, account in transaction.accounts.items():
            if name not in transaction.unmarked:
                self.marks.advance(account)

    def advance_marks(self, datasets: Collection[str]) -> None:
        """Before a replay: the server that committed the answer may have died before marking it."""
        with self.database.reading() as session:
            for account in read_accounts(session, datasets).values():
                with suppress(LedgerBehind):
                    _require_recent(session, account, self.marks.read(account.dataset))
                    self.marks.advance(account)

    def stoppage(self, dataset: str) -> Refusal | None:
        """The refusal that the dataset gives to all spending until it is reconciled, or None."""
        try:
            # With no lock, a commit may come between any two reads, so each check has its own.
            before = self.marks.read(dataset)
            with self.database.reading() as session:
                account = read_accounts(session, [dataset])[dataset]
                if before.is_ahead_of(account):
                    return _behind(dataset)
                if before.sequence < account.sequence:
                    _require_recent(session, account, self.marks.read(dataset))
        except (LedgerBehind, DamagedMark) as refusal:
            return refusal
        return None

    def is_behind(self, dataset: str) -> bool:
        return self.stoppage(dataset) is not None

    @contextmanager
    def balance(self, dataset: str) -> Iterator[Account]:
        """An account to read. It counts any spend that its mark shows to have been forgotten."""
        mark = HighWaterMark()
        with suppress(Unavailable):  # which stops spending, and not reading
            mark = self.marks.read(dataset)  # first, or a commit in between would put it ahead
        with self.database.reading() as session:
            account = read_accounts(session, [dataset])[dataset]
            account.debit(mark.owed_by(account), None, "")
            yield account
