"""The key that a ledger's home holds, and the check that a home is the ledger's own.

The database has only the key's fingerprint. So whoever reads the database alone can neither test
a guess at a released value against its digest, nor work out a request's noise from its secret.
"""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import bindparam, select, update

from accountant_server.errors import InvalidRequest
from accountant_server.ledger.accounts import SERVICE, read_accounts
from accountant_server.ledger.database import Session, Statement
from accountant_server.ledger.tables import requests, state
from accountant_server.ledger.transaction import Ledger
from accountant_server.locations import sync_to_disk

_KEY_BYTES = 32
_DIGEST_BYTES, _FORMAT_1_DIGEST_BYTES = 20, 16  # a digest's length tells which key made it
_READ = Statement(select(state.c.home, state.c.digest_key).with_for_update())
_TIE = Statement(update(state).values(home=bindparam("fingerprint"), digest_key=b""))
_ANY_REQUEST = Statement(select(requests.c.state).limit(1))


def _keyed_hash(key: bytes, purpose: str, content: bytes, size: int) -> bytes:
    return hashlib.blake2b(content, digest_size=size, key=key, person=purpose.encode()).digest()


def _fingerprint(key: bytes) -> str:
    return _keyed_hash(key, "/fingerprint", b"", 16).hex()


@dataclass(frozen=True)
class HomeKeys:
    _key: bytes = field(repr=False)
    _format_1_key: bytes = field(repr=False)

    def digest(self, kind: str, content: bytes) -> bytes:
        """Keyed, because a plain hash of a release would give its true values away to guessing."""
        return _keyed_hash(self._key, kind, content, _DIGEST_BYTES)

    def is_digest_of(self, digest: bytes, kind: str, content: bytes) -> bool:
        key = self._format_1_key if len(digest) == _FORMAT_1_DIGEST_BYTES else self._key
        return hmac.compare_digest(digest, _keyed_hash(key, kind, content, len(digest)))

    def noise_secret(self, kept_with_debit: bytes) -> bytes:
        return _keyed_hash(self._key, "/noise", kept_with_debit, 32)


def open_home(home: Path, ledger: Ledger, *, adopt: bool) -> HomeKeys:
    """Ties a new or upgraded ledger to this home, and refuses a home that is not the ledger's."""
    key_file, format_1_file = home / "home.key", home / "format-1.key"
    with ledger.database.writing() as session:
        [(fingerprint, format_1_key)] = session.rows(_READ)
        key = _read(key_file)
        if fingerprint != _fingerprint(key):
            if not adopt and (fingerprint or _was_marked_elsewhere(session, ledger)):
                raise InvalidRequest(
                    f"{home} is not the home of this ledger, or has lost its home.key. Every"
                    " replica needs the same home: give it with --home. If that home is lost for"
                    " good, start once with --adopt-home."
                )
            if len(key) != _KEY_BYTES:
                _write(key_file, key := secrets.token_bytes(_KEY_BYTES))
            if format_1_key and session.rows(_ANY_REQUEST):
                _write(format_1_file, format_1_key)
            session.run(_TIE, fingerprint=_fingerprint(key))
    return HomeKeys(key, _read(format_1_file))


def _was_marked_elsewhere(session: Session, ledger: Ledger) -> bool:
    """A ledger of format 1 names no home, but its first token left a mark in its own."""
    return bool(read_accounts(session, [SERVICE])) and not ledger.marks.read(SERVICE).sequence


def _read(file: Path) -> bytes:
    return file.read_bytes()[:_KEY_BYTES] if file.exists() else b""


def _write(file: Path, key: bytes) -> None:
    draft = file.with_suffix(".draft")
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
        opened.write(key)
    sync_to_disk(draft)
    draft.replace(file)
    sync_to_disk(file.parent)
