"""Intervals for arithmetic on aggregates.

A sum of counts and sums, or a ratio of two such, has an exact interval. Any other formula is
bounded by interval arithmetic over its parts, which share the chance of a miss equally.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from accountant_server.answers.estimates import (
    CONFIDENCE,
    Estimate,
    Interval,
    Linear,
    Mean,
    Ratio,
    Totals,
)
from accountant_server.answers.losses import measurements_of
from accountant_server.kernel.arrays import Values
from accountant_server.kernel.operators import range_of
from accountant_server.kernel.ranges import TYPE_RANGES, ValueRange
from accountant_server.sql.expression import Expression


def linear_form(value: Expression, estimates: Sequence[Estimate]) -> Linear | None:
    match value.operation, value.arguments:
        case "estimate", _:
            estimate = estimates[value.setting]
            return estimate if isinstance(estimate, Linear) else None
        case "flush" | "guard" | "nullif", (inner, *_):
            return linear_form(inner, estimates)
        case "multiply" | "divide", (inner, factor) if factor.is_literal:
            form = linear_form(inner, estimates)
            exponent = 1 if value.operation == "multiply" else -1
            return form and form.times(factor.setting**exponent)
        case "add" | "subtract", (left, right):
            first, second = linear_form(left, estimates), linear_form(right, estimates)
            sign = 1 if value.operation == "add" else -1
            return first and second and first.plus(second.times(sign))
    return None


@dataclass(frozen=True)
class _Difference:
    """Of two means whose noises are independent, so that their errors add in squares (Zou &
    Donner 2008)."""

    first: Mean
    second: Mean

    def estimate(self, totals: Totals, confidence: float) -> Interval:
        a, b = (mean.estimate(totals, confidence) for mean in (self.first, self.second))
        value = a.value - b.value
        below = np.hypot(a.value - a.low, b.high - b.value)
        return Interval(value, value - below, value + np.hypot(a.high - a.value, b.value - b.low))


def _parts(value: Expression, estimates: Sequence[Estimate]) -> dict[Expression, Estimate]:
    """The largest pieces that have an interval of their own."""
    if value.operation == "estimate":
        return {value: estimates[value.setting]}
    if form := linear_form(value, estimates):
        return {value: form}
    if value.operation == "subtract" and all(a.operation == "estimate" for a in value.arguments):
        first, second = (estimates[side.setting] for side in value.arguments)
        if (
            isinstance(first, Mean)
            and isinstance(second, Mean)
            and set(measurements_of(first)).isdisjoint(measurements_of(second))
        ):
            return {value: _Difference(first, second)}
    if value.operation == "divide":
        top, bottom = (linear_form(side, estimates) for side in value.arguments)
        if top and bottom:
            return {value: Ratio(top, bottom)}
    numbers = [argument for argument in value.arguments if argument.type in ("int", "float")]
    return {part: found for inner in numbers for part, found in _parts(inner, estimates).items()}


def interval(
    formula: Expression,
    estimates: Sequence[Estimate],
    totals: Totals,
    evaluate: Callable[[Expression], Values],
) -> ValueRange:
    parts = _parts(formula, estimates)
    confidence = 1 - (1 - CONFIDENCE) / max(len(parts), 1)
    spans = {
        part: ValueRange(*estimate.estimate(totals, confidence)[1:], False)
        for part, estimate in parts.items()
    }

    def span(value: Expression) -> ValueRange:
        if value not in spans:
            spans[value] = find(value)
        return spans[value]

    def find(value: Expression) -> ValueRange:
        if value.is_literal or value.type not in ("int", "float"):
            return value.span if value.is_literal else TYPE_RANGES[value.type]
        if not value.is_noisy:
            exact = evaluate(value)
            point = exact.to_numpy(zero_copy_only=False).astype(float)
            return ValueRange(point, point, exact.null_count > 0)
        inner = [span(argument) for argument in value.arguments]
        if value.operation == "case":
            _rule_out_branches(value, inner, evaluate)
        return range_of(value.operation, inner, value.setting, value.type == "int")

    return span(formula)


def _rule_out_branches(
    case: Expression, spans: list[ValueRange], evaluate: Callable[[Expression], Values]
) -> None:
    """Empties each branch in the rows where a condition on keys alone keeps it from being taken."""
    settled = np.False_
    for at in range(0, len(spans), 2):
        possible, test = ~settled, case.arguments[at]
        if at + 1 < len(spans) and not test.is_noisy:
            holds = evaluate(test).fill_null(False).to_numpy(zero_copy_only=False)
            possible, settled = possible & holds, settled | holds
        low, high, nullable = spans[branch := min(at + 1, len(spans) - 1)]
        spans[branch] = ValueRange(
            np.where(possible, low, np.nan), np.where(possible, high, np.nan), nullable
        )
