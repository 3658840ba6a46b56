"""McSherry's accountant (PINQ): the loss is ε, and δ may be zero.

Sums of ε and of δ are valid for adaptively chosen costs by Rogers, Roth, Ullman & Vadhan 2016.
"""

import math
from fractions import Fraction

from accountant_server.kernel.accounting import gaussian_curve, zcdp_curve
from accountant_server.kernel.accounting.amounts import (
    SCALE,
    amount_above,
    amount_below,
    float_below,
    value_of,
)
from accountant_server.kernel.accounting.loss_distribution import training_epsilon
from accountant_server.kernel.accounting.mechanisms import TrainingRun
from accountant_server.kernel.accounting.policies import Policy


class BasicPolicy(Policy):
    adds_epsilons = True

    def loss_within(self, epsilon: Fraction, delta: Fraction) -> int:
        return amount_below(epsilon)

    def epsilon_of(self, loss: int, delta: Fraction) -> float:
        return loss / SCALE

    def true_positive_rate(self, loss: int, false_positive_rate: float) -> float:
        odds = math.exp(min(loss / SCALE, 700))
        return min(odds * false_positive_rate, 1 - (1 - false_positive_rate) / odds)

    def gaussian_loss(self, mu_squared: Fraction, delta: Fraction) -> int:
        return _never_free(gaussian_curve.epsilon_above(mu_squared, delta))

    def gaussian_mu_squared(self, loss: int, delta: Fraction) -> Fraction:
        return Fraction(gaussian_curve.mu_below(float_below(value_of(loss)), delta)) ** 2

    def pure_loss(self, epsilon: Fraction) -> int:
        return amount_above(epsilon)

    def laplace_epsilon(self, loss: int) -> Fraction:
        return value_of(loss)

    def zcdp_loss(self, rho: Fraction, delta: Fraction) -> int:
        return _never_free(zcdp_curve.epsilon_above(rho, delta))

    def training_loss(self, run: TrainingRun, delta: Fraction) -> int:
        return _never_free(training_epsilon(run, float(delta)))


def _never_free(epsilon: float) -> int:
    return max(amount_above(Fraction(epsilon)), 1)


POLICY = BasicPolicy()
