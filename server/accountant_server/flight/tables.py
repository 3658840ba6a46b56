"""An answer as an Arrow table, and as the bytes that the request path stores."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from accountant_server.errors import InvalidRequest
from accountant_server.flight.wire import ARROW_TYPES
from accountant_server.service.paying import QueryAnswer
from accountant_server.service.request import Encoding, Receipt

EXTRA_COLUMNS = ("intervals", "warnings", "receipt")

_RECEIPT_COLUMNS = {
    "request_id": pa.string(),
    "share": pa.float64(),
    "fraction_remaining": pa.float64(),
}
_INTERVALS_IN_METADATA = 10_000  # a schema is one message, and drivers limit those
_LENGTH_BYTES = 8


def encoding(extras: Collection[str], most_bytes: int) -> Encoding[QueryAnswer]:
    """An Arrow stream after its length, and then the receipt as lines of JSON."""

    def add_receipts(answer: bytes, receipts: Sequence[Receipt]) -> bytes:
        return answer + orjson.dumps(receipts[0]._asdict() | {"replayed": False})

    return Encoding(
        partial(_encode, extras, most_bytes),
        add_receipts,
        lambda answer: answer + b'\n{"replayed":true}',
    )


def decode(stored: bytes, extras: Collection[str]) -> pa.Table:
    end = _LENGTH_BYTES + int.from_bytes(stored[:_LENGTH_BYTES])
    table = pa.ipc.open_stream(pa.py_buffer(stored)[_LENGTH_BYTES:end]).read_all()
    receipt: dict[str, Any] = {}
    for line in stored[end:].splitlines():
        receipt |= orjson.loads(line)
    if "receipt" in extras:
        for name, kind in _RECEIPT_COLUMNS.items():
            values = pa.repeat(pa.scalar(receipt[name], kind), table.num_rows)
            table = table.append_column(f"receipt_{name}", values)
    metadata = table.schema.metadata | _metadata({"receipt": receipt})
    return table.replace_schema_metadata(metadata)


def _encode(extras: Collection[str], most_bytes: int, answer: QueryAnswer) -> bytes:
    table, sink = _table(answer, extras), pa.BufferOutputStream()
    if table.nbytes > most_bytes:
        raise InvalidRequest(
            f"The answer is past the limit of {most_bytes >> 20} MiB. Ask for fewer columns, or for"
            " its rows in parts with LIMIT and OFFSET: what is reused is free."
        )
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    stream = sink.getvalue()
    return b"".join([len(stream).to_bytes(_LENGTH_BYTES), stream])


def _table(answer: QueryAnswer, extras: Collection[str]) -> pa.Table:
    """Extra columns come last, since some tools find the statement's own by position."""
    [result] = answer.results
    rows = len(result.columns[0].values) if result.columns else 0
    own: list[tuple[pa.Field, pa.Array]] = []
    added: list[tuple[pa.Field, pa.Array]] = []
    for index, heading in enumerate(result.headings):
        kind = ARROW_TYPES[heading.type]
        facts: dict[str, Any] = {"is_key": heading.is_key, "max_error": heading.max_error}
        values, ends = pa.array([], kind), [pa.nulls(rows, pa.float64())] * 2
        if result.columns:
            column = result.columns[index]
            values = _array(column.values, column.nulls, kind)
            if column.low is not None and column.high is not None:
                ends = [pa.array(column.low, pa.float64()), pa.array(column.high, pa.float64())]
                if rows * len(result.headings) <= _INTERVALS_IN_METADATA:
                    facts["intervals"] = np.column_stack([column.low, column.high]).tolist()
        own.append((pa.field(heading.name, kind, metadata=_metadata(facts)), values))
        if "intervals" in extras and not heading.is_key:
            for side, end in zip(("low", "high"), ends, strict=True):
                added.append((pa.field(f"{heading.name}_{side}", pa.float64()), end))
    warnings = [
        {"code": each.code, "columns": list(each.columns), "message": each.message}
        for each in result.warnings
    ]
    if "warnings" in extras:
        text = pa.scalar(" ".join(each.message for each in result.warnings) or None, pa.string())
        added.append((pa.field("warnings", pa.string()), pa.repeat(text, rows)))
    fields, arrays = zip(*own, *added, strict=True)
    schema = pa.schema(fields, _metadata({"warnings": warnings, "population": result.population}))
    return pa.Table.from_arrays(list(arrays), schema=schema)


def _metadata(facts: dict[str, Any]) -> dict[bytes, bytes]:
    return {f"accountant.{k}".encode(): orjson.dumps(v) for k, v in facts.items() if v is not None}


def _array(values: Any, nulls: Any, kind: pa.DataType) -> pa.Array:
    """Booleans, dates and timestamps arrive as 64-bit integers."""
    if kind == pa.string():
        return pa.array(values, kind, mask=nulls)
    array = pa.array(values, mask=nulls)
    return (array.cast(pa.int32()) if kind == pa.date32() else array).cast(kind)
