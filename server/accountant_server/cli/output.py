"""Everything that commands print goes through here, so that users' text stays text.

No string is read as rich markup, and none reaches a terminal with its control characters.
"""

import csv
import dataclasses
import json
import math
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from datetime import date, datetime
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from accountant_server.pages.wording import escaped, one_line
from accountant_server.percentages import percent_left

_MOST_ROWS_TO_WRAP = 200  # rich measures every cell several times
_GAP = "  "
# Where a formula could start: some spreadsheets also split at semicolons and tabs, despite quotes.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\n]))(?=[^\S\t\n]*"*[=+\-@＝＋－＠])|^(?=[\t\n])')
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(escaped(text), style), soft_wrap=True)


def clock_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def budget_bar(fraction: float, width: int = 20) -> Text:
    """The fraction left, drawn and in figures."""
    filled = min(width, max(round(fraction * width), int(fraction > 0.001)))
    colour = "green" if fraction > 0.25 else "yellow" if fraction > 0.1 else "red"
    return Text.assemble(
        ("█" * filled, colour), ("░" * (width - filled), "dim"), f" {percent_left(fraction):>6}"
    )


def column_widths(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[int]:
    """The room that each column of `print_table` takes, with its gap."""
    return [
        len(_GAP) + max(cell_len(one_line(cell)) for cell in column)
        for column in zip(header, *rows, strict=True)
    ]


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], *, right: Collection[int] = ()
) -> None:
    """Fits a terminal by wrapping cells; elsewhere a row is one line. Nothing is cut off.

    `right` has the positions of the right-aligned columns. Only a `Text` cell has a style.
    """
    screen = console()
    if screen.is_terminal and len(rows) <= _MOST_ROWS_TO_WRAP:
        from rich.table import Table

        table = Table(box=None, pad_edge=False, show_header=any(header))
        for index, name in enumerate(header):
            table.add_column(
                Text(one_line(name)), justify="right" if index in right else "left", overflow="fold"
            )
        for row in rows:
            table.add_row(*(c if isinstance(c, Text) else Text(one_line(c)) for c in row))
        screen.print(table)
        return
    widths = column_widths(header, rows)
    for row in [header, *rows] if any(header) else rows:
        cells = []
        for index, text in enumerate(map(one_line, row)):
            padding = " " * (widths[index] - len(_GAP) - cell_len(text))
            cells.append(padding + text if index in right else text + padding)
        sys.stdout.write(_GAP.join(cells).rstrip() + "\n")


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    print_table(["", ""], [(Text(one_line(name), "bold"), value) for name, value in facts])


def json_ready(value: Any) -> Any:
    """JSON has no infinity, so the open end of an interval is null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return list(map(json_ready, value))
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, date):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        return {f.name: json_ready(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return value


def print_json(value: object, *, on_one_line: bool = False) -> None:
    indent = None if on_one_line or not sys.stdout.isatty() else 2
    sys.stdout.write(json.dumps(json_ready(value), indent=indent, allow_nan=False) + "\n")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return one_line(value)
    if isinstance(value, dict):
        value = json.dumps(value)
    if not isinstance(value, str):
        return json_ready(value)  # a spreadsheet would take -inf for a formula
    return value if _NUMBER.fullmatch(value) else _FORMULA.sub("'", escaped(value))
