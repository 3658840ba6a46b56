"""Finds a quantile from one tabulation, by noisy counts on either side of one value a round."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

import numpy as np

from accountant_server.answers.quantiles import Quantile
from accountant_server.answers.ranks import Bisected, Grid, belief, grid_of
from accountant_server.kernel import maps
from accountant_server.kernel.accounting.pricing import scale_for
from accountant_server.kernel.maps import LinearMap
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.plan import Plan
from accountant_server.kernel.purse import Purse, Table
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation, Measurement
from accountant_server.sql.expression import Expression, digest_of
from accountant_server.strategies.plans import plan_of

_MOST_QUANTILES = 12  # of one value. For more, one tree does as well
# After halving, the rounds aim at these points of the belief. The outer ones narrow the interval.
_LAST_AIMS = (0.02, 0.98, 0.5, 0.1, 0.9)


def bisectable(query: Aggregation) -> list[int]:
    """The trees that bisection can stand in for. Subtotals need counts that add up, and Laplace
    noise grows too fast with the number of rounds."""
    shown = query.presentation
    if query.mechanism == "laplace" or shown.grouping_sets != (frozenset(range(len(query.keys))),):
        return []
    trees = [each.measurement for each in shown.estimates if isinstance(each, Quantile)]
    return [at for at in sorted(set(trees)) if trees.count(at) <= _MOST_QUANTILES]


def with_bisection(query: Aggregation, trees: Collection[int]) -> Aggregation:
    """Each quantile of those trees becomes a measurement, with an equal part of the tree's cost."""
    if not trees:
        return query
    if (key := (Bisected, *trees)) not in query.derived:
        measurements, estimates = list(query.measurements), list(query.presentation.estimates)
        for at in trees:
            tree = query.measurements[at]
            own = [
                (index, each)
                for index, each in enumerate(estimates)
                if isinstance(each, Quantile) and each.measurement == at
            ]
            places = [at, *range(len(measurements), len(measurements) + len(own) - 1)]
            measurements += [tree] * (len(own) - 1)
            for place, (index, each) in zip(places, own, strict=True):
                value = query.exposures[index].value
                sought = Bisected(place, each.fraction, each.low, each.high, value.type == "int")
                estimates[index] = sought
                measurements[place] = replace(
                    tree,
                    terms=(value,),
                    fingerprint=digest_of(tree.fingerprint, each.low, each.high, each.fraction),
                    weight=tree.weight / len(own),
                    tree=None,
                    sought=sought,
                )
        shown = replace(query.presentation, estimates=tuple(estimates))
        query.derived[key] = replace(query, measurements=tuple(measurements), presentation=shown)
    found: Aggregation = query.derived[key]
    return found


def binned_plan(
    query: Aggregation, measurement: Measurement, sought: Bisected, groups: int
) -> Plan:
    grid = grid_of(sought.low, sought.high, sought.is_whole, groups)
    key = Grid, measurement.terms, measurement.tally, grid.bins
    if key not in query.derived:
        query.derived[key] = plan_of(
            query, [measurement], (_bin_of(measurement.terms[0], grid), grid.bins)
        )
    plan: Plan = query.derived[key]
    return plan


def _bin_of(value: Expression, grid: Grid) -> Expression:
    if grid.is_exact:
        return build.arithmetic("subtract", value, build.whole(int(grid.low)))
    origin, unit, start, linear, curved = grid.warp

    def times(part: Expression, factor: float) -> Expression:
        return build.arithmetic("multiply", part, build.real(factor))

    steps = times(build.arithmetic("subtract", value, build.real(origin)), 1 / unit)
    place = build.arithmetic("add", times(steps, linear), build.real(start))
    for side, reaches in ((1, grid.high > origin), (-1, grid.low < origin)):
        if reaches:
            distance = build.clamp(times(steps, side), 0.0, 2.0**31)
            curve = build.logarithm(build.arithmetic("add", distance, build.real(1)))
            place = build.arithmetic("add", place, times(curve, side * curved))
    return build.to_int(build.floor(build.clamp(place, 0.0, grid.bins - 1.0)))


def bisect(
    purse: Purse,
    table: Table,
    measurement: Measurement,
    sought: Bisected,
    strength: Fraction,
    earlier: Floats,
) -> Floats:
    """The probes of each group. A refinement carries on from the `earlier` ones."""
    grid = grid_of(sought.low, sought.high, sought.is_whole, len(earlier))
    aims = (0.5,) * (grid.bins - 1).bit_length() + _LAST_AIMS
    above, whole = Fraction(sought.fraction).limit_denominator(10_000).as_integer_ratio()
    unit, probes = whole * measurement.scale, earlier
    widest = LinearMap(within=np.array([[max(above, whole - above)]]))
    moved = maps.sensitivity(measurement.tally, purse.kind, widest)
    noise = Noise(purse.kind, scale_for(purse.kind, moved, strength / len(aims)))
    for aim in aims:
        chances = belief(grid, probes)[:, :-1]
        edges = abs(chances - aim).argmin(axis=1) + 1
        sides = np.where(np.arange(grid.bins) < edges[:, None], whole - above, -above)
        excess = purse.release(table, 0, noise.scale, LinearMap(within=sides[:, None]))[:, 0]
        deviations = np.full(len(edges), noise.standard_deviation / unit)
        probes = np.hstack([probes, np.stack([edges, excess / unit, deviations], axis=1)[:, None]])
    return probes
