"""Reads a file in the format that its name's ending tells."""

from collections.abc import Generator, Iterator
from pathlib import Path, PurePath

import pyarrow as pa
import pyarrow.parquet

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import CELLS_PER_BATCH, Batch, quoted
from accountant_server.ingest.files.delimited import read_delimited
from accountant_server.ingest.files.headers import Wanted, locate, require_all
from accountant_server.ingest.files.json_lines import read_json_lines
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.files.text_files import open_text
from accountant_server.ingest.files.workbooks import read_workbook


def read_batches(
    file: Path, file_name: str, options: FileOptions, wanted: Wanted
) -> Generator[Batch, None, None]:
    """Gives at least one batch, which may have no rows."""
    options.check()
    compressed = file_name.lower().endswith(".gz")
    ending = PurePath(file_name.lower().removesuffix(".gz")).suffix
    if ending in (".csv", ".tsv", ".tab", ".txt"):
        with open_text(file, options.encoding, compressed) as stream:
            yield from read_delimited(stream, options, wanted)
    elif ending in (".jsonl", ".ndjson", ".json"):
        with open_text(file, options.encoding, compressed) as stream:
            yield from read_json_lines(stream, wanted)
    elif ending in (".parquet", ".pq") and not compressed:
        yield from _read_parquet(file, wanted)
    elif ending in (".xlsx", ".xlsm") and not compressed:
        yield from read_workbook(file, options.sheet, wanted)
    else:
        raise InvalidRequest(
            f"The name {quoted(file_name)} does not tell a format that can be read. It must end in"
            " .csv, .tsv or .jsonl (each with or without .gz), .parquet or .xlsx."
        )


def _read_parquet(file: Path, wanted: Wanted) -> Iterator[Batch]:
    with file.open("rb") as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            stored = parquet.schema_arrow
            require_all(stored.names, wanted, "The file")
            found = locate(stored.names, wanted, "The file")
            sources = {name: stored.names[index] for name, index in found.items()}
            size = CELLS_PER_BATCH // max(1, len(sources))
            rows_read = 0
            for rows in parquet.iter_batches(size, columns=list(sources.values())):
                yield _parquet_batch(rows, sources, rows_read)
                rows_read += len(rows)
            yield _parquet_batch(pa.RecordBatch.from_pylist([], stored), sources, rows_read)
        except (pa.ArrowException, OSError) as error:
            raise InvalidRequest(f"The file is not readable as Parquet: {error}") from None


def _parquet_batch(rows: pa.RecordBatch, sources: dict[str, str], rows_read: int) -> Batch:
    batch = Batch("row", range(rows_read + 1, rows_read + len(rows) + 1), {})
    for name, source in sources.items():
        values = rows[source]
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if values.type == pa.uuid():
            values = pa.array([key and str(key) for key in values.to_pylist()], pa.string())
        if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
            batch.written[name] = values.cast(pa.string())
        else:
            batch.typed[name] = values
    return batch
