"""Checks the access tokens of an OpenID Connect issuer against the keys that it publishes."""

import logging
import math
import threading
import time
import urllib.request
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson
from joserfc import jwt
from joserfc.errors import BadSignatureError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from accountant_server.errors import InvalidRequest, Unauthenticated, Unavailable
from privacy_accountant.transport import is_loopback

log = logging.getLogger(__name__)

# Public-key algorithms alone: with HMAC, the published key would be the secret.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_REGISTRY = JWSRegistry(algorithms=[*_ALGORITHMS, "Ed25519"], strict_check_header=False)
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)

REFRESH_SECONDS = 300  # so a key that the issuer withdraws works for this long at most
LAPSE_SECONDS = 3600  # or for this long, where the issuer cannot be reached
PAUSE_SECONDS = 5  # after a failed fetch, and between fetches that unknown keys prompt
_FETCH_SECONDS = 5
_CLOCK_SKEW_SECONDS = 60
_MOST_WAITING = 16
_MOST_BYTES = 2**20


class Identity(NamedTuple):
    subject: str
    groups: frozenset[str]
    issued_at: int  # seconds since 1970
    expires_at: float


def _is_protected(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.netloc))


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect could lead to plain HTTP."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _fetch(url: str) -> Any:
    if not _is_protected(url):
        raise ValueError("the address of the keys is not https")
    with urllib.request.build_opener(_NoRedirects).open(url, timeout=_FETCH_SECONDS) as response:
        return orjson.loads(response.read(_MOST_BYTES))


class _PublishedKeys:
    """Anyone can send a token, so no token may make many threads wait, or cause many fetches."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys = KeySet([])
        self._fetched_at = self._failed_at = self._prompted_at = -math.inf
        self._fetching = threading.Lock()
        self._waiting = threading.Semaphore(_MOST_WAITING)

    def current(self) -> KeySet:
        age = time.monotonic() - self._fetched_at
        if age >= LAPSE_SECONDS or (age >= REFRESH_SECONDS and not self._fetching.locked()):
            self._refresh()
        if time.monotonic() - self._fetched_at >= LAPSE_SECONDS:
            raise Unavailable(
                "The server cannot get the keys of the sign-on issuer, so it accepts none of its"
                " tokens for now. Its log has the cause."
            )
        return self._keys

    def after_rotation(self) -> KeySet:
        """For a token that no known key has signed."""
        if time.monotonic() - self._prompted_at >= PAUSE_SECONDS:
            self._refresh()
            self._prompted_at = time.monotonic()
        return self._keys

    def _refresh(self) -> None:
        asked_at = time.monotonic()
        if not self._waiting.acquire(blocking=False):
            return
        try:
            with self._fetching:
                if self._fetched_at < asked_at and self._failed_at + PAUSE_SECONDS <= asked_at:
                    self._download()
        finally:
            self._waiting.release()

    def _download(self) -> None:
        try:
            described = _fetch(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
            if described["issuer"] != self._issuer:
                raise ValueError(f"the issuer calls itself {described['issuer']}")
            self._keys = KeySet.import_key_set(_fetch(described["jwks_uri"]))
            self._fetched_at = time.monotonic()
        except (OSError, HTTPException, *_MALFORMED) as error:
            self._failed_at = time.monotonic()
            log.warning("cannot get the issuer's keys", extra={"error": repr(error)[:300]})


class Issuer:
    def __init__(self, url: str, audience: str | None, name_claim: str, groups_claim: str) -> None:
        if not _is_protected(url):
            raise InvalidRequest("The sign-on issuer must be an https:// URL, unless on loopback.")
        if not audience:
            raise InvalidRequest(
                "Sign-on needs ACCOUNTANT_OIDC_AUDIENCE too, or a token that was meant for any"
                " other service would work here."
            )
        self._keys = _PublishedKeys(url)
        self._name_claim, self._groups_claim = name_claim, groups_claim
        self._required = jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW_SECONDS,
            iss={"essential": True, "value": url},
            aud={"essential": True, "value": audience},
            exp={"essential": True},
            iat={"essential": True},
        )

    def verify(self, token: str) -> Identity:
        claims = self._signed_claims(token)
        try:
            self._required.validate(claims)
            if claims["exp"] <= time.time():  # the leeway is for `iat` and `nbf` alone
                raise ExpiredTokenError("exp")
        except ExpiredTokenError:
            raise Unauthenticated("The sign-on token has expired. Sign on again.") from None
        except _MALFORMED as error:
            raise _refused(
                f'its claim "{getattr(error, "claim", "")}" is missing or wrong'
            ) from None
        subject, groups = claims.get(self._name_claim), claims.get(self._groups_claim) or []
        if not (isinstance(subject, str) and subject.strip() and subject.isprintable()):
            raise _refused(f'it names nobody in its claim "{self._name_claim}"')
        if self._name_claim == "email" and claims.get("email_verified") is not True:
            raise _refused("the issuer has not verified its email address")
        groups = [groups] if isinstance(groups, str) else groups
        if not (isinstance(groups, list) and all(isinstance(group, str) for group in groups)):
            raise _refused(f'its claim "{self._groups_claim}" is not a list of names')
        return Identity(subject, frozenset(groups), int(claims["iat"]), claims["exp"])

    def _signed_claims(self, token: str) -> dict[str, Any]:
        try:
            try:
                return jwt.decode(token, lambda _: self._keys.current(), registry=_REGISTRY).claims
            except (InvalidKeyIdError, BadSignatureError):
                return jwt.decode(token, self._keys.after_rotation(), registry=_REGISTRY).claims
        except _MALFORMED:
            raise _refused("the issuer has not signed it with a key that it publishes") from None


def _refused(why: str) -> Unauthenticated:
    return Unauthenticated(
        f"The sign-on token is not accepted: {why}. Get an access token for this service."
    )
