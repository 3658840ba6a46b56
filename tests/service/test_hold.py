"""An analyst's answer is held for a random time, and nothing of it shows until then."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from scipy import stats

from accountant_server.service import query_stages
from accountant_server.service.hold import draw_hold
from privacy_accountant import InvalidRequest, MeasurementFailed
from tests.conftest import connect, in_process
from tests.operations.support import COUNT, load_visits
from tests.service.interference import BY_SITE, Pause, counting_waits, failing, priced_with


@pytest.fixture
def holds(monkeypatch):
    """The deviation of each hold that is drawn."""
    drawn = []
    monkeypatch.setattr(query_stages, "draw_hold", lambda deviation: drawn.append(deviation) or 0)
    return drawn


def test_a_hold_is_normal_with_a_mean_of_five_deviations():
    def fits(deviation):
        drawn = [draw_hold(deviation) for _ in range(20_000)]
        return stats.kstest(drawn, stats.norm(10, 2).cdf).pvalue > 1e-10

    assert fits(2)
    assert not fits(1.9)


def test_only_an_analysts_reading_of_rows_is_held(admin, analyst, visits, holds, monkeypatch):
    with priced_with(monkeypatch, hold_seconds=0.5):
        admin.query(visits, COUNT, share=0.1)
        assert analyst.query(visits, COUNT, share=0.1).receipt.reused
        analyst.query(visits, BY_SITE, share=0.1, dry_run=True)
        analyst.query(visits, BY_SITE, share=0.1, sandbox=True)
        assert holds == []
        for _ in ("the query", "its replay"):
            analyst.query(visits, BY_SITE, share=0.1, request_id="held")
    assert holds == [0.5]


def test_a_hold_that_could_pass_the_time_limit_is_refused_for_free(analyst, visits, monkeypatch):
    with priced_with(monkeypatch, hold_seconds=6.1):
        for dry_run in (True, False):
            with pytest.raises(InvalidRequest, match="61 seconds"):
                analyst.query(visits, COUNT, share=0.1, dry_run=dry_run)
    assert analyst.budget(visits).fraction_remaining == 1


def test_nothing_of_a_held_answer_shows_on_any_replica(admin, server, visits, monkeypatch):
    token = admin.create_token(visits, role="analyst", datasets=[visits])
    with (
        in_process(server.home) as replica,
        connect(server, token) as here,
        connect(replica, token) as there,
        ThreadPoolExecutor(3) as pool,
        priced_with(monkeypatch, hold_seconds=1),
        counting_waits(monkeypatch) as waits,
    ):
        with Pause() as hold:
            monkeypatch.setattr(query_stages, "draw_hold", hold)
            held = pool.submit(here.query, visits, BY_SITE, share=0.25, request_id="a")
            hold.reached.wait()
            retry, twin = (
                pool.submit(there.query, visits, BY_SITE, share=0.25, request_id=request_id)
                for request_id in "ab"
            )
            for _ in (retry, twin):
                waits.acquire()
            assert not here.query(visits, BY_SITE, share=0.25, dry_run=True).receipt.reused
            assert not any(call.done() for call in (held, retry, twin))
        assert held.result().rows == retry.result().rows == twin.result().rows
    assert retry.result().receipt.replayed
    assert twin.result().receipt.reused


@pytest.mark.parametrize("error", [TimeoutError, MemoryError])
def test_a_failure_is_held_too(analyst, visits, holds, monkeypatch, error):
    with (
        priced_with(monkeypatch, hold_seconds=1),
        failing(monkeypatch, error),
        pytest.raises(MeasurementFailed),
    ):
        analyst.query(visits, COUNT, share=0.1)
    assert holds == [1]


def test_the_time_limit_is_judged_on_the_held_time(tmp_path, monkeypatch):
    """Or a query tuned to end just at the limit would tell its exact time by its status."""
    monkeypatch.setattr(query_stages, "draw_hold", lambda _: 60)
    monkeypatch.setattr(query_stages, "time", SimpleNamespace(sleep=lambda _: None))
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        load_visits(admin, "d", tmp_path)
        token = admin.create_token("a", role="analyst", datasets=["d"])
        with (
            connect(server, token) as analyst,
            priced_with(monkeypatch, hold_seconds=1),
            pytest.raises(MeasurementFailed),
        ):
            analyst.query("d", COUNT, share=0.1)
        assert not admin.query("d", COUNT, share=0.1).receipt.reused
