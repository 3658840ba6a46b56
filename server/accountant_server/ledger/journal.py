"""The append-only journal: one hash chain for each dataset."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import ColumnElement, select

from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.ledger.database import Session, Statement
from accountant_server.ledger.tables import journal


class Event(NamedTuple):
    """Who did what, and why."""

    kind: str
    caller: str
    summary: str
    reason: str = ""
    request_id: str = ""


class Entry(NamedTuple):
    dataset: str
    sequence: int
    at: int
    kind: str
    caller: str
    request_id: str
    summary: str
    reason: str
    detail: str  # JSON: the mechanism and the cells, or what an administrator changed
    occurrences: int  # above 1 where refusals were coalesced
    loss: str
    delta: str
    loss_saved: float  # by reuse. This and the next are for reports alone
    loss_spent: float  # in the fullest cell, afterwards
    hash: str

    @property
    def cost(self) -> Cost:
        return Cost(int(self.loss), int(self.delta))


def chain(previous_hash: str, fields: Sequence[object]) -> str:
    """An entry's hash, from all of its other fields in order."""
    return hashlib.sha256(orjson.dumps([previous_hash, *fields])).hexdigest()


def append(session: Session, entries: Sequence[Entry]) -> None:
    session.insert(journal, entries)


def read_entries(
    session: Session,
    dataset: str,
    *conditions: ColumnElement[bool],
    limit: int,
    order: ColumnElement[int] | ColumnElement[float] = journal.c.sequence,
) -> list[Entry]:
    query = select(journal).where(journal.c.dataset == dataset, *conditions)
    return list(map(Entry._make, session.rows(Statement(query.order_by(order).limit(limit)))))


def read_page(
    session: Session,
    dataset: str,
    after: int,
    limit: int,
    caller: str = "",
    kind: str = "",
    since: int | None = None,
    until: int | None = None,
) -> list[Entry]:
    conditions = [journal.c.sequence > after]
    if caller:
        conditions.append(journal.c.caller == caller)
    if kind:
        conditions.append(journal.c.kind == kind)
    if since is not None:
        conditions.append(journal.c.at >= since)
    if until is not None:
        conditions.append(journal.c.at < until)
    return read_entries(session, dataset, *conditions, limit=limit)
