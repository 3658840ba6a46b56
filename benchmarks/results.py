"""Comparisons made in one run, and their tables."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.timing import Timing


class Comparison(NamedTuple):
    work: str
    ours: Timing
    other_name: str
    other: Timing

    @property
    def ratio(self) -> float:
        return self.other.seconds / self.ours.seconds


class Section(NamedTuple):
    table: str
    comparisons: Sequence[Comparison] = ()


def milliseconds(seconds: float) -> str:
    value = seconds * 1000
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figures(timing: Timing) -> str:
    wall, cpu = milliseconds(timing.seconds), milliseconds(timing.cpu_seconds)
    return f"{wall} / {cpu} / {timing.peak_bytes / 1e6:,.0f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratio_of(comparison: Comparison) -> str:
    ratio = comparison.ratio
    return f"{ratio:.1f}× faster" if ratio >= 1 else f"{1 / ratio:.2f}× as long"


def compared(comparisons: Sequence[Comparison]) -> Section:
    rows = [
        [each.work, figures(each.ours), each.other_name, figures(each.other), ratio_of(each)]
        for each in comparisons
    ]
    return Section(table(["Work", "Ours", "Beside", "Theirs", "Ratio"], rows), comparisons)
