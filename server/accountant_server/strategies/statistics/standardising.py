"""Finds each variable's centre and scale privately, so that generous bounds cost little."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.statistics.model import Model
from accountant_server.strategies.statistics.rounds import Position, Rounds

ROUNDS = 3
_COST = 15  # of each, in thousandths
_WINDOW = 4  # mean distances from the centre, at which the next round clamps
_SPREAD = 2  # the deviation that a number is given. An indicator keeps its own
_FEW_UNITS = 70  # times the noise on a count, were the whole cost spent on it


class Start(NamedTuple):
    position: Position
    ridge: float  # the part of all units that is too few to shape the basis
    is_rare: Floats


def standardise(model: Model, rounds: Rounds) -> Start:
    at = widest = Position.start(model)
    is_number = np.array([not each.is_indicator for each in model.variables])
    lows, highs = np.array([(each.low, each.high) for each in model.variables]).T
    size, rates, distances = len(lows), np.zeros(len(lows)), np.ones(len(lows))
    for _ in range(ROUNDS):
        sums, deviation = rounds.sums("moments", at, 1.0, _COST)
        units = max(sums[0], 3 * deviation)
        means, error = np.clip(sums[1 : size + 1] / units, -1, 1), deviation / units
        rates += means / ROUNDS
        distances[is_number] = np.clip(sums[size + 1 :] / units, 0, 1) + error
        distances = np.maximum(distances * at.scales, 1e-9 * widest.scales)
        at = at._replace(
            centres=np.where(is_number, np.clip(at.centres + means * at.scales, lows, highs), 0),
            scales=np.where(is_number, np.minimum(_WINDOW * distances, widest.scales), 1),
        )

    rates = np.clip(rates, least := max(error, 1e-4), 1 - least)
    deviations = distances * np.sqrt(np.pi / 2)  # as in a normal distribution
    centres = np.where(is_number, at.centres, rates)
    scales = np.where(is_number, deviations / _SPREAD, 1)
    ridge = min(_FEW_UNITS * rounds.multiplier(1000) / units, 1)
    variances = np.where(is_number, _SPREAD**2, rates * (1 - rates))
    basis = np.diag(np.append(1, (variances[1:] + ridge) ** -0.5))
    is_rare = (~is_number & (np.minimum(rates, 1 - rates) < ridge / 2)).astype(float)
    if not model.is_logistic:
        scales[0] = deviations[0]
        return Start(Position(centres, scales, at.coefficients, basis), ridge, is_rare)
    centres[0], coefficients = 0, np.eye(size)[0] * logit(rates[0])
    position = Position(centres, scales, coefficients, basis / variances[0] ** 0.5)
    return Start(position, ridge, is_rare)
