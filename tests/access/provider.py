"""A real OpenID Connect provider on loopback."""

import threading
import time
from urllib.parse import parse_qs, urlsplit

import flask
import httpx
import oidc_provider_mock
from joserfc import jwt
from joserfc.jwk import RSAKey
from werkzeug.serving import make_server

from tests.harness import free_port

AUDIENCE = "accountant"


class Provider:
    """Each start makes a new signing key."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.fetches = 0

    def start(self):
        app = oidc_provider_mock.app()

        @app.before_request
        def count():
            self.fetches += flask.request.path == "/jwks"

        with app.test_request_context():
            app.preprocess_request()
            self.key = RSAKey.import_key(flask.g.oidc_provider_mock_storage.jwk.as_dict(True))
        self._server = make_server("127.0.0.1", self.port, app)
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01])
        self._thread.start()
        return self

    def stop(self):
        self._server.shutdown()
        self._thread.join()

    def sign_on(self, person, groups, audience=AUDIENCE):
        """By the authorization code flow. Of this provider's tokens, the ID token is the JWT."""
        client = {"client_id": audience, "redirect_uri": "http://127.0.0.1/back"}
        with httpx.Client(base_url=self.url, trust_env=False, verify=False) as browser:
            browser.put(f"/users/{person}", json={"groups": groups}).raise_for_status()
            asked = client | {"response_type": "code", "scope": "openid"}
            back = browser.post("/oauth2/authorize", params=asked, data={"sub": person})
            [code] = parse_qs(urlsplit(back.headers["location"]).query)["code"]
            form = client | {"grant_type": "authorization_code", "code": code}
            answer = browser.post("/oauth2/token", data=form, auth=(audience, "secret"))
        return answer.json()["id_token"]

    def claims(self, person, groups, **changes):
        now = int(time.time())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": person, "iat": now, "exp": now + 600}
        return {k: v for k, v in (usual | {"groups": groups} | changes).items() if v is not None}

    def token(self, person, groups, key=None, algorithm="RS256", **changes):
        """An access token as RFC 9068 has it, with claims that the provider would not issue."""
        header = {"alg": algorithm, "typ": "at+jwt", "kid": self.key.kid}
        claims = self.claims(person, groups, **changes)
        return jwt.encode(header, claims, key or self.key, [algorithm])

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
