"""Callers and their tokens. Only a token's hash is stored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.ledger import callers as stored
from accountant_server.ledger.callers import Caller, Token
from accountant_server.ledger.sign_on import read_people, save_person
from accountant_server.ledger.tables import SECOND
from accountant_server.ledger.transaction import Ledger
from accountant_server.locations import sync_to_disk
from accountant_server.service.catalog import Catalog, CatalogCache
from accountant_server.service.keyring import Keyring, open_keyring
from accountant_server.service.people import PERSON
from accountant_server.service.quotas import put_quota
from accountant_server.service.text import checked_caller
from privacy_accountant.results import optional
from privacy_accountant.v1 import admin_pb2 as pb
from privacy_accountant.v1.access_pb2 import LiftCallerRequest, LiftCallerResponse

FIRST_ADMIN = "admin"
ROLES = {pb.Role.Value(name): name.removeprefix("ROLE_").lower() for name in pb.Role.keys()[1:]}
MOST_OVERRUNS = 3  # in a day

_DAY = 86_400 * SECOND
_MAX_SECONDS = 100 * 366 * 86_400


def _microseconds(name: str, seconds: float) -> int:
    if not 0 <= seconds <= _MAX_SECONDS:
        raise InvalidRequest(f"The {name} must be from 0 seconds to 100 years.")
    return round(seconds * SECOND)


def _lifetime(request: pb.CreateTokenRequest | pb.RotateTokenRequest) -> int | None:
    seconds = optional(request, "expires_in_seconds")
    return None if seconds is None else _microseconds("token's lifetime", seconds)


def checked_terms(
    catalog: Catalog, by: Caller, name: str, request: Any
) -> tuple[Caller, float | None]:
    """The caller and the quota that a request for a token, or for a group's grant, describes."""
    if request.role not in ROLES:
        raise InvalidRequest(f"Give one of the roles {', '.join(ROLES.values())}.")
    role, datasets = ROLES[request.role], frozenset(request.datasets)
    if role == "admin" and datasets:
        raise InvalidRequest("An administrator may use every dataset, so name none.")
    for dataset in datasets:
        catalog.dataset(by, dataset, even_archived=True)
    quota, share, error = (
        optional(request, field) for field in ("quota", "default_share", "default_max_error")
    )
    for what, value in (("quota", quota), ("default share", share)):
        if value is not None:
            limits.check_range(f"The {what}, a part of the budget,", value, limits.LEAST_SHARE, 1)
    if quota is not None and not datasets:
        raise InvalidRequest("A quota applies to the datasets that are named, and none is.")
    if share is not None and error is not None:
        raise InvalidRequest("Give a default share or a default error, not both.")
    if error is not None:
        limits.check_size("The default error", error)
    if share is not None and quota is not None and share > quota:
        raise InvalidRequest("The default share is more than the quota, so no query would fit.")
    return Caller(name, role, datasets, share, error), quota


@dataclass(frozen=True)
class Tokens:
    ledger: Ledger
    catalog: CatalogCache
    admin_token_file: Path

    def bootstrap(self, *, replace: bool) -> None:
        """At the first start, or when asked, gives the first administrator a token."""
        with open_keyring(self.ledger, create=True) as keyring:
            if keyring.callers and not replace:
                return
            admin = Caller(FIRST_ADMIN, "admin", frozenset())
            # Written before the commit: a crash between the two must not lock everyone out.
            self._write_admin_token(keyring.issue(admin, None, keyring.ended(FIRST_ADMIN)))
            keyring.record("server", "gave a token to", admin, "")

    def create(self, by: Caller, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        name = checked_caller(request.caller)
        if name.startswith(PERSON):
            raise InvalidRequest(f'Names that start with "{PERSON}" are for people who sign on.')
        caller, quota = checked_terms(self.catalog.current(), by, name, request)
        with open_keyring(self.ledger, *caller.datasets) as keyring:
            if keyring.working(name):
                raise InvalidRequest(
                    f'"{name}" has a token already. Rotate it for a new one, or revoke it and then'
                    " create it with another role or other datasets."
                )
            keyring.record(by.name, "created", caller, request.reason)
            for dataset in caller.datasets if quota is not None else ():
                put_quota(keyring.transaction, dataset, name, quota, by.name, request.reason)
            # An expired token must not gain the new role if the clock is set back.
            secret = keyring.issue(caller, _lifetime(request), keyring.ended(name))
        return pb.CreateTokenResponse(token=secret)

    def rotate(self, by: Caller, request: pb.RotateTokenRequest) -> pb.RotateTokenResponse:
        grace = _microseconds("grace period", request.grace_seconds)
        with self._keyring_of(request.caller) as (keyring, caller):
            if not keyring.own(caller.name):
                raise InvalidRequest(f'"{caller.name}" signs on, and has no token to rotate.')
            last = keyring.own(caller.name)[-1]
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
            if person := read_people(keyring.session, keyring.ends).get(caller.name):
                keyring.record(by.name, "shut out", caller, request.reason)
                keyring.end_for_good(person.admission_id)
                save_person(keyring.session, person._replace(shut_out=True))
                return pb.RevokeTokenResponse()
            admins = {c.name for c in keyring.callers.values() if c.role == "admin"}
            if not any(map(keyring.working, admins - {caller.name})):
                raise InvalidRequest(
                    f'"{caller.name}" is the last administrator. Rotate its token, or create'
                    " another administrator first."
                )
            keyring.record(by.name, "revoked", caller, request.reason)
            keyring.end_for_good(*(token.hash for token in keyring.own(caller.name)))
            stored.save_caller(keyring.session, caller, keyring.ended(caller.name))
        return pb.RevokeTokenResponse()

    def note_overrun(self, caller_name: str) -> None:
        """Whether a query overruns can depend on the data, so a caller gets few chances to see."""
        with self._keyring_of(caller_name) as (keyring, caller):
            if caller.suspended:
                return
            at = keyring.transaction.at
            earlier = stored.read_overruns(keyring.session, caller.name)
            moments = [*(moment for moment in earlier if moment > at - _DAY), at]
            suspended = len(moments) >= MOST_OVERRUNS
            stored.save_overruns(keyring.session, caller.name, moments, suspended=suspended)
            if suspended:
                reason = f"{len(moments)} of its queries overran a limit within a day"
                keyring.record("server", "suspended", caller, reason, kind="suspend")

    def lift(self, by: Caller, request: LiftCallerRequest) -> LiftCallerResponse:
        with self._keyring_of(request.caller) as (keyring, caller):
            person = read_people(keyring.session, keyring.ends).get(caller.name)
            if person and person.shut_out:
                person = person._replace(admission=person.admission + 1, shut_out=False)
                while person.admission_id in keyring.ends:  # which a restore has forgotten
                    person = person._replace(admission=person.admission + 1)
                save_person(keyring.session, person)
                keyring.record(by.name, "let in again", caller, request.reason)
            elif not caller.suspended:
                raise InvalidRequest(
                    f'"{caller.name}" is neither suspended nor a person who is shut out. A token'
                    " that was revoked must be created again."
                )
            if caller.suspended:
                stored.save_overruns(keyring.session, caller.name, [], suspended=False)
                verb = "lifted the suspension of"
                keyring.record(by.name, verb, caller, request.reason, kind="lift")
        return LiftCallerResponse()

    def list(self, _by: Caller, _request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        catalog, response = self.catalog.current(), pb.ListTokensResponse()
        newest = {token.caller: token for token in catalog.tokens.values()} | {
            name: Token("", name, person.created_at, None, person.shut_out)
            for name, person in catalog.people.items()
        }
        for name, token in sorted(newest.items()):
            caller = catalog.callers[name]
            listed = response.callers.add(
                caller=name,
                role=f"ROLE_{caller.role.upper()}",
                datasets=sorted(caller.datasets),
                revoked=token.revoked,
                default_share=caller.default_share,
                default_max_error=caller.default_max_error,
                suspended=caller.suspended,
            )
            listed.created_at.FromMicroseconds(token.created_at)
            if token.expires_at is not None:
                listed.expires_at.FromMicroseconds(token.expires_at)
        return response

    @contextmanager
    def _keyring_of(self, name: str) -> Iterator[tuple[Keyring, Caller]]:
        with open_keyring(self.ledger, *self.catalog.current().caller(name).datasets) as keyring:
            yield keyring, keyring.callers[name]

    def _write_admin_token(self, secret: str) -> None:
        draft = self.admin_token_file.with_suffix(".new")
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            print(secret, file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self.admin_token_file)
        sync_to_disk(self.admin_token_file.parent)
