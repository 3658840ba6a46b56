"""Five ways to add up privacy loss: what ε each reports for many draws of the same noise."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from scipy.optimize import fminbound

from accountant_server.kernel.accounting import gaussian_curve
from accountant_server.kernel.accounting.amounts import as_typed
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.costs import cost_of
from accountant_server.kernel.accounting.mechanisms import Gaussian, Laplace, NoiseKind


@dataclass(frozen=True)
class Method:
    name: str
    policy: str | None  # the policy that enforces it; None where it is only shown for comparison
    # (kind of noise, noise scale ÷ sensitivity, number of queries, δ) → ε
    epsilon_of: Callable[[NoiseKind, float, int, float], float]


@dataclass(frozen=True)
class Recommendation:
    policy: str
    mechanism: NoiseKind
    reason: str


def advanced_composition(epsilon: float, count: int, slack: float) -> float:
    """Dwork, Rothblum & Vadhan 2010: `count` mechanisms of this ε, at `slack` more δ."""
    spread = math.sqrt(-2 * count * math.log(slack)) * epsilon
    return spread + count * epsilon * math.expm1(min(epsilon, 100))


def gaussian_epsilon(multiplier: float, delta: Fraction) -> float:
    return gaussian_curve.epsilon_above(Fraction(multiplier) ** -2, delta, quickly=True)


def _basic(kind: NoiseKind, multiplier: float, count: int, delta: float) -> float:
    if kind == "laplace":
        return count / multiplier
    return count * gaussian_epsilon(multiplier, as_typed(delta) / count)


def _advanced(kind: NoiseKind, multiplier: float, count: int, delta: float) -> float:
    if kind == "laplace":
        return advanced_composition(1 / multiplier, count, delta)
    each = gaussian_epsilon(multiplier, as_typed(delta) / 2 / count)
    return advanced_composition(each, count, delta / 2)


def _moments(kind: NoiseKind, multiplier: float, count: int, delta: float) -> float:
    """Abadi et al. 2016: the least (count · log E[e^(λ·loss)] + ln(1/δ)) / λ over λ > 0."""
    ratio, log_odds = 1 / multiplier, -math.log(delta)
    if kind == "gaussian":
        rho = count * ratio**2 / 2
        return rho + 2 * math.sqrt(rho * log_odds)

    def bound(log_order: float) -> float:
        order = math.exp(log_order)
        # The Laplace moment (Mironov 2017, Proposition 6), with e^(λ·ratio) taken out.
        rest = order / (2 * order + 1) * math.expm1(-(2 * order + 1) * ratio)
        return (count * (order * ratio + math.log1p(rest)) + log_odds) / order

    return bound(float(fminbound(bound, -12, 30)))


def _enforced(policy: str) -> Callable[[NoiseKind, float, int, float], float]:
    """The service's own prices and conversion, with its default reserve set aside."""

    def epsilon_of(kind: NoiseKind, multiplier: float, count: int, delta: float) -> float:
        budget = _unit_budget(policy, delta)
        each = cost_of(budget, (Gaussian if kind == "gaussian" else Laplace)(1.0, multiplier))
        return budget.rules.epsilon_of(count * each.loss, budget.conversion_delta)

    return epsilon_of


@functools.lru_cache(maxsize=16)
def _unit_budget(policy: str, delta: float) -> Budget:
    """Only its rules and its δ are used."""
    return Budget.create(policy, 1.0, delta)


BASIC = Method("basic composition", "basic", _basic)
ADVANCED = Method("advanced composition", None, _advanced)
MOMENTS = Method("moments accountant", None, _moments)
ZCDP = Method("zCDP", "zcdp", _enforced("zcdp"))
GDP = Method("GDP", "gdp", _enforced("gdp"))
METHODS = (BASIC, ADVANCED, MOMENTS, ZCDP, GDP)
