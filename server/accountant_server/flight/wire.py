"""Commands and Arrow data, to and from Flight's messages."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from google.protobuf.any_pb2 import Any as Packed
from google.protobuf.message import DecodeError, Message

from accountant_server.errors import InvalidRequest
from accountant_server.flight.protocol_pb2 import FlightData

_Message = TypeVar("_Message", bound=Message)

_TYPE_URL = "type.googleapis.com/arrow.flight.protocol.sql."
_BATCH_BYTES = 1 << 20  # some drivers take no message above 4 MiB
_MOST_PARTS = 4  # a descriptor, a schema and a row, and one more to tell that there are too many

ARROW_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}


def _parsed(kind: type[_Message], data: bytes) -> _Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidRequest("The message is not Flight SQL. Use a Flight SQL driver.") from None


class Command(NamedTuple):
    name: str
    body: bytes

    def read(self, kind: type[_Message]) -> _Message:
        return _parsed(kind, self.body)


def unpack(data: bytes) -> Command:
    packed = _parsed(Packed, data)
    return Command(packed.type_url.removeprefix(_TYPE_URL), packed.value)


def pack(message: Message) -> bytes:
    name = message.DESCRIPTOR.name
    return Packed(type_url=_TYPE_URL + name, value=message.SerializeToString()).SerializeToString()


def schema_bytes(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


def flight_data(table: pa.Table) -> Iterator[FlightData]:
    rows = max(1, table.num_rows * _BATCH_BYTES // max(table.nbytes, 1))
    for part in (table.schema, *table.to_batches(rows)):
        message = pa.ipc.read_message(part.serialize())
        yield FlightData(data_header=bytes(message.metadata), data_body=bytes(message.body or b""))


def read_row(parts: Iterator[FlightData]) -> list[tuple[str, Any]]:
    """The names and values of the parameters that a driver binds. The sender is not trusted."""
    try:
        sent = [part for _, part in zip(range(_MOST_PARTS), parts, strict=False)]
        messages = [_ipc_message(part) for part in sent if part.data_header]
        if not messages:
            return []
        schema = pa.ipc.read_schema(messages[0])
        if not all(map(_is_scalar, schema.types)):
            raise InvalidRequest(
                "A parameter must be a number, a text, a boolean, a date or a timestamp."
            )
        if any(map(_is_compressed, messages[1:])):
            raise InvalidRequest("Send the parameters without compression.")
        batches = [pa.ipc.read_record_batch(message, schema) for message in messages[1:]]
        if len(sent) == _MOST_PARTS or sum(batch.num_rows for batch in batches) > 1:
            raise InvalidRequest("Bind one row of parameters, and execute the query for each row.")
        table = pa.Table.from_batches(batches, schema)
        table.validate(full=True)
        named = zip(table.column_names, table.columns, strict=True)
        return [(name, column[0].as_py()) for name, column in named] if table.num_rows else []
    except (pa.ArrowException, OSError, EOFError, ValueError, OverflowError, struct.error):
        raise InvalidRequest("The parameters are not valid Arrow data.") from None


def _ipc_message(part: FlightData) -> pa.ipc.Message:
    header = part.data_header + bytes(-len(part.data_header) % 8)
    return pa.ipc.read_message(struct.pack("<ii", -1, len(header)) + header + part.data_body)


def _is_scalar(kind: pa.DataType) -> bool:
    if pa.types.is_union(kind):  # as some drivers wrap every parameter
        return all(not pa.types.is_nested(each.type) and _is_scalar(each.type) for each in kind)
    return not (
        pa.types.is_nested(kind)
        or isinstance(kind, pa.DictionaryType | pa.BaseExtensionType | pa.RunEndEncodedType)
    )


def _is_compressed(message: pa.ipc.Message) -> bool:
    """A few compressed bytes can ask for any amount of memory, and pyarrow has no limit for that.

    In Message.fbs, field 2 of a message is its batch, and field 3 of that is its compression.
    Before version 5, compression was named elsewhere.
    """
    data = bytes(message.metadata)

    def number(form: str, at: int) -> int:
        return int(struct.unpack_from(form, data, at)[0])

    def field(table: int, index: int) -> int:
        layout, slot = table - number("<i", table), 4 + 2 * index
        return number("<H", layout + slot) if slot < number("<H", layout) else 0

    root = number("<I", 0)
    pointer = root + field(root, 2)
    batch = pointer + number("<I", pointer)
    return bool(field(batch, 3)) or message.metadata_version < pa.ipc.MetadataVersion.V5
