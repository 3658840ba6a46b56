"""The noisy measurements that are kept for reuse."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select, update

from accountant_server.ledger.database import (
    Database,
    Session,
    Statement,
    json_text,
    one_of,
    upsert,
)
from accountant_server.ledger.tables import ROW_OVERHEAD, measurements

log = logging.getLogger(__name__)

_among = one_of(measurements.c.key, "listed")
_FIND = Statement(
    select(measurements.c.key, measurements.c.scale, measurements.c.body).where(_among)
)
_SCALES = Statement(select(measurements.c.key, measurements.c.scale).where(_among))
_KEEP = upsert(measurements, only_if=lambda new: new.scale < measurements.c.scale)
_TOUCH = Statement(update(measurements).where(_among).values(at=bindparam("used_at")))
_last_used_first = select(
    measurements.c.key,
    func.sum(measurements.c.size)
    .over(order_by=(measurements.c.at.desc(), measurements.c.key))
    .label("running"),
).subquery()
_SURPLUS = Statement(
    select(_last_used_first.c.key).where(_last_used_first.c.running > bindparam("most"))
)
_EVICT = Statement(delete(measurements).where(_among))


class CachedMeasurement(NamedTuple):
    scale: float
    body: bytes


def find_measurements(session: Session, keys: Iterable[str]) -> dict[str, CachedMeasurement]:
    return {
        key: CachedMeasurement(scale, body) for key, scale, body in session.rows_in(_FIND, keys)
    }


def find_scales(session: Session, keys: Collection[str]) -> dict[str, float]:
    return dict(session.rows_in(_SCALES, keys)) if keys else {}


def keep_measurements(session: Session, kept: Mapping[str, CachedMeasurement], at: int) -> None:
    """Of two measurements with one key, the less noisy stays."""
    session.run_for_each(
        _KEEP,
        [
            {"key": key, "scale": scale, "at": at, "size": len(body) + ROW_OVERHEAD, "body": body}
            for key, (scale, body) in kept.items()
        ],
    )


def note_use(session: Session, keys: Collection[str], at: int) -> None:
    if keys:
        session.run(_TOUCH, listed=json_text(list(keys)), used_at=at)


def evict_measurements(database: Database, most_bytes: int) -> None:
    """The least recently used go first. Asking for one again is then charged in full."""
    with database.reading() as session:
        surplus = [key for (key,) in session.rows(_SURPLUS, most=most_bytes)]
    if surplus:
        with database.writing() as session:
            evicted = session.run(_EVICT, listed=json_text(surplus))
        log.warning("evicted stored measurements", extra={"count": evicted})
