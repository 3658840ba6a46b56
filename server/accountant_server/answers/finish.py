"""From noisy measurements to a table. All of it is post-processing: it sees no exact value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from accountant_server.answers import formulas
from accountant_server.answers.cautions import cautions
from accountant_server.answers.estimates import CONFIDENCE, Interval, Linear, Mean, Totals
from accountant_server.answers.layout import Layout, whole_counts
from accountant_server.answers.losses import Clip, Finding, widened
from accountant_server.answers.result import Heading, Result, ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.arrays import Values
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.schema import ColumnType
from accountant_server.kernel.sums import Keys
from accountant_server.sql.aggregation import Aggregation, OutputColumn
from accountant_server.sql.evaluation import as_column, evaluate, sort_order
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.possible import Possible


@dataclass(frozen=True, slots=True)
class Noisy:
    values: Sequence[Floats]  # by measurement: `width` numbers a group, in one dimension
    keys: Keys | None = None  # those that were selected, sorted
    # As in `Totals`. With them, `values` are by row of the answer, subtotals included.
    spreads: Sequence[Floats] = ()
    whole: Mapping[int, Floats] = field(default_factory=dict)  # by measurement, counts by row
    clips: Mapping[int, Clip] = field(default_factory=dict)  # by measurement
    possible: Sequence[Possible] = ()  # groups that they rule out are not shown


def conclude(
    plan: Aggregation, noisy: Noisy, noises: Sequence[Noise], findings: Sequence[Finding] = ()
) -> Result:
    """`noises` are those that the measurements have in the end, after any reuse or refinement."""
    with np.errstate(all="ignore"):
        answer = _Answer(plan, noisy, noises, findings)
        columns = _chosen(plan, answer, noisy.possible)
        warnings = tuple(cautions(plan, findings, noisy.clips, answer.plain, answer.estimate))
    return Result(headings(plan, noises), columns, warnings=warnings)


def _chosen(
    plan: Aggregation, answer: "_Answer", possible: Sequence[Possible]
) -> list[ResultColumn]:
    shown = plan.presentation
    columns = list(map(answer.column, plan.columns, shown.outputs))
    if shown.having == TRUE and not (shown.order or possible) and shown.window == slice(None):
        return columns
    rows = answer.chosen_rows(possible)
    return [
        replace(
            column,
            values=column.values[rows],
            nulls=column.nulls[rows],
            low=None if column.low is None else column.low[rows],
            high=None if column.high is None else column.high[rows],
        )
        for column in columns
    ]


class _Answer:
    def __init__(
        self, plan: Aggregation, noisy: Noisy, noises: Sequence[Noise], findings: Sequence[Finding]
    ) -> None:
        self._shown = plan.presentation
        self._widened = widened(self._shown.estimates, plan.exposures, findings, noisy.clips)
        layout = Layout(plan, noisy.keys) if plan.selects_keys else Layout.of(plan)
        given = [
            np.reshape(values, (-1, measurement.width))
            if not measurement.sought
            else np.reshape(values, (layout.groups, -1 if layout.groups else 0))
            for values, measurement in zip(noisy.values, plan.measurements, strict=True)
        ]
        self._layout, self._by_group, self._whole = layout, Totals(given, noises), noisy.whole
        by_row = given if noisy.spreads else list(map(layout.add_up, given))
        self._totals = Totals(by_row, noises, noisy.spreads or [layout.members] * len(given))
        self._estimates: dict[int, Interval] = {}

    def plain(self, index: int) -> Interval:
        estimate = self._shown.estimates[index]
        if estimate is self._widened[index]:
            return self.estimate(index)
        return estimate.estimate(self._totals, CONFIDENCE)

    def estimate(self, index: int) -> Interval:
        if index not in self._estimates:
            estimate = self._shown.estimates[index]
            found = self._widened[index].estimate(self._totals, CONFIDENCE)
            if self._shown.whole_counts and isinstance(estimate, Linear) and estimate.is_count:
                [(measurement, _), *_] = estimate.terms
                if (whole := self._whole.get(measurement)) is None:
                    whole = self._layout.add_up(whole_counts(estimate.value(self._by_group)))
                low = np.clip(found.low, 0, whole)
                found = Interval(whole, low, np.maximum(found.high, whole))
            self._estimates[index] = found
        return self._estimates[index]

    def _evaluate(self, value: Expression) -> Values:
        given = {
            part: pa.array(self.estimate(part.setting).value, from_pandas=True)
            for part in value.walk()
            if part.operation == "estimate"
        }
        return as_column(evaluate(value, self._layout.given | given), self._layout.rows)

    def column(self, output: OutputColumn, value: Expression) -> ResultColumn:
        heading = output.name, output.type, output.is_key
        if output.is_key:
            if value not in self._layout.columns:
                self._layout.columns[value] = _arrays(self._evaluate(value), output.type)
            return ResultColumn(*heading, *self._layout.columns[value])
        if value.operation == "estimate" and output.has_interval:
            values, low, high = self.estimate(value.setting)
            typed = values if output.type == "float" else values.astype(np.int64)
            return ResultColumn(*heading, typed, np.zeros(len(values), bool), low, high)
        values, nulls = _arrays(self._evaluate(value), output.type)
        if not output.has_interval:
            return ResultColumn(*heading, values, nulls)
        low, high, _ = formulas.interval(value, self._widened, self._totals, self._evaluate)
        low = np.where(nulls | np.isnan(low), -np.inf, np.minimum(low, values))
        high = np.where(nulls | np.isnan(high), np.inf, np.maximum(high, values))
        return ResultColumn(*heading, values, nulls, low, high)

    def chosen_rows(self, possible: Sequence[Possible]) -> NDArray[np.int64]:
        shown = self._shown
        order = [(self._evaluate(o.expression), o.descending, o.nulls_first) for o in shown.order]
        rows = sort_order(order) if order else np.arange(self._layout.rows)
        for each in possible:
            rows = rows[each.holds(self._layout.given)[rows]]
        if shown.having != TRUE:
            rows = rows[_arrays(self._evaluate(shown.having), "bool")[0][rows] == 1]
        return rows[shown.window]


def _arrays(column: Values, type: ColumnType) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    nulls = column.is_null().to_numpy(zero_copy_only=False)
    column = column.cast(pa.int64()) if type == "bool" else column
    return column.fill_null("" if type == "text" else 0).to_numpy(zero_copy_only=False), nulls


def known_errors(plan: Aggregation, noises: Sequence[Noise]) -> list[float | None]:
    """The 95% half-width of each output that is a count or a sum. A subtotal's is wider."""
    if Linear not in plan.derived:
        shown = plan.presentation
        plan.derived[Linear] = [formulas.linear_form(o, shown.estimates) for o in shown.outputs]
    totals = Totals((), noises)
    return [form and form.half_width(totals, CONFIDENCE) for form in plan.derived[Linear]]


def headings(
    plan: Aggregation, noises: Sequence[Noise], sizes: Mapping[int, float] | None = None
) -> list[Heading]:
    """`sizes` gives, by estimate, a count of rows that was paid for earlier."""
    errors, shown = known_errors(plan, noises), plan.presentation
    for at, output in enumerate(shown.outputs if plan.group_size or sizes else ()):
        mean = shown.estimates[output.setting] if output.operation == "estimate" else None
        if isinstance(mean, Mean) and (
            size := plan.group_size or (sizes or {}).get(output.setting)
        ):
            errors[at] = mean.half_width(size, Totals((), noises))
    return [
        Heading(column.name, column.type, column.is_key, error)
        for column, error in zip(plan.columns, errors, strict=True)
    ]


def multiplier_for_error(plan: Aggregation, max_error: float) -> float:
    """The noise multiplier at which the least exact count or sum has that 95% half-width."""
    limits.check_size("max_error", max_error)
    forms = [e for e in plan.presentation.estimates if isinstance(e, Linear) and e.asked_for]
    if not forms:
        raise InvalidRequest(
            "max_error is the error of counts and sums, and this query has none: the error of a"
            " mean or a quantile depends on the rows. Give epsilon or share, or add COUNT(*)."
        )
    noises = [
        Noise(plan.mechanism, each.sensitivity / float(part) ** (1 / plan.limits.power))
        for each in plan.measurements
        for part in [each.noise_weight * plan.main_share]
    ]
    widest: float = max(form.half_width(Totals((), noises), CONFIDENCE) for form in forms)
    return max_error / widest * (1 - 1e-9)  # pricing rounds toward more noise
