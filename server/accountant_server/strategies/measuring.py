"""The statements and releases of the direct strategy, in their order.

The first statement has all that it can: the selection of keys, the checks, the searches for clips,
and the measurements that wait for none. Clipped measurements follow, and then each quantile's bins.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from accountant_server.answers.losses import Check, Clip
from accountant_server.kernel.accounting.pricing import scale_for, strength_at
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.plan import Plan
from accountant_server.kernel.purse import Purse, Table
from accountant_server.sql.aggregation import MAX_GROUPS, SEARCH_SHARE, Aggregation, Measurement
from accountant_server.strategies.bisection import binned_plan, bisect
from accountant_server.strategies.checks import CheckRound
from accountant_server.strategies.clipping import ceiling_of, clipped, find_clip, search_for
from accountant_server.strategies.plans import plan_of
from accountant_server.strategies.proposal import Context, Work
from accountant_server.strategies.stored import Draw, Known, combine


class Measuring:
    def __init__(
        self,
        query: Aggregation,
        context: Context,
        draws: Sequence[Draw],
        held: Mapping[int, Known],
        checks: CheckRound,
    ) -> None:
        self._query, self._check, self._checks = query, context.check, checks
        self._draws, self._held = draws, held
        drawn = {at: each for at, each in enumerate(query.measurements) if draws[at].scale}
        self._drawn = drawn
        self._first = [at for at, m in drawn.items() if m.kind != "tree" and not m.finds_clip]
        self._searches = {at: search_for(query, m) for at, m in drawn.items() if m.finds_clip}
        self._opening = [*map(drawn.__getitem__, self._first), *self._searches.values()]
        self._opening += checks.riders
        plans = [*([self._plan(self._opening)] if self._opening else []), *checks.plans]
        # A plan's work does not depend on its clips. Selected keys may give either kind of bins.
        for groups in (1, MAX_GROUPS) if query.selects_keys else (query.groups,):
            plans += [plan for plan, _ in self._later(drawn, groups)]
        self.work = Work(query.cells).plus(Work.of(list(map(context.check, plans))))

    def _plan(self, measurements: Sequence[Measurement]) -> Plan:
        derived, key = self._query.derived, tuple((m.terms, m.tally) for m in measurements)
        if self._query.clips:  # each run has its own
            return plan_of(self._query, measurements)
        if key not in derived:
            derived[key] = plan_of(self._query, measurements)
        plan: Plan = derived[key]
        return plan

    def _later(self, drawn: Mapping[int, Measurement], groups: int) -> list[tuple[Plan, list[int]]]:
        """Each plan, with the measurements that it serves. Quantiles of one value share theirs."""
        sums = [at for at, each in drawn.items() if each.finds_clip and each.kind != "tree"]
        plans = [(self._plan([drawn[at] for at in sums]), sums)] if sums else []
        binned: dict[Any, tuple[Plan, list[int]]] = {}
        for at, each in drawn.items():
            if each.kind == "tree":
                key = at if each.finds_clip or each.tree else each.terms
                plan = each.sought and binned_plan(self._query, each, each.sought, groups)
                binned.setdefault(key, (plan or self._plan([each]), []))[1].append(at)
        return [*plans, *binned.values()]

    def run(
        self, purse: Purse, delta: float, threshold: float | None
    ) -> tuple[dict[int, Known], dict[Check, Known]]:
        query, drawn, values = self._query, dict(self._drawn), {}
        keys, opened, shape = None, None, query.shape
        if query.selects_keys:
            checked, scale = self._check(self._plan(self._opening)), self._draws[0].final_scale
            opened, keys, values[0] = purse.select(checked, scale, delta, query.most_groups)
            shape = (len(keys[0]),)
        elif self._opening:
            opened = purse.tabulate(self._check(self._plan(self._opening)))
        groups, clips = int(np.prod(shape)), dict[int, Clip]()
        for place, at in enumerate([*self._first, *self._searches]):
            if opened and at in self._searches:
                part = self._strength(purse, at) * SEARCH_SHARE / (1 - SEARCH_SHARE)
                search, ceiling = self._searches[at], ceiling_of(drawn[at])
                clip = find_clip(purse, opened, place, search, shape, part, ceiling)
                drawn[at] = clipped(drawn[at], clip)
                ratio = drawn[at].sensitivity / self._drawn[at].sensitivity
                clips[at] = clip._replace(size=ceiling_of(drawn[at]), of_ceiling=ratio)
            elif opened and at not in values:
                values[at] = self._release(purse, opened, place, at, drawn[at], groups)
        checks = self._checks.measure(purse, opened, len(self._first) + len(self._searches), keys)
        for plan, served in self._later(drawn, groups):
            table = purse.tabulate(self._check(plan), keys)
            for place, at in enumerate(served):
                values[at] = self._release(purse, table, place, at, drawn[at], groups)
        return {
            at: Known(own, self._draws[at].final_scale, keys, threshold, clips.get(at))
            for at, own in values.items()
        }, checks

    def _strength(self, purse: Purse, at: int) -> Fraction:
        draw = self._draws[at]
        return strength_at(purse.kind, self._drawn[at].sensitivity, draw.scale or draw.final_scale)

    def _release(
        self, purse: Purse, table: Table, place: int, at: int, measurement: Measurement, groups: int
    ) -> Floats:
        draw, strength = self._draws[at], self._strength(purse, at)
        held = self._held[at] if draw.refines else None
        if sought := measurement.sought:
            earlier = held.values.reshape(groups, -1, 3) if held else np.zeros((groups, 0, 3))
            return bisect(purse, table, measurement, sought, strength, earlier).ravel()
        scale = scale_for(purse.kind, measurement.sensitivity, strength)
        values = purse.release(table, place, scale, measurement.map).ravel()
        return combine(held.values, held.scale, values, scale) if held else values
