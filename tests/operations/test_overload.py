"""A real server with the least memory, while an analyst and a stranger take all that they can."""

import fcntl
import resource
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
from grpc import StatusCode

from accountant_server.memory import MIB
from accountant_server.settings import Settings
from benchmarks.timing import peak_bytes
from privacy_accountant import DeadlineExceeded, Unauthenticated, Unavailable
from privacy_accountant.v1.accountant_pb2 import QueryRequest
from tests.harness import ServerProcess, budget_only
from tests.operations.raw import HEALTH, REFLECTION, WATCH, path_of, raw
from tests.operations.support import COUNT, VISITS, is_healthy, load_visits, spend, visits_file

pytestmark = pytest.mark.extended

MEMORY = "2GB"
WIDE = """
name = "wide"
unit = "row"
budget = {epsilon = 1000, delta = 1e-6}
[tables.t.columns]
k = {type = "int", min = 1, max = 100000, required = true}
"""
TOO_LARGE = {StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED}


def widest_query(analyst):
    """Within a tenth of the largest answer that the server approves."""
    approved, outputs = None, 1
    while outputs < 1000:
        listed = ", ".join(f"COUNT(*) + {number} AS c{number}" for number in range(outputs))
        sql = f"SELECT k, {listed} FROM t GROUP BY k"
        if analyst.query("wide", sql, share=0.01, dry_run=True).threshold is not None:
            break  # there is no room for the declared keys
        approved, outputs = sql, outputs + 1 + outputs // 10
    return approved


def send_too_much(connection, path, largest):
    """Past gRPC's own limit, and then just inside it, where the server has to take it in."""
    calls = [connection.call(path, bytes(250 * MIB))]
    calls += [connection.call(path, bytes(largest)) for _ in range(16)]
    return {call.code() for call in calls}


def as_analyst(server, token, stack, largest):
    with server.client(token) as client:
        sql = widest_query(client)
    connection = stack.enter_context(raw(server.address, token))
    for method in ("Query", "GetBudget"):
        assert send_too_much(connection, path_of(method), largest) == TOO_LARGE
    asked = [
        QueryRequest(dataset="wide", sql=sql, share=0.01, fresh=True, request_id=request_id)
        for request_id in "ab"
    ]
    answered = [connection.call(path_of("Query"), each.SerializeToString()) for each in asked]
    assert all(len(answer.result()) > 10 * MIB for answer in answered)
    unread = [connection.unread(path_of("Query"), asked[0].SerializeToString()) for _ in range(14)]
    for call in unread:
        call.initial_metadata()
    stalled = [connection.stall(path_of(m)) for m in ("Query", "GetBudget") for _ in range(100)]
    return unread + stalled


def as_stranger(server, stack, largest):
    connection = stack.enter_context(raw(server.address))
    assert send_too_much(connection, HEALTH, largest) <= TOO_LARGE | {StatusCode.OK}
    refused = [connection.call(path_of("Release"), bytes(64 << 10)) for _ in range(1000)]
    assert {call.code() for call in refused} <= {StatusCode.UNAUTHENTICATED, StatusCode.UNAVAILABLE}
    stalled = [connection.stall(path) for path in (REFLECTION, WATCH) for _ in range(70)]
    return stalled + [connection.stall(HEALTH, replies=False) for _ in range(560)]


def test_others_are_served_and_the_analyst_is_revoked_within_the_memory_setting(tmp_path):
    shares = Settings(memory=MEMORY).shares
    with ExitStack() as stack:
        server = stack.enter_context(ServerProcess(tmp_path / "home", None, "--memory", MEMORY))
        # A backstop for the machine. It counts the stacks of idle threads, which the peak does not.
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (4 * shares.total_bytes,) * 2)
        admin = stack.enter_context(server.client(retry_for=0))
        load_visits(admin, "d", tmp_path)
        admin.create_dataset(WIDE)
        (tmp_path / "t.csv").write_text("k\n1\n")
        admin.load("wide", tmp_path / "t.csv")
        token = admin.create_token("greedy", role="analyst", datasets=["wide"])
        polite = admin.create_token("polite", role="producer", datasets=["d"])
        other = stack.enter_context(server.client(polite, retry_for=0))

        def be_served():
            assert other.query("d", COUNT, share=1e-3, fresh=True).rows
            assert spend(other, "d", 1e-4).receipt.share > 0
            assert is_healthy(server)

        with ThreadPoolExecutor(2) as pool:
            floods = [
                pool.submit(as_analyst, server, token, stack, shares.message_bytes),
                pool.submit(as_stranger, server, stack, shares.message_bytes),
            ]
            for _ in range(500):
                be_served()
                if not wait(floods, timeout=0.2).not_done:
                    break
        held = [flood.result() for flood in floods]
        be_served()
        admin.revoke_token("greedy", reason="It floods the server")
        assert all(any(not call.done() for call in calls) for calls in held)
        with server.client(token) as revoked, pytest.raises(Unauthenticated):
            revoked.datasets()
        assert peak_bytes(server.process.pid) < shares.total_bytes


def test_sigterm_ends_an_upload_at_once_and_loads_nothing(tmp_path):
    uploading, stopping = threading.Event(), threading.Event()

    def pause(sent, _):
        if sent > MIB:
            uploading.set()
            stopping.wait()

    file = visits_file(tmp_path, rows=900_000)
    server = ServerProcess(tmp_path / "home", ACCOUNTANT_QUERY_SECONDS="3600")
    with server, server.client() as admin, ThreadPoolExecutor(1) as pool:
        admin.create_dataset(VISITS.format(name="d", epsilon=1))
        load = pool.submit(admin.load, "d", file, progress=pause)
        uploading.wait()
        try:
            assert server.stop() == 0
        finally:
            stopping.set()
        assert isinstance(load.exception(), Unavailable)
    with server, server.client() as admin:
        assert not admin.journal("d", kind="load").entries


def test_sigterm_ends_the_process_even_if_a_call_is_stuck(tmp_path):
    server = ServerProcess(tmp_path / "home", ACCOUNTANT_QUERY_SECONDS="0.1")
    with server, server.client(retry_for=0) as admin:
        admin.create_dataset(budget_only("d"))
        with next((server.home / "marks").glob("*-d")).open() as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)  # as a disk that hangs would hold it
            with pytest.raises(DeadlineExceeded):
                spend(admin, "d", timeout=1)
            assert server.stop() == 1
    assert "still running" in server.log.read_text()
