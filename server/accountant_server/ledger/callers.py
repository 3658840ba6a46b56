"""The stored callers, and their tokens' hashes."""

from typing import NamedTuple

import orjson
from sqlalchemy import select

from accountant_server.ledger.database import Session, Statement, json_text, upsert
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.state import new_version
from accountant_server.ledger.tables import callers, tokens

REVOKED = 0  # as the moment at which a token ends
_CALLERS = Statement(select(callers))
_TOKENS = Statement(select(tokens).order_by(tokens.c.created_at))
_SAVE_CALLER = upsert(callers)
_SAVE_TOKEN = upsert(tokens)


class Caller(NamedTuple):
    name: str
    role: str
    datasets: frozenset[str]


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
        name: Caller(name, role, frozenset(orjson.loads(granted)))
        for name, role, granted in session.rows(_CALLERS)
    }


def read_tokens(session: Session, marks: HighWaterMarks) -> list[Token]:
    """Oldest first, with the ends that a restored database has forgotten."""
    ends = marks.token_ends()
    return [
        token.ended_at(ends[token.hash]) if token.hash in ends else token
        for token in map(Token._make, session.rows(_TOKENS))
    ]


def save_caller(session: Session, caller: Caller, changed: list[Token]) -> None:
    new_version(session)
    granted = json_text(sorted(caller.datasets))
    session.run(_SAVE_CALLER, name=caller.name, role=caller.role, datasets=granted)
    session.run_for_each(_SAVE_TOKEN, [token._asdict() for token in changed])
