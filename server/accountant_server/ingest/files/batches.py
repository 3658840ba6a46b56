"""What every format is read into: some rows at a time, column by column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.errors import InvalidRequest

CELLS_PER_BATCH = 500_000

CUT_SHORT = "It may be truncated or damaged: copy or export it again."


class ValueRefused(InvalidRequest):
    """A refusal that another declaration of one column might avoid."""

    def __init__(self, message: str, column: str, problem: str = "") -> None:
        super().__init__(message)
        self.column, self.problem = column, problem


class Number(str):
    """The digits of what a file stores as a number, where a point is always the decimal mark."""

    __slots__ = ()


# A row's place in the file, counted from 1, and its cells.
Row = tuple[int, Sequence[str | None]]


@dataclass(frozen=True)
class Batch:
    """A column is in `written`, `typed` or both, and a cell is in at most one of them."""

    place: str  # what `positions` count: "line" or "row"
    positions: Sequence[int]
    written: dict[str, pa.Array]  # text, as a person or a program spelled it
    typed: dict[str, pa.Array] = field(default_factory=dict)  # `Number`s, or any Parquet type
    has_semicolons: bool = False  # as files do where the comma is the decimal mark
    part: str = ""  # the file within an archive
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, then by code

    def remark(self, index: int, name: str, problem: str) -> str:
        cells = [side[name][index] for side in (self.written, self.typed) if name in side]
        spelled = next((_spelled(cell) for cell in cells if cell.is_valid), "")
        return within(
            self.part,
            f"{self.place.capitalize()} {self.positions[index]}, column {quoted(name)}:"
            f" {quoted(spelled) if spelled.strip() else 'an empty value'} {problem}.",
        )

    def refusal(self, index: int, name: str, problem: str) -> ValueRefused:
        return ValueRefused(self.remark(index, name, problem), name, problem)


def within(part: str, message: str) -> str:
    if not part:
        return message
    shown = quoted(part if len(part) <= 60 else f"…{part[-59:]}")
    return f"In {shown}: {message}"


def _spelled(cell: pa.Scalar) -> str:
    return str(cell.cast(pa.string()))


@dataclass(frozen=True)
class Texts:
    """One column of a batch, on its way from text to its declared type."""

    batch: Batch
    name: str
    values: pa.Array

    def refusal(self, text: str, problem: str) -> ValueRefused:
        return self.batch.refusal(pc.index(self.values, text).as_py(), self.name, problem)

    @cached_property
    def _bytes(self) -> bytes:
        buffer = self.values.buffers()[2]
        return bytes(buffer.to_pybytes()) if buffer else b""

    def may_hold(self, characters: str) -> bool:
        """One quick look at the bytes of all values together, whether or not they are NULL."""
        return any(character in self._bytes for character in characters.encode())

    def first_with_leading_zero(self) -> int | None:
        """Looks at each value's first byte, and at the whole of only those that start with 0."""
        if not self.may_hold("0"):
            return None
        start, rows = self.values.offset, len(self.values)
        offsets = np.frombuffer(self.values.buffers()[1], np.int32)[start : start + rows]
        initials = np.frombuffer(self._bytes, np.uint8).take(offsets, mode="clip")
        suspects = np.flatnonzero(initials == ord("0"))
        suspects = suspects[
            pc.binary_length(self.values.take(suspects)).fill_null(0).to_numpy() > 1
        ]
        padded = pc.match_substring_regex(self.values.take(suspects), r"^0\d")
        return int(suspects[pc.index(padded, True).as_py()]) if padded.true_count else None

    def read_each(self, read: Callable[[str], Any], arrow_type: pa.DataType) -> pa.Array:
        """The slow way, once for each distinct text. `read` says in a ValueError what is wrong."""
        encoded = self.values.dictionary_encode()
        results = []
        for text in encoded.dictionary.to_pylist():
            try:
                results.append(read(text))
            except ValueError as error:
                raise self.refusal(text, str(error)) from None
        return pa.array(results, arrow_type).take(encoded.indices)


def quoted(text: str) -> str:
    """Text from a file, made short and harmless for a terminal."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:60])
    return f'"{shown}{"…" if len(text) > 60 else ""}"'


def listed(texts: Iterable[str]) -> str:
    shown = list(map(quoted, texts))
    return ", ".join(shown[:20]) + (f" and {len(shown) - 20} more" if len(shown) > 20 else "")


def is_blank(cells: Sequence[str | None]) -> bool:
    return not any(cell and not cell.isspace() for cell in cells)


def in_batches(rows: Iterable[Row], names: Sequence[str], place: str) -> Iterator[Batch]:
    """Gathers rows whose cells are in the order of `names`. There is always a last batch."""
    gathered: list[Row] = []
    size = 0
    for row in rows:
        gathered.append(row)
        size += len(names) + sum(map(len, filter(None, row[1]))) // 64  # long cells weigh more
        if size >= CELLS_PER_BATCH:
            yield _as_batch(gathered, names, place)
            gathered, size = [], 0
    yield _as_batch(gathered, names, place)


def _as_batch(rows: Sequence[Row], names: Sequence[str], place: str) -> Batch:
    batch = Batch(place, [position for position, _ in rows], {})
    for index, name in enumerate(names):
        cells = [row[index] or None for _, row in rows]
        if Number in set(map(type, cells)):
            numbers = [cell if type(cell) is Number else None for cell in cells]
            batch.typed[name] = pa.array(numbers, pa.string())
            cells = [None if type(cell) is Number else cell for cell in cells]
        batch.written[name] = pa.array(cells, pa.string())
    return batch
