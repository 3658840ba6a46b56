"""What can stand in FROM: a table or a subquery, before it has a position among the others."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql import columns
from accountant_server.sql import operations as build
from accountant_server.sql.expression import TRUE, Expression, Origin, node, reference
from accountant_server.sql.reached_cells import open_keys
from accountant_server.sql.relation import ROW_ID, BaseTable, FromItem, Rows, Subquery, Union
from accountant_server.sql.scope import Field
from accountant_server.table_keys import TableKey, keys_held, own_name, unique_keys

Places = tuple[int, ...]  # among an input's fields


class HeldKey(NamedTuple):
    """Values that are the key of a row of the unit's, such as the visit of a diagnosis."""

    key: TableKey
    values: tuple[Expression, ...]
    padded: bool


def names_unit(
    schema: Schema,
    unit_fields: Mapping[Expression, Field],
    held_keys: Sequence[HeldKey],
    values: Collection[Expression],
) -> bool:
    """Whether private rows that agree on those values are all of one unit."""
    parts = {f.unit_part for value in values if (f := unit_fields.get(value)) and not f.padded}
    if schema.unit and len(parts) == len(schema.unit):
        return True
    return any(not held.padded and set(held.values) <= set(values) for held in held_keys)


class Input(ABC):
    """`limit` and `single` are as in `Rows`."""

    relation: BaseTable | Subquery | Union
    private: bool
    limit: int
    single: bool
    keys: Sequence[Places]  # that no two rows, of a unit if they are private, share
    held_keys: Sequence[tuple[TableKey, Places]]

    @abstractmethod
    def fields(self, alias: str, position: int, padded: bool) -> list[Field]: ...

    @abstractmethod
    def unit(self, position: int) -> tuple[Expression, ...]:
        """Whose row it is. Asked of private inputs only."""

    def alone(self) -> tuple[Rows, list[Field]]:
        """As all of a FROM."""
        fields, unit = self.fields("", 0, padded=False), self.unit(0) if self.private else None
        keys = frozenset(frozenset(fields[at].value for at in key) for key in self.keys)
        rows = Rows((FromItem(self.relation),), TRUE, unit, self.limit, self.single, keys=keys)
        return rows, fields

    def held_in(self, fields: Sequence[Field]) -> list[HeldKey]:
        return [
            HeldKey(
                key, tuple(fields[at].value for at in own), any(fields[at].padded for at in own)
            )
            for key, own in self.held_keys
        ]


def _placed(value: Expression, origin: Origin, padded: bool) -> Expression:
    if padded:
        origin = replace(origin, span=origin.span._replace(nullable=True), in_cell=None)
    return value.having(origin)


class TableInput(Input):
    def __init__(self, schema: Schema, name: str) -> None:
        self._schema, self._name, self._table = schema, name, schema.tables[name]
        self._columns = schema.stored_columns(name)
        self.private = not self._table.public
        self._unit = self._stored_names(schema.unit)
        owned = [own_name(schema, name, part) for part in schema.unit if self.private]
        self._unit_parts = {own: part for part, own in enumerate(owned) if own}
        place = {own: at for at, own in enumerate(self._table.columns)}.__getitem__
        held = list(keys_held(schema, name)) if self.private else []
        self.held_keys = [(key, tuple(map(place, own))) for key, own in held]
        self._never_null = {own for _, key in held for own in key} | set(self._table.key)
        settled = {own for own in self._unit_parts if not self._columns[own].period}
        self.keys = [tuple(map(place, set(key) - settled)) for key in unique_keys(schema, name)]
        self.single = self.private and (not self._unit or () in self.keys)
        declared = self._table.max_rows_per_unit or 1
        self.limit = 1 if self.single else declared
        has_unit = build.conjunction(columns.has_unit_part(self.stored(0, n)) for n in self._unit)
        self.relation = BaseTable(name, has_unit, declared if self.private else None)

    def _stored_names(self, names: Sequence[str]) -> list[str]:
        return [self._schema.stored_name(self._name, name) for name in names if self.private]

    def stored(self, position: int, name: str) -> Expression:
        return columns.stored(position, name, self._columns[name])

    def fields(self, alias: str, position: int, padded: bool) -> list[Field]:
        parts = self._unit_parts
        return [
            Field(alias, name, partial(self._read, name, position, padded), parts.get(name), padded)
            for name in self._table.columns
        ]

    def _read(self, name: str, position: int, padded: bool) -> Expression:
        column, partition = (
            self._columns[name],
            self._stored_names(self._schema.budget.partition_by),
        )
        value = columns.read(self.stored(position, name), column)
        axis = partition.index(name) if name in partition else None

        def keys() -> Sequence[Value | None] | None:
            if axis is not None:
                return open_keys(self._schema, self._schema.budget.partition_by[axis])
            return column.cell_keys if column.values or column.period else None

        origin = columns.origin_of(value, column, keys, axis)
        if name in self._never_null and column.values is None:
            origin = replace(origin, span=origin.span._replace(nullable=False))
        return _placed(value, origin, padded)

    def unit(self, position: int) -> tuple[Expression, ...]:
        if not self._unit:
            return (node("column", "int", setting=(position, ROW_ID)),)
        return tuple(
            columns.unit_part(self.stored(position, name), self._columns[name])
            for name in self._unit
        )


@dataclass(frozen=True)
class Output:
    name: str
    value: Expression
    origin: Origin
    unit_part: int | None = None
    padded: bool = False
    source: str = ""  # of a join in parentheses, whose tables keep their names
    merged: bool = False


@dataclass
class SubqueryInput(Input):
    relation: Subquery | Union
    outputs: Sequence[Output]
    owner: tuple[Expression, ...]
    private: bool
    limit: int
    single: bool
    keys: Sequence[Places] = ()
    held_keys: Sequence[tuple[TableKey, Places]] = ()

    def fields(self, alias: str, position: int, padded: bool) -> list[Field]:
        def column(output: Output) -> Expression:
            value = reference(
                "column", (position, output.value.digest), output.value, output.origin
            )
            return _placed(value, output.origin, padded)

        return [
            Field(
                alias or item.source,
                item.name,
                partial(column, item),
                item.unit_part,
                padded or item.padded,
                item.merged,
            )
            for item in self.outputs
        ]

    def unit(self, position: int) -> tuple[Expression, ...]:
        return tuple(
            reference("column", (position, part.digest), part, Origin(part.span))
            for part in self.owner
        )

    def marked(self) -> "SubqueryInput":
        """With a first output that is NULL only where an outer join finds no row."""
        outputs = {**self.relation.outputs, TRUE.digest: TRUE}
        return replace(
            self,
            relation=replace(self.relation, outputs=outputs),
            outputs=[Output("", TRUE, Origin(TRUE.span)), *self.outputs],
            keys=[tuple(at + 1 for at in key) for key in self.keys],
            held_keys=[(key, tuple(at + 1 for at in own)) for key, own in self.held_keys],
        )
