"""Holds an analyst's answer for a random time, so that when it comes tells next to nothing.

One unit's values add at most W to the time that a request takes. With a normal delay of deviation
10·W/μ, that time is a Gaussian mechanism with μ/10, and so worth 1% of the request's own μ²
(after Ratliff & Vadhan 2024). A mean of five deviations leaves the delay positive in all but
3 of 10 million draws.
"""

import random

from accountant_server.errors import InvalidRequest

_MEAN, _LONGEST = 5, 10  # in deviations
_GENERATOR = random.SystemRandom()


def require_holdable(deviation: float, time_limit: float) -> None:
    if not _LONGEST * deviation <= time_limit:
        raise InvalidRequest(
            "To hide what one unit adds to this query's time, its answer might have to wait"
            f" {_LONGEST * deviation:.3g} seconds, and the time limit is {time_limit:g}. Spend"
            " more on it, or use fewer joins and text functions. Nothing was charged."
        )


def draw_hold(deviation: float) -> float:
    return max(_GENERATOR.normalvariate(_MEAN * deviation, deviation), 0.0)
