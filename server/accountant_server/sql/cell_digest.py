"""Names a set of cells in the keys of stored measurements.

The name is the digest of a condition that is never run. It is part of the stored format: spelled
otherwise, it would hide measurements that have been paid for.
"""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from accountant_server.kernel.cells import Boxes, Mask, boxes_of, to_mask
from accountant_server.kernel.periods import period_end, to_constant
from accountant_server.kernel.schema import Column, Schema
from accountant_server.sql import columns
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import from_value
from accountant_server.sql.expression import TRUE, Expression, literal


def cell_digest(schema: Schema, cells: int | None) -> str:
    axes = [(columns.stored(0, name, column), column) for name, column in schema.partition.items()]

    def within(boxes: Boxes, axis: int) -> Expression:
        if axis == len(axes):
            return TRUE
        return build.disjunction(
            build.conjunction([_along(*axes[axis], chosen), within(rest, axis + 1)])
            for chosen, rest in boxes
        )

    tests = [] if cells is None else [within(boxes_of(to_mask(schema, cells)), 0)]
    tests += [
        build.disjunction([_until(stored, column, column.max), build.is_null(stored)])
        for stored, column in axes
        if column.period
    ]
    return build.conjunction(tests).digest


def _along(stored: Expression, column: Column, chosen: Mask) -> Expression:
    keys: Sequence[Any] = column.cell_keys or ()
    if keys[-1] is None and chosen.all():
        return TRUE
    value, with_null = columns.read(stored, column), keys[-1] is None and bool(chosen[-1])
    places = np.flatnonzero(chosen[: len(keys) - with_null]).tolist()
    tests = [build.is_null(value)] * with_null
    if places and column.period and places[-1] - places[0] < len(places):
        first = keys[places[0]]
        start = [build.at_most(from_value(first), stored)] if first > column.min else []
        tests.append(build.conjunction([*start, _until(stored, column, keys[places[-1]])]))
    elif places:
        tests.append(build.one_of(value, [to_constant(keys[place]) for place in places]))
    return build.disjunction(tests)


def _until(stored: Expression, column: Column, day: date) -> Expression:
    return build.at_most(stored, literal(period_end(day, column.period or "day"), "date"))
