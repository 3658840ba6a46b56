"""The exact (ε, δ) curve of a Gaussian mechanism with μ = sensitivity / σ.

    δ = Φ(μ/2 − ε/μ) − e^ε · Φ(−μ/2 − ε/μ)        (Balle & Wang 2018, Theorem 8)

Floats find a guess; ball arithmetic, whose exponents cannot overflow, has the last word.
"""

import math
from collections.abc import Callable
from fractions import Fraction

from flint import arb
from scipy.optimize import brentq
from scipy.special import erfcx

from accountant_server.kernel.accounting.certified import ball, last_safe

_ROOT_TWO = math.sqrt(2)
# The guess is sought as a = μ/2 − ε/μ, which lies in this range for any δ from 1e-88 to 0.99.
_LEAST_POINT, _MOST_POINT = -20.0, 5.0


def mu_below(epsilon: float, delta: Fraction) -> float:
    """The largest float μ that is (ε, δ)-private."""

    def mu_at(point: float) -> float:
        root = math.sqrt(point * point + 2 * epsilon)
        return point + root if point > 0 else 2 * epsilon / (root - point)

    guess = mu_at(_guess_point(mu_at, delta, _MOST_POINT))
    exact_epsilon, limit = arb(epsilon), ball(delta)
    return last_safe(
        lambda mu: delta_at(arb(mu), exact_epsilon) <= limit, guess, safer=-1, within=1
    )


def epsilon_above(mu_squared: Fraction, delta: Fraction, *, quickly: bool = False) -> float:
    """The least float ε for which μ is (ε, δ)-private; `quickly`, one within 10⁻¹² above it."""
    mu, limit = ball(mu_squared).sqrt(), ball(delta)
    rough = float(mu)
    point = _guess_point(lambda _: rough, delta, min(rough / 2, _MOST_POINT))
    guess = rough * (rough / 2 - point)
    return last_safe(
        lambda epsilon: delta_at(mu, arb(epsilon)) <= limit,
        float(f"{guess:.13g}") if quickly else guess,  # so that a spend of 0.1 reads as 0.1
        safer=1,
        within=2**12 if quickly else 1,
    )


def delta_at(mu: arb, epsilon: arb) -> arb:
    centre, root_two = epsilon / mu, arb(2).sqrt()
    near, far = (centre - mu / 2) / root_two, (centre + mu / 2) / root_two
    if near > 30:  # δ < 1e-390. Dropping the second term keeps a huge e^ε from blurring that.
        return near.erfc().union(0) / 2
    return (near.erfc() - epsilon.exp() * far.erfc()) / 2


def _guess_point(mu_at: Callable[[float], float], delta: Fraction, most: float) -> float:
    target = math.log(2 * float(delta))

    def excess(point: float) -> float:
        near, width = -point / _ROOT_TWO, mu_at(point) / _ROOT_TWO
        if width > 1e-5:
            gap = erfcx(near) - erfcx(near + width)
        else:  # the difference would cancel, so use the slope
            middle = near + width / 2
            gap = 2 * width * (1 / math.sqrt(math.pi) - middle * erfcx(middle))
        return math.log(gap) - point * point / 2 - target

    return most if excess(most) <= 0 else brentq(excess, _LEAST_POINT, most, xtol=1e-17, disp=False)
