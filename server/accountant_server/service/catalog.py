"""Who may use which dataset, as every replica sees it."""

from collections.abc import Mapping
from dataclasses import dataclass

from accountant_server.errors import NotFound, Unauthenticated
from accountant_server.ledger.callers import Caller, Token, hash_token, read_callers, read_tokens
from accountant_server.ledger.catalog import read_datasets
from accountant_server.ledger.state import read_version
from accountant_server.ledger.tables import now
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.dataset import Dataset

OVERSEERS = frozenset({"admin", "auditor"})


@dataclass(frozen=True)
class Catalog:
    version: str
    datasets: Mapping[str, Dataset]
    callers: Mapping[str, Caller]
    tokens: Mapping[str, Token]  # by hash

    def authenticate(self, token_hash: str) -> Caller:
        token = self.tokens.get(token_hash)
        if token is None or not token.works_at(now()):
            raise Unauthenticated(
                "The token is missing, unknown, expired or revoked. Ask an administrator for one,"
                " and pass it as ACCOUNTANT_TOKEN."
            )
        return self.callers[token.caller]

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
    def __init__(self, ledger: Ledger) -> None:
        self._database, self._marks = ledger.database, ledger.marks
        self.last = Catalog("unread", {}, {}, {})

    def credential(self, token: str) -> str:
        """What `Catalog.authenticate` takes, for a bearer token."""
        return hash_token(token)

    def current(self) -> Catalog:
        """Costs one small read, unless an administrator has changed something on any replica."""
        last = self.last
        with self._database.reading() as session:
            if read_version(session) == last.version:
                return last
        with self._database.snapshot() as session:
            version = read_version(session)  # first, so that the marks are no older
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
            )
        return fresh
