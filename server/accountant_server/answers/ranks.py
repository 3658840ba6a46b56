"""Quantiles from probes: noisy counts of how many more rows lie below a value than should."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from accountant_server.answers.estimates import Interval, Totals
from accountant_server.kernel.noise.sampler import Floats

_MOST_BINS, FEWEST_BINS, _MOST_SUMS = 8192, 256, 2**20
_FINEST = 2.0**-30  # of the range: nearer to the origin than this, bins are of one width
_LONGEST_RUN = 16  # of neighbouring probes that are pooled
# Widens each test, since an end of the interval takes the boldest of many.
_MANY_LOOKS = 1.3


@dataclass(frozen=True)
class Grid:
    """Half of the bins are of equal width, and half grow with the distance from zero.

    So a range that is far too wide still resolves the values to a fraction of a percent.
    """

    low: float
    high: float
    is_whole: bool
    groups: int

    @cached_property
    def _most(self) -> int:
        return min(max(_MOST_SUMS // max(self.groups, 1), FEWEST_BINS), _MOST_BINS)

    @property
    def is_exact(self) -> bool:
        """Each integer has a bin."""
        return self.is_whole and self.high - self.low < self._most

    @property
    def bins(self) -> int:
        return int(self.high - self.low) + 1 if self.is_exact else self._most

    @cached_property
    def warp(self) -> tuple[float, float, float, float, float]:
        """With d = (x − origin) / unit, a bin is ⌊start + linear·d + curved·sign(d)·ln(1+|d|)⌋."""
        origin, unit = min(max(self.low, 0.0), self.high), (self.high - self.low) * _FINEST
        below, above = (origin - self.low) / unit, (self.high - origin) / unit
        half = self.bins / 2 * (1 - 1e-9)
        linear, curved = half * _FINEST, half / (math.log1p(below) + math.log1p(above))
        return origin, unit, linear * below + curved * math.log1p(below), linear, curved

    @cached_property
    def edges(self) -> Floats:
        """The least value of each bin, and then the end of the last."""
        if self.is_exact:
            return self.low + np.arange(self.bins + 1.0)
        origin, unit, start, linear, curved = self.warp
        logs = np.linspace(-21, 21, 2**15 + 1)
        steps = np.sign(logs) * np.expm1(abs(logs))
        found = np.interp(np.arange(self.bins + 1), start + linear * steps + curved * logs, steps)
        edges: Floats = np.clip(origin + unit * found, self.low, self.high)
        edges[[0, -1]] = self.low, self.high + self.is_whole
        return np.ceil(edges) if self.is_whole else edges


def belief(grid: Grid, probes: Floats) -> Floats:
    """For each group, the chance that its quantile lies in each bin or an earlier one.

    A probe is (edge, excess, deviation). It weighs the bins on each side of its edge by the chance
    that the true excess has that sign (probabilistic bisection, after Horstein 1963).
    """
    edges, excess, deviations = np.moveaxis(probes, 2, 0)
    scores = np.clip(excess / deviations, -8, 8)
    steps = np.zeros((len(probes), grid.bins + 1))
    at = np.arange(len(probes))[:, None], edges.astype(int)
    np.add.at(steps, at, log_ndtr(-scores) - log_ndtr(scores))
    logs = steps[:, :-1].cumsum(axis=1)
    logs[:, np.diff(grid.edges) <= 0] = -np.inf  # no integer lies there
    chances: Floats = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    return chances / chances[:, -1:]


@dataclass(frozen=True)
class Bisected:
    measurement: int
    fraction: float
    low: float
    high: float
    is_whole: bool

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        values = totals.values[self.measurement]
        probes = values.reshape(len(values), values.shape[1] // 3, 3)
        grid = grid_of(self.low, self.high, self.is_whole, len(probes))
        at = np.count_nonzero(belief(grid, probes) < 0.5, axis=1)
        value = grid.edges[at] + (np.diff(grid.edges)[at] - self.is_whole) / 2
        first, last = self._edges_around(probes, totals, confidence, grid.bins)
        low, high = grid.edges[first], grid.edges[last] - self.is_whole
        return Interval(value, np.minimum(low, value), np.maximum(high, value))

    def _edges_around(
        self, probes: Floats, totals: Totals, confidence: float, bins: int
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The excess rises with the edge, so a run of probes whose mean is clearly negative shows
        that the quantile lies above the first of them."""
        order = np.argsort(probes[:, :, :1], axis=1, kind="stable")
        edges, excess, deviations = np.moveaxis(np.take_along_axis(probes, order, axis=1), 2, 0)
        weights = deviations**-2
        sums = np.pad(np.cumsum([weights, weights * excess], axis=2), ((0, 0), (0, 0), (1, 0)))
        lost = np.reshape(totals.lost_rows, (-1, 1))
        # Interpolation reaches up to one row to either side of the rank.
        rise, fall = (1 + lost * max(part, 1e-9) for part in (1 - self.fraction, self.fraction))
        first, last = np.zeros(len(probes)), np.full(len(probes), bins)
        for run in range(1, min(edges.shape[1], _LONGEST_RUN) + 1):
            weight, total = sums[:, :, run:] - sums[:, :, :-run]
            mean = total / weight
            noise = _MANY_LOOKS * totals.deviations_for(confidence) / weight**0.5
            starts, ends = edges[:, : mean.shape[1]], edges[:, run - 1 :]
            first = np.maximum(first, np.where(mean + noise + rise < 0, starts, 0).max(axis=1))
            last = np.minimum(last, np.where(mean - noise - fall > 0, ends, bins).min(axis=1))
        return first.astype(int), last.astype(int)


grid_of = lru_cache(maxsize=64)(Grid)
