"""The ledger's one row of state."""

import secrets

from sqlalchemy import bindparam, select, update

from accountant_server.ledger.database import Database, Session, Statement
from accountant_server.ledger.tables import now, state

_VERSION = Statement(select(state.c.catalog_version))
_TRUSTED = Statement(select(state.c.trusted_at).with_for_update())
_TRUST = Statement(update(state).values(trusted_at=bindparam("at")))
_SET_VERSION = Statement(update(state).values(catalog_version=bindparam("version")))
_PROBE = Statement(update(state).values(probed_at=bindparam("at")))


def read_version(session: Session) -> str:
    return str(session.rows(_VERSION)[0][0])


def trusted_time(database: Database, longest_step: int) -> int:
    """The time, but at most `longest_step` past the last one trusted, as a clock may jump ahead."""
    with database.writing() as session:
        [(last,)] = session.rows(_TRUSTED)
        trusted: int = min(now(), last + longest_step)
        session.run(_TRUST, at=max(trusted, last))
    return trusted


def probe(database: Database) -> None:
    """A write that matters to nothing, to learn whether the database takes writes."""
    with database.writing() as session:
        session.run(_PROBE, at=now())


def new_version(session: Session) -> str:
    """Random rather than counted, so that a restored ledger cannot repeat one."""
    version = secrets.token_hex(12)
    session.run(_SET_VERSION, version=version)
    return version
