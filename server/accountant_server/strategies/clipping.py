"""Chooses a clip from one noisy histogram of the units' sizes, in bins half an octave wide."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from accountant_server.answers.losses import Clip
from accountant_server.kernel.accounting.pricing import scale_for
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.purse import Purse, Table
from accountant_server.sql.aggregation import MOST_EDGES, Aggregation, Measurement
from accountant_server.sql.expression import TRUE
from accountant_server.sql.grids import NO_BOUND
from accountant_server.strategies.plans import over_all_groups

_FALSE_RUN = 1e-7  # the chance that noise alone makes one run of bins stand out
_FALSE_CEILING = 1e-3
_RUNS = (1, 2, 4, 8)
_FEW = 4  # deviations of a bin: the least count of units that can be told from none
_LEAST_STEP, _MOST_STEP = 1.15, 4.0
_DEVIATIONS_PER_STEP = 3.5  # that an interval allows for the clip's bias
_CLIPS_AN_OCTAVE = 8  # so that a plan that was checked and compiled can serve again
_WORTH_IT = 0.6  # of the ceiling. Above this, the allowance for a bias outweighs the gain


def ceiling_of(measurement: Measurement) -> float:
    return float(measurement.tally.clip ** (1 / measurement.tally.power))


def search_for(query: Aggregation, measurement: Measurement) -> Measurement:
    """Counts units by size. The kernel resolves an L2 size to 2⁻¹⁶ of the greatest edge, and an L1
    size exactly. They are the same without keys, and the L1 size is never the less."""
    tally, ceiling = measurement.tally, ceiling_of(measurement)
    is_open = tally.bound * measurement.step >= NO_BOUND / 2
    power = tally.power if query.keys and not is_open else 1
    depth = 30 if power == 2 else MOST_EDGES - 1 if is_open else 56
    edges = {0, *(int((ceiling * 2 ** (-at / 2)) ** power + 1e-6) for at in range(depth))}
    tally = tally._replace(power=power, clip=max(edges), edges=tuple(sorted(edges)))
    if measurement.kind == "tree":
        return Measurement("count", (TRUE,), tally, "", Fraction(0))
    return replace(measurement, tally=tally)


def find_clip(
    purse: Purse,
    table: Table,
    place: int,
    search: Measurement,
    shape: tuple[int, ...],
    strength: Fraction,
    ceiling: float,
) -> Clip:
    noise = Noise(purse.kind, scale_for(purse.kind, 1.0, strength))
    counts = purse.release(table, place, noise.scale, over_all_groups(shape))[0]
    edges = np.array(search.tally.edges, float) ** (1 / search.tally.power)
    size, step = choose_clip(edges, counts, noise)
    allowance = _DEVIATIONS_PER_STEP * step
    if size < _WORTH_IT * ceiling:
        return Clip(size, size / ceiling, (_FEW + 2) * noise.standard_deviation, 0.0, allowance)
    # An L1 size past the ceiling need not be an L2 size past it, but the warning errs that way.
    is_past = counts[-1] > noise.half_width(1 - 2 * _FALSE_CEILING)
    return Clip(ceiling, 1.0, 0.0, float(counts[-1]) * bool(is_past))


def choose_clip(edges: Floats, counts: Floats, noise: Noise) -> tuple[float, float]:
    """The clip, infinite where nothing stands out, and the step, which is long for a heavy tail.

    The error is least with about as many units above the clip as the noise on a count, which is too
    few to see. So this finds the size above which few lie, and the size above which four times as
    many do, and goes on from the first by the step between the two.
    """
    sums, bar = np.pad(counts.cumsum(), (1, 0)), noise.half_width(1 - 2 * _FALSE_RUN)
    runs = [
        (start, -run)
        for run in _RUNS
        for start in np.flatnonzero(sums[run:] - sums[:-run] > bar * math.sqrt(run))
    ]
    if not runs:
        return math.inf, 1.0
    start, run = max(runs)
    end = min(int(start) - run + 2, len(counts))
    above = sums[end] - sums[: end + 1]

    def size_under(units: float) -> float:
        at = np.flatnonzero(above >= units).max(initial=0)
        if at + 1 == len(edges):
            return math.inf
        ends = above[[at + 1, at]], edges[[at + 1, at]]
        return float(np.interp(units, *ends) if above[at] >= units else edges[1])

    few = _FEW * noise.standard_deviation
    if (outer := size_under(few)) == math.inf:
        return math.inf, 1.0
    step = float(np.clip(outer / max(size_under(4 * few), outer / _MOST_STEP), _LEAST_STEP, None))
    return 2 ** (round(_CLIPS_AN_OCTAVE * math.log2(outer * step)) / _CLIPS_AN_OCTAVE), step


def clipped(measurement: Measurement, clip: Clip) -> Measurement:
    tally = measurement.tally
    if clip.of_ceiling == 1:
        return measurement
    return replace(measurement, tally=tally._replace(clip=max(int(clip.size**tally.power), 1)))
