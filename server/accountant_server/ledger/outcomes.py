"""What became of each request id, and the room that each caller's outcomes take."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from sqlalchemy import bindparam, select, update

from accountant_server.ledger.database import (
    Database,
    Session,
    Statement,
    json_text,
    one_of,
    upsert,
)
from accountant_server.ledger.tables import EVICTABLE, UNEXPIRED, requests, storage

log = logging.getLogger(__name__)

RequestKey = tuple[str, str]  # caller, request id
State = Literal["answered", "reused", "refused", "pending", "failed", "expired"]

_AT_ONCE = 200  # outcomes to expire in one transaction, so that commits are not held up

# The caller is hidden from the index, or PostgreSQL may choose to read all of a caller's requests.
_listed = requests.c.caller.concat("") == bindparam("who"), one_of(requests.c.request_id, "listed")
_FIND = Statement(
    select(*(requests.c[name] for name in ("request_id", "digest", "state", "body", "size"))).where(
        *_listed
    )
)
_REPLACE = upsert(requests)
_some = select(requests.c.caller, requests.c.request_id, requests.c.size).limit(_AT_ONCE)
_some = _some.order_by(requests.c.at).with_for_update(skip_locked=True)
_PAST_RETENTION = Statement(_some.where(UNEXPIRED, requests.c.at < bindparam("before")))
_OLDEST_OF_CALLER = Statement(_some.where(EVICTABLE, requests.c.caller == bindparam("who")))
_EXPIRE = Statement(
    update(requests).where(*_listed).values(state="expired", digest=b"", body=b"", size=0)
)
_USED = Statement(select(storage.c.size).where(storage.c.caller == bindparam("who")))


def _add_to_storage(insert: Any) -> Any:
    new = insert(storage)
    return new.on_conflict_do_update(
        index_elements=["caller"], set_={"size": storage.c.size + new.excluded.size}
    )


_ADD = Statement(_add_to_storage)


class Outcome(NamedTuple):
    """What `body` holds depends on the state.

    answered: the answer. reused: the receipt of a free answer, and its hash in place of a copy.
    refused: the message of a refusal that was paid for. pending: what another attempt needs.
    failed: nothing. expired: nothing, and no digest either.
    """

    digest: bytes
    state: State
    body: bytes
    size: int = 0  # what it counts for against its caller's room


def find_outcomes(session: Session, keys: Iterable[RequestKey]) -> dict[RequestKey, Outcome]:
    by_caller = defaultdict(list)
    for caller, request_id in keys:
        by_caller[caller].append(request_id)
    return {
        (caller, request_id): Outcome(*outcome)
        for caller, request_ids in by_caller.items()
        for request_id, *outcome in session.rows_in(_FIND, request_ids, who=caller)
    }


def store_outcomes(
    session: Session,
    outcomes: Mapping[RequestKey, Outcome],
    known: Mapping[RequestKey, Outcome],
    at: int,
) -> None:
    """A new id is inserted and never replaced, so of two racing commits one fails whole."""
    new, growth = [], Counter[str]()
    for (caller, request_id), (digest, state, body, size) in outcomes.items():
        row = (request_id, caller, digest, state, at, body, size)
        if replaced := known.get((caller, request_id)):
            session.run(_REPLACE, **dict(zip(requests.c.keys(), row, strict=True)))
            size -= replaced.size
        else:
            new.append(row)
        if size:
            growth[caller] += size
    session.insert(requests, new)
    for caller, size in sorted(growth.items()):
        session.run(_ADD, caller=caller, size=size)


def make_room(session: Session, caller: str, most_bytes: int) -> bool:
    """Expires the caller's own oldest answers until it is within its room, if that is enough."""
    surplus = sum(size for (size,) in session.rows(_USED, who=caller)) - most_bytes
    while surplus > 0 and (oldest := session.rows(_OLDEST_OF_CALLER, who=caller)):
        chosen = []
        for row in oldest:
            if surplus > 0:
                chosen.append(row)
                surplus -= row[2]
        _expire(session, chosen)
        log.warning("expired answers early", extra={"caller": caller, "count": len(chosen)})
    return bool(surplus <= 0)


def expire_answers(database: Database, before: int) -> None:
    """Deletes outcomes with their digests, and keeps their ids."""
    while True:
        with database.writing() as session:
            rows = session.rows(_PAST_RETENTION, before=before)
            _expire(session, rows)
        if len(rows) < _AT_ONCE:
            return


def _expire(session: Session, rows: Iterable[tuple[Any, ...]]) -> None:
    request_ids, freed = defaultdict(list), Counter[str]()
    for caller, request_id, size in rows:
        request_ids[caller].append(request_id)
        freed[caller] += size
    for caller in sorted(request_ids):
        session.run(_EXPIRE, who=caller, listed=json_text(request_ids[caller]))
        if freed[caller]:
            session.run(_ADD, caller=caller, size=-freed[caller])
