"""Approved sequences, composed again by `dp-accounting`, with no policy in between."""

import math
import random

import numpy as np
import pytest
from dp_accounting.pld import common
from dp_accounting.pld import privacy_loss_distribution as pld

from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.mechanisms import (
    EpsilonDelta,
    Gaussian,
    Laplace,
    PureEpsilon,
    TrainingRun,
    Zcdp,
)
from accountant_server.kernel.accounting.pricing import quote_external
from tests.privacy.support import POLICIES, budget_of

GRID = {"value_discretization_interval": 5e-4}
RUN = TrainingRun(0.02, 4.0, 100)


def distribution_of(mechanism):
    match mechanism:
        case Gaussian(sensitivity, sigma):
            return pld.from_gaussian_mechanism(sigma / sensitivity, **GRID)
        case Zcdp(rho):
            return pld.from_gaussian_mechanism(1 / math.sqrt(2 * rho), **GRID)
        case Laplace(sensitivity, scale):
            return pld.from_laplace_mechanism(scale / sensitivity, **GRID)
        case PureEpsilon(epsilon):
            return distribution_of(EpsilonDelta(epsilon, 0))
        case EpsilonDelta(epsilon, delta):
            parameters = common.DifferentialPrivacyParameters(epsilon, delta)
            return pld.from_privacy_parameters(parameters, **GRID)
        case TrainingRun(rate, multiplier, steps):
            step = pld.from_gaussian_mechanism(multiplier, sampling_prob=rate, **GRID)
            return step.self_compose(steps)


def random_mechanism(generator, policy):
    epsilon = generator.randint(2, 30) / 100
    choices = [
        Gaussian(2.0, 8 / epsilon),
        Laplace(2.0, 2 / epsilon),
        PureEpsilon(epsilon),
        EpsilonDelta(epsilon, 2e-7),
        RUN,
    ]
    return generator.choice(choices + [Zcdp(epsilon**2 / 30)] * (policy != "gdp"))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(2))
def test_an_approved_sequence_stays_within_the_budget(policy, seed):
    generator, budget = random.Random(seed), budget_of(policy, epsilon=2.0, delta=1e-5)
    spent, composed = FREE, pld.identity(**GRID)
    for _ in range(40):
        mechanism = random_mechanism(generator, policy)
        after = spent.plus(quote_external(budget, mechanism).cost)
        if after.fits_within(budget.limit):
            spent, composed = after, composed.compose(distribution_of(mechanism))
    assert budget.share_of(spent) > 0.95
    assert composed.get_epsilon_for_delta(budget.delta) <= budget.epsilon_spent(spent) <= 2


@pytest.mark.parametrize("epsilons", [(0.5, 0.5), (0.01, 2.0), (0.1, 0.2, 0.3, 0.4), (3.0, 4.0)])
def test_laplace_parts_leak_no_more_than_one_laplace_of_the_summed_epsilon(epsilons):
    composed = pld.identity(**GRID)
    for epsilon in epsilons:
        composed = composed.compose(distribution_of(Laplace(epsilon, 1.0)))
    points = np.linspace(0, sum(epsilons), 40)[:-1]
    one_laplace = -np.expm1((points - sum(epsilons)) / 2)
    assert np.all(composed.get_delta_for_epsilon(points) <= one_laplace + 1e-9)
