"""Fits a linear or logistic model by damped Newton steps, from noisy sums alone.

Cheap steps come near the fit, and stop once they are lost in noise. What is left of the cost goes
on a better curvature and two last gradients, whose clip few units pass.
"""

from typing import NamedTuple

import numpy as np

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.statistics import standardising
from accountant_server.strategies.statistics.clips import Norms, measure_norms
from accountant_server.strategies.statistics.curvature import Curvature
from accountant_server.strategies.statistics.model import Model
from accountant_server.strategies.statistics.rounds import Measured, Position, Rounds, Statistic


class _Costs(NamedTuple):
    """In thousandths of the request's."""

    curvature_norms: int
    curvature: int
    gradient_norms: int
    gradient: int


_CHEAP_STEPS = (_Costs(12, 40, 12, 30), *[_Costs(8, 20, 8, 15)] * 5)
_LAST_STEP = _Costs(20, 130, 50, 170)  # whose second gradient takes all that is left
_CHEAP_NOISE = 0.7  # standard errors, up to which noise is a fair price for a higher clip
_NEAR, _UNSETTLED = 4, 10  # see `_surprise`
_LONG_STEP = 0.25  # in log odds. After one, the curvature has changed

# How often each statistic is read at most, for its sums or its norms.
MOST_READS: dict[Statistic, int] = {
    "moments": standardising.ROUNDS,
    "curvature": 2 * len(_CHEAP_STEPS) + 2,
    "gradient": 2 * len(_CHEAP_STEPS) + 3,
    "spread": 1,
}


class Fit(NamedTuple):
    estimates: Floats
    deviations: Floats  # of sampling and noise together; infinite where a term cannot be estimated
    is_rare: Floats  # for the outcome, then each predictor: 1 where few units have it, or lack it
    units: float
    is_settled: bool
    has_long_tail: bool


def fit(model: Model, rounds: Rounds) -> Fit:
    newton = _Newton(model, rounds)
    newton.approach()
    return newton.finish()


class _Newton:
    def __init__(self, model: Model, rounds: Rounds) -> None:
        self._model, self._rounds, self._size = model, rounds, len(model.variables)
        self._at, self._ridge, self._is_rare = standardising.standardise(model, rounds)
        rows, length = model.rows.limit**0.5, self._size ** (1 / rounds.power)
        self._guesses = {"curvature": rows * length**2, "gradient": rows * length}

    def approach(self) -> None:
        moved = np.inf
        for count, costs in enumerate(_CHEAP_STEPS):
            if count < 2 or (self._model.is_logistic and moved > _LONG_STEP):
                curvature = self._curvature(costs)
            norms = self._norms("gradient", costs.gradient_norms)
            gradient = self._rounds.sums("gradient", self._at, norms.clip, costs.gradient)
            moved = curvature.length(self._step(curvature, gradient.values))
            if self._surprise(gradient, norms) < _NEAR:
                return

    def finish(self) -> Fit:
        rounds, curvature = self._rounds, self._curvature(_LAST_STEP)
        norms = self._norms("gradient", _LAST_STEP.gradient_norms)
        sampling_error = (norms.total_square / self._size) ** 0.5
        # The less noise there is, the more an interval rests on the spread.
        spread_cost = int(np.clip(600 / norms.multiplier**2, 30, 150))
        cheap = _CHEAP_NOISE * sampling_error / rounds.multiplier(rounds.left - spread_cost)
        highest = max(norms.clip, norms.largest * 3**norms.tail)
        clip = float(np.clip(cheap, norms.clip, highest))

        first = rounds.sums("gradient", self._at, clip, _LAST_STEP.gradient)
        self._step(curvature, first.values)
        spread = rounds.sums("spread", self._at, min(clip, norms.largest) ** 2, spread_cost)
        last = rounds.sums("gradient", self._at, clip, rounds.left)
        # Where the first step erred by its noise alone, this averages the two by their precision.
        error = max(np.mean(last.values**2) - last.deviation**2, first.deviation**2)
        gain = error / (error + last.deviation**2)
        step = self._step(curvature, gain * last.values)

        terms = _to_terms(self._at)
        effects = terms @ curvature.inverse @ np.linalg.inv(self._at.basis)
        sampling = np.maximum(np.einsum("ti,ij,tj->t", effects, spread.values, effects), 0)
        lengths = (effects**2).sum(axis=1)
        sampling += lengths * spread.deviation / 2  # so that noise seldom makes it too small
        noise = lengths * gain * last.deviation**2
        # Past a long tail lie units that the noise hides. Clipping them is a bias, and also takes
        # their part out of the sampling variance. This allowance is empirical.
        hidden = sampling + noise * min(norms.largest / clip, 1.5) ** 2
        hidden *= norms.tail * min(norms.multiplier / 2, 1)
        deviations = np.sqrt(sampling + noise + hidden + curvature.variances_after(step, terms))
        deviations[curvature.leaves_unknown(terms)] = np.inf
        estimates = terms @ self._at.coefficients
        estimates[0] += self._at.centres[0]
        is_settled = self._surprise(last, norms) < _UNSETTLED
        return Fit(estimates, deviations, self._is_rare, norms.units, is_settled, norms.tail > 0)

    def _norms(self, statistic: Statistic, cost: int) -> Norms:
        norms = measure_norms(self._rounds, statistic, self._at, self._guesses[statistic], cost)
        self._guesses[statistic] = norms.clip
        return norms

    def _curvature(self, costs: _Costs) -> Curvature:
        at, clip = self._at, self._norms("curvature", costs.curvature_norms).clip
        measured = self._rounds.sums("curvature", at, clip, costs.curvature)
        curvature = Curvature(measured, at.basis, is_cautious=costs != _LAST_STEP)
        self._at = at._replace(basis=curvature.whitening(self._ridge) * at.basis[0, 0])
        return curvature

    def _step(self, curvature: Curvature, gradient: Floats) -> Floats:
        step: Floats = curvature.inverse @ np.linalg.solve(self._at.basis, gradient)
        self._at = self._at._replace(coefficients=self._at.coefficients + step)
        return step

    def _surprise(self, gradient: Measured, norms: Norms) -> float:
        """The gradient's square, over what noise and sampling error would give at the fit."""
        chance = self._size * gradient.deviation**2 + norms.total_square
        return float(gradient.values @ gradient.values / chance)


def _to_terms(at: Position) -> Floats:
    """From standardised coefficients to those of the columns as they were selected."""
    change = np.diag(np.append(1, 1 / at.scales[1:]))
    change[0, 1:] = -at.centres[1:] / at.scales[1:]
    return change * float(at.scales[0])
