"""What single sign-on keeps: the grants of groups, and the people who have signed on.

Taking access away is marked outside the database, as the end of a token is, so that restoring a
backup cannot give it back.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import orjson
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    Table,
    Text,
    bindparam,
    delete,
    select,
)

from accountant_server.ledger.database import Session, Statement, json_text, upsert
from accountant_server.ledger.state import new_version
from accountant_server.ledger.tables import metadata

group_grants = Table(
    "group_grants",
    metadata,
    Column("name", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("datasets", Text, nullable=False),
    Column("quota", Double),
    Column("default_share", Double),
    Column("default_max_error", Double),
)

people = Table(
    "people",
    metadata,
    Column("name", Text, primary_key=True),
    Column("groups", Text, nullable=False),
    Column("issued_at", BigInteger, nullable=False),
    Column("quotas", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("admission", Integer, nullable=False),
    Column("shut_out", Boolean, nullable=False),
)

_GRANTS = Statement(select(group_grants))
_SAVE_GRANT = upsert(group_grants)
_DELETE_GRANT = Statement(delete(group_grants).where(group_grants.c.name == bindparam("name")))
_PEOPLE = Statement(select(people))
_SAVE_PERSON = upsert(people)


class GroupGrant(NamedTuple):
    """What each member of a group is given."""

    name: str
    id: str  # random, and marked as ended when the grant is removed or replaced
    role: str
    datasets: frozenset[str]
    quota: float | None
    default_share: float | None
    default_max_error: float | None


class Person(NamedTuple):
    name: str  # as a caller
    groups: frozenset[str]  # from the token issued at `issued_at`
    issued_at: int
    quotas: Mapping[str, float]  # by dataset: those that came from the groups
    created_at: int
    admission: int = 0  # counts up when a person who was shut out is let in again
    shut_out: bool = False

    @property
    def admission_id(self) -> str:
        """Marked as ended when the person is shut out."""
        return hashlib.sha256(orjson.dumps(["admission", self.name, self.admission])).hexdigest()


def read_grants(session: Session, ended: Collection[str]) -> dict[str, GroupGrant]:
    return {
        name: GroupGrant(name, key, role, frozenset(orjson.loads(datasets)), *costs)
        for name, key, role, datasets, *costs in session.rows(_GRANTS)
        if key not in ended
    }


def save_grant(session: Session, grant: GroupGrant) -> None:
    new_version(session)
    session.run(_SAVE_GRANT, **grant._asdict() | {"datasets": json_text(sorted(grant.datasets))})


def delete_grant(session: Session, name: str) -> None:
    new_version(session)
    session.run(_DELETE_GRANT, name=name)


def read_people(session: Session, ended: Collection[str]) -> dict[str, Person]:
    stored = (
        Person(name, frozenset(orjson.loads(groups)), issued_at, orjson.loads(quotas), *rest)
        for name, groups, issued_at, quotas, *rest in session.rows(_PEOPLE)
    )
    return {
        person.name: person._replace(shut_out=bool(person.shut_out) or person.admission_id in ended)
        for person in stored
    }


def save_person(session: Session, person: Person) -> None:
    new_version(session)
    as_text = {"groups": json_text(sorted(person.groups)), "quotas": json_text(person.quotas)}
    session.run(_SAVE_PERSON, **person._asdict() | as_text)
