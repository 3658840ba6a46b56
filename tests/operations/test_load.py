"""Overload, fairness, and the limits on a query's time and memory."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from accountant_server.errors import Unavailable as Overloaded
from accountant_server.memory import MemoryShares
from accountant_server.rpc import server as rpc_server
from accountant_server.rpc.admission import Gate, open_gates
from accountant_server.service.query_stages import QueryStages
from accountant_server.service.training import Pricer
from accountant_server.settings import Settings
from privacy_accountant import InvalidRequest, MeasurementFailed, TrainingRun, Unavailable
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.operations.support import COUNT, is_healthy, load_visits, spend, wait_until


class Stall:
    """Makes a method slow: its calls wait here until `go` is set."""

    def __init__(self, monkeypatch, owner, method):
        self.go, self.entered = threading.Event(), threading.Semaphore(0)
        real = getattr(owner, method)

        def slow(*arguments):
            self.entered.release()
            self.go.wait()
            return real(*arguments)

        monkeypatch.setattr(owner, method, slow)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.go.set()


def test_a_flood_of_slow_queries_is_shed_and_holds_up_nobody_else(tmp_path, monkeypatch):
    small = open_gates(4) | {"queries": Gate(running=4, admitted=8)}
    monkeypatch.setattr(rpc_server, "open_gates", lambda _: small)
    with ExitStack() as stack:
        server = stack.enter_context(in_process(tmp_path / "home"))
        admin = stack.enter_context(connect(server, retry_for=0))
        load_visits(admin, "d", tmp_path)
        token = admin.create_token("greedy", role="producer", datasets=["d"])
        greedy = stack.enter_context(connect(server, token, retry_for=0))
        pool = stack.enter_context(ThreadPoolExecutor(21))
        with Stall(monkeypatch, QueryStages, "measure") as stall:
            flood = [
                pool.submit(greedy.query, "d", COUNT, share=0.01, fresh=True) for _ in range(20)
            ]
            for shed in islice(as_completed(flood), 16):
                with pytest.raises(Unavailable, match="too busy"):
                    shed.result()
            polite = pool.submit(admin.query, "d", COUNT, share=0.01, fresh=True)
            for _ in ("greedy", "greedy", "polite"):
                stall.entered.acquire()
            assert not stall.entered.acquire(blocking=False)
            spend(greedy, "d", 0.5)
            assert greedy.budget("d").fraction_remaining == pytest.approx(0.47)  # three have paid
            assert is_healthy(server)
        assert polite.result().rows
        assert sum(not each.exception() for each in flood) == 4
        assert admin.budget("d").fraction_remaining == pytest.approx(0.45)


def test_a_freed_place_goes_to_the_caller_with_least_running():
    gate, order = Gate(running=4, admitted=16), queue.Queue()
    for caller in "aabc":
        gate.enter(caller, lambda: 60)
    with pytest.raises(Overloaded):
        gate.enter("late", lambda: 0)
    with ThreadPoolExecutor(2) as pool:
        for waiting, caller in enumerate("bd", 1):
            pool.submit(lambda caller=caller: (gate.enter(caller, lambda: 60), order.put(caller)))
            wait_until(lambda waiting=waiting: len(gate._waiting) == waiting)
        for leaving, expected in ("cd", "ab"):
            gate.leave(leaving)
            assert order.get() == expected


def test_pricing_a_training_run_holds_up_no_release(admin, name, monkeypatch):
    admin.create_dataset(budget_only(name, epsilon=10.0))
    with ThreadPoolExecutor(1) as pool:
        with Stall(monkeypatch, Pricer, "_apart") as stall:
            run = pool.submit(admin.charge, name, TrainingRun(0.01, 4, 100))
            stall.entered.acquire()
            spend(admin, name, 0.5)
            assert admin.budget(name).fraction_remaining == 0.5
        assert run.result().receipt.fraction_remaining < 0.5
    assert admin.verify(name).problems == []


WORDS = """
name = "d"
unit = "row"
budget = {epsilon = 1e6, delta = 0.1}
tables.t.columns = {word = {type = "text"}}
"""


def test_an_answer_too_large_to_send_says_so_and_can_be_had_in_parts(tmp_path, monkeypatch):
    shares = Settings().shares._replace(answer_bytes=200_000)
    monkeypatch.setattr(MemoryShares, "of", lambda *_: shares)
    (tmp_path / "t.csv").write_text("word\n" + "".join(f"{n:x>250}\n" * 3 for n in range(1000)))
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        admin.create_dataset(WORDS)
        admin.load("d", tmp_path / "t.csv")
        sql = "SELECT word, COUNT(*) AS n FROM t GROUP BY word"
        with pytest.raises(InvalidRequest, match="was charged"):
            admin.query("d", sql, share=0.25)
        assert admin.query("d", f"{sql} LIMIT 1", share=0.25).receipt.reused


HEAVY = """
name = "d"
unit = ["person"]
budget = {epsilon = 1, delta = 1e-6}
[tables.t]
max_rows_per_unit = 2
columns = {person = {type = "int"}, word = {type = "text"}, x = {type = "float", min = 0, max = 1}}
"""


@pytest.mark.extended
def test_a_query_past_its_time_or_memory_is_charged_once_and_finished_for_free(tmp_path):
    people = np.arange(1_000_000)
    words = pa.array(people * 7919).cast(pa.string())
    rows = pa.table({"person": people // 3, "word": words, "x": people % 2.0})
    pq.write_table(rows, tmp_path / "t.parquet")
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        admin.create_dataset(HEAVY)
        admin.load("d", tmp_path / "t.parquet")
    ask = {"sql": "SELECT word, AVG(x) FROM t GROUP BY word", "share": 1, "request_id": "heavy"}

    messages = set()
    for limit in ({"query_seconds": 0.001}, {"query_memory": 10**7}):
        with (
            in_process(tmp_path / "home", **limit) as server,
            connect(server, retry_for=0) as admin,
        ):
            with pytest.raises(MeasurementFailed) as failure:
                admin.query("d", **ask)
            messages.add(str(failure.value))
            assert admin.budget("d").fraction_remaining == 0
    assert len(messages) == 1
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        assert admin.query("d", **ask).receipt.share == 1
        charged = [entry.share for entry in admin.journal("d", kind="query").entries]
        assert charged[0] == sum(charged) == 1
        assert admin.verify("d").problems == []
