"""Reads a query as slices and subtotals of a table over axes, on rows that others read too."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from accountant_server.kernel.plan import Constant
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation, Key
from accountant_server.sql.domains import Domains, follows_from
from accountant_server.sql.evaluation import as_column, column_of, evaluate
from accountant_server.sql.expression import Expression, digest_of
from accountant_server.sql.reached_cells import follows_from_cell, reached_cells
from accountant_server.sql.relation import Rows, Subquery
from accountant_server.strategies.shared.periods import (
    Blocks,
    in_each_period,
    period_keys,
    settle_periods,
)

_MOST_UNSHOWN_VALUES = 400  # of an axis, where the answer shows only some of them
_MOST_CONDITION_AXES = 5  # more conditions than that count as one


@dataclass(frozen=True, eq=False)
class Axis:
    """Every row has one of its values."""

    expression: Expression
    values: tuple[Constant, ...]

    @cached_property
    def name(self) -> str:
        return digest_of(self.expression.digest, self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __len__(self) -> int:
        return len(self.values)


Axes = tuple[Axis, ...]  # sorted by name


class Choice(NamedTuple):
    """Some of an axis's values: each shown under the query's key at `key`, or else added up."""

    axis: Axis
    places: tuple[int, ...]
    key: int | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one grouping set."""

    choices: tuple[Choice, ...]

    @cached_property
    def axes(self) -> Axes:
        return tuple(choice.axis for choice in self.choices)

    @cached_property
    def rows(self) -> int:
        return math.prod(len(each.places) for each in self.choices if each.key is not None)


@dataclass(frozen=True, eq=False)
class View:
    query: Aggregation
    rows: Rows  # with only those conditions that no axis stands for
    blocks: Blocks
    block_keys: tuple[int, ...]
    choices: tuple[Choice, ...]

    @cached_property
    def name(self) -> str:
        return digest_of(self.rows.digest, self.rows.limit)

    @cached_property
    def tables(self) -> list[Table]:
        return list(map(self._table, self.query.presentation.grouping_sets))

    def _table(self, shown: Collection[int]) -> Table:
        choices = [each if each.key in shown else each._replace(key=None) for each in self.choices]
        needed = [
            each
            for each in choices
            if len(each.axis) > (len(each.places) if each.key is None else 1)
        ]
        return Table(tuple(sorted(needed, key=lambda each: each.axis.name)))


def view_of(
    query: Aggregation,
    summed: Collection[Expression] = (),
    all_cells: bool = False,
    by_period: bool = True,
) -> View:
    """A condition that keeps several values of a column in `summed` adds those up. Any other is an
    axis of its own, which costs less unless the column's table is measured anyway.

    With `all_cells`, conditions on partition columns are axes too, and do not narrow the cells.
    """
    schema, block_keys = query.schema, period_keys(query) if by_period else ()
    tests, cells = list(query.rows.condition.conjuncts), query.cells
    kept = [test for test in tests if _must_filter(query, test, all_cells)]
    tests = [test for test in tests if test not in kept]
    if all_cells:
        cells = reached_cells(schema, replace(query.rows, condition=build.conjunction(kept)))
    domains, choices = Domains(build.conjunction(kept)), []
    for place, key in enumerate(query.keys):
        if place in block_keys:
            continue
        axis, shown = _axis_of(query, domains, key.expression), key.values or ()
        if axis is None or not _may_narrow(query, axis, shown):
            columns = set(key.expression.origins)
            kept += [test for test in tests if columns & set(test.origins)]
            tests, axis = [test for test in tests if test not in kept], _whole_axis(query, key)
        index = {value: at for at, value in enumerate(axis.values)}
        choices.append(Choice(axis, tuple(index[value] for value in shown), place))
        tests = [test for test in tests if not _is_implied(test, choices[-1])]
    choices += _conditions(query, domains, tests, summed, {each.axis for each in choices})
    cells, kept = settle_periods(schema, cells, kept)
    blocks = Blocks(schema, query.tables, cells, tuple(query.keys[at] for at in block_keys))
    rows = replace(query.rows, condition=build.conjunction(kept))
    return View(query, rows, blocks, block_keys, tuple(choices))


def _must_filter(query: Aggregation, test: Expression, all_cells: bool) -> bool:
    """It picks the cells, or it may be what keeps a unit's joined rows within their limit."""
    if in_each_period(query.schema, test) is not None or not test.origins:
        return True
    if follows_from_cell(test):
        return not all_cells
    sources = query.rows.sources
    read = {part.setting[0] for part in test.walk() if part.operation == "column"}
    return len(read) > 1 or any(
        isinstance(inner := sources[at].relation, Subquery) or inner.limit is None for at in read
    )


def _may_narrow(query: Aggregation, axis: Axis, shown: Sequence[Constant]) -> bool:
    """Subtotals of some values cost less if the other values are filtered out."""
    if set(axis.values) - {None} <= set(shown) <= set(axis.values):
        return True
    is_one_table = len(query.presentation.grouping_sets) == 1
    return is_one_table and len(axis) <= _MOST_UNSHOWN_VALUES and set(shown) <= set(axis.values)


def _axis_of(query: Aggregation, domains: Domains, value: Expression) -> Axis | None:
    values = domains.values(value)
    return None if values is None else _whole_axis(query, Key(value, tuple(values.to_pylist())))


def _whole_axis(query: Aggregation, key: Key) -> Axis:
    """Nothing enforces `required` in a live table."""
    values = key.values or ()
    is_live = any(query.schema.tables[name].source for name in query.tables)
    return Axis(key.expression, (*values, None) if is_live and None not in values else values)


def _passing(test: Expression, axis: Axis) -> tuple[int, ...]:
    found = evaluate(test, {axis.expression: column_of(axis.values, axis.expression.type)})
    passes = as_column(found, len(axis)).fill_null(False).to_numpy(zero_copy_only=False)
    return tuple(np.flatnonzero(passes).tolist())


def _is_implied(test: Expression, choice: Choice) -> bool:
    is_settled = follows_from(test, {choice.axis.expression})
    return is_settled and set(choice.places) <= set(_passing(test, choice.axis))


def _conditions(
    query: Aggregation,
    domains: Domains,
    tests: Sequence[Expression],
    summed: Collection[Expression],
    taken: Collection[Axis],
) -> Iterator[Choice]:
    """One axis for all the tests of the same columns, such as the two ends of a range."""
    by_columns: dict[frozenset[Expression], list[Expression]] = {}
    for test in tests:
        by_columns.setdefault(frozenset(test.origins), []).append(test)
    if len(by_columns) > _MOST_CONDITION_AXES:
        by_columns = {frozenset(): list(tests)}
    for columns, own in by_columns.items():
        test = build.conjunction(own)
        column = next(iter(columns)) if len(columns) == 1 else None
        if column and _has_few_values(column) and follows_from(test, columns):
            axis = _axis_of(query, domains, column)
            if axis and axis not in taken and len(axis) <= _MOST_UNSHOWN_VALUES:
                places = _passing(test, axis)
                if len(places) in (1, len(axis)) or (places and column in summed):
                    yield Choice(axis, places)
                    continue
        yield Choice(Axis(build.case([(test, build.whole(1))], build.whole(0)), (0, 1)), (1,))


def _has_few_values(column: Expression) -> bool:
    if column.is_loose or not column.origin:
        return False
    low, high, _ = column.origin.span
    is_narrow = column.type != "float" and high - low < _MOST_UNSHOWN_VALUES
    return is_narrow or column.origin.values() is not None
