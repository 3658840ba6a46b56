"""Pay, then read; and one charge buys one draw."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from accountant_server.errors import PermissionDenied as Denied
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.rpc.messages.producing import read_release
from accountant_server.rpc.messages.queries import answer_query
from accountant_server.service import query_stages
from accountant_server.service.attempts import attempt
from accountant_server.service.core import Service
from accountant_server.settings import Settings
from privacy_accountant import MeasurementFailed, PermissionDenied, RequestIdConflict
from privacy_accountant.v1 import accountant_pb2 as pb
from tests.conftest import connect, in_process
from tests.operations.support import COUNT, load_visits, visits_file
from tests.service.interference import (
    BY_SITE,
    Pause,
    after_measuring,
    counting_waits,
    failing,
    priced_with,
)

ASK = {"share": 0.25, "request_id": "one"}


def test_every_attempt_draws_the_same_noise(analyst, visits, monkeypatch):
    with failing(monkeypatch, MemoryError) as drawn:
        for _ in range(2):
            with pytest.raises(MeasurementFailed, match="no further charge"):
                analyst.query(visits, BY_SITE, **ASK)
    other = analyst.query(visits, BY_SITE, share=0.25)  # which stores the same measurements
    answer = analyst.query(visits, BY_SITE, **ASK)
    assert drawn == [answer.rows] * 2
    assert other.rows != answer.rows
    assert (answer.receipt.share, answer.receipt.replayed) == (0.25, False)
    assert analyst.query(visits, BY_SITE, **ASK).receipt.replayed
    assert analyst.budget(visits).fraction_remaining == 0.5


def test_there_is_no_fourth_attempt(analyst, visits, monkeypatch):
    with failing(monkeypatch, MemoryError) as drawn:
        for _ in range(5):
            with pytest.raises(MeasurementFailed):
                analyst.query(visits, BY_SITE, **ASK)
    with pytest.raises(MeasurementFailed, match="new id"):
        analyst.query(visits, BY_SITE, **ASK)
    assert len(drawn) == 3
    assert analyst.budget(visits).fraction_remaining == 0.75


def test_a_failure_is_final_once_the_rows_have_changed(
    admin, analyst, visits, tmp_path, monkeypatch
):
    with failing(monkeypatch) as drawn:
        with pytest.raises(MeasurementFailed):
            analyst.query(visits, BY_SITE, **ASK)
        admin.load(visits, visits_file(tmp_path, rows=1), append=True)
        with pytest.raises(MeasurementFailed, match="new id"):
            analyst.query(visits, BY_SITE, **ASK)
    assert len(drawn) == 1


def test_a_failure_is_final_where_rows_can_change_unseen(analyst, visits, monkeypatch):
    with priced_with(monkeypatch, repeatable=False), failing(monkeypatch, MemoryError) as drawn:
        for _ in range(2):
            with pytest.raises(MeasurementFailed, match="new id"):
                analyst.query(visits, BY_SITE, **ASK)
    assert len(drawn) == 1


def test_a_query_under_way_is_paid_and_owns_its_id(admin, analyst, visits, monkeypatch):
    analyst.query(visits, COUNT, share=0.25)
    with ThreadPoolExecutor(2) as pool, counting_waits(monkeypatch) as waits:
        with Pause() as pause, after_measuring(monkeypatch, pause):
            slow = pool.submit(analyst.query, visits, BY_SITE, **ASK, fresh=True)
            pause.reached.wait()
            assert admin.journal(visits, kind="query").entries[-1].summary == BY_SITE
            assert admin.budget(visits).fraction_remaining == 0.5
            free = pool.submit(analyst.query, visits, COUNT, **ASK)
            waits.acquire()
        assert slow.result().receipt.share == 0.25
        with pytest.raises(RequestIdConflict):
            free.result()


def test_a_load_under_a_running_query_does_not_fail_it(admin, visits, tmp_path, monkeypatch):
    drawn = []

    def append(rows):
        drawn.append(rows)
        admin.load(visits, visits_file(tmp_path, rows=len(drawn)), append=True)

    with after_measuring(monkeypatch, append):
        assert [admin.query(visits, BY_SITE, share=0.25).rows] == drawn


def test_an_answer_is_discarded_if_its_debit_has_gone(tmp_path, monkeypatch):
    def forget(rows):
        with closing(sqlite3.connect(tmp_path / "home" / "ledger.sqlite")) as ledger, ledger:
            ledger.execute("DELETE FROM requests WHERE ?", [not drawn])
        drawn.append(rows)

    drawn = []
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        load_visits(admin, "d", tmp_path, epsilon=1)
        with after_measuring(monkeypatch, forget):
            assert admin.query("d", BY_SITE, share=0.25).rows == drawn[1] != drawn[0]
        assert admin.budget("d").fraction_remaining == 0.5


def test_three_overruns_stop_an_analysts_reading(admin, analyst, visits, monkeypatch):
    stored = analyst.query(visits, COUNT, share=0.1)
    with failing(monkeypatch, TimeoutError) as drawn:
        for client in [analyst, admin] * 3:
            with pytest.raises(MeasurementFailed):
                client.query(visits, BY_SITE, share=0.1)
    assert len(drawn) == 6  # no client tried an overrun again on its own
    with pytest.raises(PermissionDenied, match="token lift"):
        analyst.query(visits, BY_SITE, share=0.1)
    assert analyst.query(visits, COUNT, share=0.1).rows == stored.rows
    assert admin.query(visits, BY_SITE, share=0.1).rows
    admin.lift_caller(visits)
    assert analyst.query(visits, BY_SITE, share=0.1, fresh=True).receipt.share == 0.1


def test_the_path_checks_roles_itself(admin, server, visits):
    tokens = {
        role: admin.create_token(f"{visits} {role}", role=role, datasets=[visits])
        for role in ("auditor", "analyst")
    }
    query = pb.QueryRequest(dataset=visits, sql=COUNT, share=0.1, request_id="a")
    release = pb.ReleaseRequest(
        dataset=visits, values=[1], sensitivity=1, share=0.1, request_id="b"
    )
    with closing(Service(Settings(home=server.home), Sampler())) as service:
        auditor, analyst = map(service.catalog.credential, tokens.values())
        with pytest.raises(Denied):
            answer_query(service, auditor, query)
        with pytest.raises(Denied):
            service.produce(read_release(analyst, release))
        assert pb.QueryResponse.FromString(answer_query(service, analyst, query)).receipt.share


def test_a_query_that_names_no_cost_takes_its_callers_default(admin, server, visits):
    token = admin.create_token(visits, role="analyst", datasets=[visits], default_share=0.125)
    with connect(server, token) as analyst:
        assert analyst.query(visits, COUNT).receipt.share == 0.125
        assert analyst.query(visits, COUNT, share=0.25, fresh=True).receipt.share == 0.25


def test_a_warning_is_journalled_once_with_its_answer(admin, name, tmp_path, monkeypatch):
    def warning(request, measure, secret):
        return attempt(request, lambda key: replace(measure(key), warnings=["clamped"]), secret)

    monkeypatch.setattr(query_stages, "attempt", warning)
    load_visits(admin, name, tmp_path)
    for _ in ("the query", "its replay"):
        admin.query(name, COUNT, share=0.5, request_id=name)
    [entry] = admin.journal(name, kind="warning").entries
    assert (entry.request_id, entry.share, entry.detail) == (name, 0, {"warnings": ["clamped"]})
    assert admin.verify(name).problems == []


@pytest.mark.parametrize(
    "sql",
    ["SELECT MEDIAN(cost) FROM visits", "SELECT cost, COUNT(*) FROM visits GROUP BY cost"],
    ids=["rounds", "private keys"],
)
def test_adaptive_queries_draw_the_same_noise_again(admin, name, tmp_path, monkeypatch, sql):
    load_visits(admin, name, tmp_path, epsilon=1, rows=3000)
    with failing(monkeypatch) as drawn, pytest.raises(MeasurementFailed):
        admin.query(name, sql, share=0.5, request_id=name)
    assert drawn == [admin.query(name, sql, share=0.5, request_id=name).rows] != [[]]
