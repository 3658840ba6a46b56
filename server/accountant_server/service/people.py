"""A person who signs on is a caller, whose role, datasets and limits follow from their groups."""

from collections.abc import Mapping
from typing import NamedTuple

from accountant_server.ledger.callers import Caller, save_caller
from accountant_server.ledger.sign_on import GroupGrant, Person, read_people, save_person
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.issuer import Identity
from accountant_server.service.keyring import open_keyring
from accountant_server.service.quotas import put_quota

PERSON = "sso:"  # starts the name of each person, and of no new token

_PRECEDENCE = ("admin", "steward", "producer", "analyst", "auditor")


class Entitlement(NamedTuple):
    caller: Caller
    quotas: Mapping[str, float]  # by dataset


def entitlement(
    name: str, groups: frozenset[str], grants: Mapping[str, GroupGrant]
) -> Entitlement | None:
    """A caller has one role. Only groups with that role count, or it would spread to datasets
    that were granted with a lesser one. Of their quotas on a dataset, the least holds.
    """
    held = [grants[group] for group in sorted(groups & grants.keys())]
    if not held:
        return None
    role = min((grant.role for grant in held), key=_PRECEDENCE.index)
    held = [grant for grant in held if grant.role == role]
    quotas: dict[str, float] = {}
    for grant in held:
        if grant.quota is not None:
            quotas |= {each: min(grant.quota, quotas.get(each, 1)) for each in grant.datasets}
    priced = next((g for g in held if g.default_share or g.default_max_error), held[0])
    datasets = frozenset[str]().union(*(grant.datasets for grant in held))
    return Entitlement(
        Caller(name, role, datasets, priced.default_share, priced.default_max_error), quotas
    )


def enrol(ledger: Ledger, before: Entitlement | None, now: Entitlement, identity: Identity) -> None:
    """Stores and journals what a person may now do, with their quotas, in one commit."""
    name = now.caller.name
    datasets = now.caller.datasets | (before.caller.datasets if before else frozenset())
    with open_keyring(ledger, *datasets) as keyring:
        transaction = keyring.transaction
        known = read_people(keyring.session, keyring.ends).get(name)
        found = known and Entitlement(keyring.callers[name]._replace(suspended=False), known.quotas)
        if found != before:
            return  # another call was first, and `Catalog.authenticate` checks what it stored
        person = known or Person(name, frozenset(), 0, {}, transaction.at)
        for dataset in sorted(datasets):
            if (share := now.quotas.get(dataset)) != person.quotas.get(dataset):
                reason = "from the person's groups"
                put_quota(transaction, dataset, name, share, "server", reason, even_if_spent=True)
        issued_at = max(identity.issued_at, person.issued_at)
        save_person(
            keyring.session,
            person._replace(groups=identity.groups, issued_at=issued_at, quotas=now.quotas),
        )
        save_caller(keyring.session, now.caller, [])
        keyring.record("server", "changed" if known else "enrolled", now.caller, "by sign-on")
