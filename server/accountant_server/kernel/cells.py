"""Which stored rows lie in a set of cells.

A row's cell follows from its stored partition values alone, and loading keeps all of a unit's rows
in one cell. So a filter that is true only in the charged cells leaves out whole units, and reads
none that was not charged (McSherry 2009, parallel composition).
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accountant_server.kernel.periods import period_end, to_constant
from accountant_server.kernel.plan import Node, column, constant
from accountant_server.kernel.schema import Column, Schema
from accountant_server.kernel.totality import require

MOST_TESTS = 500
Mask = NDArray[np.bool_]  # an axis for each partition column
# Alternatives, each a choice of keys along one axis with the cells that go with it beyond that.
Boxes = list[tuple[Mask, "Boxes"]]


def to_mask(schema: Schema, cells: int | None) -> Mask:
    count = schema.cell_count
    bits = (1 << count) - 1 if cells is None else cells
    require(type(bits) is int and 0 <= bits < 1 << count, "a cell does not exist")
    packed = np.frombuffer(bits.to_bytes(count // 8 + 1, "little"), np.uint8)
    flat = np.unpackbits(packed, count=count, bitorder="little")
    return flat.astype(bool).reshape(tuple(map(len, schema.cell_keys)))


def to_cells(mask: Mask) -> int | None:
    bits = int.from_bytes(np.packbits(mask, axis=None, bitorder="little").tobytes(), "little")
    return None if mask.all() else bits


def boxes_of(mask: Mask) -> Boxes:
    """Keys along the first axis that have the same cells beyond them go together."""
    if not mask.ndim:
        return []
    packed = np.packbits(mask.reshape(len(mask), -1), axis=1)
    _, firsts, kinds = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    return [
        (kinds == kind, boxes_of(mask[first]))
        for kind, first in enumerate(firsts)
        if mask[first].any()
    ]


def count_tests(boxes: Boxes) -> int:
    return sum(1 + count_tests(rest) for _, rest in boxes)


def cell_filter(schema: Schema, cells: int | None) -> Node:
    """A condition whose columns are the partition columns as they are stored."""
    mask = to_mask(schema, cells)
    if mask.all() and not schema.has_periods:
        return constant(True, "bool")
    boxes = boxes_of(mask)
    require(count_tests(boxes) <= MOST_TESTS, "its cells are too scattered")
    return _within(boxes, list(schema.partition.values()), 0)


def _within(boxes: Boxes, declared: Sequence[Column], axis: int) -> Node:
    alternatives = []
    for chosen, rest in boxes:
        tests = [_any(list(_along(declared[axis], column(axis, declared[axis].type), chosen)))]
        tests += [_within(rest, declared, axis + 1)] if rest else []
        alternatives.append(Node("and", "bool", tuple(tests)))
    return _any(alternatives)


def _any(tests: Sequence[Node]) -> Node:
    return Node("or", "bool", tuple(tests)) if tests else constant(False, "bool")


def _along(declared: Column, stored: Node, chosen: Mask) -> Iterator[Node]:
    """An undeclared value is in the NULL cell, and one outside the bounds in the nearest cell.

    A date past the last period is in none, as it could never be told to be loaded.
    """
    keys: Sequence[Any] = declared.cell_keys or ()
    known = [key for key in keys if key is not None]
    if len(known) < len(keys) and chosen[-1]:
        listed = Node("declared", stored.type, (stored,), tuple(map(to_constant, known)))
        yield Node("is_null", "bool", (listed if declared.values else stored,))
    places = np.flatnonzero(chosen[: len(known)])
    if not len(places):
        return
    if declared.min is None:
        yield Node("in", "bool", (stored,), tuple(to_constant(known[at]) for at in places))
        return
    for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
        first, last = known[run[0]], known[run[-1]]
        start = constant(to_constant(first), stored.type)
        end = constant(period_end(last, declared.period) if declared.period else last, stored.type)
        tests = [Node("not", "bool", (Node("is_null", "bool", (stored,)),))]
        if run[0] > 0:
            tests.append(Node("at_most", "bool", (start, stored)))
        if declared.period or run[-1] < len(known) - 1:
            tests.append(Node("at_most", "bool", (stored, end)))
        yield Node("and", "bool", tuple(tests))
