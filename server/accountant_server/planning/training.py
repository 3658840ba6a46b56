"""Planning a budget for one DP-SGD run."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom

from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.amounts import as_typed
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.costs import cost_of
from accountant_server.kernel.accounting.mechanisms import TrainingRun
from accountant_server.kernel.accounting.reserve import with_delta
from accountant_server.kernel.accounting.training import least_noise_multiplier
from accountant_server.planning.methods import (
    ADVANCED,
    BASIC,
    GDP,
    MOMENTS,
    ZCDP,
    Recommendation,
    advanced_composition,
    gaussian_epsilon,
)

_WHOLE_RUN = "the whole run as one (ε, δ)"
_ORDERS = (*range(2, 65), 96, 128, 256, 512, 1024, 4096)
# `gdp` is worth this much more ε, because whatever else the budget pays for composes better.
_GDP_ALLOWANCE = 1.1


@dataclass(frozen=True)
class TrainingRow:
    method: str
    policy: str | None  # None where the service does not price a run this way
    epsilon: float  # the least budget, at the plan's δ, that covers the run
    fits: bool


@dataclass(frozen=True)
class TrainingPlan:
    epsilon: float
    delta: float
    sampling_rate: float
    steps: int
    noise_multiplier: float  # as given, or else the least that fits under `gdp`
    rows: tuple[TrainingRow, ...]
    recommendation: Recommendation


def plan_training(
    epsilon: float,
    delta: float,
    sampling_rate: float,
    steps: int,
    noise_multiplier: float | None = None,
) -> TrainingPlan:
    limits.check_range("delta, for a training run,", delta, limits.LEAST_DELTA, limits.MOST_DELTA)
    gdp, zcdp, basic = (Budget.create(name, epsilon, delta) for name in ("gdp", "zcdp", "basic"))
    if noise_multiplier is None:
        noise_multiplier = least_noise_multiplier(gdp, sampling_rate, steps, share=1.0)
    run = TrainingRun(sampling_rate, noise_multiplier, steps)

    def compared(method: str, spent: float) -> TrainingRow:
        return TrainingRow(method, None, spent, spent <= epsilon)

    half = _step_epsilon(run, as_typed(delta) / 2)
    under_gdp, under_basic = _enforced(GDP.name, gdp, run), _enforced(_WHOLE_RUN, basic, run)
    rows = (
        compared(BASIC.name, steps * _step_epsilon(run, as_typed(delta))),
        compared(ADVANCED.name, advanced_composition(half, steps, delta / 2)),
        compared(MOMENTS.name, _moments_epsilon(run, delta)),
        _enforced(ZCDP.name, zcdp, run),
        under_gdp,
        under_basic,
    )
    recommendation = _recommend(under_gdp, under_basic)
    return TrainingPlan(
        epsilon, delta, sampling_rate, steps, noise_multiplier, rows, recommendation
    )


def _enforced(method: str, budget: Budget, run: TrainingRun) -> TrainingRow:
    cost = cost_of(budget, with_delta(budget, run, budget.delta))
    return TrainingRow(
        method, budget.policy, budget.epsilon_spent(cost), cost.fits_within(budget.limit)
    )


def _step_epsilon(run: TrainingRun, total_delta: Fraction) -> float:
    """One step's ε at an equal part of δ. Sampling turns (ε, δ) into (ln(1 + q(e^ε − 1)), qδ)."""
    rate = run.sampling_rate
    delta = min(total_delta / run.steps / Fraction(rate), Fraction(1, 2))
    unsampled = gaussian_epsilon(run.noise_multiplier, delta)
    return math.log1p(rate * math.expm1(unsampled))


def _moments_epsilon(run: TrainingRun, delta: float) -> float:
    """Abadi et al. 2016. At whole orders, a sampled Gaussian's moment is a binomial sum."""

    def bound(order: int) -> float:
        taken = np.arange(order + 1)
        growth = taken * (taken - 1) / (2 * run.noise_multiplier**2)
        log_moment = logsumexp(binom.logpmf(taken, order, run.sampling_rate) + growth)
        return float(run.steps * log_moment - math.log(delta)) / (order - 1)

    return min(map(bound, _ORDERS))


def _recommend(gdp: TrainingRow, basic: TrainingRow) -> Recommendation:
    figures = (
        f"The run costs epsilon={gdp.epsilon:.3g} under gdp and {basic.epsilon:.3g} under basic"
    )
    if not (gdp.fits or basic.fits):
        figures += ", so it needs more noise, fewer steps or a larger budget"
    if basic.fits and not gdp.fits:
        policy, why = "basic", "Only basic approves it within this budget."
    elif gdp.epsilon > _GDP_ALLOWANCE * basic.epsilon:
        policy, why = "basic", "Its loss is far from Gaussian, as in short runs with little noise."
    else:
        policy, why = "gdp", "The two are close, and gdp leaves more room for other requests."
    return Recommendation(policy, "gaussian", f"{figures}. {why}")
