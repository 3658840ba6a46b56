"""Reads small files into rows and notes, with nothing stored."""

from typing import NamedTuple

import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.files.reading import read_table
from accountant_server.kernel.schema import Table


class Read(NamedTuple):
    rows: list
    notes: list


def read_file(file, table, name=None, keys=(), scratch=None, **options):
    rows, notes = [], []
    settings = FileOptions(**options)
    for _, columns in read_table(file, name or file.name, settings, table, notes, keys, scratch):
        rows += zip(*(values.to_pylist() for values in columns.values()), strict=True)
    return Read(rows, notes)


class Reader:
    def __init__(self, root):
        self.upload, self.scratch = root / "upload", root / "scratch"
        self.scratch.mkdir()

    def read(self, columns, content, name="f.csv", missing=(), **options):
        """Each column is a type's name or a whole declaration."""
        declared = {n: {"type": c} if isinstance(c, str) else c for n, c in columns.items()}
        table = Table.model_validate({"columns": declared, "missing": missing})
        self.upload.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(self.upload, table, name, scratch=self.scratch, **options)

    def refusal(self, *arguments, **options):
        with pytest.raises(InvalidRequest) as refused:
            self.read(*arguments, **options)
        assert not list(self.scratch.iterdir())
        return str(refused.value)
