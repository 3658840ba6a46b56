"""Where each table's rows are, and which engine reads them."""

import fcntl
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from accountant_server.engines.duckdb_engine import DuckDb
from accountant_server.engines.engine import Engine
from accountant_server.engines.live import LiveSource
from accountant_server.engines.sandbox import made_up
from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.ingest.cell_record import record_fault
from accountant_server.ingest.storage import DataFolder
from accountant_server.kernel.schema import Schema
from accountant_server.service.dataset import Dataset
from accountant_server.service.uploads import Uploads

_LOCK_POLL_SECONDS = 0.02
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
    def __init__(self, home: Path, seconds: float, memory_bytes: int, spill_bytes: int) -> None:
        for folder in ("data", "uploads", "loads", "locks"):
            (home / folder).mkdir(mode=0o700, exist_ok=True)
        memory = f"{memory_bytes}B"
        self.data, self.receipts = DataFolder(home / "data", memory, spill_bytes), home / "loads"
        self.uploads = Uploads(home / "uploads", self.data.require_running)
        self._locks = home / "locks"
        self._duckdb = DuckDb(self.data.path, seconds, memory, spill_bytes)
        self._seconds = seconds
        self._live: dict[str, LiveSource] = {}  # by URL

    def engine(self, dataset: Dataset, tables: Collection[str]) -> Engine:
        if variable := source_of(dataset.schema, tables):
            return self._live_source(variable).on(dataset.schema, tables)
        for table in sorted(tables):
            if table not in dataset.loads:
                raise InvalidRequest(
                    f'The table "{table}" {dataset.fault_of(table)}. A steward loads it with'
                    " `accountant dataset load`. Nothing was charged."
                )
        if any(not dataset.schema.tables[table].public for table in tables) and (
            fault := self.record_fault(dataset)
        ):
            raise InvalidRequest(f"{fault} Nothing was charged.")
        return self._duckdb.on(dataset.schema, {table: dataset.files[table] for table in tables})

    def record_fault(self, dataset: Dataset) -> str | None:
        """What stops a dataset that has been loaded and cannot say which cell each unit is in."""
        declared = dataset.cell_declarations
        if not (fault := declared and record_fault(self.data.path, declared, dataset.record.cells)):
            return None
        return (
            f'The record of cells of "{dataset.name}" {fault}, so a unit could be given a second'
            " budget. A steward must put the record or the declaration back, or load a table with"
            " --level, which charges each cell up to the fullest."
        )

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

    def discard(self, files: Collection[str]) -> None:
        self.data.delete(files)
        self._duckdb.tables.forget_deleted()

    @contextmanager
    def exclusive(self, dataset: str, *, wait: bool = True) -> Iterator[None]:
        """Loads, erasures and changes of schema take turns, across replicas."""
        with (self._locks / dataset).open("a") as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if not wait:
                    raise Unavailable(f'"{dataset}" is being changed. Ask again when that ends.')
                self.data.require_running()
                time.sleep(_LOCK_POLL_SECONDS)
            yield

    def clear_abandoned_uploads(self) -> None:
        """And what else a dead process may have left of rows, or another replica has deleted."""
        self.uploads.clear_abandoned()
        for file in self.data.path.glob("spill-*/*"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - 2 * self._seconds:  # no query lives so long
                    file.unlink()
        self._duckdb.tables.forget_deleted()

    def stop(self) -> None:
        """Returns at once. Loads and erasures that have not reached their commit are refused."""
        self.data.stop()

    def close(self) -> None:
        self._duckdb.close()
        for source in self._live.values():
            source.close()
