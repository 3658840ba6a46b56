"""Parquet files, some rows at a time."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import CELLS_PER_BATCH, CUT_SHORT, Batch, quoted
from accountant_server.ingest.files.headers import Wanted, locate, require_all


def read_parquet(stream: IO[bytes], wanted: Wanted) -> Iterator[Batch]:
    try:
        parquet = pyarrow.parquet.ParquetFile(
            stream,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        stored = parquet.schema_arrow
        require_all(stored.names, wanted, "The file")
        found = locate(stored.names, wanted, "The file")
        sources = {name: stored.names[index] for name, index in found.items()}
        size = CELLS_PER_BATCH // max(1, len(sources))
        rows_read = 0
        for rows in parquet.iter_batches(size, columns=list(sources.values())):
            yield _as_batch(rows, sources, rows_read)
            rows_read += len(rows)
        yield _as_batch(pa.RecordBatch.from_pylist([], stored), sources, rows_read)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidRequest(
            f"The file is not a whole Parquet file ({quoted(str(error))}). {CUT_SHORT}"
        ) from None


def _as_batch(rows: pa.RecordBatch, sources: dict[str, str], rows_read: int) -> Batch:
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
