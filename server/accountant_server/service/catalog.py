"""Who may use which dataset, as every replica sees it."""

from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from accountant_server.errors import NotFound, PermissionDenied, Unauthenticated, Unavailable
from accountant_server.ledger.callers import Caller, Token, hash_token, read_callers, read_tokens
from accountant_server.ledger.catalog import read_datasets
from accountant_server.ledger.database import Session, json_text
from accountant_server.ledger.sign_on import GroupGrant, Person, read_grants, read_people
from accountant_server.ledger.state import read_version
from accountant_server.ledger.tables import SECOND, now
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.dataset import Dataset
from accountant_server.service.issuer import Identity, Issuer
from accountant_server.service.people import PERSON, Entitlement, enrol, entitlement
from accountant_server.service.text import checked_caller
from accountant_server.settings import Settings

OVERSEERS = frozenset({"admin", "auditor"})


@dataclass(frozen=True)
class Catalog:
    version: str
    datasets: Mapping[str, Dataset]
    callers: Mapping[str, Caller]
    tokens: Mapping[str, Token]  # by hash
    people: Mapping[str, Person]
    grants: Mapping[str, GroupGrant]

    def authenticate(self, credential: str) -> Caller:
        """`credential` comes from `CatalogCache.credential`, and never from a caller."""
        if credential.startswith(PERSON):
            return self._authenticate_person(*orjson.loads(credential.removeprefix(PERSON)))
        token = self.tokens.get(credential)
        if token is None or not token.works_at(now()):
            raise Unauthenticated(
                "The token is missing, unknown, expired or revoked. Ask an administrator for one,"
                " and pass it as ACCOUNTANT_TOKEN."
            )
        return self.callers[token.caller]

    def _authenticate_person(self, name: str, groups: list[str], expires_at: float) -> Caller:
        if expires_at * SECOND <= now():
            raise Unauthenticated("The sign-on token has expired. Sign on again.")
        if name in self.people and self.people[name].shut_out:
            raise Unauthenticated(f'An administrator has shut "{name}" out.')
        entitled = entitlement(name, frozenset(groups), self.grants)
        if entitled is None:
            raise PermissionDenied(
                f'None of the groups of "{name}" has access. An administrator gives it with'
                " `accountant token map`."
            )
        if entitled != self.enrolled(name):
            raise Unavailable("Your access has just changed. Send the request again.")
        return self.callers[name]

    def enrolled(self, name: str) -> Entitlement | None:
        if name not in self.people:
            return None
        return Entitlement(self.callers[name]._replace(suspended=False), self.people[name].quotas)

    def caller(self, name: str) -> Caller:
        if name not in self.callers:
            raise NotFound(
                f'There is no caller "{name[:100]}". `accountant token list` shows them.'
            )
        return self.callers[name]

    def may_see(self, caller: Caller, dataset: Dataset) -> bool:
        granted = caller.role == "admin" or dataset.name in caller.datasets
        return granted and (caller.role in OVERSEERS or not dataset.record.archived)

    def dataset(self, caller: Caller, name: str, *, even_archived: bool = False) -> Dataset:
        """A dataset outside the grant is refused in the same words as one that does not exist."""
        dataset = self.datasets.get(name)
        if dataset is None or not self.may_see(caller, dataset):
            raise NotFound(
                f'There is no dataset "{name[:100]}" that "{caller.name}" may use.'
                " `accountant dataset list` shows those that there are."
            )
        if dataset.record.archived and not even_archived:
            raise NotFound(f'The dataset "{name}" is archived. Creating it again brings it back.')
        return dataset


class CatalogCache:
    def __init__(self, ledger: Ledger, settings: Settings | None = None) -> None:
        self._ledger, self._database, self._marks = ledger, ledger.database, ledger.marks
        self._issuer = None
        if settings and settings.oidc_issuer:
            self._issuer = Issuer(
                settings.oidc_issuer,
                settings.oidc_audience,
                settings.oidc_name_claim,
                settings.oidc_groups_claim,
            )
        self.last = Catalog("unread", {}, {}, {}, {}, {})

    def credential(self, token: str) -> str:
        """What `Catalog.authenticate` takes, for a bearer token. Only a JWT has dots."""
        if self._issuer is None or "." not in token:
            return hash_token(token)
        identity = self._issuer.verify(token)
        name = checked_caller(PERSON + identity.subject)
        self._bring_up_to_date(name, identity)
        return PERSON + json_text([name, sorted(identity.groups), float(identity.expires_at)])

    def _bring_up_to_date(self, name: str, identity: Identity) -> None:
        """The newest token says which groups a person is in, and ends those that disagree."""
        catalog = self.current()
        person, before = catalog.people.get(name), catalog.enrolled(name)
        if person is None and name in catalog.callers:
            raise Unauthenticated(f'"{name}" is the name of a token, so nobody can sign on as it.')
        moved = person is not None and any(
            group in catalog.grants for group in person.groups ^ identity.groups
        )
        if person and moved and identity.issued_at < person.issued_at:
            raise Unauthenticated("Your groups have changed since this token. Sign on again.")
        entitled = entitlement(name, identity.groups, catalog.grants)
        if entitled is None and before and moved:
            entitled = Entitlement(Caller(name, "analyst", frozenset()), {})
        if entitled and (moved or entitled != before) and not (person and person.shut_out):
            enrol(self._ledger, before, entitled, identity)

    def current(self) -> Catalog:
        """Costs one small read, unless an administrator has changed something on any replica."""
        last = self.last
        with self._database.reading() as session:
            if self._version(session) == last.version:
                return last
        with self._database.snapshot() as session:
            version = self._version(session)  # first, so that the marks are no older
            ends = self._marks.token_ends()
            known = {dataset.record.revision: dataset for dataset in last.datasets.values()}
            self.last = fresh = Catalog(
                version,
                {
                    name: known.get(record.revision) or Dataset(record)
                    for name, record in sorted(read_datasets(session).items())
                },
                read_callers(session),
                {token.hash: token for token in read_tokens(session, ends)},
                read_people(session, ends),
                read_grants(session, ends),
            )
        return fresh

    def _version(self, session: Session) -> str:
        """The marks count too, so that a revocation holds even where its commit failed."""
        return f"{read_version(session)} {self._marks.token_ends_version()}"
