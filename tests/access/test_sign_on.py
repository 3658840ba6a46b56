import base64
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from joserfc.jwk import OctKey, RSAKey

from accountant_server import errors
from accountant_server.service import issuer
from privacy_accountant import (
    BudgetExhausted,
    InvalidRequest,
    NotFound,
    PermissionDenied,
    Unauthenticated,
    Unavailable,
)
from tests.access.provider import AUDIENCE, Provider
from tests.conftest import connect, in_process
from tests.harness import budget_only

pytestmark = pytest.mark.filterwarnings("ignore:::authlib", "ignore:::oidc_provider_mock")


def signing_on(home, provider, database_url=None, **settings):
    return in_process(
        home, database_url, oidc_issuer=provider.url, oidc_audience=AUDIENCE, **settings
    )


def visible(server, token):
    with connect(server, token, retry_for=0) as client:
        return [dataset.name for dataset in client.datasets()]


def spend(server, token, dataset, share):
    with connect(server, token) as client:
        client.release(dataset, 1, sensitivity=1, share=share)


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def sso(provider, tmp_path_factory):
    with signing_on(tmp_path_factory.mktemp("home"), provider) as running:
        yield running


@pytest.fixture(scope="module")
def chief(sso):
    with connect(sso) as client:
        yield client


@pytest.fixture
def group(chief, name):
    """It, its one dataset and its one member share a name."""
    chief.create_dataset(budget_only(name))
    chief.map_group(name, role="producer", datasets=name, quota=0.1, default_share=0.01)
    return name


def test_each_person_is_a_caller_with_a_quota_of_their_own(sso, chief, provider, group):
    first, second = (provider.sign_on(f"{group}-{n}", [group, "other"]) for n in (1, 2))
    spend(sso, first, group, 0.1)
    with pytest.raises(BudgetExhausted, match=f'quota of "sso:{group}-1"'):
        spend(sso, provider.sign_on(f"{group}-1", [group]), group, 0.01)
    spend(sso, second, group, 0.1)
    [person] = [each for each in chief.tokens() if each.caller == f"sso:{group}-1"]
    assert (person.role, person.datasets, person.default_share) == ("producer", [group], 0.01)
    assert [entry.kind for entry in chief.journal(group).entries][:5] == [
        *("create", "group", "quota", "token", "release")
    ]
    assert chief.verify(group).problems == chief.verify("").problems == []


def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=").decode()


def altered(provider, group):
    header, _, signature = provider.token(group, []).split(".")
    return f"{header}.{encoded(provider.claims(group, [group]))}.{signature}"


BAD_TOKENS = {
    "forged": lambda p, g: p.token(g, [g], key=RSAKey.generate_key(2048)),
    "altered": altered,
    "unsigned": lambda p, g: f"{encoded({'alg': 'none'})}.{encoded(p.claims(g, [g]))}.",
    "public key as secret": lambda p, g: p.token(
        g, [g], key=OctKey.import_key(p.key.as_dict()["n"]), algorithm="HS256"
    ),
    "expired": lambda p, g: p.token(g, [g], exp=int(time.time()) - 1),
    "endless": lambda p, g: p.token(g, [g], exp=None),
    "early": lambda p, g: p.token(g, [g], nbf=int(time.time()) + 3600),
    "wrong audience": lambda p, g: p.sign_on(g, [g], audience="payroll"),
    "no audience": lambda p, g: p.token(g, [g], aud=None),
    "wrong issuer": lambda p, g: p.token(g, [g], iss=p.url + "/other"),
    "nobody": lambda p, g: p.token(g, [g], sub=None),
    "groups of another shape": lambda p, g: p.token(g, {g: True}),
    "not a token": lambda p, g: "a.b.c",
    "header of another shape": lambda p, g: f"{encoded(['alg'])}.{encoded({})}.AA",
    "a credential": lambda p, g: f'sso:["sso:{g}",["{g}"],9999999999.0]',
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_is_refused(sso, provider, group, kind):
    assert visible(sso, provider.token(group, [group])) == [group]
    with pytest.raises(Unauthenticated):
        visible(sso, BAD_TOKENS[kind](provider, group))


def test_sign_on_is_off_unless_configured(server, provider):
    with pytest.raises(Unauthenticated):
        visible(server, provider.token("ann", ["staff"]))


def test_someone_in_no_mapped_group_is_refused_and_not_recorded(sso, chief, provider, name):
    with pytest.raises(PermissionDenied, match="token map"):
        visible(sso, provider.token(name, ["visitors"]))
    assert f"sso:{name}" not in [each.caller for each in chief.tokens()]


def test_a_change_to_the_mapping_holds_at_once(sso, chief, provider, group):
    token = provider.token(group, [group])
    spend(sso, token, group, 0.1)
    chief.map_group(group, role="producer", datasets=group, quota=0.05)
    with pytest.raises(BudgetExhausted):
        spend(sso, token, group, 0.01)
    chief.map_group(group, role="producer", datasets=group)
    spend(sso, token, group, 0.2)
    chief.unmap_group(group)
    with pytest.raises(PermissionDenied):
        visible(sso, token)
    assert group not in [each.name for each in chief.groups()]
    assert chief.verify(group).problems == []


def test_a_role_does_not_spread_to_the_datasets_of_a_lesser_one(sso, chief, provider, group):
    other = f"{group}_2"
    chief.create_dataset(budget_only(other))
    chief.map_group(other, role="analyst", datasets=other)
    with pytest.raises(NotFound):
        spend(sso, provider.token(group, [group, other]), other, 0.01)


def test_a_newer_token_with_fewer_groups_ends_the_older(sso, provider, group):
    older = provider.token(group, [group], iat=int(time.time()) - 100)
    assert visible(sso, older) == [group]
    with pytest.raises(PermissionDenied):
        visible(sso, provider.token(group, []))
    with pytest.raises(Unauthenticated, match="groups have changed"):
        visible(sso, older)


@pytest.mark.extended
def test_first_calls_at_the_same_time_enrol_once(sso, chief, provider, group):
    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(visible, [sso] * 6, [provider.token(group, [group])] * 6))
    assert seen == [[group]] * 6
    assert [entry.kind for entry in chief.journal(group).entries].count("token") == 1


def test_people_and_tokens_cannot_share_a_name(sso, chief, provider, group):
    chief.create_token(group, role="admin")
    with connect(sso, provider.token(group, [group])) as person, pytest.raises(PermissionDenied):
        person.tokens()
    with pytest.raises(InvalidRequest, match="people who sign on"):
        chief.create_token(f"sso:{group}", role="admin")
    with pytest.raises(InvalidRequest, match="no token to rotate"):
        chief.rotate_token(f"sso:{group}")


@pytest.mark.extended
def test_a_person_is_shut_out_until_let_in(provider, database_url, tmp_path):
    with signing_on(tmp_path / "home", provider, database_url) as server, connect(server) as admin:
        admin.map_group("staff", role="auditor")
        assert visible(server, provider.token("ann", ["staff"])) == []
        admin.revoke_token("sso:ann")
        with pytest.raises(Unauthenticated, match="shut"):
            visible(server, provider.token("ann", ["staff"]))
        assert visible(server, provider.token("bob", ["staff"])) == []
        admin.lift_caller("sso:ann")
        assert visible(server, provider.token("ann", ["staff"])) == []


@pytest.mark.extended
def test_a_restore_gives_no_access_back(provider, tmp_path):
    home, backup = tmp_path / "home", tmp_path / "backup"
    with signing_on(home, provider) as server, connect(server) as admin:
        for group in ("staff", "guests"):
            admin.map_group(group, role="auditor")
    shutil.copy(home / "ledger.sqlite", backup)
    with signing_on(home, provider) as server, connect(server) as admin:
        visible(server, provider.token("ann", ["staff"]))
        admin.revoke_token("sso:ann")
        admin.unmap_group("guests")
    shutil.copy(backup, home / "ledger.sqlite")
    with signing_on(home, provider) as server:
        assert visible(server, provider.token("bob", ["staff"])) == []
        with pytest.raises(Unauthenticated, match="shut"):
            visible(server, provider.token("ann", ["staff"]))
        with pytest.raises(PermissionDenied):
            visible(server, provider.token("cy", ["guests"]))


def test_keys_rotate_and_an_outage_fails_closed(tmp_path, monkeypatch):
    with Provider() as provider, signing_on(tmp_path, provider) as server, connect(server) as admin:
        admin.map_group("staff", role="auditor")
        old = provider.sign_on("ann", ["staff"])
        assert visible(server, old) == []

        provider.stop()
        new = provider.start().sign_on("ann", ["staff"])
        monkeypatch.setattr(issuer, "PAUSE_SECONDS", 3600)
        assert visible(server, new) == []
        for _ in range(3):
            with pytest.raises(Unauthenticated):
                visible(server, old)
        assert provider.fetches == 2

        provider.stop()
        monkeypatch.setattr(issuer, "REFRESH_SECONDS", 0)
        assert visible(server, new) == []
        monkeypatch.setattr(issuer, "LAPSE_SECONDS", 0)
        with pytest.raises(Unavailable, match="keys of the sign-on issuer"):
            visible(server, new)
        assert admin.tokens()  # static tokens do not depend on the issuer

        provider.start()
        monkeypatch.undo()
        monkeypatch.setattr(issuer, "PAUSE_SECONDS", 0)
        assert visible(server, provider.token("ann", ["staff"])) == []


def test_an_email_names_a_person_only_once_verified(provider):
    checker = issuer.Issuer(provider.url, AUDIENCE, "email", "groups")
    claims = {"email": "ann@example.org", "email_verified": True}
    assert checker.verify(provider.token("1", [], **claims)).subject == "ann@example.org"
    with pytest.raises(errors.Unauthenticated, match="verified"):
        checker.verify(provider.token("1", [], **claims | {"email_verified": False}))


def test_unsafe_settings_stop_the_start(provider, tmp_path):
    for settings, remedy in [
        ({"oidc_issuer": provider.url}, "AUDIENCE"),
        ({"oidc_issuer": f"ftp://127.0.0.1:{provider.port}", "oidc_audience": "a"}, "https"),
    ]:
        with pytest.raises(errors.InvalidRequest, match=remedy), in_process(tmp_path, **settings):
            pass
