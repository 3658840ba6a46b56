"""The answer to a query, and its forms for a notebook."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from privacy_accountant.requests import NoiseKind
from privacy_accountant.results import NOISE_NAMES, Receipt, optional, type_name
from privacy_accountant.v1 import accountant_pb2 as wire

if TYPE_CHECKING:
    import pandas

Interval = tuple[float, float]

MADE_UP = "Sandbox: these rows are made up, and say nothing about the real data."
_ROWS_SHOWN = 50
_FROM_INTEGER: dict[int, Callable[[int], Any]] = {
    wire.COLUMN_TYPE_BOOL: bool,
    wire.COLUMN_TYPE_DATE: lambda days: date(1970, 1, 1) + timedelta(days),
    wire.COLUMN_TYPE_TIMESTAMP: lambda count: datetime(1970, 1, 1) + timedelta(microseconds=count),
}


@dataclass(frozen=True, slots=True)
class AnswerWarning:
    code: str
    """Such as "past_limit", "clamped", "clipped" or "noisy"."""
    columns: list[str]
    message: str

    def __str__(self) -> str:
        return f"Warning for {', '.join(self.columns) or 'this answer'}: {self.message}"


@dataclass(slots=True, repr=False)
class Answer:
    """A noisy table. A dry run has columns and no rows."""

    columns: list[str]
    types: list[str]
    is_key: list[bool]
    rows: list[tuple[Any, ...]]
    intervals: list[tuple[Interval | None, ...]]
    """In the shape of `rows`: (low, high) at 95%, None for a key. They cover the noise, and any
    loss that `warnings` names."""
    max_errors: list[float | None]
    """Each column's 95% half-width, where it is known before any row is read."""
    threshold: float | None
    """Where keys were selected privately, the noisy count of units that a key had to pass."""
    mechanism: NoiseKind
    sandbox: bool
    receipt: Receipt
    warnings: list[AnswerWarning] = field(default_factory=list)
    population: bool = False
    """The intervals allow for sampling error as well as noise."""

    @classmethod
    def read(cls, response: wire.QueryResponse) -> Self:
        columns = list(response.columns)
        values = [_values(column) for column in columns]
        intervals: list[list[Any]] = [
            list(zip(column.low, column.high, strict=True))
            if column.low
            else [None] * len(column_values)
            for column, column_values in zip(columns, values, strict=True)
        ]
        return cls(
            columns=[column.name for column in columns],
            types=[type_name(column.type) for column in columns],
            is_key=[column.is_key for column in columns],
            rows=list(zip(*values, strict=True)),
            intervals=list(zip(*intervals, strict=True)),
            max_errors=[optional(column, "max_error") for column in columns],
            threshold=optional(response, "threshold"),
            mechanism=NOISE_NAMES[response.mechanism],
            sandbox=response.sandbox,
            receipt=Receipt.read(response.receipt),
            warnings=[AnswerWarning(w.code, w.columns[:], w.message) for w in response.warnings],
            population=response.population,
        )

    @property
    def interval_kind(self) -> str:
        """What the intervals allow for, in words."""
        if self.population:
            return "95% intervals for the population, which allow for noise and sampling error"
        return "95% intervals for these data, which allow for noise but not for sampling error"

    def flattened(self, *, intervals: bool) -> tuple[list[str], list[tuple[Any, ...]]]:
        """A header and rows for export.

        With `intervals`, each aggregate `x` is followed by `x_low` and `x_high`. A sandbox answer
        has the column `made_up`, and one with warnings the column `warnings`, so that they go
        wherever the rows are copied.
        """
        header: list[str] = []
        columns: list[list[Any]] = []
        for index, name in enumerate(self.columns):
            header.append(name)
            columns.append([row[index] for row in self.rows])
            if intervals and not self.is_key[index]:
                pairs = [row[index] or (None, None) for row in self.intervals]
                header += [f"{name}_low", f"{name}_high"]
                columns += [[low for low, _ in pairs], [high for _, high in pairs]]
        if self.sandbox:
            header.append("made_up")
            columns.append([True] * len(self.rows))
        if self.warnings:
            header.append("warnings")
            columns.append([" ".join(map(str, self.warnings))] * len(self.rows))
        return header, list(zip(*columns, strict=True))

    def to_pandas(self, *, intervals: bool = False) -> "pandas.DataFrame":
        """The columns of `flattened`. Needs pandas, which this package does not install."""
        import pandas

        header, rows = self.flattened(intervals=intervals)
        frame = pandas.DataFrame(rows, columns=header)
        for index, kind in enumerate(self.types):
            # One NULL would otherwise turn integer keys into floats, and round the large ones.
            position = index + (2 * self.is_key[:index].count(False) if intervals else 0)
            if kind == "int" and frame.iloc[:, position].hasnans:
                keys = pandas.array([row[index] for row in self.rows], dtype="Int64")
                frame.isetitem(position, keys)
        return frame

    def __repr__(self) -> str:
        rows = ", ".join(map(repr, self.rows[:_ROWS_SHOWN]))
        more = ", ..." if len(self.rows) > _ROWS_SHOWN else ""
        mark = f"{MADE_UP!r}, " if self.sandbox else ""
        share = self.receipt.share
        mark += f"warnings={list(map(str, self.warnings))}, " if self.warnings else ""
        return f"Answer({mark}columns={self.columns}, rows=[{rows}{more}], share={share:.4g})"

    def _repr_html_(self) -> str:
        header = "".join(f"<th>{_html_text(name)}</th>" for name in self.columns)
        body = "".join(
            f"<tr>{''.join(map(_html_cell, row, intervals))}</tr>"
            for row, intervals in zip(self.rows[:_ROWS_SHOWN], self.intervals, strict=False)
        )
        caption = f"<caption><strong>{MADE_UP}</strong></caption>" if self.sandbox else ""
        warnings = "".join(
            f'<p class="tex2jax_ignore mathjax_ignore"><strong>{_html_text(str(each))}</strong></p>'
            for each in self.warnings
        )
        cost = "Dry run: would cost" if self.receipt.dry_run else "Cost"
        return (
            # The classes keep a notebook from typesetting text between dollar signs.
            f'<table class="tex2jax_ignore mathjax_ignore">{caption}'
            f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>{warnings}"
            f"<p>{min(len(self.rows), _ROWS_SHOWN)} of {len(self.rows):,} rows, with "
            f"{self.interval_kind}. {cost} {100 * self.receipt.share:.3g}% of the budget.</p>"
        )


def _values(column: wire.AnswerColumn) -> list[Any]:
    values: list[Any] = column.floats[:] or column.texts[:] or column.ints[:]
    for row in column.null_rows:
        values[row] = None
    if convert := _FROM_INTEGER.get(column.type):
        return [None if value is None else convert(value) for value in values]
    return values


def _html_text(text: str) -> str:
    """Also spells out control characters, and the marks that reorder text."""
    return html.escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))


def _html_cell(value: object, interval: Interval | None) -> str:
    if value is None:
        return "<td><em>NULL</em></td>"
    if interval is None or not isinstance(value, (int, float)):
        return f"<td>{_html_text(str(value))}</td>"
    return f"<td>{value:,.7g} <small>({interval[0]:,.7g} to {interval[1]:,.7g})</small></td>"
