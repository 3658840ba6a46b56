"""From a request's bytes to its message, in bounded memory."""

from typing import Any

from google.protobuf.message import DecodeError, Message

from accountant_server.errors import InvalidRequest

_UNCOUNTED_BYTES = 256 << 10
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def parsed(kind: type[Message], message: bytes, most_fields: int | None = None) -> Any:
    """An empty field is 2 bytes on the wire and up to 150 once parsed, and protobuf has no limit
    on memory. So the fields of a large message are counted first.
    """
    try:
        if most_fields and len(message) > _UNCOUNTED_BYTES:
            _count_fields(kind.DESCRIPTOR, message, most_fields)
        return kind.FromString(message)
    except DecodeError:
        raise InvalidRequest(f"The message is not a {kind.__name__}.") from None


def _count_fields(descriptor: Any, message: bytes, most: int) -> None:
    """Nested fields count, and a packed list of numbers is one."""
    at, enclosing = 0, [(descriptor, len(message))]
    for _ in range(most + 1):
        while enclosing and at >= enclosing[-1][1]:
            enclosing.pop()
        if not enclosing:
            return
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_DELIMITED:
            length, at = _varint(message, at)
            field = enclosing[-1][0].fields_by_number.get(number)
            if field and field.message_type:
                enclosing.append((field.message_type, at + length))
            else:
                at += length
        elif wire_type == _VARINT:
            _, at = _varint(message, at)
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        else:
            raise DecodeError
    raise InvalidRequest(
        f"The request has more than {most:,} fields. Send it in parts. Nothing was charged."
    )


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise DecodeError
