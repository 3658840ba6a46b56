from importlib import import_module

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from accountant_server.errors import InvalidRequest
from accountant_server.ledger.database import Database
from accountant_server.ledger.migrate import migrate
from accountant_server.ledger.tables import metadata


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
