"""What can stand in FROM: a table or a subquery, before it has a position among the others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql import columns
from accountant_server.sql import operations as build
from accountant_server.sql.expression import Expression, Origin, node, reference
from accountant_server.sql.reached_cells import open_keys
from accountant_server.sql.relation import ROW_ID, BaseTable, Subquery
from accountant_server.sql.scope import Field


class Input(ABC):
    """`limit` and `single` are as in `Rows`."""

    relation: BaseTable | Subquery
    private: bool
    limit: int
    single: bool

    @abstractmethod
    def fields(self, alias: str, position: int, padded: bool) -> list[Field]: ...

    @abstractmethod
    def unit(self, position: int) -> tuple[Expression, ...]:
        """Whose row it is. Asked of private inputs only."""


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
        self.limit = self._table.max_rows_per_unit or 1
        self.single = self.private and not self._unit
        has_unit = build.conjunction(columns.has_unit_part(self.stored(0, n)) for n in self._unit)
        self.relation = BaseTable(name, has_unit, self.limit if self.private else None)

    def _stored_names(self, names: Sequence[str]) -> list[str]:
        return [self._schema.stored_name(self._name, name) for name in names if self.private]

    def stored(self, position: int, name: str) -> Expression:
        return columns.stored(position, name, self._columns[name])

    def fields(self, alias: str, position: int, padded: bool) -> list[Field]:
        parts = {name: part for part, name in enumerate(self._unit)}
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

        return _placed(value, columns.origin_of(value, column, keys, axis), padded)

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
    unit_part: int | None
    padded: bool


@dataclass
class SubqueryInput(Input):
    relation: Subquery
    outputs: Sequence[Output]
    owner: tuple[Expression, ...]
    private: bool
    limit: int
    single: bool

    def fields(self, alias: str, position: int, padded: bool) -> list[Field]:
        def column(output: Output) -> Expression:
            value = reference(
                "column", (position, output.value.digest), output.value, output.origin
            )
            return _placed(value, output.origin, padded)

        return [
            Field(alias, item.name, partial(column, item), item.unit_part, padded or item.padded)
            for item in self.outputs
        ]

    def unit(self, position: int) -> tuple[Expression, ...]:
        return tuple(
            reference("column", (position, part.digest), part, Origin(part.span))
            for part in self.owner
        )
