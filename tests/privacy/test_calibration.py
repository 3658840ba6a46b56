"""Prices against figures found independently, by 80-digit bisection in mpmath."""

import math

import numpy as np
import pytest
from scipy.stats import laplace, norm

from accountant_server.kernel.accounting.amounts import SCALE
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import Laplace, PureEpsilon
from accountant_server.kernel.accounting.pricing import quote_external
from tests.privacy.support import approvals, budget_of, exact, quote_one, true_gaussian_delta

SIGMAS = [  # ε, δ, σ
    (0.0001, 0.01, 39.6969874559),
    (0.0001, 1e-06, 17241.1083),
    (0.0001, 1e-30, 101936.331762),
    (0.01, 0.01, 27.7008824556),
    (0.01, 1e-06, 306.350376154),
    (0.01, 1e-30, 1062.47897187),
    (0.1, 0.01, 9.54182308883),
    (0.1, 1e-06, 36.3046904262),
    (0.1, 1e-30, 108.380812401),
    (1.0, 0.01, 1.87787556091),
    (1.0, 1e-06, 4.22467888933),
    (1.0, 1e-30, 11.083102949),
    (3.0, 0.01, 0.825992138066),
    (3.0, 1e-06, 1.54386141778),
    (3.0, 1e-30, 3.75529670102),
    (10.0, 0.01, 0.350096686248),
    (10.0, 1e-06, 0.541086831818),
    (10.0, 1e-30, 1.16602294098),
    (710.0, 0.01, 0.0282056265596),
    (710.0, 1e-06, 0.0300727638404),
    (710.0, 1e-30, 0.0357841187104),
    (1000000.0, 0.01, 0.000708270557394),
    (1000000.0, 1e-06, 0.00070948713227),
    (1000000.0, 1e-30, 0.000712861667965),
]
MUS = [  # ε, μ of Laplace, μ of any pure mechanism
    (0.01, 0.0125019420936, 0.0125331189596),
    (0.1, 0.122325929084, 0.125309012212),
    (1.0, 1.03006399762, 1.23203538534),
    (3.0, 2.43649380961, 3.34068371224),
]


def mu_of(mechanism):
    return math.sqrt(quote_external(budget_of(), mechanism).cost.loss / SCALE)


@pytest.mark.parametrize(("epsilon", "delta", "sigma"), SIGMAS)
def test_gaussian_calibration_is_exact_and_safe(epsilon, delta, sigma):
    for budget in (
        Budget.create("gdp", epsilon, delta, reserve=0),
        Budget.create("basic", epsilon, delta),
    ):
        offer = quote_one(budget, epsilon=epsilon)
        assert offer.scale == pytest.approx(sigma, rel=1e-9)
        assert true_gaussian_delta(offer.scale, epsilon) <= exact.mpf(repr(delta))
        assert offer.cost == budget.limit


@pytest.mark.parametrize(("epsilon", "laplace_mu", "pure_mu"), MUS)
def test_pure_mechanisms_as_gdp(epsilon, laplace_mu, pure_mu):
    assert mu_of(Laplace(epsilon, 1.0)) == pytest.approx(laplace_mu, rel=1e-10)
    assert mu_of(PureEpsilon(epsilon)) == pytest.approx(pure_mu, rel=1e-10)


@pytest.mark.parametrize("epsilon", [1e-3, 0.1, 1, 3, 10, 25])
def test_the_gaussian_curve_bounds_every_test_of_a_pure_mechanism(epsilon):
    """The price looks at one point of each trade-off curve. It must hold at all, and be tight."""
    cut = np.linspace(-30, 30, 6001) + epsilon / 2
    laplace_mus = norm.isf(laplace.sf(cut)) + norm.isf(laplace.cdf(cut - epsilon))
    usable = (cut > -15) & (cut < 15 + epsilon)  # beyond, a rate is too near 1 for a float
    assert laplace_mus[usable].max() == pytest.approx(mu_of(Laplace(epsilon, 1.0)), rel=1e-9)

    size = np.linspace(0, 1, 1001)[1:] / (1 + math.exp(epsilon))  # the other half is its mirror
    pure_mus = norm.isf(size) + norm.ppf(math.exp(epsilon) * size)
    assert pure_mus.max() == pytest.approx(mu_of(PureEpsilon(epsilon)), rel=1e-6)


@pytest.mark.parametrize(
    ("policy", "reserve", "ask", "count"),
    [
        ("gdp", None, {"scale": 100}, 554),
        ("gdp", 0, {"scale": 100}, 560),
        ("zcdp", None, {"scale": 100}, 482),
        ("zcdp", 0, {"scale": 100}, 487),
        ("gdp", None, {"scale": 30}, 49),
        ("gdp", 0, {"scale": 30}, 50),
        ("gdp", None, {"epsilon": 0.1}, 74),
        ("basic", None, {"epsilon": 0.1}, 10),
    ],
)
def test_how_many_releases_fit(policy, reserve, ask, count):
    budget = budget_of(policy, reserve=reserve)
    assert approvals(budget, [quote_one(budget, **ask).cost] * (count + 1)) == [True] * count + [
        False
    ]


def test_the_2020_census():
    assert Budget.create("zcdp", rho=2.56, delta=1e-10).epsilon == pytest.approx(
        17.1583087121, rel=1e-10
    )
    assert Budget.create("zcdp", 17.1583087121, 1e-10, reserve=0).rho == pytest.approx(
        2.56, rel=1e-10
    )


def test_the_exact_epsilon_of_sigma_4():
    budget = budget_of(delta=1e-5, reserve=0)
    spent = quote_one(budget, scale=4).cost
    assert budget.epsilon_spent(spent) == pytest.approx(0.926341503998, rel=1e-10)
    assert true_gaussian_delta(4, budget.epsilon_spent(spent)) <= 1e-5
