"""Live tables through a real server."""

import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pyarrow as pa
import pytest

from accountant_server.engines import live
from benchmarks.timing import peak_bytes
from privacy_accountant import AccountantError, InvalidRequest, Unavailable
from tests.conftest import connect, in_process, needs
from tests.engines.spark_server import spark_submit
from tests.engines.stores import unique_name
from tests.harness import ServerProcess, budget_only, free_port

SECRET = "hunter2"
COUNT = "SELECT COUNT(*) FROM t"
ROWS = pa.table({"v": [1] * 1000})


def dataset_file(name, table, column='v = { type = "int" }'):
    return budget_only(name, 1e6) + (
        f'[tables.t]\nsource = {{ url_env = "SOURCE_URL", table = "{table}" }}\n'
        f"[tables.t.columns]\n{column}\n"
    )


def with_secret(url):
    return url.replace("test@", f"test:{SECRET}@") if "@" in url else f"{url}/;user_id={SECRET}"


@pytest.fixture
def client(server):
    with connect(server, retry_for=0) as client:
        yield client


@pytest.fixture
def source(live_store, monkeypatch):
    monkeypatch.setenv("SOURCE_URL", with_secret(live_store.url))
    return live_store


def is_unspent(client, name):
    return client.budget(name).fraction_remaining == 1


def test_each_query_reads_the_rows_as_they_are_and_is_charged(source, server, client, name):
    table = source.create(ROWS)
    client.create_dataset(dataset_file(name, table))
    first = client.query(name, COUNT, epsilon=1000)
    source.execute(f"INSERT INTO {table} VALUES (2), (3)")
    second = client.query(name, COUNT, epsilon=1000)
    assert [round(answer.rows[0][0]) for answer in (first, second)] == [1000, 1002]
    assert second.receipt.share == first.receipt.share > 0
    ledger = [file.read_bytes() for file in server.home.glob("ledger.sqlite*")]
    assert any(table.encode() in content for content in ledger)
    assert not any(SECRET.encode() in content for content in ledger)


def test_declarations_are_checked_at_creation_update_and_query(source, client, name):
    table = source.create(ROWS)
    wrong = {
        "has no table": dataset_file(name, "absent"),
        '"w" of "t" is not in its source': dataset_file(name, table, 'w = { type = "int" }'),
        "holds bigint. Declare it int": dataset_file(name, table, 'v = { type = "date" }'),
        "UNSET_URL must hold": dataset_file(name, table).replace("SOURCE_URL", "UNSET_URL"),
    }
    for define in (client.create_dataset, client.update_dataset):
        for message, file in wrong.items():
            with pytest.raises(InvalidRequest, match=message):
                define(file)
        define(dataset_file(name, table))
    source.execute(f"DROP TABLE {table}")
    with pytest.raises(InvalidRequest, match="has no table"):
        client.query(name, COUNT, epsilon=1)
    assert is_unspent(client, name)


def test_an_unreachable_source_is_free_and_retryable(source, client, name, monkeypatch, caplog):
    file = dataset_file(name, source.create(ROWS))
    client.create_dataset(file)
    with monkeypatch.context() as patch:
        closed = re.sub(r"(?<=127.0.0.1:)\d+", str(free_port()), with_secret(source.url))
        patch.setenv("SOURCE_URL", closed)
        with pytest.raises(Unavailable):
            client.update_dataset(file)
        with pytest.raises(Unavailable, match="Nothing was charged") as refusal:
            client.query(name, COUNT, epsilon=1000, request_id=name)
        client.query(name, COUNT, epsilon=1000, dry_run=True)
    logged = [vars(record) for record in caplog.records if record.name == live.log.name]
    assert logged
    assert not re.search(f"{SECRET}|127.0.0.1", f"{refusal.value} {logged}")
    assert is_unspent(client, name)
    assert round(client.query(name, COUNT, epsilon=1000, request_id=name).rows[0][0]) == 1000


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["postgresql", "sc"])
def test_a_source_that_never_answers_is_given_up(scheme, tmp_path, name, monkeypatch):
    needs(spark_submit(), "Spark")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        in_process(tmp_path, query_seconds=0.1) as server,
        connect(server, retry_for=0, timeout=120) as client,
    ):
        monkeypatch.setenv("SOURCE_URL", f"{scheme}://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Unavailable, match="cannot be read"):
            client.create_dataset(dataset_file(name, "t"))


@pytest.mark.extended
def test_the_time_limit_is_charged_once(source, tmp_path, name):
    view, fast = unique_name(), source.create(ROWS)
    endless = {
        "sc": "SELECT id % 7 AS v FROM range(10000000000000)",
        "postgresql": "SELECT CAST(1 AS bigint) AS v FROM pg_sleep(1000)",
    }
    source.execute(f"CREATE VIEW {view} AS {endless[source.url.partition(':')[0]]}")
    with in_process(tmp_path, query_seconds=8) as server, connect(server, retry_for=0) as client:
        client.create_dataset(dataset_file(name, view))
        with pytest.raises(AccountantError, match="charged"):
            client.query(name, COUNT, share=0.5, request_id=name)
        assert client.budget(name).fraction_remaining == pytest.approx(0.5)
        source.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT v FROM {fast}")
        with pytest.raises(AccountantError):  # a live table may have changed, so it runs only once
            client.query(name, COUNT, share=0.5, request_id=name)
        assert client.budget(name).fraction_remaining == pytest.approx(0.5)
        assert round(client.query(name, COUNT, share=0.25).rows[0][0]) == 1000


def test_live_tables_are_neither_loaded_nor_joined_to_others(source, client, name, tmp_path):
    imported = '[tables.p]\npublic = true\ncolumns = { v = { type = "int" } }\n'
    client.create_dataset(dataset_file(name, source.create(ROWS)) + imported)
    (file := tmp_path / "rows.csv").write_text("v\n1\n")
    client.load(name, file, table="p")
    with pytest.raises(InvalidRequest, match="live"):
        client.load(name, file, table="t")
    for dry_run in (True, False):
        with pytest.raises(InvalidRequest, match="different places"):
            client.query(name, f"{COUNT} JOIN p USING (v)", epsilon=1, dry_run=dry_run)
    assert is_unspent(client, name)


@pytest.mark.parametrize(("scheme", "extra"), [("postgresql", "postgres"), ("sc", "spark")])
def test_a_missing_driver_names_its_extra(client, name, monkeypatch, scheme, extra):
    monkeypatch.setitem(sys.modules, f"accountant_server.engines.{extra}", None)
    monkeypatch.setenv("SOURCE_URL", f"{scheme}://127.0.0.1:{free_port()}")
    with pytest.raises(InvalidRequest, match=rf"\[{extra}\]"):
        client.create_dataset(dataset_file(name, "t"))


@pytest.mark.extended
def test_memory_does_not_grow_with_private_keys(source, tmp_path, name):
    """CachedMeasurement as Python objects, the 600,000 more keys would take over 150 MB."""
    numbers = {"sc": "range(750000) AS s(i)", "postgresql": "generate_series(0, 749999) AS s(i)"}
    table = unique_name()
    source.execute(
        f"CREATE TABLE {table} AS SELECT CASE WHEN i < 1000 THEN 'common'"
        f" ELSE LPAD(CAST(i AS VARCHAR(9)), 200, 'k') END AS v, i"
        f" FROM {numbers[source.url.partition(':')[0]]}"
    )
    settings = {"SOURCE_URL": source.url, "ACCOUNTANT_QUERY_SECONDS": "240"}
    with (
        ServerProcess(tmp_path / "home", **settings) as server,
        server.client(timeout=280) as client,
    ):
        client.create_dataset(dataset_file(name, table, 'v.type = "text"\ni.type = "int"'))
        peaks = []
        for rows in (150_000, 750_000):
            sql = f"SELECT v, COUNT(*) FROM t WHERE i < {rows} GROUP BY v"
            answer = client.query(name, sql, epsilon=1, delta=1e-17)
            assert [row[0] for row in answer.rows] == ["common"]
            peaks.append(peak_bytes(server.process.pid))
    assert peaks[1] - peaks[0] < 100e6, peaks


def test_the_manual_leads_to_an_answer(postgres, tmp_path):
    page = (Path(__file__).parents[2] / "docs/live-sources.md").read_text()
    grant, serve, file, ask = map(textwrap.dedent, re.findall(r"```\w+\n(.*?) *```", page, re.S))
    postgres.execute("CREATE DATABASE hospital")
    postgres.execute(
        "CREATE TABLE visits AS SELECT i / 2 AS patient_id, 'oncology' AS ward,"
        f" 100.50::numeric(8, 2) AS cost, 'Ann' AS name FROM generate_series(1, 9000) i; {grant}",
        "hospital",
    )
    (tmp_path / "hospital.toml").write_text(file)
    server = ServerProcess(tmp_path / "home")
    server.environment |= {
        "ACCOUNTANT_HOME": str(server.home),
        "ACCOUNTANT_ADDRESS": server.address,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    before, after = serve.split("127.0.0.1:5432")
    server.command = ["env", *f"{before}127.0.0.1:{postgres.port}{after}".split()]
    with server:
        shown = subprocess.check_output(
            ["bash", "-ec", ask], cwd=tmp_path, env=server.environment, text=True
        )
    count = re.search(r"^oncology +([\d,]+)", shown, re.M)[1]
    assert abs(int(count.replace(",", "")) - 9000) < 1500, shown
    assert "change-me" not in shown + server.log.read_text()
