"""JSON Lines, or one array of objects. Numbers keep their digits, and never become floats."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, TextIO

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
_ARRAY_START, _COMMA = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")
_EMPTY_ARRAY, _ARRAY_END = re.compile(r"\s*\[\s*\]\s*"), re.compile(r"\s*\]\s*")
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


def _array_items(stream: TextIO) -> _Objects:
    """Decodes one object at a time, from a window that always has room for the longest."""
    window, at, ended = "", 0, False
    for number in count(1):
        if not ended and len(window) - at < MAX_LINE:
            more = stream.read(2 * MAX_LINE)
            window, at, ended = window[at:] + more, 0, len(more) < 2 * MAX_LINE
        if ended and (_EMPTY_ARRAY if number == 1 else _ARRAY_END).fullmatch(window, at):
            return
        try:
            gap = (_ARRAY_START if number == 1 else _COMMA).match(window, at)
            if not gap:
                raise ValueError("Expecting a comma, or the array's end")
            pairs, at = _DECODER.raw_decode(window, gap.end())
        except (ValueError, RecursionError) as error:
            cut = ended and not window.rstrip().endswith("]")
            advice = f"Write one array of objects, each of up to {MAX_LINE:,} characters."
            raise InvalidRequest(
                f"Object {number} is not valid JSON ({_problem(error)})."
                f" {CUT_SHORT if cut else advice}"
            ) from None
        if not isinstance(pairs, tuple):
            raise InvalidRequest(f"Item {number} of the array is not an object.")
        yield number, pairs


def _problem(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return getattr(error, "msg", str(error))


def _lines(stream: TextIO) -> _Objects:
    advice = "Write one whole object on each line, or one array of objects."
    for line, text in enumerate(lines_of(stream), start=1):
        if text.isspace():
            continue
        try:
            pairs = _DECODER.decode(text)
        except (ValueError, RecursionError) as error:
            problem = _problem(error)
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
