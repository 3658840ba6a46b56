"""Zero-concentrated differential privacy, as in the 2020 US Census: the loss is ρ.

Sums of ρ and of δ are valid for adaptively chosen costs by Whitehouse, Ramdas, Rogers & Wu 2023.
The prices of Gaussian and pure mechanisms are those of Bun & Steinke 2016.
"""

import math
from fractions import Fraction

import numpy as np

from accountant_server.kernel.accounting import zcdp_curve
from accountant_server.kernel.accounting.amounts import SCALE, amount_above, amount_below, value_of
from accountant_server.kernel.accounting.policies import Policy

_ORDERS_LESS_ONE = np.geomspace(1e-4, 1e9, 1500)


class ConcentratedPolicy(Policy):
    takes_rho = True

    def loss_within(self, epsilon: Fraction, delta: Fraction) -> int:
        return amount_below(zcdp_curve.rho_below(epsilon, delta))

    def epsilon_of(self, loss: int, delta: Fraction) -> float:
        return zcdp_curve.epsilon_above(value_of(loss), delta)

    def true_positive_rate(self, loss: int, false_positive_rate: float) -> float:
        """Each order gives an (ε, δ) pair (see `zcdp_curve`), and each pair bounds the power."""
        rho, x = loss / SCALE, _ORDERS_LESS_ONE
        delta = np.exp(-rho * x * x) / (1 + x)
        epsilon = np.maximum(rho * (1 + 2 * x) - np.log1p(1 / x), 0)
        usable = epsilon < 700
        delta, odds = delta[usable], np.exp(epsilon[usable])
        bounds = (delta + odds * false_positive_rate, 1 - (1 - delta - false_positive_rate) / odds)
        return float(np.min(bounds, initial=1))

    def gaussian_loss(self, mu_squared: Fraction, delta: Fraction) -> int:
        return amount_above(mu_squared / 2)

    def gaussian_mu_squared(self, loss: int, delta: Fraction) -> Fraction:
        return 2 * value_of(loss)

    def pure_loss(self, epsilon: Fraction) -> int:
        return amount_above(epsilon**2 / 2)

    def laplace_epsilon(self, loss: int) -> Fraction:
        return value_of(math.isqrt(2 * loss * SCALE))


POLICY = ConcentratedPolicy()
