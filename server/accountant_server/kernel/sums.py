"""Exact sums: from an engine's rows to arrays over the groups. They never leave a purse."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from accountant_server.kernel.check import Checked
from accountant_server.kernel.plan import Constant

Keys = tuple[Sequence[Constant], ...]  # a column for each of a plan's keys
Integers = NDArray[Any]  # int64, or Python ints where that is too narrow
Columns = Sequence[Sequence[Any]]


class Reader(Protocol):
    """Some tables, open for one request, in one snapshot and under one time limit."""

    def read(self, checked: Checked) -> Iterator[Columns]:
        """Runs the statement of `compile_plan`, and gives its rows in batches, column by column."""


class Batch(NamedTuple):
    """Some of the groups that have rows, in any order, each in one batch only."""

    keys: Keys
    bins: NDArray[np.int64]
    sums: Integers  # a row for each group and bin, with every tally's columns


def read_batches(reader: Reader, checked: Checked) -> Iterator[Batch]:
    keys, binned = len(checked.plan.keys), checked.plan.bins is not None
    for columns in reader.read(checked):
        sums = _exact(columns[keys + binned :])
        bins = [-1 if at is None else at for at in columns[keys]] if binned else [0] * len(sums)
        yield Batch(tuple(columns[:keys]), np.array(bins, np.int64), sums)


def _exact(columns: Columns) -> Integers:
    """A wide sum comes as an int or a Decimal, and must not pass through a float."""
    if any(isinstance(column[0], float) for column in columns if len(column)):
        raise TypeError("a sum has passed through a float")
    try:
        return np.array(columns, np.int64).T
    except OverflowError:
        return np.array([list(map(int, column)) for column in columns], object).T


def gather(checked: Checked, batches: Iterable[Batch], groups: Keys | None) -> list[Integers]:
    """Each tally's sums, a row for each listed group, or else for each of `groups`.

    Any other group or bin is left out, which can only shorten what a unit adds.
    """
    plan = checked.plan
    bins = plan.bins[1] if plan.bins else 1
    widths = list(map(checked.width, plan.tallies))
    if groups is None:
        lists = [_places(values) for values in plan.listed or ()]
        count = math.prod(map(len, lists))
    else:
        lists, count = [_places(zip(*groups, strict=True))], len(groups[0])
    totals = np.zeros((count, bins, sum(widths)), np.int64)
    for batch in batches:
        columns: Iterable[Iterable[Any]] = batch.keys
        if groups is not None:
            columns = [zip(*batch.keys, strict=True)]
        places, known = (
            np.zeros(len(batch.sums), np.int64),
            (batch.bins >= 0) & (batch.bins < bins) & batch.sums.any(axis=1).astype(bool),
        )
        for listed, column in zip(lists, columns, strict=True):
            found = np.fromiter(map(listed.get, column, repeat(-1)), np.int64, len(places))
            places, known = places * len(listed) + found, known & (found >= 0)
        totals = totals if batch.sums.dtype == np.int64 else totals.astype(object)
        totals[places[known], batch.bins[known]] = batch.sums[known]
    parts = np.split(totals, np.cumsum(widths)[:-1], axis=2)
    return [part.reshape(count, bins * width) for part, width in zip(parts, widths, strict=True)]


def _places(values: Iterable[Any]) -> Mapping[Any, int]:
    return {value: place for place, value in enumerate(values)}
