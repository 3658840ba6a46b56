"""What became of each request id, and the noisy measurements kept for reuse."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, func, literal_column, select, tuple_, update

from accountant_server.ledger.database import (
    Database,
    Session,
    Statement,
    json_text,
    one_of,
    upsert,
)
from accountant_server.ledger.tables import measurements, requests

RequestKey = tuple[str, str]  # caller, request id
State = Literal["answered", "refused", "unfinished", "expired"]

_ROW_OVERHEAD = 200  # bytes, so that a limit on size also limits the number of rows

# The caller is hidden from the index, or PostgreSQL may choose to read all of a caller's requests.
_FIND = Statement(
    select(requests.c.request_id, requests.c.digest, requests.c.state, requests.c.body).where(
        requests.c.caller.concat("") == bindparam("caller"), one_of(requests.c.request_id, "listed")
    )
)
_REPLACE = upsert(requests)
_oldest = (
    select(requests.c.caller, requests.c.request_id)
    .where(requests.c.state == literal_column("'answered'"), requests.c.at < bindparam("before"))
    .limit(1000)
)
_EXPIRE = Statement(
    update(requests)
    .where(tuple_(requests.c.caller, requests.c.request_id).in_(_oldest))
    .values(state="expired", body=b"")
)
_among = one_of(measurements.c.key, "listed")
_HELD = Statement(
    select(measurements.c.key, measurements.c.scale, measurements.c.body).where(_among)
)
_SCALES = Statement(select(measurements.c.key, measurements.c.scale).where(_among))
_KEEP = upsert(measurements, only_if=lambda new: new.scale < measurements.c.scale)
_newest_first = select(
    measurements.c.key,
    func.sum(measurements.c.size)
    .over(order_by=(measurements.c.at.desc(), measurements.c.key))
    .label("running"),
).subquery()
_SURPLUS = Statement(select(_newest_first.c.key).where(_newest_first.c.running > bindparam("most")))
_EVICT = Statement(delete(measurements).where(_among))


class Outcome(NamedTuple):
    """`body` is the answer, the message of a refusal that was paid for, or what was prepaid."""

    digest: bytes
    state: State
    body: bytes


class CachedMeasurement(NamedTuple):
    scale: float
    body: bytes


def find_outcomes(session: Session, keys: Iterable[RequestKey]) -> dict[RequestKey, Outcome]:
    by_caller = defaultdict(list)
    for caller, request_id in keys:
        by_caller[caller].append(request_id)
    return {
        (caller, request_id): Outcome(*outcome)
        for caller, request_ids in by_caller.items()
        for request_id, *outcome in session.rows_in(_FIND, request_ids, caller=caller)
    }


def store_outcomes(
    session: Session, outcomes: dict[RequestKey, Outcome], known: Collection[RequestKey], at: int
) -> None:
    """A new id is inserted and never replaced, so of two racing commits one fails whole."""
    new = []
    for (caller, request_id), (digest, state, body) in outcomes.items():
        row = (request_id, caller, digest, state, at, body)
        if (caller, request_id) in known:
            session.run(_REPLACE, **dict(zip(requests.c.keys(), row, strict=True)))
        else:
            new.append(row)
    session.insert(requests, new)


def expire_answers(database: Database, before: int) -> None:
    """Deletes answers and keeps their ids, a few at a time so that commits are not held up."""
    expired = 1
    while expired:
        with database.writing() as session:
            expired = session.run(_EXPIRE, before=before)


def find_held(session: Session, keys: Iterable[str]) -> dict[str, CachedMeasurement]:
    return {
        key: CachedMeasurement(scale, body) for key, scale, body in session.rows_in(_HELD, keys)
    }


def find_scales(session: Session, keys: Collection[str]) -> dict[str, float]:
    return dict(session.rows_in(_SCALES, keys)) if keys else {}


def keep_measurements(session: Session, kept: dict[str, CachedMeasurement], at: int) -> None:
    """Of two measurements with one key, the less noisy stays."""
    session.run_for_each(
        _KEEP,
        [
            {"key": key, "scale": scale, "at": at, "size": len(body) + _ROW_OVERHEAD, "body": body}
            for key, (scale, body) in kept.items()
        ],
    )


def evict_measurements(database: Database, most_bytes: int) -> None:
    """Forgetting a measurement only means that asking for it again is charged in full."""
    with database.reading() as session:
        surplus = [key for (key,) in session.rows(_SURPLUS, most=most_bytes)]
    if surplus:
        with database.writing() as session:
            session.run(_EVICT, listed=json_text(surplus))
