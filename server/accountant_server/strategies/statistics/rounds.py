"""The measurements of a regression. Each is a noisy sum of one clipped vector a unit."""

from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.check import Checked
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.plan import Node, Plan, constant
from accountant_server.kernel.purse import Purse
from accountant_server.sql import operations as build
from accountant_server.sql.lowering import lower
from accountant_server.strategies.statistics.model import Model
from accountant_server.strategies.statistics.vectors import (
    GRID,
    Vectors,
    affine,
    noise_for,
    noise_multiplier,
    power_of,
    real,
    times,
)

# With z a row's standardised values, x its predictors in the basis, and r its residual:
#   moments: 1, then z and |z|, clamped to ±1.     gradient: r·x.
#   curvature: x·xᵀ, times p(1 − p) if logistic.   spread: g·gᵀ, for a unit's whole gradient g.
Statistic = Literal["moments", "gradient", "curvature", "spread"]

EDGES = 2.0 ** (np.arange(-26, 1) / 2)  # of a histogram of norms, as parts of its ceiling
_LARGEST_LOG_ODDS = 30


class Position(NamedTuple):
    """Where a fit stands. All of it follows from noisy values."""

    centres: Floats  # of the outcome, then of each predictor
    scales: Floats
    coefficients: Floats  # of 1 and the standardised predictors
    basis: Floats  # lower triangular. It whitens those, so that one clip suits every direction

    @classmethod
    def start(cls, model: Model) -> "Position":
        lows, highs = np.array([(each.low, each.high) for each in model.variables]).T
        centres, size = np.clip(0.0, lows, highs), len(lows)
        scales = np.maximum(highs - centres, centres - lows)
        return cls(centres, scales, np.zeros(size), np.eye(size))


class Measured(NamedTuple):
    values: Floats
    deviation: float  # of each one's noise; in a matrix, of those on the diagonal


class Plans:
    def __init__(self, model: Model, kind: NoiseKind) -> None:
        self.model, self.power = model, power_of(kind)
        values = [variable.value for variable in model.variables]
        rows = lower(model.rows, values).project(values, values)
        is_complete = build.conjunction(build.negation(build.is_null(value)) for value in values)
        self._rows = Vectors(rows.where(is_complete).relation, rows.nodes(values))

    def sums(self, statistic: Statistic, at: Position, clip: float) -> tuple[Plan, float]:
        """With what a step of its grid stands for."""
        vectors, steps = self._vectors(statistic, at, clip)
        tallies = (vectors.tally(steps, self.power),)
        return Plan(vectors.relation, tallies, cells=self.model.cells), clip / steps

    def norms(self, statistic: Statistic, at: Position, ceiling: float) -> Plan:
        vectors, steps = self._vectors(statistic, at, ceiling, for_norms=True)
        edges = tuple(int(edge * steps) ** self.power for edge in EDGES)
        tally = vectors.tally(steps, self.power)._replace(edges=edges)
        return Plan(vectors.relation, (tally,), cells=self.model.cells)

    def _vectors(
        self, statistic: Statistic, at: Position, length: float, *, for_norms: bool = False
    ) -> tuple[Vectors, int]:
        """Integers, and the one that stands for `length`."""
        centred = self._rows.step(
            real("subtract", value, centre)
            for value, centre in zip(self._rows.entries, at.centres, strict=True)
        )
        rows = centred.step(map(times, centred.entries, 1 / at.scales))
        if statistic == "moments":
            return self._moments(rows).on_grid(length), GRID
        rows = self._weighted(rows, at, by_residual=statistic != "curvature")
        if statistic == "gradient":
            return rows.on_grid(length), GRID
        if statistic == "curvature" and for_norms:  # one term bounds the norm of them all
            return rows.squared_norm(self.power).on_grid(length), GRID
        if statistic == "curvature":
            return rows.products(length, self.power), GRID**2
        return rows.on_grid(length**0.5).by_unit().products(GRID**2, self.power), GRID**2

    def _moments(self, rows: Vectors) -> Vectors:
        rows = rows.step(real("clamp", entry, -1, 1) for entry in rows.entries)
        pairs = zip(rows.entries, self.model.variables, strict=True)
        sizes = [real("abs", entry) for entry, variable in pairs if not variable.is_indicator]
        return rows.step([constant(1.0, "float"), *rows.entries, *sizes])

    def _weighted(self, rows: Vectors, at: Position, *, by_residual: bool) -> Vectors:
        """The predictors in the basis, times the residual or the root of the row's curvature."""
        outcome, *predictors = rows.entries
        whitened = [affine(row[: i + 1], predictors) for i, row in enumerate(at.basis)]
        if not (by_residual or self.model.is_logistic):
            return rows.step(whitened)
        rows = rows.step([outcome, affine(at.coefficients, predictors), *whitened])
        outcome, fitted, *whitened = rows.entries
        if self.model.is_logistic:
            log_odds = real("clamp", fitted, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
            rows = rows.step([outcome, log_odds, *whitened])
            rows = rows.step([outcome, real("exp", times(fitted, -0.5)), *whitened])
            root_odds = rows.entries[1]  # against the outcome
            fitted = real("divide", 1, real("add", 1, real("multiply", root_odds, root_odds)))
        weight: Node = real("subtract", outcome, fitted)
        if not by_residual:
            weight = real("multiply", real("flush", fitted), rows.entries[1])
        rows = rows.step([weight, *whitened])
        return rows.step(real("multiply", rows.entries[0], entry) for entry in rows.entries[1:])


class Rounds:
    """Spends `strength` from a purse, by the thousandth."""

    def __init__(
        self, plans: Plans, check: Callable[[Plan], Checked], purse: Purse, strength: Fraction
    ) -> None:
        self._plans, self._check, self._purse, self._strength = plans, check, purse, strength
        self.power, self.left = plans.power, 1000

    def multiplier(self, cost: int) -> float:
        """The deviation of the noise that this cost buys, for a clip of 1."""
        kind = self._purse.kind
        return Noise(kind, noise_multiplier(kind, self._strength * cost / 1000)).standard_deviation

    def sums(self, statistic: Statistic, at: Position, clip: float, cost: int) -> Measured:
        plan, step = self._plans.sums(statistic, at, clip)
        steps, deviation = self._release(plan, cost)
        if statistic in ("moments", "gradient"):
            return Measured(steps * step, deviation * step)
        upper = np.zeros_like(at.basis)
        upper[np.triu_indices(len(upper))] = steps * step
        above = np.triu(upper, 1) / 2 ** (1 / self.power)
        return Measured(np.diag(np.diag(upper)) + above + above.T, deviation * step)

    def norms(self, statistic: Statistic, at: Position, ceiling: float, cost: int) -> Measured:
        """How many units have a norm from each of `ceiling × EDGES` to the next."""
        return self._release(self._plans.norms(statistic, at, ceiling), cost)

    def _release(self, plan: Plan, cost: int) -> Measured:
        purse, self.left = self._purse, self.left - cost
        noise = noise_for(plan.tallies[0], purse.kind, self._strength * cost / 1000)
        values = purse.release(purse.tabulate(self._check(plan)), 0, noise.scale)
        return Measured(values[0], noise.standard_deviation)
