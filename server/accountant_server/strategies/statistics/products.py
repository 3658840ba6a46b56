"""Measures the sums over units of the products of their totals, for one set of a query's keys."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.plan import Constant, Node, Plan
from accountant_server.sql.aggregation import Aggregation, Measurement
from accountant_server.sql.expression import digest_of
from accountant_server.strategies.plans import plan_of
from accountant_server.strategies.statistics.sampling import Pair
from accountant_server.strategies.statistics.vectors import GRID, Vectors, real, rounded, times

Group = tuple[Constant, ...]


class ProductsPlan:
    """Each total is divided by the most that a unit within its limits can have.

    Over such a unit's groups, the squares of one total then add up to 1 at most, and so do the
    products of two. That sets the clip, which bounds every other unit as well.
    """

    def __init__(self, query: Aggregation, pairs: Sequence[Pair], keys: Sequence[int]) -> None:
        self.keys, power = keys, query.limits.power
        places = sorted({place for pair in pairs for place in pair})
        measurements = [query.measurements[index] for index, _ in places]
        source = plan_of(query, measurements)
        terms = [tally.terms[at] for tally, (_, at) in zip(source.tallies, places, strict=True)]
        rows = Vectors(source.rows, [*(source.keys[at] for at in keys), *terms]).by_unit(len(keys))

        most = [_most(query, each) for each in measurements]
        totals = [
            real("clamp", total, 0, 1) if measurement.kind == "units" else total
            for total, measurement in zip(rows.entries[len(keys) :], measurements, strict=True)
        ]
        scaled = (times(total, GRID / size) for total, size in zip(totals, most, strict=True))
        rows = rows.step([*rows.entries[: len(keys)], *scaled])
        rows = rows.step([*rows.entries[: len(keys)], *map(rounded, rows.entries[len(keys) :])])
        named = dict(zip(places, rows.entries[len(keys) :], strict=True))
        products = [Node("multiply", "int", (named[a], named[b])) for a, b in pairs]
        tally = Vectors(rows.relation, products).tally(GRID**2, power)

        self.is_listed = not (keys and query.selects_keys)
        self.plan = Plan(
            rows.relation,
            (tally._replace(clip=tally.clip * len(pairs)),),
            tuple(rows.entries[: len(keys)]),
            tuple(query.keys[at].values or () for at in keys) if self.is_listed else None,
            max_groups=None if self.is_listed else query.limits.groups,
            cells=query.cells,
        )
        steps = {
            place: size * measurement.scale / GRID
            for place, size, measurement in zip(places, most, measurements, strict=True)
        }
        # What 1 stands for in each sum, in the units of the query's own measurements.
        self.steps = np.array([steps[first] * steps[second] for first, second in pairs])
        names = {place: (query.measurements[place[0]].fingerprint, place[1]) for place in places}
        self.fingerprint = digest_of([(names[a], names[b]) for a, b in pairs], keys, most)

    def rows_for(self, groups: Sequence[Group], sums: Floats) -> Floats:
        """From the sums of all listed groups."""
        listed = itertools.product(*self.plan.listed or ())
        places: dict[Any, int] = {group: at for at, group in enumerate(listed)}
        return sums.reshape(len(places), -1)[[places[group] for group in groups]]


def _most(query: Aggregation, measurement: Measurement) -> float:
    limits = query.limits
    if measurement.kind == "units":
        return float(limits.groups ** (1 / limits.power))
    return float(measurement.tally.bound * limits.rows ** (1 / limits.power))
