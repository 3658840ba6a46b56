"""Quantiles from a noisy tree of counts."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array, kron, vstack

from accountant_server.answers.estimates import Interval, Totals
from accountant_server.kernel.noise.sampler import Floats


@dataclass(frozen=True)
class Tree:
    """Counts of rows in each leaf, then in each run of `branching` leaves, and so on upward."""

    branching: int
    levels: int

    @property
    def leaves(self) -> int:
        return int(self.branching**self.levels)

    @property
    def nodes(self) -> int:
        return sum(self.branching**level for level in range(1, self.levels + 1))

    @functools.cache  # noqa: B019 - there are few kinds of tree
    def matrix(self) -> csr_array:
        """From the leaves to all nodes."""
        runs = (self.branching**level for level in range(self.levels))
        blocks = [kron(eye_array(self.leaves // run), np.ones((1, run))) for run in runs]
        return csr_array(vstack(blocks), dtype=np.int64)


@dataclass(frozen=True)
class Quantile:
    measurement: int
    scale: int
    tree: Tree
    fraction: float
    low: float
    high: float
    leaf_width: float
    exact: bool  # each leaf holds one integer

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        """The interval holds each edge at which the rank could be that of the quantile."""
        below = self._rows_below_each_edge(totals.values[self.measurement] / self.scale)
        rank = self.fraction * np.maximum(below[:, -1:] - 1, 0)
        # Sorting makes the noisy counts monotone, and never takes them further from the true ones.
        rising, lower = np.sort(below, axis=1), np.floor(rank)
        first, second = self._value_at(rising, lower), self._value_at(rising, lower + 1)
        value = first + (second - first) * (rank - lower)[:, 0]

        variance = np.multiply.outer(totals.spread(self.measurement), self._variance_at_each_edge())
        deviation = totals.noises[self.measurement].standard_deviation / self.scale
        # Interpolation reaches up to one row to either side of the rank.
        slack = totals.deviations_for(confidence) * deviation * np.sqrt(variance) + 1
        slack = slack + np.reshape(totals.lost_rows, (-1, 1)) * max(
            self.fraction, 1 - self.fraction
        )
        excess = below - self.fraction * below[:, -1:]
        first_edge = np.argmax(excess >= -slack, axis=1) - 1
        last_edge = self.tree.leaves + 1 - np.argmax(excess[:, ::-1] <= slack[..., ::-1], axis=1)
        low = self.low + first_edge * self.leaf_width
        high = self.low + (last_edge - self.exact) * self.leaf_width
        ends = (value, np.minimum(low, value), np.maximum(high, value))
        return Interval(*np.clip(ends, self.low, self.high))

    def _rows_below_each_edge(self, nodes: Floats) -> Floats:
        """The least-squares fit of the leaves to all levels (Hay et al. 2010), as running sums.

        With P_l the mean over runs of b^l leaves, AᵀA is 1 + b + … + b^l on the range of
        P_l − P_(l+1), which inverts it.
        """
        tree, start = self.tree, 0
        evidence = np.zeros((len(nodes), tree.leaves))
        for level in range(tree.levels):
            width = tree.branching ** (tree.levels - level)
            evidence += nodes[:, start : start + width].repeat(tree.leaves // width, axis=1)
            start += width
        leaves = np.zeros_like(evidence)
        for run, factor in self._projections():
            means = evidence.reshape(len(nodes), tree.leaves // run, run).mean(axis=2)
            leaves += (factor * means).repeat(run, axis=1)
        return np.pad(leaves.cumsum(axis=1), ((0, 0), (1, 0)))

    def _projections(self) -> list[tuple[int, float]]:
        """(AᵀA)⁻¹ as a sum of multiples of P_l, each named by the length of its runs."""
        runs = self.tree.branching ** np.arange(self.tree.levels)
        return list(zip(runs.tolist(), np.diff(1 / runs.cumsum(), prepend=0), strict=True))

    def _variance_at_each_edge(self) -> Floats:
        """Of (rows below the edge) − fraction × (all rows), for noise of variance 1."""
        edges, fraction = np.arange(self.tree.leaves + 1), self.fraction
        variance = np.zeros(len(edges))
        for run, factor in self._projections():
            part = edges % run
            whole = (edges - part) * (1 - 2 * fraction) + self.tree.leaves * fraction**2
            variance += factor * (whole + part * (part / run - 2 * fraction))
        return np.maximum(variance, 0)

    def _value_at(self, rising: Floats, rank: Floats) -> Floats:
        """The value of the row with that rank, counting from 0."""
        leaf = (rising[:, 1:-1] < rank + 0.5).sum(axis=1, keepdims=True)
        start, end = (np.take_along_axis(rising, leaf + step, axis=1) for step in (0, 1))
        within = np.clip((rank + 0.5 - start) / np.maximum(end - start, 1e-9), 0, 1)
        position: Floats = leaf + (0.0 if self.exact else within)
        return self.low + self.leaf_width * position[:, 0]
