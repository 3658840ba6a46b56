"""What every format is read into: some rows at a time, column by column."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.errors import InvalidRequest

CELLS_PER_BATCH = 500_000

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+.,'\d\seE]+")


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

    def refusal(self, index: int, name: str, problem: str) -> InvalidRequest:
        cells = [side[name][index] for side in (self.written, self.typed) if name in side]
        spelled = next((_spelled(cell) for cell in cells if cell.is_valid), "")
        return InvalidRequest(
            f"{self.place.capitalize()} {self.positions[index]}, column {quoted(name)}:"
            f" {quoted(spelled) if spelled.strip() else 'an empty value'} {problem}."
        )


def _spelled(cell: pa.Scalar) -> str:
    return str(cell.cast(pa.string()))


@dataclass(frozen=True)
class Texts:
    """One column of a batch, on its way from text to its declared type."""

    batch: Batch
    name: str
    values: pa.Array

    def refusal(self, text: str, problem: str) -> InvalidRequest:
        return self.batch.refusal(pc.index(self.values, text).as_py(), self.name, problem)

    def may_hold(self, characters: str) -> bool:
        """One quick look at the bytes of all values together, whether or not they are NULL."""
        buffer = self.values.buffers()[2]
        held = buffer.to_pybytes() if buffer else b""
        return any(character in held for character in characters.encode())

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


def refuse_totals(place: str, last_row: Row) -> None:
    """A spreadsheet's closing row of totals would be loaded as one more person."""
    position, cells = last_row
    label, *others = [cell.strip() for cell in cells if cell and not cell.isspace()] or [""]
    if others and _TOTAL.fullmatch(label) and all(map(_FIGURE.fullmatch, others)):
        raise InvalidRequest(
            f"{place.capitalize()} {position}, the last, starts with {quoted(label)} and looks like"
            f" totals. Remove it or, if it is data, move it above another {place}."
        )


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
