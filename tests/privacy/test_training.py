import math
import pickle

import numpy as np
import pytest
from dp_accounting.pld import common
from dp_accounting.pld import privacy_loss_distribution as pld
from scipy import fft
from scipy.stats import norm

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import loss_distribution
from accountant_server.kernel.accounting.amounts import SCALE
from accountant_server.kernel.accounting.mechanisms import Gaussian, TrainingRun
from accountant_server.kernel.accounting.pricing import quote_external, reprice
from accountant_server.kernel.accounting.training import least_noise_multiplier
from tests.privacy.support import POLICIES, budget_of

ABADI = TrainingRun(0.01, 4.0, 10_000)


def gaussian_delta(mu, epsilons):
    return norm.cdf(mu / 2 - epsilons / mu) - np.exp(epsilons) * norm.cdf(-mu / 2 - epsilons / mu)


@pytest.mark.parametrize(("epsilon", "approved"), [(0.97, True), (0.94, False)])
def test_abadis_run_under_gdp(epsilon, approved):
    budget = budget_of(epsilon=epsilon, delta=1e-5)
    offer = pickle.loads(pickle.dumps(quote_external(budget, ABADI)))
    assert offer.cost.fits_within(budget.limit) == approved
    assert reprice(budget, offer.mechanism) == offer.cost
    assert offer.cost.delta / budget.limit.delta == pytest.approx(
        min(offer.cost.loss / budget.limit.loss, 1), rel=1e-3
    )


@pytest.mark.parametrize(("steps", "epsilon"), [(10_000, 0.947), (40_000, 2.0334)])
def test_basic_charges_the_distributions_own_epsilon(steps, epsilon):
    cost = quote_external(budget_of("basic", delta=1e-5), TrainingRun(0.01, 4.0, steps), 1e-5).cost
    assert cost.loss / SCALE == pytest.approx(epsilon, abs=5e-4)


@pytest.mark.parametrize(
    ("run", "grid"), [(TrainingRun(0.01, 4.0, 1000), 5e-5), (TrainingRun(0.2, 1.0, 10), 2e-3)]
)
def test_the_price_covers_a_finer_distribution_at_every_epsilon_and_is_tight(run, grid):
    mu = math.sqrt(quote_external(budget_of(delta=1e-5), run, 1e-7).cost.loss / SCALE)
    step = pld.from_gaussian_mechanism(
        run.noise_multiplier, sampling_prob=run.sampling_rate, value_discretization_interval=grid
    )
    epsilons = np.linspace(0, 9 * mu, 700)
    beyond_reserve = step.self_compose(run.steps).get_delta_for_epsilon(epsilons) - 1e-7
    assert np.all(beyond_reserve <= (1 - 1e-7) * gaussian_delta(mu, epsilons))
    assert np.any(beyond_reserve > gaussian_delta(0.995 * mu, epsilons))


@pytest.mark.parametrize("run", [(0.01, 4.0, 10_000), (1e-9, 0.1, 10), (1e-5, 1.0, 10**6)])
def test_the_allowance_for_round_off_is_ample(run):
    steps = run[2]
    step = loss_distribution._one_step(*run)[0]
    low, high = common.compute_self_convolve_bounds(step.masses, steps, 1e-15)
    spectrum = fft.fft(
        step.masses.astype(np.longdouble), fft.next_fast_len(max(high - low + 1, step.masses.size))
    )
    precise = np.roll(fft.ifft(spectrum**steps).real, -low)[: high - low + 1]
    error = np.abs(step.composed(steps).masses - precise).sum()
    assert error < loss_distribution.round_off(steps) / 2


@pytest.mark.parametrize("policy", POLICIES)
def test_a_full_batch_run_is_a_gaussian(policy):
    budget = budget_of(policy)
    run, gaussian = TrainingRun(1, 100.0, 25), Gaussian(5, 100.0)
    assert quote_external(budget, run).cost == quote_external(budget, gaussian).cost


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ((0.01, 1e-3, 100), "noise_multiplier must be from 0.1"),
        ((0.01, 1.0, 10**9), "steps must be from 1 to 1e7"),
        ((0.01, 1.0, 1.5), "whole number"),
        ((0.5, 0.1, 10**7), "too large to price"),
    ],
)
def test_a_runaway_run_is_refused(run, reason):
    with pytest.raises(InvalidRequest, match=reason) as refusal:
        quote_external(budget_of(), TrainingRun(*run))
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


@pytest.mark.parametrize("budget", [budget_of(delta=1e-30), budget_of(reserve=0)])
def test_without_enough_delta_sampling_earns_no_credit(budget):
    with pytest.raises(InvalidRequest, match="credit for sampling"):
        quote_external(budget, ABADI)
    assert quote_external(budget, TrainingRun(0.01, 1000.0, 100)).cost.loss == SCALE // 10**4


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("rate", "steps", "share"), [(0.05, 40, 0.25), (1, 50, 1.0)])
def test_the_least_multiplier_fits_and_less_does_not(policy, rate, steps, share):
    budget = budget_of(policy)
    least = least_noise_multiplier(budget, rate, steps, share)
    fits = [
        quote_external(budget, TrainingRun(rate, multiplier, steps)).cost.fits_within(
            budget.portion(share)
        )
        for multiplier in (least, least * 0.997)
    ]
    assert fits == [True, False]


def test_a_run_that_no_noise_can_fit_is_refused():
    with pytest.raises(InvalidRequest, match="No noise multiplier"):
        least_noise_multiplier(budget_of(epsilon=1e-6, delta=1e-30), 1, 10**7, 1e-6)
