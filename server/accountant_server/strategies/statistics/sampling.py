"""The sampling variance of an answer's columns, clustered by unit, by the delta method.

An estimate is a smooth function of sums over units. So, to first order, is a column, and its
variance is the sum over units of the square of what each adds to it. That is a quadratic form in
the units' own totals, and needs only the sums of their products.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pyarrow as pa

from accountant_server.answers.estimates import Linear, Mean, estimate_leaf
from accountant_server.answers.result import ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.check import MOST_TERMS
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.sql.aggregation import Aggregation, OutputColumn
from accountant_server.sql.evaluation import as_column, column_of, evaluate
from accountant_server.sql.expression import Expression, grouping_of

Place = tuple[int, int]  # a measurement, and one of its terms
Pair = tuple[Place, Place]
Inputs = Mapping[Expression, ResultColumn]
Weights = dict[Place, Any]  # of a unit's totals, in each row of the answer
# For each pair, in each row of the answer: the noisy sum of products, and its noise's deviation.
Products = Mapping[Pair, tuple[Floats, Floats]]


class Sampling:
    def __init__(self, query: Aggregation) -> None:
        shown = query.presentation
        self._estimates: dict[Expression, Linear | Mean] = {}
        pairs: set[Pair] = set()
        for column, output in zip(query.columns, shown.outputs, strict=True):
            leaves = _leaves(output) if column.has_interval else []
            own = {leaf: _supported(shown.estimates[leaf.setting], column.name) for leaf in leaves}
            places = {place for estimate in own.values() for place in _places(estimate)}
            pairs.update(combinations_with_replacement(sorted(places), 2))
            self._estimates |= own
        if len(pairs) > MOST_TERMS:
            raise InvalidRequest(
                "The query has too many aggregates for population intervals. Split it in two."
            )
        self.pairs = sorted(pairs)

        estimates, self._sizes = list(shown.estimates), {}
        for leaf, estimate in self._estimates.items():
            if isinstance(estimate, Mean):
                self._sizes[leaf] = estimate_leaf(len(estimates))
                size = replace(estimate.offset.denominator, is_count=False, asked_for=False)
                estimates.append(size)
        keys = [*shown.keys, *map(grouping_of, shown.keys)]
        self.inputs = [*keys, *self._estimates, *self._sizes.values()]
        added = [OutputColumn("", each.type, each in keys, False) for each in self.inputs]
        # The same measurements, with one more column for each of the inputs.
        self.query = replace(
            query,
            columns=(*query.columns, *added),
            presentation=replace(
                shown, estimates=tuple(estimates), outputs=(*shown.outputs, *self.inputs)
            ),
        )

    def deviation(self, output: Expression, inputs: Inputs, products: Products) -> Floats:
        """Infinite where the output is not defined near its estimates."""
        given = {part: _arrow(inputs[part]) for part in output.walk() if part in inputs}
        total: Weights = {}
        for leaf in _leaves(output):
            weights, value = self._weights(leaf, inputs), inputs[leaf].values
            # A secant across the estimate's own interval, since a formula may round or clamp.
            step = 2 * np.sqrt(_variance(weights, products))
            above, below = (_value(output, given, leaf, value + side) for side in (step, -step))
            for place, weight in weights.items():
                total[place] = total.get(place, 0) + weight * (above - below) / (2 * step)
        deviation: Floats = np.sqrt(_variance(total, products))
        return np.where(np.isnan(deviation), np.inf, deviation)

    def limits(self, output: Expression) -> tuple[float, float]:
        """That a population's value cannot pass."""
        estimate = self._estimates.get(output)
        if isinstance(estimate, Mean):
            return estimate.low, estimate.high
        return output.span[:2] if output.operation == "clamp" else (-np.inf, np.inf)

    def _weights(self, leaf: Expression, inputs: Inputs) -> Weights:
        estimate = self._estimates[leaf]
        if isinstance(estimate, Linear):
            return dict(estimate.terms)
        above, below = estimate.offset.numerator.terms, estimate.offset.denominator.terms
        offset, size = inputs[leaf].values - estimate.centre, inputs[self._sizes[leaf]].values
        return {
            place: (above.get(place, 0) - offset * below.get(place, 0)) / size
            for place in _places(estimate)
        }


def _leaves(output: Expression) -> list[Expression]:
    return [part for part in output.walk() if part.operation == "estimate"]


def _supported(estimate: object, name: str) -> Linear | Mean:
    if not isinstance(estimate, Linear | Mean):
        raise InvalidRequest(
            f'Population intervals are for counts, sums, means and formulas of them, and "{name}"'
            " has a quantile. Ask for it in another query, or for the share of rows below a value,"
            " as in AVG(age <= 40)."
        )
    return estimate


def _places(estimate: Linear | Mean) -> Sequence[Place]:
    if isinstance(estimate, Linear):
        return list(estimate.terms)
    return list({**estimate.offset.numerator.terms, **estimate.offset.denominator.terms})


def _variance(weights: Weights, products: Products) -> Any:
    """One deviation of its own noise is added, so that noise seldom makes it too small."""
    total, noise = 0.0, 0.0
    for first, second in combinations_with_replacement(sorted(weights), 2):
        factor = weights[first] * weights[second] * (1 if first == second else 2)
        sums, deviation = products[first, second]
        total, noise = total + factor * sums, noise + (factor * deviation) ** 2
    return np.maximum(total, 0) + np.sqrt(noise)


def constants(column: ResultColumn) -> list[Any]:
    values = column.values.astype(bool) if column.type == "bool" else column.values
    return [None if null else v for v, null in zip(values.tolist(), column.nulls, strict=True)]


def _arrow(column: ResultColumn) -> Any:
    return column_of(constants(column), column.type)


def _value(
    output: Expression, given: Mapping[Expression, Any], leaf: Expression, values: Floats
) -> Floats:
    found = evaluate(output, {**given, leaf: pa.array(values, mask=~np.isfinite(values))})
    result: Floats = as_column(found, len(values)).to_numpy(zero_copy_only=False).astype(float)
    return result
