"""Metrics, alert rules and logs, and what must never be in them."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from accountant_server import errors
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.rpc.messages import queries
from accountant_server.service.core import Service
from accountant_server.service.producing import Release as ServedRelease
from accountant_server.service.tokens import MOST_OVERRUNS
from accountant_server.settings import Settings
from privacy_accountant import AccountantError, BudgetExhausted, Release
from tests.conftest import connect, in_process
from tests.harness import ServerProcess, budget_only, free_port
from tests.operations.support import COUNT, load_visits, samples, scrape, spend, whole_journal

ROOT = Path(__file__).parents[2]
SECRET = "918273"


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    """The metrics after a few calls."""
    address = f"127.0.0.1:{free_port()}"
    home = tmp_path_factory.mktemp("home")
    with in_process(home, metrics_address=address) as server, connect(server) as client:
        for dataset in ("d", "behind", "damaged"):
            client.create_dataset(budget_only(dataset))
        client.create_token("slow", role="analyst", datasets=["d"])
        with closing(Service(Settings(home=home), Sampler())) as replica:
            for _ in range(MOST_OVERRUNS):
                replica.tokens.note_overrun("slow")
        spend(client, "d", 0.5)
        spend(client, "d", 0.25)
        with pytest.raises(BudgetExhausted):
            spend(client, "d", 0.5)
        client.release_batch([Release("d", 1, sensitivity=1, share=0.5)])
        spent, behind = (next((home / "marks").glob(f"*-{name}")) for name in ("d", "behind"))
        behind.write_bytes(spent.read_bytes())
        next((home / "marks").glob("*-damaged")).write_text("not a mark")
        return samples(scrape(address))


def test_metrics_count_calls_and_show_what_is_left(exposed):
    expected = {
        ("accountant_requests_total", "Release", "OK"): 2,
        ("accountant_requests_total", "Release", "BUDGET_EXHAUSTED"): 1,
        ("accountant_request_seconds_count", "Release"): 3,
        ("accountant_batch_refusals_total", "BUDGET_EXHAUSTED"): 1,
        ("accountant_budget_remaining_ratio", "d"): 0.25,
        ("accountant_ledger_behind", "d"): 0,
        ("accountant_ledger_behind", "behind"): 1,
        ("accountant_ledger_behind", "damaged"): 1,
        ("accountant_batch_refusals_total", "INTERNAL"): 0,
        ("accountant_suspended_callers",): 1,
        ("accountant_healthy",): 1,
    }
    assert {key: exposed.get(key) for key in expected} == expected


def test_the_alert_rules_name_only_what_exists(exposed):
    rules = (ROOT / "deploy/alerts.yml").read_text()
    named = set(re.findall(r"accountant_\w+", rules))
    assert named and named <= {name for name, *_ in exposed}
    reasons = {"INTERNAL", *(refusal.reason for refusal in errors.Refusal.__subclasses__())}
    for outcome in re.findall(r'outcome="(\w+)"', rules):
        assert outcome in reasons
        # A rule on an increase misses a counter's first event, unless it was there at zero.
        assert exposed["accountant_requests_total", "Query", outcome] == 0


def refusal_of(request, *arguments, **options):
    with pytest.raises(AccountantError) as refusal:
        request(*arguments, **options)
    return f"{refusal.value} {refusal.value.metadata}"


def test_the_text_of_an_unforeseen_error_goes_nowhere(admin, name, tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise ValueError(f"could not convert {SECRET}")

    load_visits(admin, name, tmp_path)
    monkeypatch.setattr(ServedRelease, "_exact", fail)
    monkeypatch.setattr(queries, "_fill", fail)
    told = refusal_of(spend, admin, name) + refusal_of(admin.query, name, COUNT, share=0.25)
    assert {record.error for record in caplog.records if record.levelname == "ERROR"} == {
        "ValueError"
    }
    assert SECRET not in re.sub(r'id "[^"]+"', "", told)
    assert not any(f"convert {SECRET}" in str(vars(record)) for record in caplog.records)
    assert admin.budget(name).fraction_remaining == 0.75  # the query had read rows


@pytest.mark.extended
def test_no_secret_or_true_value_reaches_a_log_a_metric_or_an_error(postgres, tmp_path):
    url = postgres.new_database().replace("test@", "test:hunter2@")
    address, value = f"127.0.0.1:{free_port()}", float(SECRET)
    server = ServerProcess(
        tmp_path / "home", url, "--metrics-address", address, ACCOUNTANT_LOG_LEVEL="debug"
    )
    with server, server.client() as admin:
        load_visits(admin, "d", tmp_path, rows=1, cost=SECRET)
        token = admin.create_token("app", role="producer", datasets=["d"])
        with server.client(token, retry_for=0) as app, server.client(token + "x") as stranger:
            app.query("d", "SELECT SUM(cost) FROM visits", share=0.1, request_id='a "\nline')
            ask = {"sensitivity": 1, "share": 0.5, "request_id": "b"}
            app.release("d", value, **ask)
            told = [
                refusal_of(app.release, "d", [value, 1], **ask),
                refusal_of(app.release, "d", value, **ask | {"request_id": "c"}),
                refusal_of(app.release, "d", [value, 1e101], **ask | {"request_id": "d"}),
                refusal_of(app.release, "other", value, **ask | {"request_id": "e"}),
                refusal_of(stranger.release, "d", value, **ask),
                refusal_of(app.tokens),
            ]
            journal = [(entry.summary, entry.reason) for entry in whole_journal(admin, "d")]
            exposed = samples(scrape(address))
            postgres.execute("ALTER TABLE requests RENAME TO gone", url.rpartition("/")[2])
            told.append(refusal_of(app.release, "d", value, **ask))
        assert server.stop() == 0

    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    [query] = [line for line in lines if line.get("method") == "Query"]
    assert (query["request_id"], query["caller"], query["outcome"]) == ('a "\nline', "app", "OK")
    assert "ledger error" in [line["event"] for line in lines]
    assert value not in exposed.values()
    timeless = [line | {"time": "", "seconds": ""} for line in lines]
    everything = str([timeless, told, journal, list(exposed)])
    for secret in (SECRET, "hunter2", token, server.admin_token):
        assert secret not in everything
