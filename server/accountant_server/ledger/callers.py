"""The stored callers, and their tokens' hashes."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import orjson
from sqlalchemy import Boolean, Column, Double, Table, Text, bindparam, select

from accountant_server.ledger.database import Session, Statement, json_text, upsert
from accountant_server.ledger.state import new_version
from accountant_server.ledger.tables import callers, metadata, tokens

default_costs = Table(
    "default_costs",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("share", Double),
    Column("max_error", Double),
)

overruns = Table(
    "overruns",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("moments", Text, nullable=False),
    Column("suspended", Boolean, nullable=False),
)

REVOKED = 0  # as the moment at which a token ends
_CALLERS = Statement(
    select(callers, default_costs.c.share, default_costs.c.max_error, overruns.c.suspended)
    .outerjoin(default_costs, default_costs.c.caller == callers.c.name)
    .outerjoin(overruns, overruns.c.caller == callers.c.name)
)
_OVERRUNS = Statement(select(overruns.c.moments).where(overruns.c.caller == bindparam("caller")))
_TOKENS = Statement(select(tokens).order_by(tokens.c.created_at))
_SAVE_CALLER = upsert(callers)
_SAVE_TOKEN = upsert(tokens)
_SAVE_DEFAULT_COST = upsert(default_costs)
_SAVE_OVERRUNS = upsert(overruns)


def hash_token(token: str) -> str:
    """A token is 256 random bits, so a quick hash protects it as well as a slow one."""
    return hashlib.sha256(token.encode()).hexdigest()


class Caller(NamedTuple):
    name: str
    role: str
    datasets: frozenset[str]
    # What a query costs where it names no cost. At most one is set.
    default_share: float | None = None
    default_max_error: float | None = None
    suspended: bool = False  # from reading rows, after too many overruns


class Token(NamedTuple):
    hash: str
    caller: str
    created_at: int
    expires_at: int | None
    revoked: bool

    def works_at(self, moment: int) -> bool:
        return not self.revoked and (self.expires_at is None or moment < self.expires_at)

    def ended_at(self, moment: int) -> "Token":
        if moment == REVOKED:
            return self._replace(revoked=True)
        return self._replace(expires_at=min(moment, self.expires_at or moment))


def read_callers(session: Session) -> dict[str, Caller]:
    return {
        name: Caller(name, role, frozenset(orjson.loads(granted)), share, error, bool(suspended))
        for name, role, granted, share, error, suspended in session.rows(_CALLERS)
    }


def read_tokens(session: Session, ends: Mapping[str, int]) -> list[Token]:
    """Oldest first, with the ends that a restored database has forgotten."""
    return [
        token.ended_at(ends[token.hash]) if token.hash in ends else token
        for token in map(Token._make, session.rows(_TOKENS))
    ]


def save_caller(session: Session, caller: Caller, changed: list[Token]) -> None:
    new_version(session)
    granted = json_text(sorted(caller.datasets))
    session.run(_SAVE_CALLER, name=caller.name, role=caller.role, datasets=granted)
    session.run(
        _SAVE_DEFAULT_COST,
        caller=caller.name,
        share=caller.default_share,
        max_error=caller.default_max_error,
    )
    session.run_for_each(_SAVE_TOKEN, [token._asdict() for token in changed])


def read_overruns(session: Session, caller: str) -> list[int]:
    """When the caller's latest queries overran a limit."""
    rows = session.rows(_OVERRUNS, caller=caller)
    return list(orjson.loads(rows[0][0])) if rows else []


def save_overruns(session: Session, caller: str, moments: list[int], *, suspended: bool) -> None:
    new_version(session)
    session.run(_SAVE_OVERRUNS, caller=caller, moments=json_text(moments), suspended=suspended)
