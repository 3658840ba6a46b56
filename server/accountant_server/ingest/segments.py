"""A table's rows in a workspace, and the ways in which they change. See `unit_split`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from accountant_server.engines.stored_tables import parts_of
from accountant_server.engines.unit_split import (
    SQL_TYPES,
    all_rows,
    identifier,
    key_parts,
    same_key,
    union,
    unit_of,
    write_segment,
)
from accountant_server.ingest.files.converting import ARROW_TYPES
from accountant_server.ingest.storage import Workspace, files_to_merge
from accountant_server.kernel.ownership import SURPLUS
from accountant_server.kernel.schema import Column, Schema


@dataclass(frozen=True)
class Segments:
    """Each change gives a new value, and leaves the stored files as they are."""

    space: Workspace
    schema: Schema
    table: str
    files: Sequence[str] = ()
    appends: int = 0

    @property
    def unit(self) -> dict[str, Column]:
        return unit_of(self.schema, self.table)

    @property
    def rows(self) -> str:
        """SQL for all rows, with every column that is stored or declared."""
        declared = ", ".join(
            f"NULL::{SQL_TYPES[column.type]} AS {identifier(name)}"
            for name, column in self.schema.stored_columns(self.table).items()
        )
        stored = [all_rows(map(self.space.place, self.files))] if self.files else []
        return union([f"(SELECT {declared} LIMIT 0)", *stored])

    def over_limit(self) -> tuple[int, int]:
        """How many units pass the row limit, and by how many rows in all."""
        if not (limit := self.schema.tables[self.table].max_rows_per_unit):
            return 0, 0
        places = list(map(self.space.place, self.files))
        heavy = parts_of(self.space.connection, self.schema, self.table, places).heavy
        [(units, rows)] = self.space.run(
            f"SELECT count(*), coalesce(sum(n), 0) FROM (SELECT count(*) + max({SURPLUS}) - {limit}"
            f" AS n FROM {heavy} r GROUP BY {', '.join(key_parts(self.unit, 'r'))})"
        )
        return units, rows

    def emptied(self) -> "Segments":
        return replace(self, files=(), appends=0)

    def rebuilt(self, rows: str) -> "Segments":
        """These rows alone, in one segment."""
        return replace(self, files=[self._write(rows, ())], appends=0)

    def extended(self, staged: str) -> "Segments":
        """With the rows of a file from `stage`, which becomes the segment itself where it can."""
        appends = self.appends + 1 if self.files else 0
        kept = len(self.files) - (appends and files_to_merge(appends))
        earlier, merged = self.files[:kept], self.files[kept:]
        rows = f"{self.space.place(staged)}.light"
        if merged:
            staged = self._write(union([all_rows(map(self.space.place, merged)), rows]), earlier)
        elif not self._fill(staged, rows, earlier):
            staged = self._write(rows, earlier)
        return replace(self, files=[*earlier, staged], appends=appends)

    def without(self, key: Mapping[str, Column], listed: str) -> "Segments":
        """Without the rows whose key is in `listed`. With units, it is part of their key."""
        same = same_key(key, "r", "k")
        return self.edited(
            f"SEMI JOIN {listed} k ON {same}",
            lambda part: f"FROM {part} r ANTI JOIN {listed} k ON {same}",
        )

    def edited(
        self, affected: str, edit: Callable[[str], str], *, keeps_units: bool = False
    ) -> "Segments":
        """Copies each file that has a row `r` which `affected` lets through, editing its rows.

        The copy is a new file, since DuckDB would leave deleted values in an old one.
        """
        space, files = self.space, []
        unchanged = ("split", "heavy_units") if keeps_units else ("split",)
        for file in self.files:
            old = space.place(file)
            if not space.run(f"SELECT 1 FROM {all_rows([old])} r {affected} LIMIT 1"):
                files.append(file)
                continue
            files.append(space.new_file())
            for part in space.tables(file):
                rows = f"FROM {old}.{part}" if part in unchanged else edit(f"{old}.{part}")
                space.run(f"CREATE TABLE {space.place(files[-1])}.{part} AS {rows}")
        return replace(self, files=files)

    def _write(self, rows: str, earlier: Sequence[str]) -> str:
        file = self.space.new_file()
        self._fill(file, rows, earlier)
        return file

    def _fill(self, file: str, rows: str, earlier: Sequence[str]) -> bool:
        space = self.space
        before = list(map(space.place, earlier))
        return write_segment(
            space.connection, space.place(file), self.schema, self.table, rows, before
        )


def stage(
    space: Workspace, columns: Mapping[str, Column], batches: Iterable[pa.RecordBatch]
) -> str:
    """A new file with those rows as its table `light`.

    One statement, so that DuckDB compresses and writes batches while later ones are read.
    """
    failures: list[Exception] = []

    def watched() -> Iterator[pa.RecordBatch]:
        try:
            for batch in batches:
                space.folder.require_running()
                yield batch
        except Exception as failure:  # DuckDB would keep only its text
            failures.append(failure)

    file = space.new_file()
    layout = pa.schema({name: ARROW_TYPES[column.type] for name, column in columns.items()})
    space.connection.register("incoming", pa.RecordBatchReader.from_batches(layout, watched()))
    space.run(f"CREATE TABLE {space.place(file)}.light AS FROM incoming")
    space.connection.unregister("incoming")
    if failures:
        raise failures[0]
    return file
