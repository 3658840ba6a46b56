"""Settings, deadlines and retries, through a relay that loses what a test tells it to."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import privacy_accountant as pa
from privacy_accountant import Client, calls
from privacy_accountant.transport import is_loopback
from privacy_accountant.v1.accountant_pb2 import ReleaseRequest
from tests.client.conftest import silent_address
from tests.harness import budget_only


class Relay(grpc.GenericRpcHandler):
    """Passes calls to the real server. `faults` says what becomes of the next answers."""

    def __init__(self, channel):
        self.channel, self.faults, self.requests = channel, [], []

    def service(self, call):
        def forward(request, context):
            token = [pair for pair in call.invocation_metadata if pair[0] == "authorization"]
            answer = self.channel.unary_unary(call.method)(request, metadata=token)
            if "Health" in call.method:
                return answer
            self.requests.append(request)
            fault = self.faults.pop(0) if self.faults else None
            if fault == "hang":
                ended = threading.Event()
                if context.add_callback(ended.set):
                    ended.wait()
            elif fault:
                context.abort(fault, "lost")
            return answer

        return grpc.unary_unary_rpc_method_handler(forward)


@pytest.fixture
def relay(server):
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(4) as pool:
        relay = Relay(channel)
        listener = grpc.server(pool, [relay])
        relay.address = f"127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
        listener.start()
        yield relay
        listener.stop(0).wait()


LOST, OVERLOADED = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED


def test_retries_keep_the_request_id_and_pay_once(open_client, relay, admin, clicks):
    relay.faults += [LOST, OVERLOADED, LOST]
    noisy = open_client(relay.address, retry_for=60).release(clicks, 1, sensitivity=1, share=0.25)
    ids = [ReleaseRequest.FromString(request).request_id for request in relay.requests]
    assert ids == [noisy.receipt.request_id] * 4
    assert admin.budget(clicks).fraction_remaining == pytest.approx(0.75)


def test_a_batch_is_retried_whole_and_pays_once(open_client, relay, admin, clicks):
    relay.faults.append(LOST)
    batch = [pa.Release(clicks, 1, sensitivity=1, share=0.25)] * 2
    outcomes = open_client(relay.address, retry_for=60).release_batch(batch)
    assert list(map(type, outcomes)) == [pa.NoisyValues] * 2 and len(relay.requests) == 2
    assert admin.budget(clicks).fraction_remaining == pytest.approx(0.5)


def test_a_lost_batch_gives_each_items_id(open_client, relay, admin, clicks):
    relay.faults.append(LOST)
    batch = [pa.Release(clicks, 1, sensitivity=1, share=0.25)] * 2
    outcomes = open_client(relay.address, retry_for=0).release_batch(batch)
    charged = [entry.request_id for entry in admin.journal(clicks, kind="release").entries]
    assert [error.request_id for error in outcomes] == charged
    assert all(isinstance(error, pa.Unavailable) for error in outcomes)


def test_a_deadline_gives_the_id_that_fetches_the_answer(open_client, relay, admin, clicks):
    relay.faults.append("hang")
    with pytest.raises(pa.DeadlineExceeded) as late:
        open_client(relay.address).release(clicks, 1, sensitivity=1, share=0.75, timeout=0.3)
    admin.release(clicks, 1, sensitivity=1, share=0.75, request_id=late.value.request_id)
    assert admin.budget(clicks).fraction_remaining == pytest.approx(0.25)


def test_an_attempt_that_hangs_is_given_up_and_sent_again(
    open_client, relay, admin, clicks, monkeypatch
):
    monkeypatch.setitem(calls._ATTEMPT_SECONDS, "Release", 0.2)
    relay.faults.append("hang")
    open_client(relay.address).release(clicks, 1, sensitivity=1, share=0.75)
    assert len(relay.requests) > 1
    assert admin.budget(clicks).fraction_remaining == pytest.approx(0.25)


def test_the_deadline_ends_retries(open_client):
    with silent_address() as address, pytest.raises(pa.Unavailable, match=address):
        open_client(address, retry_for=3600, timeout=0.2).datasets()


def test_other_failures_are_not_retried(open_client, relay, clicks):
    relay.faults.append(grpc.StatusCode.INTERNAL)
    with pytest.raises(pa.AccountantError, match="INTERNAL"):
        open_client(relay.address).budget(clicks)
    assert len(relay.requests) == 1


def test_a_change_is_sent_once(open_client, relay, name):
    relay.faults.append(LOST)
    with pytest.raises(pa.Unavailable, match="may have been made"):
        open_client(relay.address, retry_for=60).create_dataset(budget_only(name))
    assert len(relay.requests) == 1


def test_settings_come_from_variables_but_never_from_admin_token(server, clicks, monkeypatch):
    monkeypatch.setenv("ACCOUNTANT_ADDRESS", server.address)
    monkeypatch.setenv("ACCOUNTANT_HOME", str(server.home))
    with Client() as client, pytest.raises(pa.Unauthenticated):
        assert client.is_serving()
        client.budget(clicks)
    monkeypatch.setenv("ACCOUNTANT_TOKEN", server.admin_token + "\n")
    with Client() as client:
        assert client.budget(clicks).epsilon == 1 and server.admin_token not in repr(client)


@pytest.mark.parametrize(
    "settings",
    [
        {"address": "http://127.0.0.1:1"},
        {"token": "line\nbreak"},
        {"tls_ca": "absent.pem"},
        {"tls_ca": __file__},
        {"tls_client_cert": __file__},
    ],
)
def test_unusable_settings_are_refused_at_once(settings):
    with pytest.raises(pa.InvalidSettings):
        pa.AsyncClient(**settings)  # which opens nothing before its first call


def test_plaintext_is_for_loopback_alone():
    assert all(map(is_loopback, ["127.0.0.1:1", "LOCALHOST:1", "[::1]:1", "unix:/run/a"]))
    others = ["0.0.0.0:1", "localhost.invalid:1", "127.0.0.1.invalid:1", "ipv4:127.0.0.1:1,a:1"]
    assert not any(map(is_loopback, others))
    with pytest.raises(pa.InvalidSettings, match="without TLS"):
        pa.AsyncClient("ledger.invalid:1", "token")
