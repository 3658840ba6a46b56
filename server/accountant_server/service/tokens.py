"""Callers and their tokens. Only a token's hash is stored."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from accountant_server.errors import InvalidRequest
from accountant_server.ledger import callers as stored
from accountant_server.ledger.accounts import SERVICE
from accountant_server.ledger.callers import REVOKED, Caller, Token
from accountant_server.ledger.journal import Event
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.tables import SECOND
from accountant_server.ledger.transaction import Ledger, Transaction
from accountant_server.locations import sync_to_disk
from accountant_server.service.catalog import CatalogCache, hash_token
from accountant_server.service.request import optional
from accountant_server.service.text import checked_caller, checked_reason
from privacy_accountant.v1 import admin_pb2 as pb

FIRST_ADMIN = "admin"
ROLES = {pb.Role.Value(name): name.removeprefix("ROLE_").lower() for name in pb.Role.keys()[1:]}

_MAX_SECONDS = 100 * 366 * 86_400


def _microseconds(name: str, seconds: float) -> int:
    if not 0 <= seconds <= _MAX_SECONDS:
        raise InvalidRequest(f"The {name} must be from 0 seconds to 100 years.")
    return round(seconds * SECOND)


def _lifetime(request: pb.CreateTokenRequest | pb.RotateTokenRequest) -> int | None:
    seconds = optional(request, "expires_in_seconds")
    return None if seconds is None else _microseconds("token's lifetime", seconds)


class _Keyring:
    """All callers and tokens, while the service's own account is locked."""

    def __init__(self, transaction: Transaction, marks: HighWaterMarks) -> None:
        self.transaction = transaction
        self.callers = stored.read_callers(transaction.session)
        self.tokens = stored.read_tokens(transaction.session, marks)
        self.ends: dict[str, int] = {}

    def working(self, name: str) -> list[Token]:
        return [t for t in self.tokens if t.caller == name and t.works_at(self.transaction.at)]

    def ended(self, name: str, moment: int = REVOKED) -> list[Token]:
        """Those of the caller's tokens that change by ending then."""
        own = [token for token in self.tokens if token.caller == name]
        changed = [after for token in own if (after := token.ended_at(moment)) != token]
        self.ends |= {token.hash: moment for token in changed}
        return changed

    def issue(self, caller: Caller, lifetime: int | None, changed: list[Token]) -> str:
        secret, at = f"pa_{secrets.token_urlsafe(32)}", self.transaction.at
        expires_at = None if lifetime is None else at + lifetime
        token = Token(hash_token(secret), caller.name, at, expires_at, revoked=False)
        stored.save_caller(self.transaction.session, caller, [*changed, token])
        return secret

    def record(self, by: str, verb: str, caller: Caller, reason: str) -> None:
        """In the journal of each dataset granted too, where its auditors can see it."""
        event = Event(
            "token", by, f"{verb} the {caller.role} {caller.name}", checked_reason(reason)
        )
        detail = {"caller": caller.name, "role": caller.role}
        for dataset in self.transaction.accounts:
            granted = {"datasets": sorted(caller.datasets)} if dataset == SERVICE else {}
            self.transaction.post(dataset, event, detail | granted)


@dataclass(frozen=True)
class Tokens:
    ledger: Ledger
    catalog: CatalogCache
    admin_token_file: Path

    def bootstrap(self, *, replace: bool) -> None:
        """At the first start, or when asked, gives the first administrator a token."""
        with self._keyring(create=True) as keyring:
            if keyring.callers and not replace:
                return
            admin = Caller(FIRST_ADMIN, "admin", frozenset())
            # Written before the commit: a crash between the two must not lock everyone out.
            self._write_admin_token(keyring.issue(admin, None, keyring.ended(FIRST_ADMIN)))
            keyring.record("server", "gave a token to", admin, "")

    def create(self, by: Caller, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        name = checked_caller(request.caller)
        if request.role not in ROLES:
            raise InvalidRequest(f"Give one of the roles {', '.join(ROLES.values())}.")
        caller = Caller(name, ROLES[request.role], frozenset(request.datasets))
        if caller.role == "admin" and caller.datasets:
            raise InvalidRequest("An administrator may use every dataset, so name none.")
        catalog = self.catalog.current()
        for dataset in caller.datasets:
            catalog.dataset(by, dataset, even_archived=True)
        with self._keyring(*caller.datasets) as keyring:
            if keyring.working(name):
                raise InvalidRequest(
                    f'"{name}" has a token already. Rotate it for a new one, or revoke it and then'
                    " create it with another role or other datasets."
                )
            keyring.record(by.name, "created", caller, request.reason)
            # An expired token must not gain the new role if the clock is set back.
            secret = keyring.issue(caller, _lifetime(request), keyring.ended(name))
        return pb.CreateTokenResponse(token=secret)

    def rotate(self, by: Caller, request: pb.RotateTokenRequest) -> pb.RotateTokenResponse:
        grace = _microseconds("grace period", request.grace_seconds)
        with self._keyring_of(request.caller) as (keyring, caller):
            last = [token for token in keyring.tokens if token.caller == caller.name][-1]
            if last.revoked:
                raise InvalidRequest(f'"{caller.name}" is revoked. Create it again instead.')
            lifetime = _lifetime(request)
            if lifetime is None and last.expires_at is not None:
                lifetime = last.expires_at - last.created_at
            fading = keyring.ended(caller.name, keyring.transaction.at + grace)
            keyring.record(by.name, "rotated the token of", caller, request.reason)
            secret = keyring.issue(caller, lifetime, fading)
        if caller.name == FIRST_ADMIN and self.admin_token_file.exists():
            self._write_admin_token(secret)
        return pb.RotateTokenResponse(token=secret)

    def revoke(self, by: Caller, request: pb.RevokeTokenRequest) -> pb.RevokeTokenResponse:
        with self._keyring_of(request.caller) as (keyring, caller):
            admins = {c.name for c in keyring.callers.values() if c.role == "admin"}
            if not any(map(keyring.working, admins - {caller.name})):
                raise InvalidRequest(
                    f'"{caller.name}" is the last administrator. Rotate its token, or create'
                    " another administrator first."
                )
            keyring.record(by.name, "revoked", caller, request.reason)
            stored.save_caller(keyring.transaction.session, caller, keyring.ended(caller.name))
        return pb.RevokeTokenResponse()

    def list(self, _by: Caller, _request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        catalog, response = self.catalog.current(), pb.ListTokensResponse()
        newest = {token.caller: token for token in catalog.tokens.values()}
        for name, token in sorted(newest.items()):
            caller = catalog.callers[name]
            listed = response.callers.add(
                caller=name,
                role=f"ROLE_{caller.role.upper()}",
                datasets=sorted(caller.datasets),
                revoked=token.revoked,
            )
            listed.created_at.FromMicroseconds(token.created_at)
            if token.expires_at is not None:
                listed.expires_at.FromMicroseconds(token.expires_at)
        return response

    @contextmanager
    def _keyring(self, *datasets: str, create: bool = False) -> Iterator[_Keyring]:
        with self.ledger.transaction([SERVICE, *datasets], create=create) as transaction:
            keyring = _Keyring(transaction, self.ledger.marks)
            yield keyring
        self.ledger.marks.end_tokens(keyring.ends)

    @contextmanager
    def _keyring_of(self, name: str) -> Iterator[tuple[_Keyring, Caller]]:
        with self._keyring(*self.catalog.current().caller(name).datasets) as keyring:
            yield keyring, keyring.callers[name]

    def _write_admin_token(self, secret: str) -> None:
        draft = self.admin_token_file.with_suffix(".new")
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            print(secret, file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self.admin_token_file)
        sync_to_disk(self.admin_token_file.parent)
