"""Brings an empty or older database to this release's tables."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError

from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.ledger.database import BEGIN_WRITING, Database

_MIGRATION_LOCK = 0x5052_4956  # any number that all replicas agree on


def migrate(database: Database) -> None:
    try:
        _upgrade(database)
    except DBAPIError as error:
        raise Unavailable(f"Cannot open the ledger: {error.orig}") from None


def _upgrade(database: Database) -> None:
    """One transaction under a lock, so replicas that start together migrate once."""
    config = Config()
    config.set_main_option(
        "script_location", str(files("accountant_migrations")).replace("%", "%%")
    )
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.engine.connect() as connection:
        if database.kind == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        elif (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise InvalidRequest(
                f"The ledger's database has the encoding {encoding}, and the journal needs UTF8."
                " Create one with `createdb --encoding UTF8 --template template0`, and restore a"
                " dump of any existing ledger into it. Nothing was changed."
            )
        connection.exec_driver_sql(BEGIN_WRITING[database.kind])
        try:
            if database.kind == "postgresql":
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise InvalidRequest(
                    f"The ledger has format {found}, which is newer than this release knows."
                    " Upgrade the server. Nothing was changed."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            connection.exec_driver_sql("COMMIT")
        except BaseException:
            connection.invalidate()  # which rolls back
            raise
