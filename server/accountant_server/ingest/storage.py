"""The data folder: files that never change, and the workspace in which new ones are written.

A change publishes its files first, and then one commit to the ledger names them. So a crash at any
point leaves the old state or the new, and at worst some files that nothing refers to.
"""

import hashlib
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from accountant_server.engines.unit_split import identifier, text_literal
from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.locations import sync_to_disk

_FORMAT_1_NAME = re.compile(r"[0-9a-f]{32}\.(duckdb|cells)")
_MERGED_AT_ONCE = 8


class DamagedFile(InvalidRequest):
    def __init__(self, file: str, fault: str) -> None:
        super().__init__(
            f"The server's file data/{file} is {fault}, so nothing was changed. Restore it from a"
            " backup."
        )
        self.file = file


def prefix_of(dataset: str) -> str:
    """Starts the name of each of a dataset's files. Some file systems ignore letter case."""
    return hashlib.sha256(dataset.encode()).hexdigest()[:32]


def files_to_merge(appends: int) -> int:
    """How many of the newest files the append of that number takes in, as a counter carries.

    That keeps the files few, rewrites a row once for each power of eight, and never touches the
    first load. It goes by the number of appends alone, which is public.
    """
    if appends % _MERGED_AT_ONCE:
        return 0
    return _MERGED_AT_ONCE - 1 + files_to_merge(appends // _MERGED_AT_ONCE)


def fingerprint(path: Path) -> tuple[object, ...]:
    status = path.stat()
    return path.name, status.st_ino, status.st_size, status.st_mtime_ns


class DataFolder:
    def __init__(self, path: Path, memory_limit: str = "2GB", spill_bytes: int = 8 << 30) -> None:
        self.path, self._memory_limit = path.resolve(), memory_limit
        self._spill_bytes = spill_bytes
        self.sound: set[tuple[object, ...]] = set()  # written or read in full by this process
        self._stopping = threading.Event()
        self._busy: set[duckdb.DuckDBPyConnection] = set()

    @contextmanager
    def workspace(self, dataset: str) -> Iterator["Workspace"]:
        """The caller holds the dataset's lock. Past the memory limit, DuckDB spills to disk."""
        scratch = self.clear_scratch(dataset)
        config: dict[str, Any] = {
            "memory_limit": self._memory_limit,
            "temp_directory": str(scratch / "spill"),
            "max_temp_directory_size": f"{self._spill_bytes}B",
            "autoinstall_known_extensions": False,
        }
        try:
            scratch.mkdir(mode=0o700)
            with duckdb.connect(config=config) as connection:
                connection.execute("SET enable_progress_bar = false")
                self._busy.add(connection)
                try:
                    self.require_running()
                    yield Workspace(self, connection, scratch, prefix_of(dataset))
                finally:
                    self._busy.discard(connection)
        except duckdb.OutOfMemoryException:
            raise InvalidRequest(
                f"This needs more than the server's memory limit of {self._memory_limit}, and more"
                " disk space than it may spill to. Raise the limits, or load the file in parts."
            ) from None
        except (duckdb.OperationalError, duckdb.FatalException, OSError) as error:
            raise cannot_store(error) from None
        except duckdb.Error:
            self.require_running()
            raise
        finally:
            self.clear_scratch(dataset)

    def require_running(self) -> None:
        if self._stopping.is_set():
            raise Unavailable(
                "The server is stopping, so nothing was changed. Send this again when it is back."
            )

    def stop(self) -> None:
        """Abandons each change that has not published its files, and refuses new ones."""

        def interrupt() -> None:  # one interruption reaches only the statement under way
            while self._busy:
                for connection in list(self._busy):
                    with suppress(duckdb.ConnectionException):
                        connection.interrupt()
                time.sleep(0.05)

        self._stopping.set()
        threading.Thread(target=interrupt, daemon=True).start()

    def files_of(self, dataset: str) -> set[str]:
        return {path.name for path in self.path.glob(f"{prefix_of(dataset)}-*")}

    def format_1_files(self) -> set[str]:
        """Their names do not say whose they are, and stay when they are upgraded."""
        return {path.name for path in self.path.iterdir() if _FORMAT_1_NAME.fullmatch(path.name)}

    def delete(self, files: Iterable[str]) -> None:
        for file in files:
            (self.path / file).unlink(missing_ok=True)
        sync_to_disk(self.path)

    def clear_scratch(self, dataset: str) -> Path:
        scratch = self.path / f"{prefix_of(dataset)}.loading"
        shutil.rmtree(scratch, ignore_errors=True)
        return scratch


def cannot_store(error: Exception) -> Unavailable:
    cause = error.strerror if isinstance(error, OSError) else None
    return Unavailable(
        f"The server cannot write to its disk ({cause or str(error).splitlines()[0]}), so nothing"
        " was changed. An administrator must make room in its home, or mend it."
    )


class Workspace:
    """One change. Files go by their names, and `place` gives the SQL name of each."""

    def __init__(
        self, folder: DataFolder, connection: duckdb.DuckDBPyConnection, scratch: Path, prefix: str
    ) -> None:
        self.folder, self.connection, self.scratch = folder, connection, scratch
        self._prefix = prefix
        self._new: set[str] = set()

    def run(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters).fetchall()

    def count(self, relation: str) -> int:
        return int(self.run(f"SELECT count(*) FROM {relation}")[0][0])

    def new_file(self, suffix: str = "duckdb") -> str:
        file = f"{self._prefix}-{secrets.token_hex(16)}.{suffix}"
        self._new.add(file)
        self.run(f"ATTACH {text_literal(self.scratch / file)} AS {identifier(file)} (TYPE duckdb)")
        return file

    def place(self, file: str, *, checked: bool = True) -> str:
        """Reads a stored file in full if this process has not seen it as it is now."""
        place, path = identifier(file), self.folder.path / file
        if file in self._new:
            return place
        try:
            seen = fingerprint(path)
            self.run(
                f"ATTACH IF NOT EXISTS {text_literal(path)} AS {place} (TYPE duckdb, READ_ONLY)"
            )
            tables = self.tables(file)
            if checked and seen not in self.folder.sound:
                for table in tables:  # DuckDB checks each block that it reads
                    self.run(f"SELECT max(hash(COLUMNS(*))) FROM {place}.{table}")
                self.folder.sound.add(seen)
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except (OSError, duckdb.Error):
            raise DamagedFile(
                file, "cut short or corrupt" if path.exists() else "missing"
            ) from None
        return place

    def tables(self, file: str) -> list[str]:
        """Of a file that has a place already."""
        listed = self.run("SELECT table_name FROM duckdb_tables() WHERE database_name = ?", file)
        return [name for (name,) in listed]

    def publish(self, files: Iterable[str]) -> None:
        """Makes the new files among these durable in the data folder."""
        self.folder.require_running()
        for file in self._new.intersection(files):
            self.publish_as(file, file)

    def publish_as(self, file: str, name: str) -> None:
        self.run(f"CHECKPOINT {identifier(file)}; DETACH {identifier(file)}")
        self.run(f"DETACH DATABASE IF EXISTS {identifier(name)}")
        self._new.remove(file)
        sync_to_disk(self.scratch / file)
        (self.scratch / file).replace(self.folder.path / name)
        sync_to_disk(self.folder.path)
        self.folder.sound.add(fingerprint(self.folder.path / name))
