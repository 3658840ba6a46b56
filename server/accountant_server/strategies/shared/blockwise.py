"""Measures a query's groups as they stand, in only those blocks of periods that lack them.

It serves what residuals cannot: quantiles, counts of units, Laplace noise and running totals.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from accountant_server.answers.estimates import Linear, Totals
from accountant_server.answers.finish import Noisy
from accountant_server.answers.layout import Layout, whole_counts
from accountant_server.kernel.accounting.pricing import scale_for, strength_at
from accountant_server.kernel.cells import Mask
from accountant_server.kernel.check import Checked
from accountant_server.kernel.maps import LinearMap
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.purse import Purse
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation, Measurement
from accountant_server.sql.expression import digest_of
from accountant_server.sql.relation import digests
from accountant_server.strategies.plans import plans_for
from accountant_server.strategies.proposal import Context, Outcome, Proposal, Stored, Work
from accountant_server.strategies.shared.figures import Figures, Source
from accountant_server.strategies.shared.periods import Blocks, period_keys, settle_periods
from accountant_server.strategies.shared.prefix_sums import PrefixRoot
from accountant_server.strategies.shared.stock import Stock, keys_for
from accountant_server.strategies.stored import draw_for

_ROUNDING = 1 + 1e-14  # of a matrix's norm, here and in the kernel


class _Need(NamedTuple):
    stock: Stock
    lacking: Mask
    scale: float | None  # of the draw, if there is one
    refines: bool

    @property
    def scales(self) -> Floats:
        """Of each block, afterwards."""
        if self.scale is None:
            return self.stock.scales
        return self.stock.scales_after(self.lacking, self.scale, self.refines)


@dataclass(frozen=True)
class Blockwise:
    query: Aggregation
    blocks: Blocks
    names: Sequence[str]  # of its measurements, whatever the periods
    root: PrefixRoot | None = None

    @classmethod
    def of(cls, query: Aggregation, root: PrefixRoot | None = None) -> "Blockwise":
        places = period_keys(query)
        cells, tests = settle_periods(query.schema, query.cells, query.rows.condition.conjuncts)
        others = [key for at, key in enumerate(query.keys) if at not in places]
        groups = digest_of(
            replace(query.rows, condition=build.conjunction(tests)).digest,
            [(key.expression.digest, key.values) for key in others],
            (query.limits.power, query.limits.rows, query.limits.lowered and query.limits.groups),
            root and (query.keys[root.place].expression.digest, root.descending),
        )
        names = [
            digest_of(groups, each.kind, digests(each.terms), each.scale, each.tree)
            for each in query.measurements
        ]
        blocks = Blocks(query.schema, query.tables, cells, tuple(query.keys[at] for at in places))
        return cls(query, blocks, names, root)

    @property
    def source(self) -> Source:
        return Source(self.query, self.blocks, filters_first=True)

    def needs(self, context: Context, strength: Fraction) -> list[_Need]:
        query, blocks, needs = self.query, self.blocks.names(context), []
        keys = [keys_for(name, blocks) for name in self.names]
        found = context.find([key for own in keys for key in own])
        for measurement, own in zip(query.measurements, keys, strict=True):
            stock = Stock.of(own, len(self.blocks), found)
            wanted = self._wanted(measurement, strength)
            worst = float(stock.scales.max())
            draw = draw_for(worst if worst < math.inf else None, wanted, context.may_refine)
            lacking = np.array([draw_for(s, wanted, False).scale is not None for s in stock.scales])
            needs.append(_Need(stock, lacking, draw.scale, context.may_refine))
        return needs

    def _sensitivity(self, measurement: Measurement) -> float:
        return measurement.sensitivity * (_ROUNDING if self.root else 1)

    def _wanted(self, measurement: Measurement, strength: Fraction) -> float:
        kind = self.query.mechanism
        return scale_for(kind, self._sensitivity(measurement), measurement.weight * strength)

    def sums_of_blocks_suffice(self, needs: Sequence[_Need], strength: Fraction) -> bool:
        return all(
            self.blocks.by_key(need.stock.scales**2).max() <= self._wanted(each, strength) ** 2
            for each, need in zip(self.query.measurements, needs, strict=True)
        )

    def propose(self, needs: Sequence[_Need], context: Context) -> Proposal[list[Figures]]:
        query, kind = self.query, self.query.mechanism
        drawn = {index: need.scale for index, need in enumerate(needs) if need.scale}
        cells = self.blocks.cells_of(np.any([need.lacking for need in needs], axis=0))
        plans = self._plans(list(drawn), cells, context)
        variances = [self._variances(need.scales) for need in needs]
        noises = [Noise(kind, math.sqrt(each.max())) for each in variances]

        def run(purse: Purse | None) -> Outcome[list[Figures]]:
            stocks, kept = [need.stock for need in needs], dict[str, Stored]()
            for index, new in self._measure(purse, plans, drawn) if purse else ():
                stock, lacking, _, refines = needs[index]
                stocks[index] = stock.after(lacking, new, drawn[index], refines)
                kept |= stocks[index].kept(lacking, context.most_bytes)
            return Outcome([Figures(noises, self._noisy(stocks, variances))], kept)

        sensitivities = list(map(self._sensitivity, query.measurements))
        return Proposal(
            sum((strength_at(kind, sensitivities[i], s) for i, s in drawn.items()), Fraction(0)),
            False,
            Work.of([checked for _, checked in plans]),
            {key: s for need in needs for key, s in need.stock.seen(need.lacking).items()},
            repr((self.names, cells, drawn, [n.stock.scales.tolist() for n in needs])).encode(),
            lambda: [Figures(noises)],
            run,
            self.root is not None or self.blocks.each_period,
        )

    def _plans(
        self, drawn: Sequence[int], cells: int | None, context: Context
    ) -> list[tuple[Sequence[int], Checked]]:
        found = []
        for together, plan in plans_for(self.query, drawn):
            if self.root:  # a map across groups needs a unit's bound in L1
                limit = self.query.rows.limit
                plan = plan._replace(
                    tallies=tuple(tally._replace(power=1, clip=limit) for tally in plan.tallies)
                )
            found.append((together, context.check(plan._replace(cells=cells))))
        return found

    def _measure(
        self,
        purse: Purse,
        plans: Sequence[tuple[Sequence[int], Checked]],
        scales: Mapping[int, float],
    ) -> Iterator[tuple[int, Floats]]:
        for together, checked in plans:
            table = purse.tabulate(checked)
            for tally, index in enumerate(together):
                factor, linear = self._map(self.query.measurements[index])
                released = purse.release(table, tally, scales[index] * factor, linear)
                yield index, self._by_block(released)

    def _map(self, measurement: Measurement) -> tuple[float, LinearMap]:
        if not (root := self.root):
            return 1.0, measurement.map
        places = range(len(self.query.keys))
        return root.norm, LinearMap([root.matrix() if at == root.place else None for at in places])

    def _by_block(self, released: Floats) -> Floats:
        places, table = period_keys(self.query), released.reshape(*self.query.shape, -1)
        table = self.root.groups(table) if self.root else table
        table = np.moveaxis(table, places, range(len(places)))
        return table.reshape(math.prod(self.blocks.shape), -1)[self.blocks.places]

    def _by_group(self, by_key: Floats) -> Floats:
        """From a row for each combination of the blocks' keys."""
        query, places = self.query, period_keys(self.query)
        others = [size for at, size in enumerate(query.shape) if at not in places]
        table = by_key.reshape(*self.blocks.shape, *others, -1)
        return np.moveaxis(table, range(len(places)), places).reshape(query.groups, -1)

    @property
    def _groups_a_block(self) -> int:
        return self.query.groups // math.prod(self.blocks.shape)

    def _variances(self, scales: Floats) -> Floats:
        """Of each group, in squared scales."""
        found = self._by_group(self.blocks.by_key(scales**2).repeat(self._groups_a_block))[:, 0]
        if root := self.root:
            later = math.prod(self.query.shape[root.place + 1 :])
            found = (found.reshape(-1, root.size, later) * root.group_variances[:, None]).ravel()
        return found

    def _noisy(self, stocks: Sequence[Stock], variances: Sequence[Floats]) -> Noisy:
        query, layout, groups = self.query, Layout.of(self.query), self._groups_a_block
        by_key = [
            self.blocks.by_key(stock.values(groups * each.width)).reshape(-1, each.width)
            for stock, each in zip(stocks, query.measurements, strict=True)
        ]
        whole = {}
        for estimate in query.presentation.estimates if query.presentation.whole_counts else ():
            if isinstance(estimate, Linear) and estimate.is_count:
                counts = estimate.value(Totals(by_key, ())).reshape(-1, groups)
                rounded = self._by_group(np.array(list(map(whole_counts, counts))))
                whole[min(estimate.terms)[0]] = layout.add_up(rounded[:, 0])
        return Noisy(
            [layout.add_up(self._by_group(each)) for each in by_key],
            spreads=[layout.add_up(each / each.max()) for each in variances],
            whole=whole,
        )
