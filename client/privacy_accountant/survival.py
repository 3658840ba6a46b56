"""A Kaplan-Meier curve from one table of noisy counts. All of it is post-processing.

The table counts events in each period, numbered from 1. It counts the censored under minus the last
period in which they were at risk.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from statistics import NormalDist

from privacy_accountant.answer import Answer, AnswerWarning
from privacy_accountant.errors import InvalidRequest

MAX_TIMES = 100
_DEVIATIONS = NormalDist().inv_cdf(0.975)
_LEAST_AT_RISK = 4  # deviations of its noise, below which a ratio has no useful interval


def counting_query(sql: str, times: Sequence[float]) -> str:
    """One who is censored is at risk in a period from its middle, as in a life table."""
    ends = [0.0, *map(float, times)]
    if not (0 < len(times) <= MAX_TIMES and all(a < b < math.inf for a, b in pairwise(ends))):
        raise InvalidRequest(f"The times must be 1 to {MAX_TIMES} rising numbers, all above 0.")
    periods = list(enumerate(pairwise(ends), start=1))
    events = " ".join(f"WHEN duration <= {end!r} THEN {at}" for at, (_, end) in periods)
    censored = " ".join(f"WHEN duration <= {sum(p) / 2!r} THEN {1 - at}" for at, p in periods)
    return (
        f"SELECT CASE WHEN event THEN CASE {events} ELSE {-len(times)} END"
        f" ELSE CASE {censored} ELSE {-len(times)} END END AS period, COUNT(*) AS survival"
        f" FROM ({sql.strip().removesuffix(';')}\n) AS followed (duration, event)"
        " WHERE duration IS NOT NULL AND event IS NOT NULL GROUP BY period"
    )


def curve(counts: Answer, times: Sequence[float]) -> Answer:
    """From the answer to `counting_query`."""
    shaped = replace(
        counts,
        columns=["time", "survival"],
        types=["float", "float"],
        max_errors=[None, None],
        population=True,
    )
    if not counts.rows:
        return shaped
    found = dict(counts.rows)
    events, censored = (
        [found.get(s * at, 0.0) for at in range(1, len(times) + 1)] for s in (1, -1)
    )
    lows = [pair[0] for _, pair in counts.intervals if pair]  # only a high end is ever widened
    noise = max(count - low for count, low in zip(found.values(), lows, strict=True)) / _DEVIATIONS
    points = _points(events, censored, noise)
    warnings = list(counts.warnings)
    if missing := len(times) - len(points):
        message = (
            f"Too few units are left at risk by time {times[len(points)]:g} for the noise. From"
            " there the curve stays level, and its band reaches 0. Use fewer times, or spend more."
        )
        warnings.append(AnswerWarning("too_few_units", ["survival"], message))
        last, _, high = points[-1] if points else (1.0, 0.0, 1.0)
        points += [(last, 0.0, high)] * missing
    values, *ends = map(_never_rising, zip(*points, strict=True))
    return replace(
        shaped,
        rows=list(zip(map(float, times), values, strict=True)),
        intervals=[(None, pair) for pair in zip(*ends, strict=True)],
        warnings=warnings,
    )


def _points(
    events: Sequence[float], censored: Sequence[float], noise: float
) -> list[tuple[float, float, float]]:
    """Each estimate and its interval, while enough are at risk.

    The variance of log survival is Greenwood's, plus that of the noise by the delta method. A
    negative count stays negative, since flooring each would pull the whole curve down.
    """
    periods, survival, greenwood = len(events), 1.0, 0.0
    by_events, by_censored = [0.0] * periods, [0.0] * periods  # slopes of log survival
    points = []
    for at, died in enumerate(events):
        at_risk = sum(events[at:]) + sum(censored[at:])
        left = at_risk - died
        if min(left, at_risk) < max(_LEAST_AT_RISK * noise * math.sqrt(2 * (periods - at)), 1):
            break
        survival *= left / at_risk
        greenwood += (slope := died / (at_risk * left))
        by_events[at] -= 1 / left
        for later in range(at, periods):
            by_events[later] += slope
            by_censored[later] += slope
        variance = max(greenwood, 0) + (noise * math.hypot(*by_events, *by_censored)) ** 2
        factor = math.exp(_DEVIATIONS * math.sqrt(variance))
        points.append((survival, survival / factor, survival * factor))
    return points


def _never_rising(values: Sequence[float]) -> list[float]:
    """Midway between the nearest such sequences below and above, and at most 1."""
    below, above = accumulate(values, min), list(accumulate(reversed(values), max))[::-1]
    return [min((low + high) / 2, 1.0) for low, high in zip(below, above, strict=True)]
