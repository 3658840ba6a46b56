"""Answers a query whose statement goes on to add up its rows in order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np

from accountant_server.answers.result import Result
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.expression import TRUE
from accountant_server.strategies.shared.periods import period_keys
from accountant_server.strategies.shared.prefix_sums import PrefixRoot

_FEWEST_GROUPS, _MOST_GROUPS = 4, 4000  # along the key
_MOST_WORK = 2 * 10**9  # multiplications


@dataclass(frozen=True)
class RunningResult(Result):
    # By output, the 95% half-width of the running total that ends at each row.
    running: Mapping[int, Floats] = field(default_factory=dict)


def root_for(query: Aggregation) -> PrefixRoot | None:
    """Periods are measured one by one instead, so that old ones stay free."""
    shown, totals = query.presentation, query.derived.get("running_totals", ())
    if not (totals and query.is_linear and len(shown.grouping_sets) == 1) or period_keys(query):
        return None
    places = [shown.keys.get(output) for output in shown.outputs]
    orders = {
        (places[each.key], each.descending, frozenset(places[at] for at in each.partition))
        for each in totals
    }
    place, descending, partition = next(iter(orders))
    if len(orders) > 1 or place is None or partition != set(range(len(query.keys))) - {place}:
        return None
    values = list(query.keys[place].values or ())
    work = query.groups * len(values) * len(query.measurements)
    if not (_FEWEST_GROUPS <= len(values) <= _MOST_GROUPS and work <= _MOST_WORK):
        return None
    if shown.having != TRUE or shown.window != slice(None):
        return None
    return PrefixRoot(place, len(values), descending, values[-1] is None)


def with_running_errors(query: Aggregation, root: PrefixRoot, result: Result) -> Result:
    """Where a warning has widened the rows' intervals, theirs must be added up instead."""
    if result.warnings or not result.columns:
        return result
    totals = query.derived["running_totals"]
    key = result.columns[totals[0].key]
    index = {value: at for at, value in enumerate(query.keys[root.place].values or ())}
    values = zip(key.values.tolist(), key.nulls, strict=True)
    places = [index[None if is_null else value] for value, is_null in values]
    factors = np.sqrt(root.total_variances[places] / root.group_variances.max())
    running = {
        each.aggregate: error * factors
        for each in totals
        if (error := result.headings[each.aggregate].max_error)
    }
    return RunningResult(
        **{f.name: getattr(result, f.name) for f in fields(result)}, running=running
    )
