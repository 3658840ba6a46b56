"""Where a query's rows come from. Each row that holds private data belongs to one unit.

These are the front end's beliefs, which shape the noise and which the kernel never sees.
An expression names a column by the position of its source, and by its name there.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from accountant_server.sql.expression import TRUE, Expression, digest_of

JoinKind = Literal["inner", "left", "right", "full"]
ROW_ID = "__row"  # the column that numbers a table's rows, where each row is a unit


@dataclass(frozen=True)
class BaseTable:
    """A table's rows. Those of a private table are also restricted to the plan's cells."""

    table: str
    condition: Expression  # that the row has a unit
    limit: int | None  # declared rows a unit; None for a public table
    branches: tuple["Rows", ...] = ()


@dataclass(frozen=True)
class Subquery:
    rows: "Rows"
    groups: tuple[Expression, ...] | None  # they include the unit, where the rows are private
    having: Expression
    outputs: Mapping[str, Expression]  # by digest
    qualify: Expression = TRUE
    at_most: int | None = None  # rows a unit, which `qualify` ensures and the kernel cannot see

    @property
    def branches(self) -> tuple["Rows", ...]:
        return (self.rows,)


class Over(NamedTuple):
    """The setting of a "window", whose arguments are its operands, its partition and its order."""

    operator: str
    operands: int
    offset: int | None  # of LAG and LEAD
    directions: tuple[tuple[bool, bool], ...]  # descending, and NULL first
    frame: tuple[int | None, int | None] | None  # as in the kernel's `Window`


@dataclass(frozen=True)
class Union:
    branches: tuple["Rows", ...]
    outputs: Mapping[str, Expression]  # by digest; the arguments of each are the branches' values


@dataclass(frozen=True)
class Truncation:
    """Keeps each unit's first rows, so that a join cannot multiply them without limit."""

    unit: tuple[Expression, ...]
    order: tuple[Expression, ...]
    limit: int


@dataclass(frozen=True)
class FromItem:
    relation: BaseTable | Subquery | Union
    kind: JoinKind = "inner"
    condition: Expression = TRUE
    cut: Truncation | None = None
    same_unit: tuple[Expression, ...] = ()  # the part of `condition` that the kernel enforces
    # Conditions of the query that leave a unit this many of its rows. The kernel cannot see that.
    at_most: tuple[Expression, int] | None = None


class Step(NamedTuple):
    """Joins one more source to those that were joined before it."""

    position: int
    equal: tuple[tuple[Expression, Expression], ...] = ()  # something of those, and of this one
    condition: Expression = TRUE  # the rest of an outer join's ON
    then: Expression = TRUE  # conditions of inner joins that can be tested from here on


@dataclass(frozen=True)
class Rows:
    """FROM and WHERE."""

    sources: tuple[FromItem, ...]
    condition: Expression
    unit: tuple[Expression, ...] | None  # never NULL; None where every source is public
    limit: int  # the rows that a unit is expected to have at most
    single: bool  # no unit can have two rows, whatever the data
    steps: tuple[Step, ...] = (Step(0),)
    keys: frozenset[frozenset[Expression]] = frozenset()  # that no two rows of a unit share

    def scans(self) -> Iterator[BaseTable]:
        for source in self.sources:
            if isinstance(source.relation, BaseTable):
                yield source.relation
            for branch in source.relation.branches:
                yield from branch.scans()

    def expressions(self) -> Iterator[Expression]:
        """All but the outputs of subqueries, whose sizes count where they are used."""
        yield self.condition
        for source in self.sources:
            yield from (source.condition, *(source.cut.order if source.cut else ()))
            if isinstance(inner := source.relation, Subquery):
                yield from (inner.having, inner.qualify, *(inner.groups or ()))
            for branch in inner.branches:
                yield from branch.expressions()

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


def _relation_digest(relation: BaseTable | Subquery | Union) -> str:
    if isinstance(relation, BaseTable):
        return digest_of(relation.table, relation.condition.digest, relation.limit)
    # An output's name is its digest, and so is part of every expression that uses it.
    if isinstance(relation, Union):
        return digest_of("union", [branch.digest for branch in relation.branches])
    groups = None if relation.groups is None else digests(relation.groups)
    tests = relation.having, *[relation.qualify] * (relation.qualify != TRUE)
    return digest_of(relation.rows.digest, groups, *digests(tests))
