"""Chooses a clip from a noisy histogram of the units' norms."""

from typing import NamedTuple

import numpy as np

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.statistics.rounds import (
    EDGES,
    Position,
    Rounds,
    Statistic,
)

_FEW_UNITS = 25  # times `Norms.multiplier`
_HEADROOM = 64  # from a guess at the clip to the ceiling of its histogram
_STANDS_OUT, _LIKELY = 4.6, 1.3  # deviations: for a bin anywhere, and for the next one of a tail


class Norms(NamedTuple):
    """The bins that can be told from noise."""

    tops: Floats
    counts: Floats
    multiplier: float  # the noise on a count, were the whole cost spent on it

    @property
    def units(self) -> float:
        return float(self.counts.sum())

    @property
    def largest(self) -> float:
        return float(self.tops[-1])

    @property
    def total_square(self) -> float:
        return float(self.counts @ self.tops**2) / 2**0.5

    @property
    def tail(self) -> float:
        """How slowly the norms thin out: 0 as fast as a power of 4.6, up to 1 as one of 3.2."""
        if not self._few:
            return 0.0
        # How many pass each top, and the bottom of the first bin.
        passing = np.append(self.units, self._above)[::-1] + self._few / 4
        logs = np.log(np.append(self.tops[0] / 2**0.5, self.tops))[::-1]
        outer, inner = np.interp(np.log(self._few * np.array([1.25, 10])), np.log(passing), logs)
        return float(np.clip((outer - inner - 0.45) / 0.2, 0, 1))

    @property
    def _above(self) -> Floats:
        above: Floats = self.counts[::-1].cumsum()[::-1] - self.counts
        return above

    @property
    def _few(self) -> float:
        """1% of the units at most, and no more of them than noise would soon outweigh."""
        return min(self.units / 100, _FEW_UNITS * self.multiplier)

    @property
    def clip(self) -> float:
        return float(self.tops[np.argmax(self._above <= self._few)])


def measure_norms(
    rounds: Rounds, statistic: Statistic, at: Position, guess: float, cost: int
) -> Norms:
    ceiling = guess * _HEADROOM
    counts, deviation = rounds.norms(statistic, at, ceiling, cost)
    in_threes = np.convolve(counts, np.ones(3), "same") / 3**0.5
    is_likely = counts > _LIKELY * deviation
    certain = np.flatnonzero(is_likely & (np.maximum(counts, in_threes) > _STANDS_OUT * deviation))
    if not len(certain):
        return Norms(np.array([guess]), np.zeros(1), rounds.multiplier(1000))
    first, end = certain[0], certain[-1] + 1
    while end < len(counts) and is_likely[end]:
        end += 1
    tops = ceiling * EDGES[first:end] * 2**0.5
    return Norms(tops, np.maximum(counts[first:end], 0), rounds.multiplier(1000))
