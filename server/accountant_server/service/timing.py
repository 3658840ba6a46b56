"""Keeps the time of an answer from telling of one unit (after Ratliff & Vadhan 2024)."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import Mechanism, NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, quote
from accountant_server.kernel.purse import as_measurements, strength_of

_LEAST_MU, _LEAST_SHARE = Fraction(1, 1000), 1e-4
_MU_PER_EPSILON = Fraction(5, 4)  # of Laplace noise, where ε is small
MOST_STEERED_SECONDS = 1e-3


def hold_deviation(seconds: float, mechanism: Mechanism | None) -> float:
    """One unit moves the time by `seconds` at most, so this noise adds 1% to the request's μ²."""
    if mechanism is None:
        return 0.0
    strength, is_gaussian = strength_of(mechanism), as_measurements(mechanism).noise == "gaussian"
    return 10 * seconds / (math.sqrt(strength) if is_gaussian else float(strength))


def require_little_steering(by_plan: Sequence[float], least_prices: Fraction) -> None:
    """A hold hides when an answer leaves, but not how busy the server was.

    n requests at the least price show √n times what one does, so one that costs as much as n may
    steer √n times as much over all its plans.
    """
    most, in_all = max(by_plan, default=0), MOST_STEERED_SECONDS * math.sqrt(least_prices)
    if most > MOST_STEERED_SECONDS:
        raise InvalidRequest(
            f"The query could spend {most * 1000:.3g} ms more on one unit than on another, and"
            f" {MOST_STEERED_SECONDS * 1000:g} ms is the limit, since time can tell of a unit."
            " Apply text functions directly to columns, use fewer or shorter patterns and"
            " conditions, or join fewer rows. Nothing was charged."
        )
    if sum(by_plan) > in_all:
        raise InvalidRequest(
            f"Over all its rounds the request could spend {sum(by_plan) * 1000:.3g} ms more on one"
            f" unit than on another, and at this cost {in_all * 1000:.3g} ms is the limit, since"
            " time can tell of a unit. Give a larger share, or ask for less. Nothing was charged."
        )


@lru_cache(maxsize=256)
def least_strength(budget: Budget, kind: NoiseKind) -> Fraction:
    """Reading rows has a least price, which bounds how often the server's load can be watched."""
    by_mu = _LEAST_MU**2 if kind == "gaussian" else _LEAST_MU / _MU_PER_EPSILON
    mechanism = quote(budget, kind, Ask(share=_LEAST_SHARE)).mechanism
    return min(by_mu, strength_of(mechanism)) if mechanism else by_mu


def require_least_price(budget: Budget, kind: NoiseKind, strength: Fraction, cost: Cost) -> None:
    least = least_strength(budget, kind)
    if strength >= least or budget.share_of(cost) >= _LEAST_SHARE * (1 - 1e-9):
        return
    multiplier = float(least) ** (-0.5 if kind == "gaussian" else -1)
    cost = quote(budget, kind, Ask(multiplier=multiplier)).cost
    share, epsilon = budget.share_of(cost), budget.largest_epsilon(cost, kind)
    raise InvalidRequest(
        "That is below the least price of reading rows, which keeps the server's load from telling"
        f" of them. Give at least share={share * 1.005:.3g} or epsilon={epsilon * 1.005:.3g}."
        " Nothing was charged."
    )
