"""JSON Lines, or one array of objects. Numbers keep their digits, and never become floats."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

import ijson

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import (
    CUT_SHORT,
    Batch,
    Number,
    Row,
    in_batches,
    quoted,
)
from accountant_server.ingest.files.headers import (
    Wanted,
    folded,
    locate,
    require_all,
)
from accountant_server.ingest.files.text_files import MAX_LINE, lines_of

# An object becomes a tuple of its pairs, so that a repeated key is seen.
_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=tuple
)
_HALF = re.compile(r"[\ud800-\udfff]")  # JSON can spell these, but they are not text

_Objects = Iterator[tuple[int, Sequence[tuple[str, Any]]]]


def read_json(stream: TextIO, wanted: Wanted) -> Iterator[Batch]:
    is_array = stream.read(1 << 16).lstrip().startswith("[")
    objects: Callable[[TextIO], _Objects] = _array_items if is_array else _lines
    place = "object" if is_array else "line"
    if wanted is None:
        stream.seek(0)
        wanted = _plain_keys(objects(stream))
    stream.seek(0)
    return in_batches(_rows(objects(stream), wanted, place.capitalize()), wanted, place)


class _Encoded:
    """Feeds ijson, which takes UTF-8 and would hold an object of any size in memory."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.object_size = 0
        self.ended = False

    def read(self, size: int) -> bytes:
        if self.object_size > MAX_LINE:
            raise InvalidRequest(f"An object is past the limit of {MAX_LINE:,} characters.")
        self.object_size += size
        text = self._stream.read(size)
        self.ended = size > 0 and not text
        return text.encode()


def _array_items(stream: TextIO) -> _Objects:
    source = _Encoded(stream)
    number, depth, key = 1, 0, ""
    pairs: list[tuple[str, Any]] = []
    try:
        for event, value in ijson.basic_parse(source):
            if depth == 1 and event not in ("start_map", "end_array"):
                raise InvalidRequest(f"Item {number} of the array is not an object.")
            if depth == 2 and event == "map_key":
                key = value
            elif depth == 2 and event == "end_map":
                yield number, pairs
                number, pairs, source.object_size = number + 1, [], 0
            elif depth == 2:
                plain = Number(value) if event == "number" else value
                pairs.append((key, [] if event.startswith("start") else plain))
            depth += event.startswith("start") - event.startswith("end")
    except UnicodeError:
        raise
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        problem = str(error).partition("\n")[0]
        advice = CUT_SHORT if source.ended else "Correct it."
        raise InvalidRequest(
            f"Object {number} is not valid JSON ({quoted(problem)}). {advice}"
        ) from None


def _lines(stream: TextIO) -> _Objects:
    advice = "Write one whole object on each line, or one array of objects."
    for line, text in enumerate(lines_of(stream), start=1):
        if text.isspace():
            continue
        try:
            pairs = _DECODER.decode(text)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "nested too deeply")
            advice += "" if text.endswith("\n") else " The file may be truncated."
            raise InvalidRequest(f"Line {line} is not valid JSON ({problem}). {advice}") from None
        if not isinstance(pairs, tuple):
            raise InvalidRequest(f"Line {line} is not an object. {advice}")
        yield line, pairs


def _plain_keys(objects: _Objects) -> list[str]:
    seen = {
        (key, isinstance(value, list | tuple)): 0 for _, pairs in objects for key, value in pairs
    }
    nested = {folded(key) for key, is_nested in seen if is_nested}
    keys = {folded(key): key.strip() for key, _ in seen}
    return [key for fold, key in keys.items() if fold and fold not in nested]


def _rows(objects: _Objects, names: Sequence[str], place: str) -> Iterator[Row]:
    keys: list[str] | None = None
    indexes: dict[str, int] = {}
    seen: dict[str, None] = {}
    for line, pairs in objects:
        if (own_keys := [key for key, _ in pairs]) != keys:
            keys, indexes = own_keys, locate(own_keys, names, f"{place} {line}")
            seen |= dict.fromkeys(indexes if seen else keys)
        yield (
            line,
            [_cell(pairs[indexes[n]][1], place, line, n) if n in indexes else None for n in names],
        )
    if keys is None:
        raise InvalidRequest("The file is empty: it has no object.")
    # One line may leave a key out, but a key that no line has is most likely misspelled.
    require_all(list(seen), names, "The file")


def _cell(value: object, place: str, line: int, name: str) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if value is None or (isinstance(value, str) and (value.isascii() or not _HALF.search(value))):
        return value
    found = "half of a surrogate pair" if isinstance(value, str) else "a list or an object"
    raise InvalidRequest(f"{place} {line}, column {quoted(name)}: {found} cannot be imported.")
