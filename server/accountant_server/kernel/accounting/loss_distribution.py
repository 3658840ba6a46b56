"""The privacy of a DP-SGD run, read from its privacy-loss distribution (`dp-accounting`).

The distribution is discrete and pessimistic, so its δ(ε) is the upper envelope of finitely many
lines `power − e^ε · size`, one for each test "the loss is at least this". A bound that holds for
every such test holds at every ε, between grid points too.
"""

import functools
import math
from decimal import ROUND_CEILING, Context, Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, ndtri_exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import gaussian_curve
from accountant_server.kernel.accounting.mechanisms import TrainingRun

_MOST_STEP_POINTS = 20_000
_MOST_RUN_POINTS = 2**21
_FINEST_GRID = 1e-6
_TAIL_MASS = 1e-15


class _Distribution(NamedTuple):
    grid: float
    first: int  # the loss of `masses[0]`, in steps of the grid
    masses: NDArray[np.float64]
    infinite: float  # the chance of an infinite loss

    def composed(self, steps: int) -> "_Distribution":
        from dp_accounting.pld import common

        shift, masses = common.self_convolve(self.masses, steps, _TAIL_MASS)
        infinite = _TAIL_MASS - math.expm1(steps * math.log1p(-self.infinite))
        return _Distribution(self.grid, self.first * steps + shift, np.asarray(masses), infinite)


class _Tests(NamedTuple):
    power: NDArray[np.float64]  # the chance of saying "present" when the unit is
    log_size: NDArray[np.float64]  # the log of that chance when it is not
    certain: float  # the chance of an infinite loss: power at size zero


def training_mu_squared(run: TrainingRun, delta: float) -> Fraction:
    """The least μ² such that the run is μ-GDP except with probability δ.

    That is δ_run(ε) ≤ δ + (1 − δ)·δ_μ(ε) for all ε ≥ 0, which holds when each test has
    (power − δ)/(1 − δ) ≤ Φ(Φ⁻¹(size/(1 − δ)) + μ).
    """
    tests = _telling_tests(run, delta)
    if tests is None:
        return _unsampled_mu_squared(run)
    power = np.minimum((tests.power - delta) / (1 - delta), 1)
    log_size = np.minimum(tests.log_size - math.log1p(-delta), -1e-300)
    mu = np.max(ndtri(power) - ndtri_exp(log_size), initial=1e-15)
    unsampled = _unsampled_mu_squared(run)
    return min(Fraction(_rounded_up(mu)) ** 2, unsampled) if math.isfinite(mu) else unsampled


def training_epsilon(run: TrainingRun, delta: float) -> float:
    """The least ε such that each test has power − e^ε · size ≤ δ."""
    unsampled = gaussian_curve.epsilon_above(_unsampled_mu_squared(run), Fraction(delta))
    tests = _telling_tests(run, delta)
    if tests is None:
        return unsampled
    epsilon = np.max(np.log(tests.power - delta) - tests.log_size, initial=0)
    return min(float(_rounded_up(epsilon)), unsampled)


def require_credit_for_sampling(run: TrainingRun) -> None:
    """Explain a price that is high only because δ is too small for the distribution to be used."""
    if run.sampling_rate < 1 and run.delta <= round_off(run.steps):
        raise InvalidRequest(
            f"This training run can draw delta={run.delta:g} from the reserve, and it takes more "
            f"than {round_off(run.steps):.2g} to give it credit for sampling. Without that credit "
            "it costs more than the whole budget. Use more noise, fewer steps or a larger delta."
        )


def _rounded_up(value: float) -> Decimal:
    """To five digits, so that an audit on another processor comes to the same price."""
    return Context(prec=5, rounding=ROUND_CEILING).create_decimal_from_float(value * (1 + 1e-9))


def _unsampled_mu_squared(run: TrainingRun) -> Fraction:
    """Exact at rate 1, and a bound that needs no δ at any other: sampling never hurts."""
    return int(run.steps) / Fraction(run.noise_multiplier) ** 2


def _telling_tests(run: TrainingRun, delta: float) -> _Tests | None:
    """The tests whose power exceeds δ; None where the distribution is of no help at this δ."""
    if run.sampling_rate == 1 or delta <= round_off(run.steps):
        return None
    tests = _tests_of(run.sampling_rate, run.noise_multiplier, int(run.steps))
    if tests.certain >= delta:
        return None
    telling = tests.power > delta
    return _Tests(tests.power[telling], tests.log_size[telling], tests.certain)


def round_off(steps: int) -> float:
    """An allowance for the composed distribution's floating-point error, in total mass.

    It is several times the error seen against a composition in extended precision.
    """
    return 1e-13 + 4e-15 * steps


@functools.lru_cache(maxsize=2)
def _tests_of(rate: float, multiplier: float, steps: int) -> _Tests:
    powers, log_sizes, certain = [], [], 0.0
    for step in _one_step(rate, multiplier, steps):
        run = step.composed(steps)
        losses = (run.first + np.arange(len(run.masses))) * run.grid
        useful = (losses > 0) & (run.masses > 0)
        losses, masses = losses[useful][::-1], run.masses[useful][::-1]
        unseen = run.infinite + round_off(steps)
        powers.append(unseen + np.cumsum(masses))
        log_sizes.append(np.logaddexp.accumulate(np.log(masses) - losses))
        certain = max(certain, unseen)
    return _Tests(np.concatenate(powers), np.concatenate(log_sizes), certain)


def _one_step(rate: float, multiplier: float, steps: int) -> list[_Distribution]:
    """One step's distributions, for removing and for adding a unit, on a grid whose size is
    known to be bounded before anything is composed. A coarser grid only raises the price."""
    from dp_accounting.pld import common, privacy_loss_mechanism  # slow to import

    kinds = privacy_loss_mechanism.AdjacencyType
    curves = [
        privacy_loss_mechanism.GaussianPrivacyLoss(
            multiplier, sampling_prob=rate, adjacency_type=kind
        )
        for kind in (kinds.REMOVE, kinds.ADD)
    ]
    reach = (10 + 0.5 / multiplier) / multiplier  # the library cuts the noise off near 10σ
    width = math.log1p(rate * math.expm1(reach)) - math.log1p(rate * math.expm1(-reach))
    spread = min(rate * math.sqrt(math.expm1(multiplier**-2)), 1 / multiplier)
    grid = max(spread / 30, width / _MOST_STEP_POINTS, _FINEST_GRID)
    for coarser in (1, 4, 16):
        sides = [_connect_the_dots(curve, grid * coarser) for curve in curves]
        spans = [common.compute_self_convolve_bounds(s.masses, steps, _TAIL_MASS) for s in sides]
        if all(high - low < _MOST_RUN_POINTS for low, high in spans):
            return sides
    raise InvalidRequest(
        f"This training run is too large to price: its loss distribution would have more than "
        f"{_MOST_RUN_POINTS:,} points. Use fewer steps, a lower sampling rate or more noise."
    )


def _connect_the_dots(curve: Any, grid: float) -> _Distribution:
    """The distribution whose δ is linear in e^ε between the true curve's values on the grid.

    The true curve is convex in e^ε, so it stays under those chords (Doroshenko et al. 2022). The
    mass at a point is e^ε times the change of slope there. Rounding leaves a total a little over
    1, which many steps would compound; taking the excess from the lowest losses makes one more
    chord, from δ(−∞) = 1.
    """
    ends = curve.connect_dots_bounds()
    first, last = math.floor(ends.epsilon_lower / grid), math.ceil(ends.epsilon_upper / grid)
    deltas = np.minimum.accumulate(curve.get_delta_for_epsilon(np.arange(first, last + 1) * grid))
    falls = np.diff(deltas)
    masses = (np.append(falls, 0) - np.append(0, falls) * math.exp(grid)) / math.expm1(grid)
    masses[0] += 1 - deltas[0]
    masses = np.maximum(masses, 0)
    excess = max(math.fsum(masses) + deltas[-1] - 1, 0)
    masses -= np.clip(excess - (np.cumsum(masses) - masses), 0, masses)
    return _Distribution(grid, first, masses, deltas[-1])
