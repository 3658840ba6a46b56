"""The one way to change the ledger: lock accounts, post entries, commit, advance the marks."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.ledger import journal
from accountant_server.ledger.accounts import Account, open_account, read_accounts, save_account
from accountant_server.ledger.cell_spend import Cells, cells_to_text
from accountant_server.ledger.database import Database, Session, json_text
from accountant_server.ledger.journal import Entry, Event
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.tables import now


class Transaction:
    """Some accounts, locked for one transaction."""

    def __init__(self, session: Session, datasets: Collection[str], marks: HighWaterMarks) -> None:
        self.session = session
        self.accounts = read_accounts(session, datasets, lock=True)
        self.marks = {dataset: marks.read(dataset) for dataset in self.accounts}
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
        for account in transaction.accounts.values():
            self.marks.advance(account)

    def advance_marks(self, datasets: Collection[str]) -> None:
        """Before a replay: the server that committed the answer may have died before marking it."""
        with self.database.reading() as session:
            accounts = read_accounts(session, datasets)
        for account in accounts.values():
            self.marks.advance(account)

    def is_behind(self, dataset: str) -> bool:
        mark = self.marks.read(dataset)
        with self.database.reading() as session:
            return mark.is_ahead_of(read_accounts(session, [dataset])[dataset])

    @contextmanager
    def balance(self, dataset: str) -> Iterator[Account]:
        """An account to read. It counts any spend that a restored ledger has forgotten."""
        mark = self.marks.read(dataset)  # first, or a commit in between would put it ahead
        with self.database.reading() as session:
            account = read_accounts(session, [dataset])[dataset]
            account.debit(mark.owed_by(account), None, "")
            yield account
