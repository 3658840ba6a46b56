"""From ρ-zCDP to (ε, δ), by Canonne, Kamath & Steinke 2020, section 2.3.

With x = α − 1 for a Rényi order α, every x > 0 gives a valid bound

    ε = (1 + x)·ρ + (ln(1/δ) − ln(1 + x)) / x − ln(1 + 1/x),

and the best has ρ·x² = ln(1/δ) − ln(1 + x). Floats choose x; ball arithmetic evaluates the bound.
"""

import math
from collections.abc import Callable
from fractions import Fraction

from flint import arb
from scipy.optimize import brentq

from accountant_server.kernel.accounting.amounts import float_above
from accountant_server.kernel.accounting.certified import ball, lower_end, upper_end


def epsilon_above(rho: Fraction, delta: Fraction) -> float:
    rough = float(rho)
    x = _best_order(lambda _, best_rho: best_rho - rough, delta)
    return max(float_above(upper_end((1 + x) * ball(rho) + _overhead(x, delta))), 0.0)


def rho_below(epsilon: Fraction, delta: Fraction) -> Fraction:
    rough = float(epsilon)
    x = _best_order(lambda x, rho: rho * (1 + 2 * x) - math.log1p(1 / x) - rough, delta)
    return lower_end((ball(epsilon) - _overhead(x, delta)) / (1 + x))


def _overhead(x: arb, delta: Fraction) -> arb:
    return (-ball(delta).log() - x.log1p()) / x - (1 / x).log1p()


def _best_order(excess: Callable[[float, float], float], delta: Fraction) -> arb:
    """The x at which `excess(x, the ρ for which x is best)` falls through zero."""
    log_odds = -math.log(delta)

    def excess_at(log_x: float) -> float:
        x = math.exp(log_x)
        return excess(x, (log_odds - math.log1p(x)) / (x * x))

    return arb(math.exp(brentq(excess_at, -60, log_odds + 1)))
