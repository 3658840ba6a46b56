"""Loads small files into a data folder, and reads back what was stored."""

import duckdb
import pytest

from accountant_server.engines.unit_split import all_rows, text_literal
from accountant_server.errors import InvalidRequest
from accountant_server.ingest import FileOptions
from accountant_server.ingest.cell_record import movable_columns, new_record
from accountant_server.ingest.loading import Import, Mode, Upload
from accountant_server.ingest.segments import Segments
from accountant_server.ingest.storage import DataFolder
from accountant_server.kernel.schema import Schema


def schema_of(columns, unit="row", partition_by=(), limit=2, others=None):
    """Table `t`, whose columns are each a type's name or a whole declaration."""
    declared = {n: {"type": c} if isinstance(c, str) else c for n, c in columns.items()}
    table = {"columns": declared} | ({} if unit == "row" else {"max_rows_per_unit": limit})
    return Schema.model_validate(
        {
            "name": "d",
            "unit": unit,
            "budget": {"epsilon": 1.0, "delta": 1e-6, "partition_by": partition_by},
            "tables": {"t": table} | {n: other or table for n, other in (others or {}).items()},
        }
    )


class Folder:
    def __init__(self, root):
        self.data, self.upload = root / "data [1] it's *", root / "upload"
        self.data.mkdir()
        self.memory_limit, self._record = "2GB", None

    def load(self, schema, content, name="f.csv", table="t", append_to=None, **options):
        """`content` is text, bytes, or a function that writes to a path."""
        if callable(content):
            content(self.upload)
        else:
            self.upload.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.load_upload(schema, table, name, FileOptions(**options), append_to)

    def load_upload(self, schema, table, name, options, append_to=None):
        """`append_to` is an earlier report. Each has the table's `files` afterwards."""
        record = self._record or (new_record(schema) if movable_columns(schema) else None)
        with DataFolder(self.data, self.memory_limit).workspace("d") as space:
            target = Segments(space, schema, table, append_to.files if append_to else ())
            reading = Import(target, {}, Upload(self.upload, name, options))
            self._record = reading.apply(Mode("append"), None, record)
            reading.report.files = reading.tables[table].files
            space.publish([*reading.report.files, *(self._record.files if record else ())])
        return reading.report

    def select(self, report, sql="FROM rows"):
        with duckdb.connect() as connection:
            for at, file in enumerate(report.files):
                connection.execute(f"ATTACH {text_literal(self.data / file)} AS s{at} (READ_ONLY)")
            rows = all_rows(f"s{at}" for at in range(len(report.files)))
            return connection.execute(f"WITH rows AS {rows} {sql}").fetchall()

    def rows(self, *arguments, **options):
        return self.select(self.load(*arguments, **options))

    def refusal(self, *arguments, **options):
        """The message of a refused load, which must leave the folder as it was."""
        before = self.contents()
        with pytest.raises(InvalidRequest) as refused:
            self.load(*arguments, **options)
        assert self.contents() == before
        return str(refused.value)

    def contents(self):
        return {path.name: path.read_bytes() for path in self.data.iterdir()}
