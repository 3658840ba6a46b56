"""The rows of an answer: its groups and their subtotals, sorted by key."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from accountant_server.kernel.arrays import Values
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.sums import Keys
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.evaluation import column_of, product
from accountant_server.sql.expression import Expression, grouping_of


class Layout:
    def __init__(self, plan: Aggregation, selected: Keys | None) -> None:
        if selected:  # they may be stored ones, selected for a narrower answer
            plan.check_selected(len(selected[0]))
        lists = selected or [key.values or () for key in plan.keys]
        keys = [column_of(v, k.expression.type) for v, k in zip(lists, plan.keys, strict=True)]
        keys = keys if selected else product(keys)
        self.groups = len(keys[0]) if keys else 1
        self.given: dict[Expression, Values] = {}  # each key, and whether it is rolled up
        self.columns: dict[Expression, Any] = {}  # a cache of outputs that hold no noise
        self.members: Any = 1.0  # how many groups each row adds up
        self.rows = self.groups
        self._sums: Any = None

        places, sets = plan.presentation.keys, plan.presentation.grouping_sets
        order = list(places.values())
        in_order = order == sorted(order) and sets == (frozenset(order),)
        rolled = np.array([[place not in kept for kept in sets] for place in order], bool)
        firsts = np.arange(self.groups) if in_order else self._arrange(keys, order, rolled)
        sets_at, groups_at = np.divmod(firsts, max(self.groups, 1))
        for (leaf, place), flags in zip(places.items(), rolled, strict=True):
            self.given[leaf] = keys[place].take(pa.array(groups_at, mask=flags[sets_at]))
            self.given[grouping_of(leaf)] = pa.array(flags[sets_at].astype(np.int64))

    def _arrange(self, keys: list[Values], order: list[int], rolled: Any) -> Any:
        """Lists every group under every set, sorts them, and merges those that make one row."""
        ranks = np.array([pc.rank(keys[place], tiebreaker="dense") for place in order], np.int32)
        # A subtotal follows its groups, the NULL group included.
        codes = np.where(rolled[:, :, None], self.groups + 1, ranks[:, None, :])
        codes = codes.reshape(len(order), rolled.shape[1] * self.groups)
        sorting = np.lexsort(codes[::-1])
        starts = np.flatnonzero(np.diff(codes[:, sorting], prepend=0).any(axis=0))
        bounds = np.append(starts, len(sorting))
        self.rows, self.members = len(starts), np.diff(bounds).astype(float)
        entries = (np.ones(len(sorting)), sorting % max(self.groups, 1), bounds)
        self._sums = csr_array(entries, shape=(self.rows, self.groups))
        return sorting[starts]

    def add_up(self, by_group: Floats) -> Floats:
        return by_group if self._sums is None else self._sums @ by_group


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
