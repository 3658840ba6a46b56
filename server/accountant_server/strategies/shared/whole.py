"""Whole counts, none negative, in tables that agree. All of it is post-processing."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import reduce

import numpy as np
from scipy.fft import dctn, idctn

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.shared.residuals import size
from accountant_server.strategies.shared.views import Axes

_MOST_JOINT_CELLS = 250_000
_SWEEPS, _ROUNDS = 50, 300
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
    return np.asarray(table).sum(tuple(at for at, axis in enumerate(axes) if axis not in kept))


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
    whole = _rounded(_nearest_joint(shaped), [table.shape for table in shaped])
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
    step = curvature[curvature > 0].min() * 2
    nearest = np.maximum(idctn(wanted / np.maximum(curvature, step / 2), norm="ortho"), 0)
    pressure = np.zeros(wanted.shape)
    for _ in range(_ROUNDS):
        pulled = wanted + step * dctn(nearest - pressure, norm="ortho")
        free = idctn(pulled / (curvature + step), norm="ortho")
        before, nearest = nearest, np.maximum(free + pressure, 0)
        pressure += free - nearest
        if abs(free - nearest).sum() + abs(before - nearest).sum() < 0.05:
            break
    joint: Floats = nearest
    return joint


def _rounded(joint: Floats, shapes: Sequence[tuple[int, ...]]) -> Floats:
    """Each cell in turn goes up or down, whichever leaves the tables' sums nearer."""
    remainders, whole = np.modf(joint.ravel())
    starts = np.cumsum([0, *map(math.prod, shapes)])
    errors, cells = np.zeros(starts[-1]), np.flatnonzero(remainders)
    for chunk in np.split(cells, range(_CHUNK, len(cells), _CHUNK)):
        places = np.unravel_index(chunk, joint.shape)
        sums = [np.ravel_multi_index(places, shape, mode="clip") for shape in shapes]
        for cell, own in zip(chunk, np.transpose(sums) + starts[:-1], strict=True):
            goes_up = errors[own].sum() < (remainders[cell] - 0.5) * len(own)
            whole[cell] += goes_up
            errors[own] += goes_up - remainders[cell]
    return whole.reshape(joint.shape)
