"""Fits a linear or logistic model by damped Newton steps, from noisy sums alone.

Each curvature changes the basis to one in which it is the identity. A step is then the gradient
itself, and noise of one size costs every coefficient the same part of its standard error.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.statistics.clips import measure_norms
from accountant_server.strategies.statistics.model import Model
from accountant_server.strategies.statistics.rounds import Measured, Position, Rounds, Statistic

_STANDARDISING_ROUNDS, _MOST_STEPS = 3, 6
# How often each statistic is read at most, for its sums or its norms.
MOST_READS: dict[Statistic, int] = {
    "moments": _STANDARDISING_ROUNDS,
    "curvature": 2 * _MOST_STEPS + 2,
    "gradient": 2 * _MOST_STEPS + 2,
    "spread": 1,
}
T = dict(
    mom=15,
    hn=10,
    h=50,
    gn=10,
    g=40,
    HN=20,
    H=150,
    GN=40,
    S=25,
    hq=0.9,
    gq=0.95,
    HQ=0.99,
    free=0.5,
    most=3.0,
    floor=1.0,
    flag=2.0,
    minsteps=2,
)


class Fit(NamedTuple):
    estimates: Floats
    deviations: Floats  # of sampling and noise together; infinite where a term cannot be estimated
    noise: Floats  # the deviations of the noise alone
    units: float
    has_settled: bool


def fit(model: Model, rounds: Rounds) -> Fit:
    at, size = _standardised(model, rounds), len(model.variables)
    rows = model.rows.limit**0.5
    curvature_clip, gradient_clip = (
        rows * size ** (3 - rounds.power),
        rows * size ** (1 / rounds.power),
    )
    for step in range(_MOST_STEPS):
        cheap = 1 if step < 2 else 2
        norms = measure_norms(rounds, "curvature", at, curvature_clip, T["hn"])
        curvature_clip = norms.quantile(T["hq"])
        curvature = rounds.sums("curvature", at, curvature_clip, T["h"] // cheap)
        at, level, _ = _whitened(at, curvature, first=True)
        norms = measure_norms(rounds, "gradient", at, gradient_clip, T["gn"])
        gradient_clip = norms.quantile(T["gq"])
        gradient = rounds.sums("gradient", at, gradient_clip, T["g"] // cheap)
        at = _moved(at, gradient.values / level)
        chance = size * gradient.deviation**2 + norms.total_square
        if step + 1 >= T["minsteps"] and gradient.values @ gradient.values < 9 * chance:
            break
    return _last_step(model, rounds, at, curvature_clip, gradient_clip)


def _standardised(model: Model, rounds: Rounds) -> Position:
    """Closes in on each centre and scale, so that generous bounds cost little."""
    at = start = Position.start(model)
    is_number = np.array([not each.is_indicator for each in model.variables])
    lows, highs = np.array([(each.low, each.high) for each in model.variables]).T
    size, rates, scales = len(lows), [], at.scales.copy()
    for _ in range(_STANDARDISING_ROUNDS):
        values, deviation = rounds.sums("moments", at, 1.0, T["mom"])
        units = max(values[0], 3 * deviation)
        means, error = np.clip(values[1 : size + 1] / units, -1, 1), deviation / units
        distances = np.clip(values[size + 1 :] / units, 0, 1) + error
        rates.append(means)
        scales[is_number] = at.scales[is_number] * distances
        scales = np.maximum(scales, 1e-9 * start.scales)
        centres = np.where(is_number, np.clip(at.centres + means * at.scales, lows, highs), 0)
        at = at._replace(
            centres=centres, scales=np.where(is_number, np.minimum(4 * scales, start.scales), 1)
        )
    least = max(error, 1e-4)
    rate = np.clip(np.mean(rates, axis=0), least, 1 - least)
    centres = np.where(is_number, at.centres, rate)
    scales = np.where(is_number, 1.25 * scales, np.sqrt(rate * (1 - rate)))
    if not model.is_logistic:
        return at._replace(centres=centres, scales=scales)
    centres[0], scales[0] = 0, 1
    coefficients = np.eye(size)[0] * logit(rate[0])
    return Position(centres, scales, coefficients, at.basis / np.sqrt(rate[0] * (1 - rate[0])))


def _whitened(
    at: Position, curvature: Measured, first: bool = False
) -> tuple[Position, float, Floats]:
    """In the new basis, the damped curvature is `level` times the identity.

    Also gives the directions, among the coefficients, in which noise could be all of it.
    """
    values, directions = np.linalg.eigh(curvature.values)
    noise = curvature.deviation * len(values) ** 0.5
    damped = np.maximum(values, max(T["floor"] * noise, 1e-6 * values[-1]))
    level = float(np.exp(np.log(damped).mean()))
    root = np.linalg.cholesky(directions * (damped / level) @ directions.T)
    is_flat = values < max(T["flag"] * noise, 1e-3 * values[-1])
    flat = at.basis.T @ (directions * np.sqrt(level / damped))[:, is_flat]
    return at._replace(basis=np.tril(np.linalg.solve(root, at.basis))), level, flat


def _moved(at: Position, step: Floats) -> Position:
    return at._replace(coefficients=at.coefficients + at.basis.T @ step)


def _last_step(
    model: Model, rounds: Rounds, at: Position, curvature_clip: float, gradient_clip: float
) -> Fit:
    size = len(model.variables)
    sizes = measure_norms(rounds, "curvature", at, curvature_clip, T["HN"])
    curvature = rounds.sums("curvature", at, sizes.quantile(T["HQ"]), T["H"])
    before = at.basis
    at, level, flat = _whitened(at, curvature)
    norms = measure_norms(rounds, "gradient", at, gradient_clip, T["GN"])
    cost = rounds.left - T["S"]
    multiplier = (
        curvature.deviation / sizes.quantile(T["HQ"]) * (T["H"] / cost) ** (1 / rounds.power)
    )
    free = T["free"] * (norms.total_square / size) ** 0.5 / multiplier
    clip = float(np.clip(free, norms.largest, T["most"] * norms.largest))
    gradient = rounds.sums("gradient", at, clip, cost)
    spread = rounds.sums("spread", at, clip**2, T["S"])
    step = gradient.values / level
    at = _moved(at, step)

    units = _to_units(at)
    outer = units @ at.basis.T / level
    lengths = (outer**2).sum(axis=1)
    sampling = np.maximum(np.einsum("ti,ij,tj->t", outer, spread.values, outer), 0)
    noise = lengths * gradient.deviation**2
    change = at.basis @ np.linalg.inv(before)
    noise += (
        ((outer @ change) ** 2).sum(axis=1)
        * ((change.T @ step) ** 2).sum()
        * curvature.deviation**2
    )
    deviations = np.sqrt(sampling + noise)
    unknown = ((units @ flat) ** 2).sum(axis=1) > 0.3 * lengths * level**2
    estimates = units @ at.coefficients
    estimates[0] += at.centres[0]
    chance = size * gradient.deviation**2 + norms.total_square
    return Fit(
        estimates,
        np.where(unknown, np.inf, deviations),
        np.sqrt(noise),
        sizes.units,
        bool(gradient.values @ gradient.values < 100 * chance),
    )


def _to_units(at: Position) -> Floats:
    """From standardised coefficients to those of the columns as they were selected."""
    change = np.diag(np.append(1, 1 / at.scales[1:]))
    change[0, 1:] = -at.centres[1:] / at.scales[1:]
    return change * at.scales[0]
