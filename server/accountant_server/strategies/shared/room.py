"""How much a request may build from residuals. Each limit bounds the keys that it looks up too."""

import math

from accountant_server.strategies.shared.residuals import size
from accountant_server.strategies.shared.views import View

MOST_KEYS = 20_000  # of stored measurements, for one statement
_MOST_SUMS = 4_000_000  # in the tables of one statement
_MOST_WORK = 4 * 10**9  # multiplications, to centre one table
_MOST_AXES, _MOST_VALUES = 10, 4000
# A table that is asked for alone shares only while that is about as quick as measuring it.
_MOST_AXES_ALONE, _MOST_VALUES_ALONE, _MOST_CELLS_ALONE = 6, 400, 50_000


def sums_in(view: View) -> int:
    tables = {table.axes for table in view.tables}
    return sum(map(size, tables)) * math.prod(view.blocks.shape) * len(view.query.measurements)


def fits(view: View, is_alone: bool) -> bool:
    most_axes, most_values = (
        (_MOST_AXES_ALONE, _MOST_VALUES_ALONE) if is_alone else (_MOST_AXES, _MOST_VALUES)
    )
    tables, sums = [table.axes for table in view.tables], sums_in(view)
    longest = max((len(axis) for axes in tables for axis in axes), default=1)
    residuals = min(sum(2 ** len(axes) for axes in tables), 2 ** len(view.choices))
    return (
        view.blocks.cells != 0
        and 0 < residuals * len(view.blocks) * len(view.query.measurements) <= MOST_KEYS
        and max(map(len, tables)) <= most_axes
        and longest <= most_values
        and sums <= _MOST_SUMS
        and sums * longest <= _MOST_WORK
        and (not is_alone or size(tables[0]) <= _MOST_CELLS_ALONE)
    )
