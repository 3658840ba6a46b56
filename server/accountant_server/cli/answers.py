"""A query's answer, as a table with bars, and what it cost."""

import math
from typing import TYPE_CHECKING, Any

from rich.text import Text

from accountant_server.cli import output
from accountant_server.cli.output import say
from accountant_server.pages.wording import counted, percent
from accountant_server.percentages import percent_left

if TYPE_CHECKING:
    from privacy_accountant import Answer, Receipt

Interval = tuple[float, float]
Estimate = tuple[float, Interval]

_UNKNOWN = "depends on the data"
_MOST_ROWS_WITH_BARS = 100
_NARROWEST_BAR, _WIDEST_BAR = 10, 40


def answer_as_json(answer: "Answer") -> dict[str, Any]:
    from privacy_accountant.answer import MADE_UP

    fields: dict[str, Any] = output.json_ready(answer)
    return {"warning": MADE_UP, **fields} if answer.sandbox else fields


def print_sandbox_mark(answer: "Answer", *, stderr: bool = False) -> None:
    from privacy_accountant.answer import MADE_UP

    if answer.sandbox:
        say(MADE_UP, "bold yellow", stderr=stderr)


def print_answer(answer: "Answer") -> None:
    print_sandbox_mark(answer)
    if answer.receipt.dry_run:
        _print_expected_errors(answer)
    else:
        _print_rows(answer)


def print_cost(answer: "Answer", *, stderr: bool = False) -> None:
    for warning in answer.warnings:
        say(str(warning), "bold yellow", stderr=stderr)
    if answer.population:
        say(f"These are {answer.interval_kind}.", "dim", stderr=stderr)
    if answer.threshold is not None:
        say(
            f"A group is shown only if its noisy count of units passes {answer.threshold:,.1f}.",
            "dim",
            stderr=stderr,
        )
    if answer.sandbox:
        print_sandbox_mark(answer, stderr=stderr)
    else:
        say(describe_cost(answer.receipt), stderr=stderr)


def describe_cost(receipt: "Receipt") -> str:
    budget = f'the budget of "{receipt.dataset}"'
    if receipt.total_cells > 1:
        some = "all" if receipt.cells == receipt.total_cells else f"{receipt.cells:,} of"
        budget += f" in {some} {counted(receipt.total_cells, 'cell')}"
    cost = f"{percent(receipt.share)} of {budget}"
    if receipt.reused:
        cost = "nothing, as stored measurements answer it"
    elif receipt.share_saved:
        cost += f" (earlier answers save {percent(receipt.share_saved)})"
    left = percent_left(receipt.fraction_remaining)
    if receipt.dry_run:
        return f"This would cost {cost}, and leave {left}. Nothing was read or charged."
    return f"Cost {cost}; {left} is left."


def _print_expected_errors(answer: "Answer") -> None:
    rows = [
        (name, _UNKNOWN if error is None else f"± {_figure(error, _decimals(error))}")
        for name, is_key, error in zip(
            answer.columns, answer.is_key, answer.max_errors, strict=True
        )
        if not is_key
    ]
    output.print_table(["column", f"95% error ({answer.mechanism} noise)"], rows)
    if any(error == _UNKNOWN for _, error in rows):
        say("For the error of a mean, give the rows in a group with --group-size.", "dim")


def _print_rows(answer: "Answer") -> None:
    header: list[str] = []
    columns: list[list[object]] = []
    right: list[bool] = []
    charts: dict[int, list[Estimate | None]] = {}  # by the position that its bars would take
    for index, name in enumerate(answer.columns):
        values = [row[index] for row in answer.rows]
        intervals = [row[index] for row in answer.intervals]
        is_number = answer.types[index] in ("int", "float")
        header.append(name)
        right.append(is_number)
        if not is_number or not any(intervals):
            columns.append(values)
            continue
        estimates = [
            None if value is None or interval is None else (value, interval)
            for value, interval in zip(values, intervals, strict=True)
        ]
        header.append("95% population interval" if answer.population else "95% interval")
        right.append(True)
        columns += _figures(estimates)
        charts[len(columns)] = estimates

    bar_width = 0
    if charts and output.console().is_terminal and 1 < len(answer.rows) <= _MOST_ROWS_WITH_BARS:
        used = sum(output.column_widths(header, list(zip(*columns, strict=True))))
        room = output.console().width - used
        positions = list(charts)[: max(room, 0) // (_NARROWEST_BAR + 2)]
        for position in reversed(positions):
            bar_width = min(room // len(positions) - 2, _WIDEST_BAR)
            header.insert(position, "")
            right.insert(position, False)
            columns.insert(position, [*bars(charts[position], bar_width)])

    aligned = {index for index, is_right in enumerate(right) if is_right}
    output.print_table(header, list(zip(*columns, strict=True)), right=aligned)
    if bar_width:
        say("█ from zero   ░ 95% interval   ┃ noisy value", "dim")
    if not answer.rows:
        say("No rows.")


def _figures(estimates: list[Estimate | None]) -> list[list[object]]:
    """A column of values and one of intervals, to the digits that the typical noise leaves."""
    widths = sorted(high - low for _, (low, high) in filter(None, estimates) if high > low)
    finite = [width for width in widths if math.isfinite(width)]
    decimals = _decimals(finite[len(finite) // 2] / 2) if finite else 3
    return [
        [item and _figure(item[0], decimals) for item in estimates],
        [
            " to ".join(_figure(end, decimals) for end in item[1]) if item else ""
            for item in estimates
        ],
    ]


def _decimals(error: float) -> int:
    return max(0, 1 - math.floor(math.log10(error))) if 0 < error < math.inf else 0


def _figure(value: float, decimals: int) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if abs(value) >= 1e15 or decimals > 9:
        return f"{value:.10g}"
    return f"{value:z,.{decimals}f}"


def bars(estimates: list[Estimate | None], width: int) -> list[Text]:
    """One scale for all rows, which includes zero. An infinite interval runs to the edge."""
    known = list(filter(None, estimates))
    points = [0.0, *(x for value, ends in known for x in (value, *ends) if math.isfinite(x))]
    least, most = min(points), max(points)

    def place(number: float) -> int:
        inside = max(least, min(most, number))
        return round((width - 1) * ((inside / 2 - least / 2) / ((most / 2 - least / 2) or 1)))

    def bar(value: float, interval: Interval) -> Text:
        marks = [" "] * width
        for ends, mark in (((0, value), "█"), (interval, "░"), ((value, value), "┃")):
            start, stop = sorted(map(place, ends))
            marks[start : stop + 1] = mark * (stop + 1 - start)
        return Text("".join(marks), "cyan")

    return [bar(*estimate) if estimate else Text() for estimate in estimates]
