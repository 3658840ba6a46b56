"""Messages that never come, are too large or are never read, and connections that go silent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from accountant_server.errors import InvalidRequest as Refused
from accountant_server.ingest.loading import Import
from accountant_server.memory import MIB, MemoryShares
from accountant_server.rpc import tokenless, transfers
from accountant_server.rpc.parsing import parsed
from accountant_server.rpc.status import abort, to_failure
from accountant_server.service.sources import Sources
from accountant_server.settings import Settings
from privacy_accountant import Client, Unavailable, transport
from privacy_accountant.v1 import accountant_pb2 as pb
from privacy_accountant.v1.admin_pb2 import LoadTableRequest
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.operations.proxy import Proxy
from tests.operations.raw import HEALTH, LOAD, REFLECTION, WATCH, path_of, raw
from tests.operations.support import VISITS, is_healthy, spend, visits_file, wait_until


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(transfers, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(tokenless, "_HEALTH_SECONDS", 0.1)


@pytest.fixture
def patient(monkeypatch):
    """No deadline comes to the rescue within the test's own."""
    monkeypatch.setattr(transfers, "PATIENCE_SECONDS", 3600)
    monkeypatch.setattr(tokenless, "_HEALTH_SECONDS", 3600)


def test_calls_whose_message_never_comes_hold_up_nobody_else(server, admin, name, patient):
    admin.create_dataset(budget_only(name))
    token = admin.create_token(name, role="analyst", datasets=[name])
    with raw(server.address) as stranger, raw(server.address, token) as analyst:
        checks = [stranger.stall(HEALTH, replies=False) for _ in range(560)]
        wait_until(lambda: sum(not check.done() for check in checks) == 4)
        held = [stranger.stall(path) for path in (REFLECTION, WATCH) for _ in range(70)]
        held += [analyst.stall(path_of("GetBudget")) for _ in range(140)]
        wait_until(lambda: sum(call.done() for call in held[140:]) == 12)  # past half the lane
        with connect(server, retry_for=0) as other:
            assert is_healthy(server)
            assert spend(other, name, 0.5).receipt.fraction_remaining == 0.5
            other.revoke_token(name, reason="It stalls")


@pytest.mark.parametrize("path", [HEALTH, WATCH, REFLECTION, LOAD, path_of("GetBudget")])
def test_a_call_whose_message_never_comes_is_ended(server, impatient, path):
    with raw(server.address, server.admin_token) as caller:
        assert caller.stall(path).code() == StatusCode.CANCELLED


def test_health_and_reflection_follow_the_standard(tmp_path):
    def about(service):
        return HealthCheckRequest(service=service).SerializeToString()

    with ExitStack() as outliving:
        with in_process(tmp_path) as server:
            anyone = outliving.enter_context(raw(server.address))
            assert anyone.call(HEALTH, about("privacy_accountant.v1.AdminService")).result()
            assert anyone.call(HEALTH, about("other")).code() == StatusCode.NOT_FOUND
            assert anyone.call(HEALTH, about("x" * 5000)).code() == StatusCode.INVALID_ARGUMENT
            asked = ServerReflectionRequest(list_services="").SerializeToString()
            [listed] = map(ServerReflectionResponse.FromString, anyone.unread(REFLECTION, asked))
            assert "grpc.health.v1.Health" in str(listed)
            states = map(HealthCheckResponse.FromString, anyone.unread(WATCH, about("")))
            assert next(states).status == HealthCheckResponse.SERVING
        assert [state.status for state in states] == [HealthCheckResponse.NOT_SERVING]


@pytest.mark.parametrize(
    ("method", "limit", "words"), [("GetBudget", 64 << 10, "64 KiB"), ("Query", MIB, "1 MiB")]
)
def test_a_message_past_its_methods_limit_is_refused_unparsed(server, method, limit, words):
    with raw(server.address, server.admin_token) as caller:
        assert "is not a" in caller.call(path_of(method), b"\xff" * limit).details()
        for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
            refused = caller.call(path_of(method), b"\xff" * (limit + 1), compression=compression)
            assert refused.code() == StatusCode.INVALID_ARGUMENT
            assert f"limit of {words}" in refused.details()


def test_the_fields_of_a_large_message_are_counted_before_it_is_parsed():
    release = pb.ReleaseRequest(dataset="d", values=[0.5] * 50_000, share=0.1, mechanism=1)
    release.cells.add()
    release.vectors.dimension = 300
    batch = pb.ReleaseBatchRequest(releases=[release, release])
    message, fields = batch.SerializeToString(), 2 * 8
    assert parsed(pb.ReleaseBatchRequest, message, fields) == batch
    with pytest.raises(Refused, match="more than 15 fields"):
        parsed(pb.ReleaseBatchRequest, message, fields - 1)
    for damaged in (message[:-1], message + b"\x0b", b"\xff" * MIB):
        with pytest.raises(Refused, match="is not a"):
            parsed(pb.ReleaseBatchRequest, damaged, 100)


def test_a_batch_of_empty_releases_is_refused_by_its_fields(tmp_path):
    with in_process(tmp_path, memory="2GB") as server, raw(server.address, server.admin_token) as r:
        assert "fields" in r.call(path_of("ReleaseBatch"), b"\x0a\x00" * MIB).details()


def test_a_token_of_16_kib_reaches_the_service(server):
    with raw(server.address, "x" * (16 << 10)) as caller:
        codes = {caller.call(path_of("ListDatasets"), b"").code() for _ in range(20)}
    assert codes == {StatusCode.UNAUTHENTICATED}


def test_unread_replies_stop_their_own_caller_alone_until_they_are_dropped(tmp_path, monkeypatch):
    shares = Settings().shares._replace(reply_bytes=8 * MIB)
    monkeypatch.setattr(MemoryShares, "of", lambda *_: shares)
    large = pb.ReleaseRequest(
        dataset="d", request_id="r", values=[0] * 100_000, sensitivity=1, share=0.1
    ).SerializeToString()
    with in_process(tmp_path) as server, connect(server, retry_for=0) as admin:
        admin.create_dataset(budget_only("d"))
        token = admin.create_token("lazy", role="producer", datasets=["d"])
        with raw(server.address, token) as lazy, raw(server.address, server.admin_token) as other:

            def leave_unread():
                call = lazy.unread(path_of("Release"), large)
                call.initial_metadata()  # which comes with the reply's first bytes
                return call

            lazy.call(path_of("Release"), large).result()
            answer = lazy.call(path_of("Release"), large).result()  # as it is replayed
            first, second = leave_unread(), leave_unread()  # twice 0.8 MB each, of 4 MiB
            assert "waiting to be read" in lazy.call(path_of("Release"), large).details()
            assert other.call(path_of("Release"), large).code() == StatusCode.OK

            assert list(first) == [answer]
            wait_until(lambda: lazy.call(path_of("Release"), large).code() == StatusCode.OK)
            monkeypatch.setattr(transfers, "seconds_for", lambda _: 0.1)
            third = leave_unread()
            wait_until(lambda: lazy.call(path_of("Release"), large).code() == StatusCode.OK)
            with pytest.raises(grpc.RpcError):
                list(third)
            assert list(second) == [answer]
        assert admin.budget("d").fraction_remaining == pytest.approx(0.8)


def test_dead_uploads_do_not_block_a_load(server, admin, name, tmp_path, impatient):
    admin.create_dataset(VISITS.format(name=name, epsilon=1))
    header = LoadTableRequest.Header(dataset=name, file_name="visits.csv", size=100)
    with raw(server.address, server.admin_token) as dead:
        first = LoadTableRequest(header=header).SerializeToString()
        uploads = [dead.stall(LOAD, first) for _ in range(4)]
        assert admin.load(name, visits_file(tmp_path)).table == "visits"
        assert {upload.code() for upload in uploads} == {StatusCode.CANCELLED}


@pytest.fixture
def silenced(tmp_path, monkeypatch):
    """A server behind a relay, with keepalive at its shortest on both sides."""
    monkeypatch.setattr(transport, "_KEEPALIVE_MS", 1000)
    with in_process(tmp_path) as server, Proxy(int(server.address.split(":")[1])) as proxy:
        yield server, proxy


def test_the_client_leaves_a_silent_connection_for_a_new_one(silenced):
    server, proxy = silenced
    with Client(proxy.address, server.admin_token) as client:
        client.create_dataset(budget_only("d"))
        proxy.go_silent()
        assert spend(client, "d", 0.5).receipt.fraction_remaining == 0.5


def test_the_server_frees_what_a_silent_connection_held(silenced, patient):
    server, proxy = silenced
    with connect(server, retry_for=0) as admin, raw(proxy.address, server.admin_token) as gone:

        def is_served():
            try:
                return admin.datasets(timeout=0.2) == []
            except Unavailable:
                return False

        held = [gone.stall(path_of("ListDatasets")) for _ in range(4)]
        wait_until(lambda: not is_served())
        assert not any(call.done() for call in held)
        proxy.go_silent()
        wait_until(is_served)


def test_stalled_calls_do_not_keep_a_server_from_stopping(tmp_path, patient, monkeypatch):
    monkeypatch.setattr(transfers, "_STOPPING_SECONDS", 0.1)
    with ExitStack() as outliving, in_process(tmp_path, query_seconds=3600) as server:
        caller = outliving.enter_context(raw(server.address, server.admin_token))
        asked = ServerReflectionRequest(list_services="").SerializeToString()
        stalled = [caller.stall(LOAD), caller.stall(REFLECTION, asked)]
        assert next(stalled[1])
    assert {call.code() for call in stalled} <= {StatusCode.CANCELLED, StatusCode.UNAVAILABLE}


@pytest.mark.parametrize(
    "text", ["患者" * 3000, "🩺" * 3000, "%\n" * 3000, "\ud800" * 3000], ids=range(4)
)
def test_a_refusal_keeps_its_code_and_remedy_whatever_it_quotes(text):
    def refuse(_, context):
        abort(context, to_failure(Refused(f'No "{text}". Do this.', dataset=text, account=text)))

    handler = {"Refuse": grpc.unary_unary_rpc_method_handler(refuse)}
    with ThreadPoolExecutor(1) as pool:
        listener = grpc.server(pool, [grpc.method_handlers_generic_handler("S", handler)])
        port = listener.add_insecure_port("127.0.0.1:0")
        listener.start()
        with raw(f"127.0.0.1:{port}") as caller:
            calls = [caller.call("/S/Refuse", b"") for _ in range(40)]  # gRPC drops them at random
            assert {call.code() for call in calls} == {StatusCode.INVALID_ARGUMENT}
            assert calls[0].details().endswith("Do this.")
        listener.stop(0).wait()


def test_a_stop_during_an_import_tells_its_client_and_loads_nothing(tmp_path, monkeypatch):
    importing, stopped = threading.Event(), threading.Event()
    apply, stop = Import.apply, Sources.stop

    def slow_apply(*given):
        importing.set()
        stopped.wait(60)
        return apply(*given)

    monkeypatch.setattr(Import, "apply", slow_apply)
    monkeypatch.setattr(Sources, "stop", lambda sources: (stop(sources), stopped.set()))
    with ExitStack() as outliving, in_process(tmp_path / "home") as server:
        admin = outliving.enter_context(connect(server))
        admin.create_dataset(VISITS.format(name="d", epsilon=1))
        pool = outliving.enter_context(ThreadPoolExecutor(1))
        load = pool.submit(admin.load, "d", visits_file(tmp_path))
        importing.wait()
    with pytest.raises(Unavailable, match="is stopping"):
        load.result()
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        assert not admin.journal("d", kind="load").entries
