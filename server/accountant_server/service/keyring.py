"""Who has access, read and changed while the service's own account is locked."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from accountant_server.errors import Unavailable
from accountant_server.ledger import callers as stored
from accountant_server.ledger.accounts import SERVICE
from accountant_server.ledger.callers import REVOKED, Caller, Token, hash_token
from accountant_server.ledger.journal import Event
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.transaction import Ledger, Transaction
from accountant_server.service.text import checked_reason


class Keyring:
    def __init__(self, transaction: Transaction, marks: HighWaterMarks) -> None:
        self.transaction, self.session = transaction, transaction.session
        self.callers = stored.read_callers(self.session)
        self.ends = marks.token_ends()
        self.tokens = stored.read_tokens(self.session, self.ends)
        self.has_ended_some = False
        self._marks = marks

    def own(self, name: str) -> list[Token]:
        return [token for token in self.tokens if token.caller == name]

    def working(self, name: str) -> list[Token]:
        return [token for token in self.own(name) if token.works_at(self.transaction.at)]

    def ended(self, name: str, moment: int = REVOKED) -> list[Token]:
        """The caller's tokens, each ended by then."""
        return [token.ended_at(moment) for token in self.own(name)]

    def end_for_good(self, *keys: str) -> None:
        """Before the commit: whatever happens next, a restore cannot bring these back."""
        self._marks.end_tokens(dict.fromkeys(keys, REVOKED))
        self.has_ended_some = True

    def unmarked_ends(self) -> dict[str, int]:
        """Those of this transaction, and any that a crash left without their marks."""
        ends = {
            token.hash: REVOKED if token.revoked else token.expires_at
            for token in stored.read_tokens(self.session, self.ends)
        }
        return {
            key: end for key, end in ends.items() if end is not None and end != self.ends.get(key)
        }

    def issue(self, caller: Caller, lifetime: int | None, changed: list[Token]) -> str:
        secret, at = f"pa_{secrets.token_urlsafe(32)}", self.transaction.at
        expires_at = None if lifetime is None else at + lifetime
        token = Token(hash_token(secret), caller.name, at, expires_at, revoked=False)
        stored.save_caller(self.session, caller, [*changed, token])
        return secret

    def record(self, by: str, verb: str, caller: Caller, reason: str, kind: str = "token") -> None:
        costs = {
            "default_share": caller.default_share,
            "default_max_error": caller.default_max_error,
        }
        detail = {"caller": caller.name, "role": caller.role}
        self.post(
            Event(kind, by, f"{verb} the {caller.role} {caller.name}", checked_reason(reason)),
            detail | {name: cost for name, cost in costs.items() if cost is not None},
            caller.datasets,
        )

    def post(self, event: Event, detail: Mapping[str, object], datasets: frozenset[str]) -> None:
        """In the journal of each dataset concerned too, where its auditors can see it."""
        for dataset in self.transaction.accounts:
            granted = {"datasets": sorted(datasets)} if dataset == SERVICE else {}
            self.transaction.post(dataset, event, {**detail, **granted})


@contextmanager
def open_keyring(ledger: Ledger, *datasets: str, create: bool = False) -> Iterator[Keyring]:
    keyring = None
    try:
        with ledger.transaction({SERVICE, *datasets}, create=create) as transaction:
            keyring = Keyring(transaction, ledger.marks)
            yield keyring
            ends = keyring.unmarked_ends()
    except Unavailable:
        if keyring and keyring.has_ended_some:
            raise Unavailable(
                "The access has been taken away, but the ledger could not record that. Repeat the"
                " command once the ledger takes writes."
            ) from None
        raise
    # After the commit, or a rotation that failed would end the only token that its caller has.
    ledger.marks.end_tokens(ends)
