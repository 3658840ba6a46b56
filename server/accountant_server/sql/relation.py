"""Where a query's rows come from. Each row that holds private data belongs to one unit.

These are the front end's beliefs, which shape the noise and which the kernel never sees.
An expression names a column by the position of its source, and by its name there.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from accountant_server.sql.expression import TRUE, Expression, digest_of

JoinKind = Literal["inner", "left", "right", "full"]
ROW_ID = "__row"  # the column that numbers a table's rows, where each row is a unit


@dataclass(frozen=True)
class BaseTable:
    """A table's rows. Those of a private table are also restricted to the plan's cells."""

    table: str
    condition: Expression  # that the row has a unit
    limit: int | None  # declared rows a unit; None for a public table


@dataclass(frozen=True)
class Subquery:
    rows: "Rows"
    groups: tuple[Expression, ...] | None  # they include the unit, where the rows are private
    having: Expression
    outputs: Mapping[str, Expression]  # by digest


@dataclass(frozen=True)
class Truncation:
    """Keeps each unit's first rows, so that a join cannot multiply them without limit."""

    unit: tuple[Expression, ...]
    order: tuple[Expression, ...]
    limit: int


@dataclass(frozen=True)
class FromItem:
    relation: BaseTable | Subquery
    kind: JoinKind = "inner"
    condition: Expression = TRUE
    cut: Truncation | None = None
    same_unit: tuple[Expression, ...] = ()  # the part of `condition` that the kernel enforces


@dataclass(frozen=True)
class Rows:
    """FROM and WHERE."""

    sources: tuple[FromItem, ...]
    condition: Expression
    unit: tuple[Expression, ...] | None  # never NULL; None where every source is public
    limit: int  # the rows that a unit is expected to have at most
    single: bool  # no unit can have two rows, whatever the data

    def scans(self) -> Iterator[BaseTable]:
        for source in self.sources:
            if isinstance(source.relation, BaseTable):
                yield source.relation
            else:
                yield from source.relation.rows.scans()

    def expressions(self) -> Iterator[Expression]:
        """All but the outputs of subqueries, whose sizes count where they are used."""
        yield self.condition
        for source in self.sources:
            yield from (source.condition, *(source.cut.order if source.cut else ()))
            if isinstance(inner := source.relation, Subquery):
                yield from (inner.having, *(inner.groups or ()), *inner.rows.expressions())

    @cached_property
    def digest(self) -> str:
        sources = [
            (
                _relation_digest(source.relation),
                source.kind,
                source.condition.digest,
                source.cut and (source.cut.limit, digests(source.cut.unit + source.cut.order)),
            )
            for source in self.sources
        ]
        return digest_of(sources, self.condition.digest, digests(self.unit or ()), self.single)


def digests(expressions: tuple[Expression, ...]) -> list[str]:
    return [expression.digest for expression in expressions]


def _relation_digest(relation: BaseTable | Subquery) -> str:
    if isinstance(relation, BaseTable):
        return digest_of(relation.table, relation.condition.digest, relation.limit)
    # An output's name is its digest, and so is part of every expression that uses it.
    groups = None if relation.groups is None else digests(relation.groups)
    return digest_of(relation.rows.digest, groups, relation.having.digest)
