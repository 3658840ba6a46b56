"""The audit check: replays a journal from its first entry and compares the result."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import Mechanism, from_record
from accountant_server.ledger import journal
from accountant_server.ledger.accounts import Account, all_pages, read_accounts
from accountant_server.ledger.catalog import read_datasets
from accountant_server.ledger.cell_spend import cells_from_text, cost_from_text
from accountant_server.ledger.journal import Entry
from accountant_server.ledger.transaction import Ledger

Reprice = Callable[[Budget, Mechanism], Cost]

_PAGE = 5000
_MOST_PROBLEMS = 100
_UNREADABLE = (InvalidRequest, ValueError, TypeError, KeyError, AttributeError, zlib.error)
_PRICE_TOLERANCE = 10**6  # a charge may pass its mechanism's price by one part in this many


class Verdict(NamedTuple):
    entries: int
    problems: list[str]


class _Replay:
    def __init__(self, dataset: str, reprice: Reprice) -> None:
        self.account = Account(dataset)
        self.budget: Budget | None = None
        self.definition: Mapping[str, Any] = {}
        self.shares: dict[str, float] = {}
        self._reprice = lru_cache(maxsize=4096)(
            lambda budget, mechanism: reprice(budget, from_record(orjson.loads(mechanism)))
        )

    def apply(self, entry: Entry) -> Iterator[str]:
        account = self.account
        # Reconciling skips the numbers of the entries that were lost.
        if entry.sequence != account.sequence + 1 and entry.kind != "reconcile":
            yield f"Entries {account.sequence + 1} to {entry.sequence - 1} are missing."
        elif entry.hash != journal.chain(account.head, entry[:-1]):
            yield f"Entry {entry.sequence} does not match its hash."
        account.sequence, account.head = entry.sequence, entry.hash
        try:
            yield from self._spend(entry, orjson.loads(entry.detail))
        except _UNREADABLE:
            yield f"Entry {entry.sequence} cannot be read."

    def _spend(self, entry: Entry, detail: dict[str, Any]) -> Iterator[str]:
        account, cost = self.account, entry.cost
        cells = cells_from_text(detail["cells"]) if "cells" in detail else None
        account.debit(cost, cells, entry.caller if entry.request_id else "")
        if "level" in detail:
            account.level(detail["level"])
        if "budget" in detail:
            self.budget = Budget.from_record(detail["budget"])
        if "definition" in detail:
            self.definition = detail["definition"]
        if detail.get("through"):
            self.definition["budget"]["loaded_through"] = detail["through"]
        if entry.kind == "quota":
            account.quotas.setdefault(detail["caller"], FREE)
            self.shares[detail["caller"]] = detail["share"]
            if detail["share"] is None:
                del self.shares[detail["caller"]]
        if entry.kind == "reconcile":
            account.total = cost_from_text(detail["total"])
            return
        if self.budget is None:
            return
        price = FREE
        if "mechanism" in detail:
            price = self._reprice(self.budget, orjson.dumps(detail["mechanism"]))
        prepaid = cost_from_text(detail["prepaid"]) if "prepaid" in detail else FREE
        most = Cost(*(part + part // _PRICE_TOLERANCE + bool(part) for part in price))
        if not (price.fits_within(cost.plus(prepaid)) and cost.fits_within(most)):
            yield f"Entry {entry.sequence} was not charged what its mechanism costs."
        if cost != FREE and not account.spent(cells).fits_within(self.budget.limit):
            yield f"Entry {entry.sequence} took the account past its limit."


def verify(
    ledger: Ledger, dataset: str, reprice: Reprice, receipt: tuple[int, str] | None
) -> Verdict:
    """`receipt` is an entry's sequence number and hash, as a caller was given them."""
    mark = ledger.marks.read(dataset)
    with ledger.database.snapshot() as session:
        try:
            stored = read_accounts(session, [dataset])[dataset]
            pages = all_pages(session, dataset)
            record = read_datasets(session, dataset).get(dataset)
        except _UNREADABLE:
            return Verdict(0, ["The account is missing, or cannot be read."])
        beyond = journal.read_page(session, dataset, stored.sequence, 1)

    replay = _Replay(dataset, reprice)
    count, problems = 0, list[str]()
    hashes = dict.fromkeys([mark.sequence, receipt[0] if receipt else 0], "")
    for entry in _entries(ledger, dataset, stored.sequence):
        count += 1
        problems += replay.apply(entry)
        del problems[_MOST_PROBLEMS:]
        if entry.sequence in hashes:
            hashes[entry.sequence] = entry.hash

    found = replay.account
    checks = {
        f"The journal ends at entry {found.sequence}, but the account is at {stored.sequence}.": (
            found.sequence == stored.sequence
        ),
        "The journal goes on past the account's last entry.": not beyond,
        "The account's balances are not what the journal adds up to.": (
            (found.head, found.everywhere, found.peak, found.total, found.quotas)
            == (stored.head, stored.everywhere, stored.peak, stored.total, stored.quotas)
            and found.cells.changed == pages
        ),
        "The budget, quotas or schema in force are not those that the journal records.": (
            (replay.budget, replay.shares, replay.definition)
            == ((record.budget, record.quotas, record.definition) if record else (None, {}, {}))
        ),
        f"The journal lacks entry {mark.sequence} as it was recorded outside the database. After"
        " a restore from backup, run `accountant audit reconcile`.": hashes[mark.sequence]
        == mark.head,
        "The receipt is not in the journal.": not receipt or "" != hashes[receipt[0]] == receipt[1],
    }
    problems += [problem for problem, holds in checks.items() if not holds]
    return Verdict(count, problems)


def _entries(ledger: Ledger, dataset: str, last: int) -> Iterator[Entry]:
    after = 0
    while after < last:
        with ledger.database.reading() as session:
            page = journal.read_page(session, dataset, after, _PAGE)
        yield from (entry for entry in page if entry.sequence <= last)
        after = page[-1].sequence if page else last
