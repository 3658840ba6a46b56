"""An answer's warnings. They follow from noisy values alone, so a reused answer repeats them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from accountant_server.answers.estimates import Interval
from accountant_server.answers.losses import Clip, Exposure, Finding, measurements_of
from accountant_server.answers.result import AnswerWarning
from accountant_server.sql.aggregation import Aggregation

_WIDENED = "The intervals are widened toward what was lost."


def cautions(
    query: Aggregation,
    findings: Sequence[Finding],
    clips: Mapping[int, Clip],
    plain: Callable[[int], Interval],
    shown: Callable[[int], Interval],
) -> Iterator[AnswerWarning]:
    """`plain` gives an estimate with its noise alone, and `shown` with any widening."""
    exposures, estimates = query.exposures, query.presentation.estimates
    for check, units, _ in findings:
        moved = [
            index
            for index, sides in check.moves.items()
            if not sides or exposures[index].function != "quantile" or np.isinf(shown(index)).any()
        ]
        if not check.moves:
            keys = tuple(each.name for each in query.columns if each.is_key and each.name)
            message = f"About {_rough(units)} units {check.text}. They are in the cap's group."
            yield AnswerWarning(check.code, keys, message)
        elif moved:
            message = f"About {_rough(units)} units {check.text}. {_WIDENED}"
            yield AnswerWarning(check.code, _columns(query, moved), message)
    for at, clip in clips.items():
        users = [i for i in range(len(exposures)) if at in measurements_of(estimates[i])]
        yield from _of_clip(query, at, clip, _columns(query, users))
    asked = {o.setting for o in query.presentation.outputs if o.operation == "estimate"}
    noisy = [i for i, each in enumerate(exposures) if i in asked and _is_noise(each, plain(i))]
    if names := _columns(query, noisy):
        yield AnswerWarning("noisy", names, f"This is mostly noise. {_remedies(query, noisy)}")


def _of_clip(
    query: Aggregation, at: int, clip: Clip, names: tuple[str, ...]
) -> Iterator[AnswerWarning]:
    measurement = query.measurements[at]
    what = "total" if measurement.kind == "sum" else "count of rows"
    size = f"{float(f'{clip.size * measurement.step:.3g}'):,.12g}"
    if clip.past_ceiling:
        message = (
            f"About {_rough(clip.past_ceiling)} units have a {what} past the ceiling of {size}."
            f" Raise max_rows_per_unit, or any limit that the request sets. {_WIDENED}"
        )
        yield AnswerWarning("past_limit", names, message)
    elif clip.of_ceiling < 1:
        message = (
            f"Each unit's {what} was clipped at {size}. Up to {_rough(clip.unseen)} units could lie"
            " above that unseen. The intervals allow for some loss, but not for a few very large"
            " units."
        )
        yield AnswerWarning("clipped", names, message)


def _rough(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"


def _columns(query: Aggregation, estimates: Collection[int]) -> tuple[str, ...]:
    return tuple(
        column.name
        for column, output in zip(query.columns, query.presentation.outputs, strict=True)
        if estimates and column.name
        if any(part.operation == "estimate" and part.setting in estimates for part in output.walk())
    )


def _is_noise(exposure: Exposure, found: Interval) -> bool:
    """A table of totals is judged as a whole, since many of its groups may be empty."""
    value, low, high = found
    if not len(value):
        return False
    if exposure.function not in ("mean", "quantile"):
        return bool(np.square(high - low).sum() > 4 * np.square(value).sum())
    is_vague = high - low > (exposure.high - exposure.low) / 2
    if exposure.function == "mean" and exposure.low >= 0:
        is_vague |= high - value > np.maximum(value, (exposure.high - exposure.low) / 100)
    return bool(is_vague.mean() > 0.5)


def _remedies(query: Aggregation, noisy: Sequence[int]) -> str:
    is_many = query.limits.rows > 1
    has_values = any(query.exposures[index].function in ("sum", "mean") for index in noisy)
    options = {
        "clip=True, if most units are far within the limits": not query.clips
        and (is_many or has_values),
        "max_rows_per_group, if a unit has few rows in any one group": is_many and query.keys,
        "max_groups, if a unit is in few groups": query.limits.groups > 1,
        "a larger share": True,
    }
    return f"Try {'; or '.join(text for text, helps in options.items() if helps)}."
