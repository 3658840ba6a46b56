"""What is stored, for how long, and what still works when there is no more room."""

import shutil
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from privacy_accountant import AnswerExpired, InvalidRequest, Unauthenticated, Unavailable
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.operations.support import COUNT, load_visits, spend

WIDE = """
[tables.t.columns]
k = { type = "int", min = 1, max = 500, required = true }
"""
BY_KEY = "SELECT k, COUNT(*) FROM t GROUP BY k"


def test_a_free_answer_is_replayed_without_a_copy(client, sql, tmp_path):
    client.create_dataset(budget_only("d") + WIDE)
    (tmp_path / "t.csv").write_text("k\n1\n")
    client.load("d", tmp_path / "t.csv")
    client.query("d", BY_KEY, share=0.25, request_id="paid")
    free, again = (client.query("d", BY_KEY, share=0.25, request_id="free") for _ in range(2))
    assert (again.rows, again.receipt) == (free.rows, free.receipt)
    assert (free.receipt.reused, free.receipt.replayed, again.receipt.replayed) == (
        True,
        False,
        True,
    )
    sizes = dict(sql("SELECT request_id, LENGTH(body) FROM requests"))
    assert sizes["free"] < 500 < 10_000 < sizes["paid"]

    client.query("d", BY_KEY, share=0.5)  # so that the same answer can no longer be worked out
    with pytest.raises(AnswerExpired):
        client.query("d", BY_KEY, share=0.25, request_id="free")
    (tmp_path / "t.csv").write_text("k\n2\n")
    client.load("d", tmp_path / "t.csv", append=True)
    with pytest.raises(AnswerExpired):
        client.query("d", BY_KEY, share=0.25, request_id="free")
    assert client.budget("d").fraction_remaining == pytest.approx(0.5)


def test_a_caller_past_its_room_loses_its_own_oldest_answers(tmp_path, database_url, sql):
    def release(who, number):
        return who.release("d", [0.0] * 500, sensitivity=1, share=0.01, request_id=str(number))

    with (
        in_process(tmp_path / "home", database_url, answer_size=10_000) as server,
        connect(server) as admin,
    ):
        admin.create_dataset(budget_only("d"))
        kept = release(admin, 0)
        with connect(server, admin.create_token("app", role="producer", datasets=["d"])) as app:
            answers = [release(app, number) for number in range(10)]
            assert [release(app, number) for number in (7, 8, 9)] == answers[7:]
            with pytest.raises(AnswerExpired):
                release(app, 6)
        assert release(admin, 0) == kept
    totals = sql("SELECT caller, SUM(LENGTH(body)) FROM requests GROUP BY caller")
    assert dict(sql("SELECT caller, size FROM storage")) == dict(totals)


def test_free_answers_cannot_grow_the_journal_without_end(tmp_path):
    def ask(who):
        return who.query("d", COUNT, share=0.25, reason="x" * 1000)

    with in_process(tmp_path, answer_size=10_000) as server, connect(server) as admin:
        load_visits(admin, "d", tmp_path)
        token = admin.create_token("a", role="analyst", datasets=["d"])
        ask(admin)
        with connect(server, token) as analyst, pytest.raises(InvalidRequest, match="room"):
            for _ in range(10):
                ask(analyst)
        assert ask(admin).receipt.reused
    forgetful = in_process(tmp_path, answer_size=10_000, answer_days=1e-9)
    with forgetful as server, connect(server, token) as analyst:
        assert ask(analyst).receipt.reused


def test_answers_survive_a_clock_that_jumps_ahead(tmp_path, monkeypatch):
    with in_process(tmp_path) as server, connect(server) as admin:
        admin.create_dataset(budget_only("d"))
        answer = spend(admin, "d", request_id="a")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda real=time.time_ns: real() + 40 * 86_400 * 10**9)
        with in_process(tmp_path):
            pass
    with in_process(tmp_path) as server, connect(server) as admin:
        assert spend(admin, "d", request_id="a") == answer


def test_the_measurement_that_was_used_longest_ago_is_evicted(tmp_path, caplog):
    def is_reused(client, site):
        sql = f"{COUNT} WHERE site = {site}"
        return client.query("d", sql, share=0.25, mechanism="laplace").receipt.reused

    with in_process(tmp_path) as server, connect(server) as admin:
        load_visits(admin, "d", tmp_path)
        assert [is_reused(admin, site) for site in (1, 2, 1)] == [False, False, True]
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as ledger:
        [(total,)] = ledger.execute("SELECT SUM(size) FROM measurements")
    with in_process(tmp_path, reuse_size=total - 1) as server, connect(server) as admin:
        assert [is_reused(admin, site) for site in (1, 2)] == [True, False]
    assert "evicted stored measurements" in caplog.messages


def test_the_last_of_a_disk_is_kept_for_revoking_and_clearing(tmp_path, monkeypatch):
    spare = tmp_path / "ledger.sqlite.spare"
    with in_process(tmp_path) as server, connect(server, retry_for=0) as admin:
        admin.create_dataset(budget_only("d"))
        token = admin.create_token("greedy", role="producer", datasets=["d"])
        admin.release("d", [0.0] * 600_000, sensitivity=1, share=0.25)
        assert spare.stat().st_size == 4 << 20
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        with pytest.raises(Unavailable, match="disk is full"):
            spend(admin, "d")
        assert not spare.exists()
        admin.revoke_token("greedy")
        with connect(server, token) as greedy, pytest.raises(Unauthenticated):
            greedy.datasets()
    with in_process(tmp_path, answer_days=1e-9) as server, connect(server, retry_for=0) as admin:
        assert spend(admin, "d", 0.25).receipt.fraction_remaining == 0.5
