"""The way in: a file becomes batches of the declared types, with notes on what was odd."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa

from accountant_server.ingest.files.batches import Batch
from accountant_server.ingest.files.converting import Converter
from accountant_server.ingest.files.formats import read_batches
from accountant_server.ingest.files.options import FileOptions
from accountant_server.kernel.schema import Table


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
    read = partial(read_batches, file, file_name, options, list(table.columns))
    converter = Converter(table.columns, options, read)
    with closing(read()) as batches:
        for batch in batches:
            yield batch, {name: converter.convert(batch, name) for name in table.columns}
    converter.finish()
