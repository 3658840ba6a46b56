"""Widens an interval toward what a limit, a bound or a clip has left out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from accountant_server.answers.estimates import Estimate, Interval, Linear, Mean, Totals
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.relation import Rows


class Exposure(NamedTuple):
    """What one estimate reads: a function, and a value whose range is that of one row."""

    function: str
    value: Expression
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Check:
    """A count of units: those with too many rows or groups, or with a row that passes `test`."""

    code: str
    counts: Literal["rows", "groups", "joined", "cut", "values"]
    name: str  # among the checks of the same rows and groups
    text: str  # completes "About 1,200 units …"
    # By estimate, the sides on which its true value lies. With no side, it has lost rows.
    # A check of a key moves no estimate.
    moves: Mapping[int, frozenset[int]]
    test: Expression = TRUE
    rows: Rows | None = None  # where they are not the query's


class Finding(NamedTuple):
    """A check whose count stands out from its noise."""

    check: Check
    units: float
    lost_rows: float = math.inf  # at most, in any one group


class Clip(NamedTuple):
    size: float  # in the measurement's integers
    of_ceiling: float
    unseen: float  # units that could lie above it
    past_ceiling: float  # units, or 0 where their count does not stand out
    allowance: float = 0.0  # for its bias, in deviations of the noise


@dataclass(frozen=True)
class Widened:
    inner: Estimate
    exposure: Exposure
    lost_rows: float
    open_sides: frozenset[int]
    allowance: float

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        function, _, least, most = self.exposure
        lost: Any = self.lost_rows
        if lost and totals.noises[0].kind == "gaussian":  # the limit is on a norm over groups
            lost = lost * np.sqrt(np.maximum(totals.spread(measurements_of(self.inner)[0]), 1))
        value, low, high = self.inner.estimate(replace(totals, lost_rows=lost), confidence)
        is_total = isinstance(self.inner, Linear)
        if self.allowance:
            more = self.allowance / totals.deviations_for(confidence)
            low = low - more * (value - low) * (least < 0 or not is_total)
            high = high + more * (high - value) * (most > 0 or not is_total)
        if is_total:
            low, high = low + (least < 0 and lost * least), high + (most > 0 and lost * most)
        else:
            if isinstance(self.inner, Mean) and self.lost_rows:
                kept = np.maximum(self.inner.offset.denominator.estimate(totals, confidence).low, 0)
                part = 1 - kept / (kept + lost)
                low, high = low + part * (least - low), high + part * (most - high)
            low, high = np.maximum(low, least), np.minimum(high, most)
        # Clamping keeps the order of values, so it moves no quantile that lies inside the bounds.
        is_moved = function != "quantile" or self.exposure.value.operation not in ORDER_KEPT
        if -1 in self.open_sides:
            low = np.where(is_moved | (low <= least), -np.inf, low)
        if 1 in self.open_sides:
            high = np.where(is_moved | (high >= most), np.inf, high)
        return Interval(value, low, high)


ORDER_KEPT = ("clamp", "column", "guard")


def measurements_of(estimate: Any) -> list[int]:
    if isinstance(estimate, Mean):
        return measurements_of(estimate.offset.numerator.plus(estimate.offset.denominator))
    if isinstance(estimate, Linear):
        return [index for (index, _), term in estimate.terms.items() if term]
    return [estimate.measurement]


def widened(
    estimates: Sequence[Estimate],
    exposures: Sequence[Exposure],
    findings: Sequence[Finding],
    clips: Mapping[int, Clip],
) -> list[Estimate]:
    found = list(estimates)
    for index, exposure in enumerate(exposures if findings or clips else ()):
        own = [(each, each.check.moves[index]) for each in findings if index in each.check.moves]
        used = [clips[at] for at in measurements_of(estimates[index]) if at in clips]
        lost = sum(each.lost_rows for each, sides in own if not sides)
        lost = math.inf if any(clip.past_ceiling for clip in used) else lost
        sides = frozenset(side for _, sides in own for side in sides)
        allowance = max((clip.allowance for clip in used), default=0.0)
        if lost or sides or allowance:
            found[index] = Widened(estimates[index], exposure, lost, sides, allowance)
    return found
