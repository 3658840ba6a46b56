"""Each caller's rate, and how the memory setting is shared out."""

import pytest
from pydantic import ValidationError

from accountant_server.memory import MIB, RECEIVING_PLACES
from accountant_server.rpc import server as rpc_server
from accountant_server.rpc.admission import RateLimit
from accountant_server.settings import Settings
from privacy_accountant import Client, Unauthenticated, Unavailable, client
from tests.conftest import connect, in_process
from tests.operations.support import COUNT, load_visits


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_a_caller_gets_a_minutes_worth_at_once_and_then_its_rate():
    clock = Clock()
    limit = RateLimit(30, "calls", clock)
    assert [limit.take("a") for _ in range(32)] == [0] * 30 + [2, 2]
    assert limit.take("b") == 0
    clock.sleep(5)
    assert [limit.take("a") for _ in range(3)] == [0, 0, 1]
    clock.sleep(3600)
    assert sum(not limit.take("a") for _ in range(100)) == 30


def test_the_default_rates_let_heavy_honest_use_through():
    clock, settings = Clock(), Settings()
    queries = RateLimit(settings.queries_per_minute, "queries", clock)
    assert not any(queries.take("dashboard") for _ in range(50_000))
    assert settings.calls_per_minute / 60 >= 10_000


def test_past_its_rate_a_caller_waits_and_the_others_do_not(tmp_path, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(rpc_server, "RateLimit", lambda *given: RateLimit(*given, clock))
    monkeypatch.setattr(client, "time", clock)
    with in_process(tmp_path / "home", queries_per_minute=1) as server, connect(server) as admin:
        load_visits(admin, "d", tmp_path)
        token = admin.create_token("eager", role="analyst", datasets=["d"])
        with connect(server, token, retry_for=0) as eager, connect(server, token) as patient:
            eager.query("d", COUNT, share=0.25, fresh=True)
            with pytest.raises(Unavailable, match="1 queries a minute") as refusal:
                eager.query("d", COUNT, share=0.25, fresh=True)
            assert refusal.value.retry_after == 60
            assert eager.budget("d").fraction_remaining == pytest.approx(0.75)
            admin.query("d", COUNT, share=0.25, fresh=True)
            assert clock.now == 0
            patient.query("d", COUNT, share=0.25, fresh=True)
            assert 60 <= clock.now < 61


def test_a_flood_of_refusals_does_not_flood_the_log(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(rpc_server, "RateLimit", lambda *given: RateLimit(*given, Clock()))
    monkeypatch.setattr(rpc_server, "_REFUSAL_LINES_A_MINUTE", 5)
    caplog.set_level("INFO", "accountant_server")
    with in_process(tmp_path) as server, Client(server.address, "made up") as stranger:
        for _ in range(20):
            with pytest.raises(Unauthenticated):
                stranger.datasets()
    assert [record.message for record in caplog.records].count("call") == 5


@pytest.mark.parametrize(
    ("given", "total", "engine"),
    [
        ({}, 8 << 30, 2 << 30),
        ({"memory": "2GB"}, 2 * 10**9, 5 * 10**8),
        ({"memory": "1TiB", "query_workers": 64}, 1 << 40, 1 << 38),
        ({"query_memory": "20GiB"}, 26 << 30, 20 << 30),
        ({"memory": "4GiB", "query_memory": "1GB"}, 4 << 30, 10**9),
    ],
)
def test_the_shares_fit_in_the_memory_setting(given, total, engine):
    settings = Settings(**given)
    shares = settings.shares
    assert (shares.total_bytes, shares.engine_bytes) == (total, engine)
    queries = settings.query_workers * shares.query_bytes
    messages = RECEIVING_PLACES * shares.message_bytes + shares.reply_bytes
    assert engine + queries + messages <= total - 200 * MIB
    assert max(shares.answer_bytes, shares.message_bytes) <= 256 * MIB


def test_an_engine_that_would_leave_too_little_is_refused():
    with pytest.raises(ValidationError, match="must leave"):
        Settings(memory="4GB", query_memory="3GB")
