"""What the handler does around any method: tokens, detours and cores."""

import os
from base64 import b64encode

import grpc
import pytest

from accountant_server.rpc import server as rpc_server
from privacy_accountant import Unavailable
from tests.conftest import connect, in_process
from tests.operations.raw import path_of


def test_a_token_may_come_as_a_password(server):
    def code(authorization):
        with grpc.insecure_channel(server.address) as channel:
            ask = channel.unary_unary(path_of("ListDatasets")).future
            return ask(b"", metadata=[("authorization", authorization)]).code()

    for user in ("", "a", "ab"):
        encoded = b64encode(f"{user}:{server.admin_token}".encode()).decode()
        assert (
            code(f"Basic {encoded}") == code(f"basic {encoded.rstrip('=')}") == grpc.StatusCode.OK
        )
    for wrong in ("Basic", "Basic a", "Basic /w==", server.admin_token):
        assert code(wrong) == grpc.StatusCode.UNAUTHENTICATED


def change_methods(monkeypatch, **changes):
    real = rpc_server.methods_of

    def changed(*given):
        methods = real(*given)
        return methods | {name: methods[name]._replace(**each) for name, each in changes.items()}

    monkeypatch.setattr(rpc_server, "methods_of", changed)


def test_a_detour_pays_the_rate_of_the_lane_that_it_enters(tmp_path, monkeypatch):
    change_methods(monkeypatch, ListDatasets={"detour": lambda _: "queries"})
    with in_process(tmp_path, queries_per_minute=1) as server, connect(server, retry_for=0) as app:
        app.datasets()
        with pytest.raises(Unavailable, match="queries a minute"):
            app.datasets()


@pytest.mark.parametrize("pin", [True, False])
def test_short_calls_share_one_core_and_long_ones_get_all(tmp_path, monkeypatch, pin):
    every, seen = os.sched_getaffinity(0), []
    noting = {"answer": lambda *_: seen.append(len(os.sched_getaffinity(0))) or b""}
    change_methods(monkeypatch, ListDatasets=noting, ListTokens=noting)
    with in_process(tmp_path, pin_threads=pin) as server, connect(server) as admin:
        for _ in range(5):
            admin.datasets()
            admin.tokens()
        assert os.sched_getaffinity(0) == every
    assert seen == [1 if pin else len(every), len(every)] * 5
