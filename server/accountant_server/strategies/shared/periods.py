"""Divides a query's cells into blocks of periods, whose measurements are stored apart.

A unit lies in one period, so one draw over several blocks costs what a draw over one does, and a
block's part of it is a measurement of that block alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from accountant_server.kernel.arrays import Values
from accountant_server.kernel.cells import Mask, to_cells, to_mask
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.periods import to_constant
from accountant_server.kernel.plan import Constant
from accountant_server.kernel.schema import Schema
from accountant_server.sql.aggregation import Aggregation, Key
from accountant_server.sql.cell_digest import cell_digest
from accountant_server.sql.domains import follows_from
from accountant_server.sql.evaluation import column_of, evaluate
from accountant_server.sql.expression import Expression, digest_of
from accountant_server.strategies.proposal import Context


def _axis(schema: Schema) -> int:
    return list(schema.partition).index(schema.period_column or "")


def in_each_period(schema: Schema, value: Expression) -> Values | None:
    """None where the period does not settle it."""
    if not schema.period_column:
        return None
    if value.operation == "cell":
        days = map(to_constant, schema.cell_keys[value.setting])
        return column_of(days, value.type) if value.setting == _axis(schema) else None
    given = {}
    for part in value.origins:
        inner = part.origin and part.origin.in_cell
        given[part] = in_each_period(schema, inner) if inner else None
        if given[part] is None:
            return None
    return evaluate(value, given) if given and follows_from(value, given) else None


def period_keys(query: Aggregation) -> tuple[int, ...]:
    """The places of the keys that the period settles, if no row adds up their values."""
    if period_keys not in query.derived:
        sets = query.presentation.grouping_sets
        query.derived[period_keys] = tuple(
            place
            for place, key in enumerate(query.keys)
            if key.values
            and all(place in kept for kept in sets)
            and in_each_period(query.schema, key.expression) is not None
        )
    places: tuple[int, ...] = query.derived[period_keys]
    return places


def settle_periods(
    schema: Schema, cells: int | None, tests: Sequence[Expression]
) -> tuple[int | None, list[Expression]]:
    """The cells that pass the tests of the period, and the other tests.

    Without those tests in its name, a period's measurement serves any range that holds it.
    """
    others = []
    for test in tests:
        if (passes := in_each_period(schema, test)) is None:
            others.append(test)
        else:
            cells = _within(schema, cells, passes.fill_null(False).to_numpy(zero_copy_only=False))
    return cells, others


def _within(schema: Schema, cells: int | None, periods: Mask) -> int | None:
    mask = to_mask(schema, cells)
    np.moveaxis(mask, _axis(schema), 0)[~periods] = False
    return to_cells(mask)


@dataclass(frozen=True, eq=False)
class Blocks:
    """One block for each combination of `keys` that has a period, or else for each period."""

    schema: Schema
    tables: frozenset[str]
    cells: int | None
    keys: tuple[Key, ...] = ()
    each_period: bool = False

    @cached_property
    def _masks(self) -> Mask:
        """The cells of each period."""
        mask = np.moveaxis(to_mask(self.schema, self.cells), _axis(self.schema), 0)
        return mask.reshape(len(mask), -1)

    @cached_property
    def _members(self) -> list[tuple[tuple[Constant, ...], list[int]]]:
        """Each block's values of the keys, and its periods."""
        if not self.schema.period_column:
            return [((), [])]
        columns = [in_each_period(self.schema, key.expression) for key in self.keys]
        lists = [column.to_pylist() for column in columns if column is not None]
        listed = [set(key.values or ()) for key in self.keys]
        members: dict[tuple[Constant, ...], list[int]] = {}
        for period in np.flatnonzero(self._masks.any(axis=1)).tolist():
            label = tuple(values[period] for values in lists)
            if all(value in own for value, own in zip(label, listed, strict=True)):
                members.setdefault(label, []).append(period)
        if self.each_period:
            return [(label, [period]) for label, periods in members.items() for period in periods]
        return list(members.items())

    def __len__(self) -> int:
        return len(self._members)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(key.values or ()) for key in self.keys)

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """Of each block, in the product of the keys' values."""
        places = np.zeros(len(self), np.int64)
        for at, key in enumerate(self.keys):
            index = {value: place for place, value in enumerate(key.values or ())}
            places *= len(index)
            places += np.array([index[label[at]] for label, _ in self._members], np.int64)
        return places

    def by_key(self, by_block: Floats) -> Floats:
        """Adds up the blocks of each combination of keys. One that no period has is exactly 0."""
        totals = np.zeros((math.prod(self.shape), *by_block.shape[1:]))
        np.add.at(totals, self.places, by_block)
        return totals

    @cached_property
    def _cell_names(self) -> list[str]:
        """Of each period's cells, or where there are no periods, of all."""
        schema = self.schema
        if not schema.period_column:
            return [cell_digest(schema, self.cells)]
        others = digest_of([k for at, k in enumerate(schema.cell_keys) if at != _axis(schema)])
        return ["" if own.all() else digest_of(others, own.tobytes()) for own in self._masks]

    def cells_of(self, chosen: Mask) -> int | None:
        if not self.schema.period_column:
            return self.cells
        periods = np.zeros(len(self._masks), bool)
        periods[[period for at in np.flatnonzero(chosen) for period in self._members[at][1]]] = True
        return _within(self.schema, self.cells, periods)

    def within(self, cells: int | None) -> list[bool]:
        """Whether each block has a period among those cells."""
        masks = replace(self, cells=cells)._masks
        return [bool(masks[own].any()) for _, own in self._members]

    def names(self, context: Context) -> list[str] | None:
        """Each changes with anything that is loaded into its block. Live tables have none."""
        if not self.tables <= context.versions.keys():
            return None
        versions = [(table, context.versions[table]) for table in sorted(self.tables)]
        if not self.schema.period_column:
            return [digest_of(versions, self._cell_names)]
        by_period = {table: context.period_versions(table) for table in self.tables}
        days, period = self.schema.cell_keys[_axis(self.schema)], self.schema.period_column

        def name(at: int) -> object:
            day = key if isinstance(key := days[at], date) else None
            own = [(t, by_period[t].get(day, whole) if day else whole) for t, whole in versions]
            return str(day), self.schema.partition[period].period, own, self._cell_names[at]

        return [digest_of(*map(name, periods)) for _, periods in self._members]


def by_version_of_periods(query: Aggregation, context: Context) -> Context:
    """So that an append of later periods leaves what is stored for the whole query as it was."""
    if not query.schema.has_periods:
        return context
    names = Blocks(query.schema, query.tables, query.cells).names(context)
    return replace(context, versions=dict.fromkeys(query.tables, names[0])) if names else context
