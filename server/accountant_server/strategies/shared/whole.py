"""Whole counts, none negative, in tables that agree. All of it is post-processing."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn, idctn

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.shared.residuals import size
from accountant_server.strategies.shared.views import Axes

_MOST_JOINT_CELLS = 250_000
_SWEEPS, _ROUNDS, _MOVING_ROUNDS = 50, 200, 10
_OVERSHOOT = 1.8  # of each step, which about halves their number
_LARGEST_TOTAL = 2.0**50
_CHUNK = 4096


def _margins(tables: Collection[Axes]) -> dict[Axes, list[Axes]] | None:
    """For each table and each overlap of tables, smallest first, the largest overlaps within it.

    None where two of those share an axis: no table of whole counts need then exist under them.
    """
    found = {frozenset[object]()}
    for axes in tables:
        found |= {frozenset(axes), *(other.intersection(axes) for other in found)}
    joint, margins = _joint(tables), {}
    named = {own: tuple(axis for axis in joint if axis in own) for own in found}
    for own in sorted(found, key=lambda own: (len(own), [axis.name for axis in named[own]])):
        within = [other for other in found if other < own]
        largest = [one for one in within if not any(one < other for other in within)]
        if sum(map(len, largest)) > len(frozenset().union(*largest)):
            return None
        margins[named[own]] = sorted(map(named.__getitem__, largest), key=_names)
    return margins


def _names(axes: Axes) -> list[str]:
    return [axis.name for axis in axes]


def _joint(tables: Collection[Axes]) -> Axes:
    return tuple(sorted({axis for axes in tables for axis in axes}, key=lambda axis: axis.name))


def require_roundable(tables: Collection[Axes]) -> None:
    if (cells := size(_joint(tables))) > _MOST_JOINT_CELLS and _margins(set(tables)) is None:
        raise InvalidRequest(
            "Tables that overlap in two keys or more get whole counts from the table of all their"
            f" keys, which has {cells:,} groups here, and {_MOST_JOINT_CELLS:,} is the limit."
            " Ask for fewer tables together, or without whole_counts."
        )


def whole_tables(tables: Mapping[Axes, Floats], scale: int) -> dict[Axes, Floats]:
    """The tables agree already. Each has a first dimension for blocks, which are rounded apart."""
    margins, blocks = _margins(tables), []
    most = _LARGEST_TOTAL / max(map(size, tables))
    for block in zip(*tables.values(), strict=True):
        counts = {
            a: np.clip(own / scale, -most, most) for a, own in zip(tables, block, strict=True)
        }
        blocks.append(_from_the_top(counts, margins) if margins else _from_the_joint(counts))
    return {axes: np.array([block[axes] for block in blocks]) for axes in tables}


def _summed(table: Floats, axes: Axes, kept: Axes) -> Floats:
    dropped = tuple(at for at, axis in enumerate(axes) if axis not in kept)
    return np.asarray(np.sum(table, dropped), np.float64)


def _from_the_top(
    tables: Mapping[Axes, Floats], margins: Mapping[Axes, Sequence[Axes]]
) -> dict[Axes, Floats]:
    """Each table is fitted under margins that are settled, so totals keep their own small error."""
    whole: dict[Axes, Floats] = {}
    for axes, own in margins.items():
        source = next(other for other in tables if set(axes) <= set(other))
        table = _summed(tables[source], source, axes)
        if not axes:
            whole[axes] = np.maximum(np.rint(table), 0)
            continue
        order = [axes.index(axis) for margin in own for axis in margin]
        order += [at for at in range(len(axes)) if at not in order]
        moved = table.transpose(order)
        fitted = _fit(moved.reshape(*map(size, own), -1), [whole[each].ravel() for each in own])
        whole[axes] = fitted.reshape(moved.shape).transpose(np.argsort(order))
    return whole


def _slices(table: Floats, axis: int) -> Floats:
    return np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)


def _along(values: Floats, table: Floats, axis: int) -> Floats:
    return values.reshape(-1, *[1] * (table.ndim - 1 - axis))


def _fit(table: Floats, margins: Sequence[Floats]) -> Floats:
    """Near the table, with those sums along all but its last dimension."""
    for _ in range(_SWEEPS):  # ascent in the dual: each step projects slices onto their simplexes
        moved = 0.0
        for axis, sums in enumerate(margins):
            falling = -np.sort(-_slices(table, axis))
            counts = np.arange(1, falling.shape[1] + 1)
            lowering = ((falling.cumsum(axis=1) - sums[:, None]) / counts).max(axis=1)
            table, moved = table - _along(lowering, table, axis), max(moved, abs(lowering).max())
        if moved < 1e-3:
            break
    table = np.maximum(table, 0)
    for axis, sums in enumerate(margins):
        excess = np.maximum(_slices(table, axis).sum(axis=1), np.maximum(sums, 1e-9))
        table = table * _along(sums / excess, table, axis)
    remainders, whole = np.modf(table)
    missing = [(sums - _slices(whole, a).sum(axis=1)).tolist() for a, sums in enumerate(margins)]
    largest = np.argsort(-remainders, axis=None, kind="stable")[: np.count_nonzero(remainders)]
    for cell in np.transpose(np.unravel_index(largest, table.shape)).tolist():
        _add(whole, cell, missing, 1)
    while max(missing[0]) > 0:  # all margins miss the same total, so this ends
        cell = [own.index(max(own)) for own in missing]
        _add(whole, [*cell, int(table[tuple(cell)].argmax())], missing, math.inf)
    return whole


def _add(whole: Floats, cell: Sequence[int], missing: Sequence[list[float]], most: float) -> None:
    if amount := min(most, *(own[at] for own, at in zip(missing, cell, strict=False))):
        whole[tuple(cell)] += amount
        for own, at in zip(missing, cell, strict=False):
            own[at] -= amount


def _from_the_joint(tables: Mapping[Axes, Floats]) -> dict[Axes, Floats]:
    joint = _joint(tables)
    shaped = [
        table.reshape([len(axis) if axis in axes else 1 for axis in joint])
        for axes, table in tables.items()
    ]
    whole = _Rounding(_nearest_joint(shaped), [table.shape for table in shaped]).whole
    return {axes: _summed(whole, joint, axes) for axes in tables}


def _nearest_joint(tables: Sequence[Floats]) -> Floats:
    """Least squares over the tables, with no negative cell, by ADMM (Boyd et al. 2011).

    The true tables are among those searched, so this takes the tables no further from them. The
    cosine transform parts each axis's total from the rest, which makes each step a division.
    """
    wanted = dctn(reduce(np.add, tables), norm="ortho")
    curvature = np.zeros(wanted.shape)
    for table in tables:
        curvature[tuple(map(slice, table.shape))] += curvature.size / table.size
    step = curvature[curvature > 0].min() * 3
    nearest, pressure = np.zeros(wanted.shape), np.zeros(wanted.shape)
    for _ in range(_ROUNDS):
        pulled = wanted + step * dctn(nearest - pressure, norm="ortho")
        free = idctn(pulled / (curvature + step), norm="ortho")
        free = nearest + _OVERSHOOT * (free - nearest)
        before, nearest = nearest, np.maximum(free + pressure, 0)
        pressure += free - nearest
        if abs(free - nearest).sum() + abs(before - nearest).sum() < 0.05:
            break
    joint: Floats = nearest
    return joint


class _Rounding:
    """A joint table made whole, with the sums of some tables kept near what they were."""

    def __init__(self, joint: Floats, shapes: Sequence[tuple[int, ...]]) -> None:
        self._shapes, self._starts = shapes, np.cumsum([0, *map(math.prod, shapes)])
        self._errors = np.zeros(self._starts[-1])  # of every table's sums, end to end
        remainders, self.whole = np.modf(joint)
        cells = np.flatnonzero(remainders)
        for cell, own in zip(cells, self._sums_of(cells), strict=True):
            part = remainders.flat[cell]
            goes_up = self._errors[own].sum() < (part - 0.5) * len(own)
            self.whole.flat[cell] += goes_up
            self._errors[own] += goes_up - part
        for _ in range(_MOVING_ROUNDS):
            if not sum(map(self._move_along, range(joint.ndim))):
                break

    def _sums_of(self, cells: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
        """For each cell, the place of each sum that it is in."""
        for chunk in np.split(cells, range(_CHUNK, len(cells), _CHUNK)):
            places = np.unravel_index(chunk, self.whole.shape)
            sums = [np.ravel_multi_index(places, shape, mode="clip") for shape in self._shapes]
            yield from np.transpose(sums) + self._starts[:-1]

    def _move_along(self, axis: int) -> int:
        """In each line of cells, moves one count where that lowers the squared error."""
        errors, shape = self._errors, self.whole.shape
        tables = list(map(np.reshape, np.split(errors, self._starts[1:-1]), self._shapes))
        changed = [table for table in tables if table.shape[axis] > 1]
        excess, cells = np.zeros(shape), np.arange(self.whole.size).reshape(shape)
        excess += reduce(np.add, changed)
        giving = np.where(self.whole > 0, excess, -np.inf)
        gains = (giving.max(axis) - excess.min(axis) - len(changed)).ravel()
        lines = np.argsort(-gains, kind="stable")[: min(np.count_nonzero(gains > 0), _CHUNK // 4)]
        sources, targets = (
            np.take_along_axis(cells, picks, axis).ravel()[lines]
            for picks in (giving.argmax(axis, keepdims=True), excess.argmin(axis, keepdims=True))
        )
        moves = zip(sources, targets, self._sums_of(sources), self._sums_of(targets), strict=True)
        made = 0
        for source, target, lowered, raised in moves:
            if errors[lowered].sum() - errors[raised].sum() > len(changed):
                errors[lowered] -= 1
                errors[raised] += 1
                self.whole.flat[[source, target]] += [-1, 1]
                made += 1
        return made
