"""Request ids, and debits that go together."""

import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from privacy_accountant import (
    AnswerExpired,
    BudgetExhausted,
    Client,
    PureEpsilon,
    Release,
    RequestIdConflict,
)
from privacy_accountant.requests import release_request
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.operations.proxy import Proxy


def test_a_retry_is_the_same_request(client, running):
    client.create_dataset(budget_only("d"))
    request = {"sensitivity": 1, "share": 1, "request_id": "once"}
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda _: client.release("d", 7, **request), range(16)))
    assert all(answer == answers[0] for answer in answers)
    assert sorted(answer.receipt.replayed for answer in answers) == [False] + [True] * 15
    assert len(client.journal("d", kind="release").entries) == 1
    with pytest.raises(RequestIdConflict):
        client.release("d", 8, **request)

    other = client.create_token("other", role="producer", datasets=["d"])
    with connect(running, other) as producer, pytest.raises(BudgetExhausted):
        producer.release("d", 7, **request)

    client.archive_dataset("d")
    assert client.release("d", 7, **request) == answers[0]


def test_each_item_of_a_batch_has_its_own_outcome(client):
    client.create_dataset(budget_only("d"))
    asks = [("a", 1, 0.6), ("b", 1, 0.6), ("a", 1, 0.6), ("a", 2, 0.6), ("c", 1, 0.4)]
    first, refused, repeat, conflict, last = client.release_batch(
        [Release("d", v, sensitivity=1, share=share, request_id=key) for key, v, share in asks]
    )
    assert repeat == first
    assert isinstance(refused, BudgetExhausted)
    assert isinstance(conflict, RequestIdConflict)
    assert last.receipt.fraction_remaining == 0


def test_several_datasets_pay_all_or_none(client):
    client.create_dataset(budget_only("large", epsilon=2.0))
    client.create_dataset(budget_only("small", policy="zcdp"))
    both = client.release(["large", "small"], 1, sensitivity=1, sigma=6)
    assert [receipt.dataset for receipt in both.receipts] == ["large", "small"]
    before = [client.budget(name).fraction_remaining for name in ("large", "small")]
    assert before == [receipt.fraction_remaining for receipt in both.receipts]
    assert max(before) < 1
    with pytest.raises(BudgetExhausted) as refusal:
        client.release(["large", "small"], 1, sensitivity=1, sigma=6)
    assert refusal.value.dataset == "small"
    assert [client.budget(name).fraction_remaining for name in ("large", "small")] == before


def test_retention_deletes_answers_and_keeps_ids(tmp_path, database_url, sql):
    request = {"sensitivity": 1, "share": 0.25, "request_id": "old"}
    with in_process(tmp_path / "home", database_url) as server, connect(server) as client:
        client.create_dataset(budget_only("d"))
        client.release("d", 7, **request)
    forgetful = in_process(tmp_path / "home", database_url, answer_days=1e-9)
    with forgetful as server, connect(server) as client:
        with pytest.raises(AnswerExpired):
            client.release("d", 7, **request)
        assert client.budget("d").fraction_remaining == 0.75
    assert sql("SELECT request_id, LENGTH(digest), LENGTH(body) FROM requests") == [("old", 0, 0)]


def test_the_ledger_holds_no_true_value_and_no_token(client, running, sql):
    client.create_dataset(budget_only("d"))
    secret = 918273.125
    client.release("d", secret, sensitivity=1, sigma=1e4)
    cells = [
        cell if isinstance(cell, bytes) else str(cell).encode()
        for table in ("journal", "requests", "tokens", "callers")
        for row in sql(f"SELECT * FROM {table}")
        for cell in row
    ]
    stored = b" ".join(cells)
    assert hashlib.sha256(running.admin_token.encode()).hexdigest().encode() in stored
    assert b'"sigma":10000.0' in stored
    for forbidden in (b"918273", struct.pack("<d", secret), running.admin_token.encode()):
        assert forbidden not in stored


def test_the_database_alone_cannot_test_a_guess_at_a_value(client, running, sql):
    client.create_dataset(budget_only("d"))
    release = Release("d", 7, sensitivity=1, share=0.25, request_id="a")
    client.release_batch([release])
    guess = release_request(release).SerializeToString(deterministic=True)
    [(digest,)] = sql("SELECT digest FROM requests")

    def confirms(key):
        keyed = hashlib.blake2b(guess, digest_size=len(digest), key=key, person=b"release")
        return keyed.digest() == digest

    assert not any(confirms(cell) for cell in sql("SELECT * FROM state")[0] if type(cell) is bytes)
    key = running.home / "home.key"
    assert confirms(key.read_bytes())
    assert key.stat().st_mode & 0o777 == 0o600


def test_a_job_that_is_run_again_is_not_told_to_run_its_mechanism_again(admin, name):
    datasets = [name, f"{name}_too"]
    for dataset in datasets:
        admin.create_dataset(budget_only(dataset))
    first = admin.charge(datasets, PureEpsilon(0.1), request_id=name)
    with pytest.raises(RequestIdConflict, match="allow_replay"):
        admin.charge(datasets, PureEpsilon(0.1), request_id=name)
    again = admin.charge(datasets, PureEpsilon(0.1), request_id=name, allow_replay=True)
    assert again == first
    assert [receipt.replayed for receipt in first.receipts] == [False, False]
    assert [receipt.replayed for receipt in again.receipts] == [True, True]


def test_a_charge_whose_answer_was_lost_is_approved_by_its_own_retry(admin, server, name):
    admin.create_dataset(budget_only(name))
    with (
        Proxy(int(server.address.rpartition(":")[2])) as relay,
        Client(relay.address, server.admin_token) as client,
    ):
        lost = relay.lose_next(name.encode(), is_reply=True)
        approval = client.charge(name, PureEpsilon(0.1), request_id=name)
        lost_again = relay.lose_next(name.encode(), is_reply=True)
        with pytest.raises(RequestIdConflict):  # a rerun is no less one for being retried
            client.charge(name, PureEpsilon(0.1), request_id=name)
    assert lost.is_set()
    assert lost_again.is_set()
    assert approval.receipt.replayed
    assert len(admin.journal(name, kind="charge").entries) == 1
