"""The kernel's plans for a query's measurements."""

from collections.abc import Sequence

import numpy as np

from accountant_server.kernel.maps import LinearMap
from accountant_server.kernel.plan import Plan
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation, Measurement
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.lowering import lower


def plans_for(query: Aggregation, wanted: Sequence[int]) -> list[tuple[Sequence[int], Plan]]:
    """Each with the measurements that its tallies are. A tree needs a plan to itself."""
    trees = [[index] for index in wanted if query.measurements[index].tree]
    rest = [index for index in wanted if not query.measurements[index].tree]
    return [
        (together, plan_of(query, [query.measurements[index] for index in together]))
        for together in (rest, *trees)
        if together
    ]


def over_all_groups(shape: Sequence[int]) -> LinearMap:
    return LinearMap([np.ones((1, size), int) for size in shape])


def plan_of(
    query: Aggregation,
    measurements: Sequence[Measurement],
    bins: tuple[Expression, int] | None = None,
) -> Plan:
    """A tree needs a plan to itself, and so does any measurement with `bins`."""
    name = Plan, bins, *((each.kind, each.terms, each.tally, each.tree) for each in measurements)
    if name not in query.derived:
        query.derived[name] = _lowered(query, measurements, bins)
    plan: Plan = query.derived[name]
    return plan


def _lowered(
    query: Aggregation, measurements: Sequence[Measurement], bins: tuple[Expression, int] | None
) -> Plan:
    keys, tree = [key.expression for key in query.keys], measurements[0].tree
    terms = list(map(_terms, measurements))
    bins = (measurements[0].terms[0], tree.leaves) if tree else bins
    leaf = bins[:1] if bins else ()
    # A row with NULL for a key that has no NULL group is in no group, so it must not weigh.
    in_a_group = build.conjunction(
        build.negation(build.is_null(key.expression))
        for key in query.keys
        if key.values and key.values[-1] is not None and not query.rows.single
    )
    used = [*keys, *leaf, in_a_group, *(term for own in terms for term in own)]
    rows = lower(query.rows, used).where(in_a_group)
    return Plan(
        rows.relation,
        tuple(
            measurement.tally._replace(terms=rows.nodes(own))
            for measurement, own in zip(measurements, terms, strict=True)
        ),
        rows.nodes(keys),
        listed=None if query.selects_keys else tuple(key.values or () for key in query.keys),
        bins=(rows.nodes(leaf)[0], bins[1]) if bins else None,
        max_groups=query.limits.groups if query.selects_keys else None,
        cells=query.cells,
    )


def _terms(measurement: Measurement) -> Sequence[Expression]:
    if measurement.kind == "sum":
        return measurement.terms
    counted = measurement.terms[0] if measurement.kind in ("count", "units") else TRUE
    return [build.number(counted, "COUNT")]
