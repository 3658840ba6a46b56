"""Loads small files into a data folder, and reads back what was stored."""

import duckdb
import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.ingest import FileOptions, import_file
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

    def load(self, schema, content, name="f.csv", table="t", append_to=None, **options):
        """`content` is text, bytes, or a function that writes to a path."""
        if callable(content):
            content(self.upload)
        else:
            self.upload.write_bytes(content.encode() if isinstance(content, str) else content)
        settings = FileOptions(**options)
        return import_file(self.data, schema, table, self.upload, name, settings, append_to)

    def select(self, report, sql="FROM rows"):
        with duckdb.connect(str(self.data / f"{report.version}.duckdb"), read_only=True) as stored:
            return stored.execute(sql).fetchall()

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
