import socket
from contextlib import closing
from importlib import import_module

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from accountant_server.errors import InvalidRequest
from accountant_server.ledger.database import Database, Statement
from accountant_server.ledger.migrate import migrate
from accountant_server.ledger.tables import metadata
from tests.operations.support import wait_until


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    migrate(database)
    yield database
    database.close()


def test_the_migrations_give_the_tables_that_the_code_uses(database):
    import_module("accountant_server.service.core")  # and with it each module that has a table
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_ledger_is_refused(database, sql):
    sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InvalidRequest, match="newer"):
        migrate(database)


def test_commits_wait_for_the_disk(database):
    settings = {
        "sqlite": {"PRAGMA synchronous": 2, "PRAGMA journal_mode": "wal"},
        "postgresql": {"SHOW synchronous_commit": "on"},
    }[database.kind]
    with database.engine.connect() as connection:
        assert {ask: connection.exec_driver_sql(ask).scalar() for ask in settings} == settings


def test_a_reload_cannot_turn_off_the_wait_for_the_disk(postgres):
    with closing(Database(postgres.new_database())) as database, database.reading() as session:
        postgres.execute("ALTER SYSTEM SET synchronous_commit = off")
        try:
            postgres.execute("SELECT pg_reload_conf()")
            wait_until(lambda: postgres.execute("SHOW synchronous_commit") == [("off",)])
            assert session.rows(Statement(sqlalchemy.text("SHOW synchronous_commit"))) == [("on",)]
        finally:
            postgres.execute("ALTER SYSTEM RESET synchronous_commit")
            postgres.execute("SELECT pg_reload_conf()")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_ledger_must_be_in_utf8(postgres, encoding):
    name = encoding.lower()
    postgres.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    with (
        closing(Database(postgres.url(name))) as database,
        pytest.raises(InvalidRequest, match=f"{encoding}.*UTF8"),
    ):
        migrate(database)


@pytest.mark.parametrize("form", ["{0},{1}/{2}", "/{2}?host={0}&host={1}"])
def test_a_url_may_list_hosts(postgres, form):
    name = postgres.new_database().rpartition("/")[2]
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        hosts = [f"127.0.0.1:{port}" for port in (down.getsockname()[1], postgres.port)]
        with closing(Database("postgresql://test:a,b@" + form.format(*hosts, name))) as database:
            migrate(database)
    assert postgres.execute("SELECT COUNT(*) FROM state", name) == [(1,)]


@pytest.mark.parametrize("change", ["UPDATE journal SET loss = '0'", "DELETE FROM journal"])
def test_the_journal_is_append_only(running, sql, change):
    with pytest.raises(sqlalchemy.exc.DBAPIError, match="append-only"):
        sql(change)


@pytest.mark.parametrize(
    "url", ["sqlite://", "sqlite:///:memory:", "mysql://u:secret@h/d", "secret"]
)
def test_a_database_that_cannot_serve_is_refused(url):
    with pytest.raises(InvalidRequest) as refusal:
        Database(url)
    assert "secret" not in str(refusal.value)
