"""A dataset's cells laid out to be seen: a few as named bars, and many as tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from accountant_server.pages.cell_names import CellNames, shortened
from privacy_accountant import Budget, Dataset
from privacy_accountant.values import Scalar

MOST_LABELS_ACROSS = 12  # on a phone
_MOST_BARS, _FULLEST_LISTED = 30, 5
_LARGEST_GRID_AS_BARS = 12
_MOST_COLUMNS, _MOST_ROWS = 60, 60
_LONGEST_LABEL, _SHORTEST_PART = 22, 10


@dataclass(frozen=True)
class Axis:
    title: str
    labels: list[str]  # short, and all different: of each tile's first key
    spans: list[str]  # in full: each tile's first key, and its last where it has several


@dataclass(frozen=True)
class HeatMap:
    across: Axis
    down: Axis
    spent: list[list[float]]  # by row. A tile of several cells shows its fullest
    is_merged: bool


@dataclass(frozen=True)
class CellView:
    bars: list[tuple[str, float]]  # names and shares spent: all, or with a heat map the fullest
    heat_map: HeatMap | None
    omits_periods: bool


def cell_view(dataset: Dataset, budget: Budget) -> CellView:
    names = CellNames(dataset)
    columns = zip(*(cell.keys for cell in budget.cells), strict=True)
    keys = [list(dict.fromkeys(column)) for column in columns]
    # Cells come in the order of the product of their keys.
    left = np.reshape([cell.fraction_remaining for cell in budget.cells], [*map(len, keys)])
    for index, title in enumerate(names.columns):
        if title in names.periods and dataset.loaded_through:
            shown = _periods_in_use(keys[index], np.moveaxis(left, index, 0), dataset)
            keys[index], left = [keys[index][at] for at in shown], left.take(shown, index)
    words = [
        [names.key(title, key) for key in own]
        for title, own in zip(names.columns, keys, strict=True)
    ]
    listed, tiles = list(range(left.size)), None
    if left.size > (_MOST_BARS if left.ndim == 1 else _LARGEST_GRID_AS_BARS):
        lowest = np.argsort(left, axis=None, kind="stable")[:_FULLEST_LISTED].tolist()
        listed = [at for at in lowest if left.item(at) < 1]
        tiles = _heat_map(names.columns, words, _runs_across(keys), 1 - left)
    bars = [(_label(words, at), 1 - left.item(at)) for at in listed]
    return CellView(bars, tiles, omits_periods=left.size < len(budget.cells))


def _periods_in_use(keys: list[Scalar], left: NDArray[np.float64], dataset: Dataset) -> list[int]:
    """Periods are declared years ahead. One not yet loaded is shown only if it stands out."""
    through, untouched = date.fromisoformat(dataset.loaded_through), left.max(axis=0)
    return [
        at
        for at, key in enumerate(keys)
        if not (at and isinstance(key, date) and key > through and (left[at] >= untouched).all())
    ]


def _runs_across(keys: list[list[Scalar]]) -> list[int]:
    """Every row gets a label, but few columns can. So the partition column that runs across is
    the longest that is short enough, or whose keys a reader can count off between two labels."""

    def suits(own: list[Scalar]) -> bool:
        numbers = [key for key in own if type(key) is int]
        is_run = bool(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
        return len(own) <= MOST_LABELS_ACROSS or is_run or isinstance(own[0], date)

    suited = (index for index, own in enumerate(keys) if suits(own))
    return sorted(suited, key=lambda index: -len(keys[index]))[:1]


def _heat_map(
    titles: Sequence[str], words: list[list[str]], sideways: list[int], spent: NDArray[np.float64]
) -> HeatMap:
    def axis(indices: list[int], most: int) -> tuple[Axis, range]:
        return _tiled(" / ".join(titles[i] for i in indices), [words[i] for i in indices], most)

    others = [index for index in range(len(words)) if index not in sideways]
    across, column_starts = axis(sideways, _MOST_COLUMNS)
    down, row_starts = axis(others, _MOST_ROWS)
    table = spent.transpose([*others, *sideways]).reshape(-1, column_starts.stop)
    tiles = np.maximum.reduceat(np.maximum.reduceat(table, row_starts), column_starts, axis=1)
    return HeatMap(across, down, tiles.tolist(), is_merged=tiles.size < spent.size)


def _label(words: Sequence[Sequence[str]], position: int) -> str:
    places = np.unravel_index(position, [*map(len, words)])
    return " / ".join(own[int(at)] for own, at in zip(words, places, strict=True))


def _tiled(title: str, words: Sequence[Sequence[str]], most: int) -> tuple[Axis, range]:
    """An axis over every combination of these keys, and the position at which each tile starts."""
    length = math.prod(map(len, words))
    starts = range(0, length, math.ceil(length / most))
    short = [shortened(own, max(_LONGEST_LABEL // len(words), _SHORTEST_PART)) for own in words]
    ends = (sorted({start, min(start + starts.step, length) - 1}) for start in starts)
    spans = [" to ".join(_label(words, end) for end in pair) for pair in ends]
    return Axis(title, [_label(short, start) for start in starts], spans), starts
