"""What a statement is split into."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from accountant_server.kernel.schema import ColumnType, Value
from accountant_server.outer.trees import SQL_TYPES, literal
from accountant_server.sql.parsing import typed_as


@dataclass(frozen=True)
class RunningTotal:
    """The statement adds up one output of a release in the order of another. Each is a place."""

    aggregate: int
    key: int
    descending: bool
    partition: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Release:
    """A SELECT that aggregates the private rows of many units, with the CTEs that it reads."""

    name: str  # of its noisy result, in an outer query
    tree: exp.Expr  # with a placeholder for each constant
    constants: tuple["Constant", ...]
    running_totals: tuple[RunningTotal, ...]

    def with_constants(self, values: Mapping["Constant", "Values"]) -> exp.Expr:
        """The tree for the planner."""
        if not self.constants:
            return self.tree
        tree, by_name = self.tree.copy(), {each.name: each for each in self.constants}
        for part in list(tree.find_all(exp.Placeholder)):
            if constant := by_name.get(part.name):
                found = values[constant]
                null = exp.cast(exp.null(), SQL_TYPES[found.type])
                parts = [null.copy() if v is None else literal(v) for v in found.values]
                parts = [typed_as(each, part) for each in parts]
                if not constant.is_list:
                    part.replace(parts[0] if parts else null)
                elif test := part.parent:
                    test.set("expressions", parts) if parts else test.replace(exp.false())
        return tree


@dataclass(frozen=True, eq=False)
class OuterQuery:
    """Reads noisy results and public tables, and nothing else."""

    tree: exp.Expr
    releases: tuple[Release, ...]
    tables: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Constant:
    """A subquery of a private SELECT that is answered first: a scalar, or the list of an IN."""

    name: str
    query: OuterQuery
    is_list: bool


@dataclass(frozen=True)
class Values:
    """What a constant came to."""

    type: ColumnType
    values: Sequence[Value | None]


@dataclass(frozen=True, eq=False)
class Split:
    answer: Release | OuterQuery
    # It can have no rows, as when a BI tool asks for the columns with WHERE 1 = 0. It is only
    # bound, so it alone may name private tables.
    is_probe: bool = False

    @cached_property
    def steps(self) -> tuple[Release | Constant, ...]:
        """Each after those that it reads. An answer that is a release comes last."""
        return tuple(dict.fromkeys(_steps(self.answer, set())))

    @cached_property
    def releases(self) -> tuple[Release, ...]:
        return tuple(step for step in self.steps if isinstance(step, Release))

    @property
    def is_plain(self) -> bool:
        """One release and nothing else, so that it needs no outer query."""
        return self.steps == (self.answer,)


def _steps(part: Release | Constant | OuterQuery, seen: set[int]) -> Iterator[Release | Constant]:
    if id(part) in seen:
        return
    seen.add(id(part))
    if isinstance(part, OuterQuery):
        for release in part.releases:
            yield from _steps(release, seen)
        return
    for before in part.constants if isinstance(part, Release) else [part.query]:
        yield from _steps(before, seen)
    yield part
