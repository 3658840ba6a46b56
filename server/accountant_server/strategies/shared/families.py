"""The residuals of one term over the same rows: what is stored of them, and what is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from accountant_server.kernel.cells import Mask
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.sql.aggregation import Measurement
from accountant_server.sql.expression import digest_of
from accountant_server.strategies.proposal import Stored
from accountant_server.strategies.shared import residuals
from accountant_server.strategies.shared.allocation import TOLERANCE, Allocation
from accountant_server.strategies.shared.stock import Stock, keys_for
from accountant_server.strategies.shared.views import Axes, Table, View

# Each goal is missed by this much, so that rounding never takes a cost past what was offered.
_SHORTFALL = 1e-12


class Demand(NamedTuple):
    table: Table
    weight: float  # of each row, in the total squared error
    bound: float  # on each row's variance


def family_name(view: View, measurement: Measurement) -> str:
    tally = measurement.tally
    return digest_of(
        "residuals",
        view.name,
        measurement.kind,
        measurement.terms[0].digest,
        tally.bound,
        tally.scale,
    )


@dataclass(frozen=True, eq=False)
class Family:
    """Variances and scales are in units of the measurement's sensitivity."""

    view: View  # any that reads it
    measurement: Measurement
    demands: list[Demand] = field(default_factory=list)

    @cached_property
    def parts(self) -> dict[Axes, int]:
        """Its residuals, numbered."""
        found = (part for each in self.demands for part in residuals.subsets(each.table.axes))
        return {part: at for at, part in enumerate(dict.fromkeys(found))}

    @cached_property
    def allocation(self) -> Allocation:
        c = np.zeros((len(self.demands), len(self.parts)))
        for row, (table, _, _) in zip(c, self.demands, strict=True):
            for part in residuals.subsets(table.axes):
                row[self.parts[part]] = residuals.variance(table, part)
        return Allocation(
            c,
            np.array(list(map(residuals.cost, self.parts))),
            np.array([each.weight * each.table.rows for each in self.demands]),
            np.array([each.bound for each in self.demands]),
        )

    @cached_property
    def _names(self) -> list[str]:
        own = family_name(self.view, self.measurement)
        return [digest_of(own, [axis.name for axis in part]) for part in self.parts]

    def keys(self, blocks: Sequence[str] | None) -> list[list[str]]:
        return [keys_for(name, blocks) for name in self._names]


class Goal(NamedTuple):
    """A factor on the bound of every row's variance, or else the total squared error."""

    amount: float
    bounds_rows: bool


@dataclass(frozen=True, eq=False)
class TopUp:
    """The precision to add to each residual, in the blocks that miss the goal."""

    family: Family
    stocks: Sequence[Stock]
    lacking: Mask
    added: Floats
    precisions: Floats  # afterwards: a row for each block

    @cached_property
    def variances(self) -> Floats:
        """Afterwards: a row for each block, and a column for each demand."""
        return self.family.allocation.variances(self.precisions)

    @property
    def strength(self) -> float:
        """With room for the rounding of each draw's scale."""
        return float(self.family.allocation.p @ self.added) * (1 + _SHORTFALL / 10)

    @property
    def drawn(self) -> dict[Axes, float]:
        """The scale of each draw."""
        pairs = zip(self.family.parts, self.added.tolist(), strict=True)
        return {part: added**-0.5 for part, added in pairs if added}


def top_up(
    family: Family, keys: Sequence[Sequence[str]], found: Mapping[str, Stored], goal: Goal
) -> TopUp:
    """One draw serves all blocks, so it is sized for the one that has least."""
    allocation, blocks = family.allocation, len(family.view.blocks)
    stocks = [Stock.of(own, blocks, found) for own in keys]
    held = np.array([stock.scales for stock in stocks]).T ** -2.0
    variances, most = allocation.variances(held), goal.amount * TOLERANCE
    if goal.bounds_rows:
        lacking = (variances / allocation.bounds).max(axis=1) > most
    else:
        lacking = variances @ allocation.rows > most
    added = np.zeros(len(stocks))
    if lacking.any():
        least = held[lacking].min(axis=0)
        solve = allocation.for_bounds if goal.bounds_rows else allocation.for_total
        added = solve(least, goal.amount) * (1 - _SHORTFALL) - least
        added[added <= least * _SHORTFALL] = 0
    return TopUp(family, stocks, lacking, added, held + np.outer(lacking, added))
