"""The way in: a file becomes batches of the declared types, with notes on what was odd."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa

from accountant_server.ingest.files.batches import Batch
from accountant_server.ingest.files.converting import Converter
from accountant_server.ingest.files.formats import read_batches
from accountant_server.ingest.files.keys import KeyCases
from accountant_server.ingest.files.options import FileOptions
from accountant_server.kernel.schema import Table

MAX_NOTES = 50


def read_table(
    file: Path,
    file_name: str,
    options: FileOptions,
    table: Table,
    notes: list[str],
    keys: Sequence[str] = (),
    scratch: Path | None = None,
) -> Generator[tuple[Batch, dict[str, pa.Array]], None, None]:
    """Gives each batch with its declared columns, and adds to `notes` by the end.

    A refusal can come after the last batch, so keep nothing until then. `keys` are the columns
    that identify a unit or a row. Archives are unpacked in `scratch`, into files with no name.
    """
    read = partial(read_batches, file, file_name, options, list(table.columns), scratch=scratch)
    converter = Converter(table.columns, options, lambda: read([]), table.missing)
    cases = {
        name: KeyCases(name)
        for name, column in table.columns.items()
        if name in keys and column.type == "text" and not column.values
    }
    on_layout: list[str] = []
    with closing(read(on_layout)) as batches:
        for batch in batches:
            columns = {name: converter.convert(batch, name) for name in table.columns}
            for name, case in cases.items():
                case.watch(columns[name])
            yield batch, columns
    on_values = converter.finish()
    for name, case in cases.items():
        if case.may_clash:
            notes += case.clashes((converter.convert(batch, name) for batch in read([])), scratch)
    found = on_values + on_layout
    notes += found[:MAX_NOTES]
    if len(found) > MAX_NOTES:
        notes.append(f"There are {len(found) - MAX_NOTES:,} more notes, which are not shown.")
