"""Where each table's rows are, and which engine reads them."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from accountant_server.engines.duckdb_engine import DuckDb
from accountant_server.engines.engine import Engine
from accountant_server.engines.live import LiveSource
from accountant_server.engines.sandbox import made_up
from accountant_server.errors import InvalidRequest
from accountant_server.ingest import FileOptions, LoadReport, import_file
from accountant_server.kernel.schema import Schema
from accountant_server.service.dataset import Dataset

_ABANDONED_SECONDS = 86_400
# By a URL's scheme: the module in `engines`, which is also the extra with its driver, and class.
_LIVE_ENGINES = {
    **dict.fromkeys(
        ("postgresql", "postgres", "postgresql+psycopg"), ("postgres", "PostgresConnection")
    ),
    "sc": ("spark", "SparkConnection"),
}


def source_of(schema: Schema, tables: Collection[str]) -> str | None:
    """The variable that holds the URL of all those tables, or None if they are imported."""
    sources = {name: schema.tables[name].source for name in sorted(tables)}
    places = {source.url_env if source else None: name for name, source in sources.items()}
    if len(places) > 1:
        first, second, *_ = places.values()
        raise InvalidRequest(
            f'The tables "{first}" and "{second}" are kept in different places, and a query runs'
            " in one. Query them apart, or have them put in one source. Nothing was charged."
        )
    return next(iter(places), None)


@lru_cache(maxsize=8)
def sandbox_of(dataset: Dataset) -> Engine:
    return made_up(dataset.schema)


class Sources:
    def __init__(self, home: Path, seconds: float, memory_bytes: int) -> None:
        self._data, self._uploads, self._locks = home / "data", home / "uploads", home / "locks"
        for folder in (self._data, self._uploads, self._locks):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._memory = f"{memory_bytes}B"
        self._duckdb = DuckDb(self._data, seconds, self._memory)
        self._seconds = seconds
        self._live: dict[str, LiveSource] = {}  # by URL

    def engine(self, dataset: Dataset, tables: Collection[str]) -> Engine:
        if variable := source_of(dataset.schema, tables):
            return self._live_source(variable).on(dataset.schema)
        for table in sorted(tables):
            if table not in dataset.versions:
                stale = table in dataset.record.loads
                raise InvalidRequest(
                    f'The table "{table}" '
                    + ("was loaded under another declaration" if stale else "has no data yet")
                    + ". An administrator loads it with `accountant dataset load`."
                    " Nothing was charged."
                )
        return self._duckdb.on({table: dataset.versions[table] for table in tables})

    def check(self, schema: Schema) -> None:
        """Refuses live tables that their source cannot serve as declared."""
        by_variable: dict[str, list[str]] = {}
        for name, table in schema.tables.items():
            if table.source:
                by_variable.setdefault(table.source.url_env, []).append(name)
        for variable, tables in by_variable.items():
            self._live_source(variable).check(schema, tables)

    def _live_source(self, variable: str) -> LiveSource:
        url = os.environ.get(variable, "").strip()
        engine = _LIVE_ENGINES.get(url.partition("://")[0])
        if engine is None:
            raise InvalidRequest(
                f"The variable {variable} must hold a postgresql:// or sc:// URL in the server's"
                " environment. Set it there, and restart the server. Nothing was charged."
            )
        extra, connection = engine
        try:
            connect = getattr(import_module(f"accountant_server.engines.{extra}"), connection)
        except ImportError:
            raise InvalidRequest(
                f"The server has no driver for the source in {variable}. Install it with the"
                f" extra, as in `pip install '.[{extra}]'`. Nothing was charged."
            ) from None
        return self._live.setdefault(url, LiveSource(connect, url, self._seconds))

    def import_file(
        self,
        schema: Schema,
        table: str,
        file: Path,
        file_name: str,
        options: FileOptions,
        append_to: str | None,
    ) -> LoadReport:
        return import_file(
            self._data, schema, table, file, file_name, options, append_to, self._memory
        )

    def discard(self, version: str) -> None:
        (self._data / f"{version}.duckdb").unlink(missing_ok=True)

    @contextmanager
    def exclusive(self, dataset: str) -> Iterator[None]:
        """Loads and changes of schema take turns, across replicas."""
        with (self._locks / dataset).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._uploads) as folder:
            yield Path(folder)

    def clear_abandoned_uploads(self) -> None:
        for folder in self._uploads.iterdir():
            if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self._duckdb.close()
        for source in self._live.values():
            source.close()
