"""Gaussian differential privacy: the loss is μ².

Sums of μ² are valid for adaptively chosen costs by Smith & Thakurta 2022 (arXiv 2210.17520).
"""

import math
from fractions import Fraction

from flint import arb
from scipy.special import ndtr, ndtri

from accountant_server.kernel.accounting import gaussian_curve
from accountant_server.kernel.accounting.amounts import (
    amount_above,
    amount_below,
    float_below,
    value_of,
)
from accountant_server.kernel.accounting.certified import ball, lower_end, upper_end
from accountant_server.kernel.accounting.policies import Policy


class GaussianPolicy(Policy):
    def loss_within(self, epsilon: Fraction, delta: Fraction) -> int:
        return amount_below(Fraction(gaussian_curve.mu_below(float_below(epsilon), delta)) ** 2)

    def epsilon_of(self, loss: int, delta: Fraction) -> float:
        return gaussian_curve.epsilon_above(value_of(loss), delta, quickly=True)

    def true_positive_rate(self, loss: int, false_positive_rate: float) -> float:
        return float(ndtr(ndtri(false_positive_rate) + math.sqrt(value_of(loss))))

    def gaussian_loss(self, mu_squared: Fraction, delta: Fraction) -> int:
        return amount_above(mu_squared)

    def gaussian_mu_squared(self, loss: int, delta: Fraction) -> Fraction:
        return value_of(loss)

    def pure_loss(self, epsilon: Fraction) -> int:
        """Randomised response, the worst ε-private mechanism, errs with chance 1/(1 + e^ε)."""
        return _loss_at_equal_errors(1 / (1 + ball(epsilon).exp()))

    def laplace_loss(self, epsilon: Fraction) -> int:
        return _loss_at_equal_errors((-ball(epsilon) / 2).exp() / 2)

    def laplace_epsilon(self, loss: int) -> Fraction:
        # A little less, so that pricing the result, which rounds up, stays within `loss`.
        below = value_of(loss) * (1 - Fraction(1, 2**64))
        return lower_end(-2 * (ball(below) / 8).sqrt().erfc().log())


def _loss_at_equal_errors(error: arb) -> int:
    """μ = −2Φ⁻¹(error), for a trade-off curve that comes closest to a Gaussian one where a test's
    two error rates are equal. The Laplace and randomised-response curves both do."""
    half_mu_over_root_two = (2 * error).erfcinv()
    return amount_above(8 * upper_end(half_mu_over_root_two) ** 2)


POLICY = GaussianPolicy()
