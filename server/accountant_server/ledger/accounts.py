"""A dataset's account: what it has spent, and where its journal ends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import orjson
from sqlalchemy import bindparam, select

from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.ledger import tables
from accountant_server.ledger.cell_spend import (
    Cells,
    CellSpend,
    Page,
    cost_from_text,
    cost_to_text,
    highest,
    page_from_text,
    page_to_text,
)
from accountant_server.ledger.database import Session, Statement, json_text, one_of, upsert

SERVICE = ""  # the account whose journal records changes to tokens

_named = select(tables.accounts).where(one_of(tables.accounts.c.dataset, "listed"))
_READ = Statement(_named)
_LOCK = Statement(_named.order_by(tables.accounts.c.dataset).with_for_update())
_OPEN = Statement(lambda insert: insert(tables.accounts).on_conflict_do_nothing())
_SAVE = upsert(tables.accounts)
_pages = select(tables.cell_pages.c.page, tables.cell_pages.c.spend).where(
    tables.cell_pages.c.dataset == bindparam("dataset")
)
_ALL_PAGES = Statement(_pages)
_SOME_PAGES = Statement(_pages.where(one_of(tables.cell_pages.c.page, "listed")))
_SAVE_PAGE = upsert(tables.cell_pages)


@dataclass(slots=True)
class Account:
    """A cell has spent `everywhere` plus its own part of `cells`, and `peak` is the fullest part.

    A unit lives in one cell, so its privacy loss is that cell's spend (McSherry 2009, parallel
    composition). `total` is the sum of all charges whatever their cells.
    """

    dataset: str
    revision: str = ""  # of the dataset's catalog entry
    promise: str = ""  # names the policy, reserve, unit and cells that give the amounts meaning
    sequence: int = 0
    head: str = ""
    everywhere: Cost = FREE
    peak: Cost = FREE
    total: Cost = FREE
    quotas: dict[str, Cost] = field(default_factory=dict)
    cells: CellSpend = field(default_factory=lambda: CellSpend(lambda _: {}))

    def spent(self, cells: Cells = None) -> Cost:
        """In the fullest of these cells."""
        return self.everywhere.plus(self.peak if cells is None else self.cells.fullest(cells))

    def debit(self, cost: Cost, cells: Cells, caller: str) -> None:
        if cost == FREE:
            return
        self.total = self.total.plus(cost)
        if caller in self.quotas:
            self.quotas[caller] = self.quotas[caller].plus(cost)
        if cells is None:
            self.everywhere = self.everywhere.plus(cost)
        else:
            self.cells.add(cells, cost)
            self.peak = highest([self.peak, self.cells.fullest(cells)])

    def level(self, axes: Sequence[Sequence[int]]) -> Cost:
        """Charges each cell up to the fullest that a unit could come from. Gives the largest rise.

        `axes` has, for each partition column, its number of keys and whether units can move along
        it. No unit has lost more than its cell has spent. A unit can reach only the cells that
        agree with its own on the other columns, and each of those now shows at least that much.
        This must share one commit with the move: a charge in between would fall on the cell that
        the unit then leaves. The rise counts in `total`, so a restore cannot undo it.
        """
        groups = list(product(*([0] * size if moves else range(size) for size, moves in axes)))
        before = list(self.cells.each(len(groups)))
        fullest: dict[tuple[int, ...], Cost] = {}
        for group, spend in zip(groups, before, strict=True):
            fullest[group] = highest([spend, fullest.get(group, FREE)])
        after = [fullest[group] for group in groups]
        self.cells.raise_to(after)
        rise = highest(map(Cost.minus, after, before))
        self.total = self.total.plus(rise)
        return rise

    def to_row(self) -> dict[str, object]:
        return {
            "dataset": self.dataset,
            "revision": self.revision,
            "promise": self.promise,
            "sequence": self.sequence,
            "head": self.head,
            "everywhere": cost_to_text(self.everywhere),
            "peak": cost_to_text(self.peak),
            "total": cost_to_text(self.total),
            "quotas": json_text({name: cost_to_text(cost) for name, cost in self.quotas.items()}),
        }


def _some_pages(session: Session, dataset: str, numbers: list[int]) -> dict[int, Page]:
    rows = session.rows_in(_SOME_PAGES, numbers, dataset=dataset)
    return {number: page_from_text(spend) for number, spend in rows}


def all_pages(session: Session, dataset: str) -> dict[int, Page]:
    rows = session.rows(_ALL_PAGES, dataset=dataset)
    return {number: page_from_text(spend) for number, spend in rows}


def read_accounts(
    session: Session, datasets: Iterable[str], *, lock: bool = False
) -> dict[str, Account]:
    """Locks are taken in name order, so commits on several datasets cannot deadlock."""
    rows = session.rows_in(_LOCK if lock else _READ, datasets)
    return {
        dataset: Account(
            dataset,
            revision,
            promise,
            sequence,
            head,
            cost_from_text(everywhere),
            cost_from_text(peak),
            cost_from_text(total),
            {caller: cost_from_text(cost) for caller, cost in orjson.loads(quotas).items()},
            CellSpend(partial(_some_pages, session, dataset)),
        )
        for dataset, revision, promise, sequence, head, everywhere, peak, total, quotas in rows
    }


def open_account(session: Session, dataset: str) -> None:
    """An account that exists already is left as it is: a name never starts afresh."""
    session.run(_OPEN, **Account(dataset).to_row())


def save_account(session: Session, account: Account) -> None:
    session.run(_SAVE, **account.to_row())
    session.run_for_each(
        _SAVE_PAGE,
        [
            {"dataset": account.dataset, "page": number, "spend": page_to_text(page)}
            for number, page in account.cells.changed.items()
        ],
    )
