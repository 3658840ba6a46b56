import shutil
from contextlib import closing

import pytest
from typer.testing import CliRunner

from accountant_server.cli.main import app
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger import transaction
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.tables import SECOND, now
from accountant_server.service.core import Service
from accountant_server.settings import Settings
from privacy_accountant import AccountantError, BudgetExhausted, InvalidRequest, Unauthenticated
from tests.conftest import connect, in_process
from tests.harness import budget_only


def token_command(server, *arguments):
    settings = {"ACCOUNTANT_ADDRESS": server.address, "ACCOUNTANT_TOKEN": server.admin_token}
    result = CliRunner().invoke(app, ["token", *arguments], env=settings)
    assert result.exit_code == 0, result.output
    return result.stdout


def listed(admin, name):
    return next((each for each in admin.tokens() if each.caller == name), None)


def test_a_token_is_created_with_its_quota_and_default_cost(server, admin, name):
    admin.create_dataset(budget_only(name))
    terms = f"--role producer --dataset {name} --quota 0.25 --default-share 0.01"
    token = token_command(server, "create", name, *terms.split())
    with connect(server, token) as client:
        client.release(name, 1, sensitivity=1, share=0.25)
        with pytest.raises(BudgetExhausted, match="quota"):
            client.release(name, 1, sensitivity=1, share=0.01)
    admin.rotate_token(name)
    assert listed(admin, name).default_share == 0.01
    assert admin.verify(name).problems == []


@pytest.mark.parametrize(
    "terms",
    [
        {"quota": 25},
        {"quota": 0.1, "datasets": ()},
        {"default_share": float("nan")},
        {"default_max_error": -1},
        {"default_share": 0.1, "default_max_error": 5},
        {"default_share": 0.2, "quota": 0.1},
    ],
)
def test_bad_terms_create_nothing(admin, name, terms):
    admin.create_dataset(budget_only(name))
    for give in (admin.create_token, admin.map_group):
        with pytest.raises(InvalidRequest):
            give(name, **{"role": "analyst", "datasets": name} | terms)
    assert [entry.kind for entry in admin.journal(name).entries] == ["create"]


@pytest.mark.extended
def test_three_overruns_in_a_day_suspend_until_lifted(tmp_path, database_url, monkeypatch):
    home = tmp_path / "home"
    with (
        in_process(home, database_url) as server,
        connect(server) as admin,
        closing(Service(Settings(home=home, database_url=database_url), Sampler())) as replica,
    ):
        admin.create_dataset(budget_only("d"))
        admin.create_token("ann", role="analyst", datasets="d")
        with monkeypatch.context() as patch:
            patch.setattr(transaction, "now", lambda: now() - 86_401 * SECOND)
            replica.tokens.note_overrun("ann")
        for suspended in (False, False, True, True):
            replica.tokens.note_overrun("ann")
            assert listed(admin, "ann").suspended == suspended
        admin.revoke_token("ann")
        admin.create_token("ann", role="analyst", datasets="d")
        assert "suspended" in token_command(server, "list")

        token_command(server, "lift", "ann", "--reason", "A slow disk")
        replica.tokens.note_overrun("ann")
        assert not replica.catalog.current().callers["ann"].suspended
        kinds = [entry.kind for entry in admin.journal("d").entries if entry.kind != "token"]
        assert kinds == ["create", "suspend", "lift"]
        with pytest.raises(InvalidRequest, match="neither suspended"):
            admin.lift_caller("ann")


@pytest.mark.parametrize("end", ["revoke_token", "rotate_token"])
def test_a_token_stays_ended_after_a_crash_at_its_commit_and_a_restore(tmp_path, monkeypatch, end):
    home, backup = tmp_path / "home", tmp_path / "backup"
    with in_process(home) as server, connect(server) as admin:
        token = admin.create_token("ann", role="auditor")
    shutil.copy(home / "ledger.sqlite", backup)

    def crash(*_):
        raise RuntimeError("Nothing that follows the commit is done.")

    with in_process(home) as server, connect(server) as admin, monkeypatch.context() as patch:
        patch.setattr(HighWaterMarks, "advance", crash)
        with pytest.raises(AccountantError):
            getattr(admin, end)("ann")
    if end == "rotate_token":  # whose mark the next start writes
        with in_process(home):
            pass
    shutil.copy(backup, home / "ledger.sqlite")
    with in_process(home) as server, connect(server, token) as ann, pytest.raises(Unauthenticated):
        ann.datasets()
