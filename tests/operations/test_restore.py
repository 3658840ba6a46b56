"""Backup and restore, with the commands that the manual gives. Spend never goes down."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import pytest

from accountant_server.errors import InvalidRequest as Refused
from accountant_server.errors import Unavailable as Down
from accountant_server.ledger.marks import HighWaterMarks
from privacy_accountant import (
    BudgetExhausted,
    InvalidRequest,
    LedgerBehind,
    MeasurementFailed,
    Release,
    Unauthenticated,
    Unavailable,
)
from tests.conftest import connect, in_process
from tests.harness import budget_only, postgres_programs
from tests.operations.support import COUNT, load_visits, spend
from tests.service.interference import BY_SITE, failing


class Site:
    def __init__(self, folder, url):
        self.home, self._url, self._copy = folder / "home", url, folder / "backup"

    @contextmanager
    def serving(self):
        with in_process(self.home, self._url) as self.server, connect(self.server) as admin:
            yield admin

    def back_up(self):
        """While the server runs."""
        self._copy_with(["pg_dump", "--format=custom", "--file", self._copy, self._url], 1)

    def restore(self):
        flags = ["--clean", "--if-exists", "--single-transaction", "--dbname", self._url]
        self._copy_with(["pg_restore", *flags, self._copy], -1)

    def _copy_with(self, command, direction):
        if self._url.startswith("postgresql"):
            subprocess.run([postgres_programs() / command[0], *command[1:]], check=True)
            return
        source, target = [self._url.removeprefix("sqlite:///"), self._copy][::direction]
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)


@pytest.fixture
def site(tmp_path, database_url):
    return Site(tmp_path, database_url)


def test_a_restored_ledger_spends_nothing_until_it_is_charged_the_difference(site, tmp_path):
    with site.serving() as admin:
        load_visits(admin, "d", tmp_path)
        admin.create_dataset(budget_only("untouched"))
        kept = spend(admin, "d", 0.25, request_id="kept")
        site.back_up()
        spend(admin, "d", 0.25)
        lost = admin.query("d", f"{COUNT} WHERE site = 1", share=0.25).receipt
    site.restore()
    with site.serving() as admin:
        assert admin.budget("d").fraction_remaining == 0.25
        assert spend(admin, "d", 0.25, request_id="kept") == kept
        spend(admin, "untouched")
        for share in (0.9, 0.8, None):  # entries that pass the lost ones in number hide nothing
            admin.set_quota("d", "anyone", share)
        with pytest.raises(LedgerBehind, match="audit reconcile d"):
            spend(admin, "d")
        with pytest.raises(LedgerBehind):
            admin.query("d", COUNT, share=0.1)
        assert not admin.verify("d")

        assert admin.reconcile("d", reason="restored").share_charged == 0.5
        assert admin.reconcile("d").share_charged == 0
        assert admin.verify("d").problems == []
        assert not admin.verify("d", lost)
        with pytest.raises(BudgetExhausted):
            admin.query("d", f"{COUNT} WHERE site = 1", share=0.26)
        assert spend(admin, "d", 0.25).receipt.fraction_remaining == 0

    site.restore()  # the same backup again forgets the reconciliation too
    with site.serving() as admin:
        assert admin.reconcile("d").share_charged == 0.75
        assert admin.verify("d").problems == []


def test_a_restore_brings_back_no_dataset_raise_or_token(site):
    with site.serving() as admin:
        admin.create_dataset(budget_only("raised"))
        ended = [admin.create_token(caller, role="admin") for caller in ("revoked", "rotated")]
        site.back_up()
        admin.raise_budget("raised", epsilon=4, reason="more")
        spend(admin, "raised", 0.9)
        admin.create_dataset(budget_only("later"))
        spend(admin, "later", 0.75)
        admin.revoke_token("revoked")
        admin.rotate_token("rotated")
    site.restore()
    with site.serving() as admin:
        for token in ended:
            with connect(site.server, token) as client, pytest.raises(Unauthenticated):
                client.datasets()
        admin.rotate_token("rotated")
        admin.reconcile("")
        assert admin.verify().problems == []

        reconciled = admin.reconcile("raised")
        assert (reconciled.entries_lost, reconciled.share_charged > 1) == (2, True)
        assert admin.budget("raised").fraction_remaining == 0
        assert admin.verify("raised").problems == []

        with pytest.raises(InvalidRequest, match="another policy"):
            admin.create_dataset(budget_only("later", policy="zcdp"))
        admin.create_dataset(budget_only("later"))
        with pytest.raises(LedgerBehind):
            spend(admin, "later")
        admin.reconcile("later")
        assert admin.budget("later").fraction_remaining == 0.25


def test_a_request_that_was_unfinished_in_the_backup_draws_no_new_noise(
    site, tmp_path, monkeypatch
):
    ask = {"share": 0.25, "request_id": "cut off"}
    with site.serving() as admin:
        load_visits(admin, "d", tmp_path, epsilon=0.001)
        with failing(monkeypatch), pytest.raises(MeasurementFailed):
            admin.query("d", BY_SITE, **ask)
        site.back_up()
        finished = admin.query("d", BY_SITE, **ask)
    site.restore()
    with site.serving() as admin:
        admin.reconcile("d")
        assert admin.query("d", BY_SITE, **ask).rows == finished.rows
        assert admin.budget("d").fraction_remaining == 0.75


def test_a_revocation_that_was_cut_off_and_repeated_outlasts_a_restore(site, monkeypatch):
    def die(*_):
        raise Down("killed")

    with site.serving() as admin:
        token = admin.create_token("leaver", role="admin")
        site.back_up()
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(HighWaterMarks, "end_tokens", die)
            admin.revoke_token("leaver")
        admin.revoke_token("leaver")
    site.restore()
    with site.serving(), connect(site.server, token) as leaver, pytest.raises(Unauthenticated):
        leaver.datasets()


@pytest.mark.parametrize(
    ("harm", "refusal", "words"),
    [
        (lambda mark, _: mark.write_bytes(bytes(512)), Unavailable, "-d is damaged"),
        (lambda mark, _: mark.unlink(), LedgerBehind, "missing"),
        (lambda mark, older: mark.write_bytes(older), LedgerBehind, "older"),
    ],
    ids=["damaged", "missing", "older"],
)
def test_a_bad_mark_stops_its_dataset_alone_until_it_is_reconciled(tmp_path, harm, refusal, words):
    with in_process(tmp_path / "home") as server, connect(server, retry_for=0) as admin:
        load_visits(admin, "d", tmp_path)
        admin.create_dataset(budget_only("other"))
        admin.create_token("leaver", role="analyst", datasets=["d"])
        mark = next((server.home / "marks").glob("*-d"))
        older = mark.read_bytes()
        spend(admin, "d", 0.25, request_id="earlier")
        spend(admin, "d", 0.25)
        harm(mark, older)

        admin.revoke_token("leaver")
        with suppress(Unavailable):
            spend(admin, "d", 0.25, request_id="earlier")  # which must not mend the mark either
        with pytest.raises(refusal, match=f"{words}.*audit reconcile"):
            admin.query("d", COUNT, share=0.1)
        stopped, other = admin.release_batch(
            [Release(name, 1, sensitivity=1, share=0.1) for name in ("d", "other")]
        )
        assert isinstance(stopped, refusal)
        assert other.receipt.fraction_remaining == 0.9
        assert "other" in [dataset.name for dataset in admin.datasets()]

        assert admin.reconcile("d").share_charged == 0
        assert spend(admin, "d", 0.25).receipt.fraction_remaining == 0.25
        assert admin.verify("d").problems == []


def test_a_mark_that_cannot_be_opened_is_not_written_over(tmp_path):
    with in_process(tmp_path) as server, connect(server, retry_for=0) as admin:
        for name in ("d", "other"):
            admin.create_dataset(budget_only(name))
        mark = next((server.home / "marks").glob("*-d"))
        aside = mark.rename(tmp_path / "aside")
        mark.mkdir()
        stopped, other = admin.release_batch(
            [Release(name, 1, sensitivity=1, share=0.1) for name in ("d", "other")]
        )
        assert isinstance(stopped, Unavailable)
        assert other.receipt.share == 0.1
        with pytest.raises(Unavailable):
            admin.reconcile("d")
        mark.rmdir()
        aside.rename(mark)
        assert spend(admin, "d").receipt.sequence == 2


def test_a_mark_that_a_crash_left_one_commit_behind_stops_nothing(admin, server, name):
    admin.create_dataset(budget_only(name))
    mark = next((server.home / "marks").glob(f"*-{name}"))
    before = mark.read_bytes()
    admin.release_batch([Release(name, 1, sensitivity=1, share=0.25)] * 2)
    mark.write_bytes(before)
    assert spend(admin, name, 0.25).receipt.fraction_remaining == 0.25


def test_a_new_home_is_adopted_on_request_and_spends_nothing_unreconciled(site, database_url):
    with site.serving() as admin:
        admin.create_dataset(budget_only("d"))
        spend(admin, "d", 0.75)
        token = site.server.admin_token
    new_home = site.home.with_name("new")
    with in_process(new_home, database_url, adopt_home=True):
        pass
    with in_process(new_home, database_url) as server, connect(server, token) as admin:
        with pytest.raises(LedgerBehind, match="missing"):
            spend(admin, "d")
        admin.reconcile("d")
        assert spend(admin, "d", 0.25).receipt.fraction_remaining == 0
    with pytest.raises(Refused, match="not the home"), site.serving():
        pass
