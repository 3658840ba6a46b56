"""Answers counts, sums and means from residuals, and pays only for the missing precision."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from accountant_server.answers.finish import Noisy
from accountant_server.answers.layout import Layout, whole_counts
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.purse import Purse
from accountant_server.strategies.proposal import Context, Outcome, Proposal, Work
from accountant_server.strategies.shared import residuals
from accountant_server.strategies.shared.allocation import TOLERANCE
from accountant_server.strategies.shared.families import (
    Demand,
    Family,
    Goal,
    TopUp,
    family_name,
    top_up,
)
from accountant_server.strategies.shared.figures import Figures, Source
from accountant_server.strategies.shared.measuring import measure, readings_for
from accountant_server.strategies.shared.stock import Stock
from accountant_server.strategies.shared.views import Axes, Table, View
from accountant_server.strategies.shared.whole import require_roundable, whole_tables

Tables = Mapping[Axes, Floats]


class Workload:
    """The tables that some queries ask for. It does not depend on what is stored.

    `needs` has the μ² that each query's groups would take alone, where its error is bounded.
    """

    def __init__(self, views: Sequence[View], needs: Sequence[float]) -> None:
        self.views, self._needs = views, needs
        # For each view and measurement, its family and which of the family's demands it makes.
        self.demands: list[list[tuple[Family, slice]]] = []
        families: dict[object, Family] = {}
        for view, need in zip(views, needs, strict=True):
            self.demands.append([])
            for measurement in view.query.measurements:
                name = family_name(view, measurement), view.blocks.cells, view.blocks.keys
                family = families.setdefault(name, Family(view, measurement))
                weight, first = float(measurement.weight), len(family.demands)
                family.demands.extend(Demand(t, weight**2, 1 / weight / need) for t in view.tables)
                self.demands[-1].append((family, slice(first, len(family.demands))))
        self.families = list(families.values())
        self.is_one_table = len(views) == len(views[0].tables) == 1
        for family in filter(self.is_rounded, self.families):
            require_roundable([each.table.axes for each in family.demands])

    @cached_property
    def sources(self) -> list[Source]:
        return [Source(view.query, view.blocks, filters_first=False) for view in self.views]

    def is_rounded(self, family: Family) -> bool:
        return family.measurement.kind == "count" and family.view.query.presentation.whole_counts

    @cached_property
    def strength_for_needs(self) -> float:
        return sum(family.allocation.strength_for_bounds for family in self.families)

    def _goals(self, strength: float, bounds_error: bool) -> list[Goal]:
        """What that strength would buy with nothing stored."""
        if self.is_one_table:
            return [Goal(self._needs[0] / strength, True)] * len(self.families)
        if bounds_error:
            return [Goal(self.strength_for_needs / strength, True)] * len(self.families)
        each = [family.allocation.difficulty for family in self.families]
        return [Goal(own * sum(each) / strength, False) for own in each]

    def needs(self, context: Context, strength: Fraction, bounds_error: bool) -> "Needs":
        names = {blocks: blocks.names(context) for blocks in {f.view.blocks for f in self.families}}
        keys = [family.keys(names[family.view.blocks]) for family in self.families]
        found = context.find([key for parts in keys for own in parts for key in own])
        goals = self._goals(float(strength), bounds_error)
        top_ups = {
            family: top_up(family, own, found, goal)
            for family, own, goal in zip(self.families, keys, goals, strict=True)
        }
        return Needs(self, top_ups, goals)


@dataclass(frozen=True)
class Needs:
    """What a workload lacks. No plan is built until it is proposed."""

    workload: Workload
    top_ups: Mapping[Family, TopUp]
    goals: Sequence[Goal]

    @cached_property
    def strength(self) -> float:
        return sum(each.strength for each in self.top_ups.values())

    @property
    def sums_of_blocks_suffice(self) -> bool:
        """For one table whose rows add up several blocks."""
        return all(
            family.view.blocks.by_key(each.variances).max()
            <= family.demands[0].bound * goal.amount * TOLERANCE
            for (family, each), goal in zip(self.top_ups.items(), self.goals, strict=True)
        )

    def propose(self, context: Context) -> Proposal[list[Figures]]:
        top_ups = list(self.top_ups.values())
        readings = readings_for(top_ups, context)
        noises = [self._noises(own) for own in self.workload.demands]

        def run(purse: Purse | None) -> Outcome[list[Figures]]:
            stocks = measure(purse, top_ups, readings) if purse else {}
            kept = {
                key: body
                for each, own in stocks.items()
                for at in np.flatnonzero(each.added).tolist()
                for key, body in own[at].kept(each.lacking, context.most_bytes).items()
            }
            tables = {e.family: _tables(e.family, stocks.get(e, e.stocks)) for e in top_ups}
            return Outcome(list(map(Figures, noises, self._noisy(tables))), kept)

        return Proposal(
            Fraction(self.strength),
            False,
            Work.of([reading.checked for reading in readings]),
            {
                key: scale
                for each in top_ups
                for at in np.flatnonzero(each.added).tolist()
                for key, scale in each.stocks[at].seen(each.lacking).items()
            },
            b"".join(
                [reading.checked.digest for reading in readings]
                + [each.precisions.tobytes() + each.added.tobytes() for each in top_ups]
            ),
            lambda: list(map(Figures, noises)),
            run,
            not (self.workload.is_one_table and all(map(_is_as_direct, top_ups))),
        )

    def _variances(self, family: Family, demands: slice) -> Floats:
        return family.view.blocks.by_key(self.top_ups[family].variances[:, demands])

    def _noises(self, demands: Sequence[tuple[Family, slice]]) -> list[Noise]:
        """Of each measurement's least exact row."""
        return [
            Noise("gaussian", f.measurement.sensitivity * math.sqrt(self._variances(f, own).max()))
            for f, own in demands
        ]

    def _noisy(self, tables: Mapping[Family, Tables]) -> Iterator[Noisy]:
        workload = self.workload
        rounded = {
            family: whole_tables(own, family.measurement.scale)
            for family, own in tables.items()
            if workload.is_rounded(family) and (family.view.block_keys or not workload.is_one_table)
        }
        for view, asked in zip(workload.views, workload.demands, strict=True):
            values, spreads, whole = [], [], {}
            for index, (family, demands) in enumerate(asked):
                values.append(_rows(view, tables[family]))
                variances = self._variances(family, demands)
                spread = [
                    _in_order(view, table, own.repeat(table.rows))
                    for table, own in zip(view.tables, variances.T / variances.max(), strict=True)
                ]
                spreads.append(Layout.of(view.query).arrange(spread))
                if family in rounded:
                    whole[index] = _rows(view, rounded[family])
                elif workload.is_rounded(family):
                    whole[index] = whole_counts(values[-1] / family.measurement.scale)
            yield Noisy(values, spreads=spreads, whole=whole)


def _is_as_direct(each: TopUp) -> bool:
    """The table has had its own measurements alone, so its rows' noises are independent."""
    allocation = each.family.allocation
    ratios = each.precisions / np.sqrt(allocation.c[0] / allocation.p)
    is_even = (ratios.max(axis=1) < ratios.min(axis=1) * (1 + 1e-6)).all()
    return bool(is_even) and not each.family.view.blocks.each_period


def _tables(family: Family, stocks: Sequence[Stock]) -> Tables:
    parts = {
        part: stock.values(residuals.size(part))
        for part, stock in zip(family.parts, stocks, strict=True)
    }
    asked = dict.fromkeys(each.table.axes for each in family.demands)
    return {axes: residuals.rebuilt(axes, parts) for axes in asked}


def _in_order(view: View, table: Table, values: Floats) -> Floats:
    """From the order of blocks and axes to that of the query's keys."""
    shown = [*view.block_keys, *(each.key for each in table.choices if each.key is not None)]
    shape = [view.query.shape[place] for place in shown]
    return values.reshape(shape).transpose(np.argsort(shown)).ravel()


def _rows(view: View, tables: Tables) -> Floats:
    return Layout.of(view.query).arrange(
        [
            _in_order(view, table, view.blocks.by_key(residuals.chosen(table, tables[table.axes])))
            for table in view.tables
        ]
    )
