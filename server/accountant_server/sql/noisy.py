"""From an engine's exact sums to noisy ones. Nothing exact leaves `add_noise`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accountant_server.kernel.accounting.pricing import Quote
from accountant_server.kernel.noise.sampler import Floats, Sampler
from accountant_server.kernel.noise.selection import key_threshold
from accountant_server.sql.evaluation import column_of, sort_order
from accountant_server.sql.expression import Constant
from accountant_server.sql.plan import Key, Measurement, Plan

Keys = tuple[Sequence[Constant], ...]  # a column for each of the plan's keys
Integers = NDArray[Any]  # int64, or Python ints where that is too narrow


@dataclass(frozen=True, slots=True)
class Sums:
    """Some of the groups that have rows, in any order, each in one batch only.

    The batches that hold the selection come before those that hold a tree.
    """

    keys: Keys
    values: Mapping[int, Integers]  # by measurement: a row a group, and a column a term
    leaves: NDArray[np.int64] | None = None  # for a tree, which has a row for each group and leaf


@dataclass
class Noisy:
    values: tuple[Floats | None, ...]  # by measurement: `width` numbers a group, in one dimension
    keys: Keys | None = None  # those that were selected, sorted


def add_noise(plan: Plan, batches: Iterable[Sums], quote: Quote, sampler: Sampler) -> Noisy:
    drawn = {index: noise for index, noise in enumerate(quote.noises) if noise}
    keys, values = None, {}
    if plan.selects_keys:
        keys, values[0], batches = _select(plan, batches, quote, sampler)
        del drawn[0]
    exact = gather(plan, batches, list(drawn), keys)
    draws = list(zip(exact, drawn.values(), strict=True))
    values.update(zip(drawn, sampler.add_noise_to_each(draws), strict=True))
    return Noisy(tuple(map(values.get, range(len(plan.measurements)))), keys)


def threshold(plan: Plan, quote: Quote) -> float | None:
    """What a key's noisy selection count must pass, where this quote draws one."""
    noise = quote.noises[0]
    if not plan.selects_keys or noise is None:
        return None
    sensitivity = plan.measurements[0].sensitivity
    return key_threshold(noise, sensitivity, quote.selection_delta, plan.limits.groups)


def gather(
    plan: Plan, batches: Iterable[Sums], wanted: Sequence[int], keys: Keys | None
) -> list[Integers]:
    """The exact vector of each wanted measurement, over the declared groups or else over `keys`.

    Other groups are left out, which can only shorten what a unit adds.
    """
    selected = None if keys is None else {key: i for i, key in enumerate(zip(*keys, strict=True))}
    groups = plan.groups if selected is None else len(selected)
    totals = {}
    for index in wanted:
        measurement = plan.measurements[index]
        width = measurement.tree.leaves if measurement.tree else measurement.width
        totals[index] = np.zeros((groups + 1, width), np.int64)  # the last row takes the others
    for batch in batches:
        places = _places(plan, batch.keys, selected)
        for index, values in batch.values.items():
            if index not in totals:
                continue
            if values.dtype != np.int64:
                totals[index] = totals[index].astype(object)
            if batch.leaves is None:
                totals[index][places] = values
            else:
                totals[index][places, batch.leaves] = values[:, 0]
    return [_vector(plan.measurements[index], totals[index][:-1]) for index in wanted]


def _places(plan: Plan, keys: Keys, selected: Mapping[Any, int] | None) -> Any:
    """Each group's row, or −1."""
    if selected is not None:
        return _look_up(selected, zip(*keys, strict=True))
    if not keys:
        return np.zeros(1, np.int64)
    places = _positions(plan.keys[0], keys[0])
    for key, column in zip(plan.keys[1:], keys[1:], strict=True):
        positions = _positions(key, column)
        known = (places >= 0) & (positions >= 0)
        places = np.where(known, places * len(key.values or ()) + positions, -1)
    return places


def _positions(key: Key, column: Sequence[Constant]) -> NDArray[np.int64]:
    if key.run is None or None in column:
        return _look_up(key.positions, column)
    # A look-up among a million keys misses the processor's cache.
    numbers = np.array(column, np.int64)
    return np.where((numbers >= key.run[0]) & (numbers <= key.run[-1]), numbers - key.run[0], -1)


def _look_up(positions: Mapping[Any, int], keys: Iterable[Any]) -> NDArray[np.int64]:
    return np.fromiter(map(positions.get, keys, repeat(-1)), np.int64)


def _vector(measurement: Measurement, totals: Integers) -> Integers:
    if tree := measurement.tree:
        if totals.max(initial=0) >= 2**63 // tree.leaves:
            totals = totals.astype(object)
        levels = [totals]
        for level in range(tree.levels - 1, 0, -1):
            shape = (len(totals), tree.branching**level, tree.branching)
            levels.append(levels[-1].reshape(shape).sum(axis=2))
        totals = np.hstack(levels)
    return totals.ravel()


def _select(
    plan: Plan, batches: Iterable[Sums], quote: Quote, sampler: Sampler
) -> tuple[Keys, Floats, Iterable[Sums]]:
    """The keys that pass, their noisy counts, and sums that include theirs.

    Only what passes is kept, so neither memory nor the refusal depends on the true number of keys.
    """
    noise, least = quote.noises[0], threshold(plan, quote)
    if noise is None or least is None:
        raise ValueError("private keys must be selected by every draw")
    remaining = iter(batches)
    kept: list[Sums] = []
    passed: list[tuple[Constant, ...]] = []
    counts = [np.empty(0)]
    keys: Keys
    for batch in remaining:
        if batch.leaves is not None:
            kept.append(batch)
            break
        noisy = sampler.add_noise(batch.values[0].ravel(), noise)
        passes = noisy >= least
        if not passes.any():
            continue
        keys = tuple(list(compress(column, passes.tolist())) for column in batch.keys)
        kept.append(Sums(keys, {index: sums[passes] for index, sums in batch.values.items()}))
        passed.extend(zip(*keys, strict=True))
        counts.append(noisy[passes])
        plan.check_selected(len(passed))
    keys, order = _sorted(plan, passed)
    return keys, np.concatenate(counts)[order], chain(kept, remaining)


def _sorted(plan: Plan, groups: list[tuple[Constant, ...]]) -> tuple[Keys, NDArray[np.int64]]:
    """An engine's order, and the sign that it gives a zero, would tell of the rows."""
    columns = [
        column_of([group[index] for group in groups], key.expression.type)
        for index, key in enumerate(plan.keys)
    ]
    order = sort_order([(column, False, False) for column in columns])
    return tuple(column.take(order).to_pylist() for column in columns), order
