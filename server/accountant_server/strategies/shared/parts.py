"""Lends what residuals hold to a query that is measured directly, or that is only priced."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from fractions import Fraction

from accountant_server.answers.estimates import Mean
from accountant_server.sql.aggregation import Aggregation, Measurement
from accountant_server.strategies.proposal import Context, Offer, Stored
from accountant_server.strategies.shared import room
from accountant_server.strategies.shared.checking import limit_bites
from accountant_server.strategies.shared.periods import by_version_of_periods
from accountant_server.strategies.shared.tables import Workload
from accountant_server.strategies.shared.views import view_of
from accountant_server.strategies.stored import Known, encode, storage_keys

_ANY_PRECISION = Fraction(1, 10**40)
_STANDS_OUT = 3  # deviations


def _workload(query: Aggregation, measurement: Measurement) -> Workload | None:
    """Of one measurement, with its rows in the order of the query's groups."""
    if (name := (Workload, measurement.fingerprint, measurement.weight)) not in query.derived:
        shown = query.presentation
        keys = dict(sorted(shown.keys.items(), key=lambda pair: pair[1]))
        shown = replace(shown, keys=keys, whole_counts=False)
        part = replace(query, measurements=(measurement,), presentation=shown)
        view = view_of(part) if part.is_linear and len(shown.grouping_sets) == 1 else None
        is_whole = shown.grouping_sets[0] == set(keys.values())
        fits = view and is_whole and room.fits(view, is_alone=True)
        query.derived[name] = Workload([view], [1.0]) if view and fits else None
    workload: Workload | None = query.derived[name]
    return workload


def _known(workload: Workload | None, context: Context, strength: Fraction) -> Known | None:
    if not workload or (needs := workload.needs(context, strength, True)).strength:
        return None
    [([noise], noisy)] = needs.propose(context).run(None).answer
    return Known(noisy.values[0], noise.scale) if noisy else None


def lent(query: Aggregation, context: Context, offer: Offer) -> dict[str, Stored]:
    """Those of its counts and sums that residuals give exactly enough, as if they were stored."""
    if query.selects_keys or not context.may_refine:
        return {}
    found = {}
    for key, [index] in storage_keys(query, by_version_of_periods(query, context).versions).items():
        workload = _workload(query, query.measurements[index])
        known = _known(workload, context, offer.strength * query.main_share)
        if workload and known and not limit_bites(workload.sources[0], context, offer):
            found[key] = encode([known])
    return found


def with_stored(context: Context, more: Mapping[str, Stored]) -> Context:
    def find(keys: Collection[str]) -> Mapping[str, Stored]:
        return {**context.find(keys), **{key: more[key] for key in keys if key in more}}

    return replace(context, find=find) if more else context


def shared_sizes(query: Aggregation, context: Context) -> dict[int, float]:
    """For each mean, the least count of a group's rows that stands out from its noise."""
    sizes: dict[int, float] = {}
    for index, mean in enumerate(query.presentation.estimates):
        if isinstance(mean, Mean) and query.is_linear and query.row_count:
            counts = [query.measurements[at] for at, _ in mean.offset.denominator.terms]
            for count in (*counts, query.row_count):
                known = _known(_workload(query, count), context, _ANY_PRECISION)
                if known and len(seen := known.values[known.values > _STANDS_OUT * known.scale]):
                    sizes.setdefault(index, float(seen.min()) / count.scale)
    return sizes
