"""Connections and transactions, alike for SQLite and PostgreSQL."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy
from sqlalchemy import ClauseElement, ColumnElement, Dialect, Text, bindparam, event
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.ledger.spare_room import SPARE_BYTES, SpareRoom

log = logging.getLogger(__name__)

Row = tuple[Any, ...]

_HOST_LIST = re.compile(
    r"(?P<before>postgres[\w+]*://([^@]*@)?)(?P<hosts>[^@/?,]+(,[^@/?,]+)+)(?P<after>([/?][^@]*)?)"
)
_ROWS_AT_ONCE = 32  # so that SQLite's cache can hold an INSERT of each length

# How a transaction starts. A SQLite writer takes the write lock at once, as FOR UPDATE does
# nothing there; a reader must not take it.
BEGIN_WRITING = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED"}
_BEGIN_SNAPSHOT = {"sqlite": "BEGIN", "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ"}
_ON_CONNECT = {
    "sqlite": [
        "PRAGMA synchronous = FULL",
        "PRAGMA fullfsync = ON",
        # Some builds zero every freed page, so that deleting an answer takes its size in free disk.
        "PRAGMA secure_delete = FAST",
    ],
    "postgresql": [
        # Set even where it is on, since a reload changes only what a session has not set.
        "SELECT set_config('synchronous_commit',"
        " replace(current_setting('synchronous_commit'), 'off', 'on'), false)",
        # A replica that hangs must not hold an account's lock for ever.
        "SET idle_in_transaction_session_timeout = '30s'",
        "SET lock_timeout = '20s'",
        # A plan that was cached while a table was small would go on scanning it as it grew.
        "SET enable_seqscan = off",
        "SET jit = off",
    ],
}
_DRIVER_OPTIONS: dict[str, dict[str, Any]] = {
    "sqlite": {"connect_args": {"timeout": 20}, "paramstyle": "named"},
    "postgresql": {
        "connect_args": {
            "connect_timeout": 5,
            "tcp_user_timeout": 15_000,
            "keepalives_idle": 10,
            "client_encoding": "utf8",
        }
    },
}


class one_of(FunctionElement[bool]):
    """`column IN (…)` with the whole list as one JSON parameter, so that the SQL never varies."""

    inherit_cache = True

    def __init__(self, column: ColumnElement[Any], parameter: str) -> None:
        super().__init__(column, bindparam(parameter, type_=Text))


@compiles(one_of)
def _compile_one_of(element: one_of, compiler: SQLCompiler, **options: Any) -> str:
    column, listed = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({listed}))"
    kind = compiler.dialect.type_compiler_instance.process(next(iter(element.clauses)).type)
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text({listed}::json)::{kind}))"


def json_text(value: object) -> str:
    return orjson.dumps(value).decode()


class Statement:
    """A Core statement that is compiled once and then run on the driver's own cursor.

    SQLAlchemy's execution costs several times what these statements do. An upsert is given as
    a function of the dialect's `insert`.
    """

    def __init__(self, core: ClauseElement | Callable[[Any], ClauseElement]) -> None:
        self._core = core
        self._compiled: dict[str, tuple[str, dict[str, Any]]] = {}

    def compiled(self, dialect: Dialect) -> tuple[str, dict[str, Any]]:
        if dialect.name not in self._compiled:
            insert = sqlite.insert if dialect.name == "sqlite" else postgresql.insert
            core = self._core if isinstance(self._core, ClauseElement) else self._core(insert)
            compiled = core.compile(dialect=dialect)
            constants = {k: v for k, v in (compiled.params or {}).items() if v is not None}
            self._compiled[dialect.name] = str(compiled), constants
        return self._compiled[dialect.name]


_FREE = Statement(
    sqlalchemy.text(
        "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    )
)


def upsert(
    table: sqlalchemy.Table, only_if: Callable[[Any], ColumnElement[bool]] | None = None
) -> Statement:
    """Inserts whole rows, replacing those with the same key `only_if(the new row)`."""

    def build(insert: Any) -> Any:
        new = insert(table)
        return new.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={c.name: new.excluded[c.name] for c in table.c if not c.primary_key},
            where=only_if(new.excluded) if only_if else None,
        )

    return Statement(build)


def _with_columns(table: sqlalchemy.Table) -> str:
    return f"{table.name} ({', '.join(table.c.keys())})"


@cache
def _insert(table: sqlalchemy.Table, placeholder: str, rows: int) -> str:
    row = f"({', '.join([placeholder] * len(table.c))})"
    return f"INSERT INTO {_with_columns(table)} VALUES {', '.join([row] * rows)}"


class Session:
    def __init__(self, cursor: Any, dialect: Dialect) -> None:
        self._cursor = cursor
        self._dialect = dialect

    def run(self, statement: Statement, **parameters: object) -> int:
        """Returns the number of rows changed."""
        sql, constants = statement.compiled(self._dialect)
        self._cursor.execute(sql, constants | parameters)
        return int(self._cursor.rowcount)

    def rows(self, statement: Statement, **parameters: object) -> list[Row]:
        self.run(statement, **parameters)
        rows: list[Row] = self._cursor.fetchall()
        return rows

    def run_for_each(self, statement: Statement, rows: Sequence[Mapping[str, object]]) -> None:
        if len(rows) == 1:  # psycopg would set up a pipeline for it
            self.run(statement, **rows[0])
        elif rows:
            self._cursor.executemany(statement.compiled(self._dialect)[0], rows)

    def insert(self, table: sqlalchemy.Table, rows: Sequence[Row]) -> None:
        """Whole rows, in few calls: each call of the driver gives up the GIL and waits for it."""
        if self._dialect.name == "sqlite":
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                self._cursor.execute(_insert(table, "?", len(some)), [*chain.from_iterable(some)])
        elif len(rows) == 1:
            self._cursor.execute(_insert(table, "%s", 1), rows[0])
        elif rows:
            with self._cursor.copy(f"COPY {_with_columns(table)} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    def rows_in(self, statement: Statement, listed: Iterable[object], **rest: object) -> list[Row]:
        """For a statement with `one_of(column, "listed")`."""
        return self.rows(statement, listed=json_text(list(listed)), **rest)


def _parsed_url(url: str) -> sqlalchemy.URL:
    """libpq takes a list of hosts where one would stand. SQLAlchemy takes it in the query."""
    listed = _HOST_LIST.fullmatch(url)
    if listed is None:
        return sqlalchemy.make_url(url)
    hosts = [sqlalchemy.make_url(f"postgresql://{host}") for host in listed["hosts"].split(",")]
    parsed = sqlalchemy.make_url(listed["before"] + listed["after"])
    return parsed.set(
        query={
            "host": ",".join(each.host or "" for each in hosts),
            "port": ",".join(str(each.port or 5432) for each in hosts),
            "target_session_attrs": "read-write",  # or a standby would do
            **parsed.query,
        }
    )


def _checked_url(url: str) -> sqlalchemy.URL:
    """No message quotes the URL, which may hold a password."""
    try:
        parsed = _parsed_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InvalidRequest("The database URL is not a URL.") from None
    if "@" in (parsed.host or ""):  # or the driver would quote the password's end as a host
        raise InvalidRequest("In the database URL, write an @ in the password as %40.")
    if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if find_spec("psycopg") is None:
            raise InvalidRequest("A PostgreSQL ledger needs this package's `postgres` extra.")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername != "sqlite":
        raise InvalidRequest("The database URL must start with sqlite: or postgresql+psycopg:.")
    if parsed.database in (None, "", ":memory:") or parsed.query:
        raise InvalidRequest("A SQLite ledger must be a plain file, or it could forget its spend.")
    return parsed


class Database:
    """Any failure of the database is `Unavailable`, and the next call connects afresh."""

    def __init__(self, url: str) -> None:
        parsed = _checked_url(url)
        self.kind = parsed.get_backend_name()
        self.engine = sqlalchemy.create_engine(
            parsed,
            isolation_level="AUTOCOMMIT",
            pool_size=16,
            max_overflow=0,
            pool_timeout=10,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            hide_parameters=True,
            **_DRIVER_OPTIONS[self.kind],
        )
        event.listen(self.engine, "connect", self._prepare)
        self._errors = (self.engine.dialect.loaded_dbapi.Error, sqlalchemy.exc.SQLAlchemyError)
        # SQLite makes a blocked writer poll, so this process's writers queue here instead.
        self._turn = threading.Lock() if self.kind == "sqlite" else nullcontext()
        self._spare = SpareRoom(Path(parsed.database or "")) if self.kind == "sqlite" else None
        if self._spare:
            self._spare.adjust()

    def _prepare(self, connection: Any, _record: object) -> None:
        for sql in _ON_CONNECT[self.kind]:
            connection.execute(sql)

    def reading(self) -> AbstractContextManager[Session]:
        """Each statement sees what was committed when it began."""
        return self._session(None)

    def snapshot(self) -> AbstractContextManager[Session]:
        return self._session(_BEGIN_SNAPSHOT[self.kind])

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Commits durably on leaving the block, or rolls back where the block raises."""
        with self._turn:
            if self._spare:
                self._spare.adjust()
            with self._session(BEGIN_WRITING[self.kind]) as session:
                yield session

    def require_room(self, session: Session) -> None:
        """Keeps requests out of the room that was set aside for revoking and clearing."""
        if self._spare and not self._spare.is_kept and session.rows(_FREE)[0][0] < SPARE_BYTES:
            raise Unavailable(
                "The ledger's disk is full. Once an administrator has made room, send the request"
                " again with the same id: it is charged at most once."
            )

    @contextmanager
    def _session(self, begin: str | None) -> Iterator[Session]:
        connection = None
        try:
            connection = self.engine.raw_connection()
            cursor = connection.cursor()
            if begin:
                cursor.execute(begin)
            try:
                yield Session(cursor, self.engine.dialect)
            except BaseException:
                connection.rollback()
                raise
            if begin:
                cursor.execute("COMMIT")
        except self._errors as error:
            # The text of a database error can quote a row, so only its kind is logged.
            code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None)
            log.warning("ledger error", extra={"error": type(error).__name__, "code": code})
            if connection is not None:
                connection.invalidate()
            self.engine.dispose()  # the other pooled connections are as likely to be dead
            raise Unavailable(
                "The ledger's database is unavailable. Send the request again with the same id:"
                " it is charged at most once."
            ) from None
        finally:
            if connection is not None:
                connection.close()

    def close(self) -> None:
        self.engine.dispose()
