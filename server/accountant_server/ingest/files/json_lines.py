"""JSON Lines: one object a line. Numbers keep their digits, and so never pass through a float."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import Batch, Number, Row, in_batches, quoted
from accountant_server.ingest.files.headers import (
    ROWS_SEARCHED,
    Wanted,
    folded,
    locate,
    require_all,
)
from accountant_server.ingest.files.text_files import lines_of

# An object becomes a tuple of its pairs, so that a repeated key is seen.
_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=tuple
)
_HALF = re.compile(r"[\ud800-\udfff]")  # JSON can spell these, but they are not text


def read_json_lines(stream: TextIO, wanted: Wanted) -> Iterator[Batch]:
    names = _plain_keys(stream) if wanted is None else wanted
    return in_batches(_rows(stream, names), names, "line")


def _objects(stream: TextIO) -> Iterator[tuple[int, tuple[tuple[str, Any], ...]]]:
    advice = "JSON Lines has one whole object on each line, and nothing else."
    for line, text in enumerate(lines_of(stream), start=1):
        if text.isspace():
            continue
        try:
            pairs = _DECODER.decode(text)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "nested too deeply")
            raise InvalidRequest(f"Line {line} is not valid JSON ({problem}). {advice}") from None
        if not isinstance(pairs, tuple):
            raise InvalidRequest(f"Line {line} is not an object. {advice}")
        yield line, pairs


def _plain_keys(stream: TextIO) -> list[str]:
    pairs = [pair for _, pairs in islice(_objects(stream), ROWS_SEARCHED) for pair in pairs]
    stream.seek(0)
    nested = {folded(key) for key, value in pairs if isinstance(value, list | tuple)}
    keys = {folded(key): key.strip() for key, _ in pairs}
    return [key for fold, key in keys.items() if fold and fold not in nested]


def _rows(stream: TextIO, names: Sequence[str]) -> Iterator[Row]:
    keys: list[str] | None = None
    indexes: dict[str, int] = {}
    seen: dict[str, None] = {}
    for line, pairs in _objects(stream):
        if (own_keys := [key for key, _ in pairs]) != keys:
            keys, indexes = own_keys, locate(own_keys, names, f"Line {line}")
            seen |= dict.fromkeys(indexes if seen else keys)
        yield (
            line,
            [_cell(pairs[indexes[n]][1], line, n) if n in indexes else None for n in names],
        )
    if keys is None:
        raise InvalidRequest("The file is empty: it has no object.")
    # One line may leave a key out, but a key that no line has is most likely misspelled.
    require_all(list(seen), names, "The file")


def _cell(value: object, line: int, name: str) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if value is None or (isinstance(value, str) and (value.isascii() or not _HALF.search(value))):
        return value
    found = "half of a surrogate pair" if isinstance(value, str) else "a list or an object"
    raise InvalidRequest(f"Line {line}, column {quoted(name)}: {found} cannot be imported.")
