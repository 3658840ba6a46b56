"""The rows of an answer: its groups and their subtotals, sorted by key."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from accountant_server.kernel.arrays import Values
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.sums import Keys
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.evaluation import column_of
from accountant_server.sql.expression import Expression, grouping_of


class Layout:
    """With declared keys it takes room for its rows only, however many their product has."""

    def __init__(self, plan: Aggregation, selected: Keys | None) -> None:
        if selected:  # they may be stored ones, selected for a narrower answer
            plan.check_selected(len(selected[0]))
        lists = selected or [key.values or () for key in plan.keys]
        keys = [column_of(v, k.expression.type) for v, k in zip(lists, plan.keys, strict=True)]
        self.groups = len(keys[0]) if selected else plan.groups
        self.given: dict[Expression, Values] = {}  # each key, and whether it is rolled up
        self.columns: dict[Expression, Any] = {}  # a cache of outputs that hold no noise
        self.members: Any = 1.0  # how many groups each row adds up
        self._shape, self._sets = plan.shape, plan.presentation.grouping_sets
        self._sums: Any = None
        self._sorting: Any = slice(None)

        places = plan.presentation.keys
        order = list(places.values())
        in_order = order == sorted(order) and self._sets == (frozenset(order),)
        arrange = self._of_selected if selected else self._of_declared
        self.rows, picks = arrange(keys, order, in_order)
        for (leaf, place), pick in zip(places.items(), picks, strict=True):
            self.given[leaf] = keys[place].take(pa.array(pick, mask=pick < 0))
            self.given[grouping_of(leaf)] = pa.array((pick < 0).astype(np.int64))
        self._is_selected = bool(selected)

    @classmethod
    def of(cls, plan: Aggregation) -> "Layout":
        """For declared keys."""
        if cls not in plan.derived:
            plan.derived[cls] = cls(plan, None)
        layout: Layout = plan.derived[cls]
        return layout

    def _of_declared(self, keys: list[Values], order: list[int], in_order: bool) -> tuple[int, Any]:
        """How many rows, and for each key the place of each row's value, or −1 if rolled up."""
        tables = []
        for kept in self._sets:
            shape = [size if place in kept else 1 for place, size in enumerate(self._shape)]
            table = np.indices(shape, np.int32).reshape(len(shape), math.prod(shape))
            table[[place for place in order if place not in kept]] = -1
            tables.append(table[order])
        picks = np.concatenate(tables, axis=1)
        if not in_order:  # unsigned, so that a subtotal follows its groups
            self._sorting = np.lexsort(picks[::-1].astype(np.uint32))
            self.members = self.arrange([np.full(n := t.shape[1], self.groups / n) for t in tables])
        return picks.shape[1], picks[:, self._sorting]

    def _of_selected(self, keys: list[Values], order: list[int], in_order: bool) -> tuple[int, Any]:
        """Lists every group under every set, sorts them, and merges those that make one row."""
        if in_order:
            return self.groups, [np.arange(self.groups)] * len(order)
        rolled = np.array([[place not in kept for kept in self._sets] for place in order], bool)
        ranks = np.array([pc.rank(keys[place], tiebreaker="dense") for place in order], np.int32)
        # A subtotal follows its groups, the NULL group included.
        codes = np.where(rolled[:, :, None], self.groups + 1, ranks[:, None, :])
        codes = codes.reshape(len(order), rolled.shape[1] * self.groups)
        sorting = np.lexsort(codes[::-1])
        starts = np.flatnonzero(np.diff(codes[:, sorting], prepend=0).any(axis=0))
        bounds = np.append(starts, len(sorting))
        self.members = np.diff(bounds).astype(float)
        entries = (np.ones(len(sorting)), sorting % max(self.groups, 1), bounds)
        self._sums = csr_array(entries, shape=(len(starts), self.groups))
        sets_at, groups_at = np.divmod(sorting[starts], max(self.groups, 1))
        return len(starts), np.where(rolled[:, sets_at], -1, groups_at)

    def arrange(self, tables: Sequence[Floats]) -> Floats:
        """From the rows of each grouping set, in the order of its keys' product."""
        rows: Floats = np.concatenate(tables)[self._sorting]
        return rows

    def add_up(self, by_group: Floats) -> Floats:
        if self._is_selected:
            return by_group if self._sums is None else self._sums @ by_group
        if isinstance(self._sorting, slice):
            return by_group
        width = by_group.shape[1:]
        whole, places = by_group.reshape(*self._shape, *width), set(range(len(self._shape)))
        return self.arrange([whole.sum(tuple(places - s)).reshape(-1, *width) for s in self._sets])


def whole_counts(counts: Floats) -> Floats:
    """The nearest counts that are not negative and have the same total, made whole.

    Flooring each at zero would inflate the total. This projects onto the simplex (Duchi et al.
    2008), and then gives the units lost in rounding down to the largest remainders.
    """
    counts = np.clip(counts, -(most := 2.0**52 / max(len(counts), 1)), most)
    total = np.rint(counts.sum())
    if total <= 0:
        return np.zeros_like(counts)
    falling = np.sort(counts)[::-1]
    lowering = ((falling.cumsum() - total) / np.arange(1, len(counts) + 1)).max()
    remainders, wholes = np.modf(np.maximum(counts - lowering, 0))
    wholes[np.argsort(-remainders, kind="stable")[: max(int(total - wholes.sum()), 0)]] += 1
    result: Floats = wholes
    return result
