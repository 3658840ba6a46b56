"""What a statement is split into."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

RUNNING = "running"  # in the `meta` of a window that its release lists as a running total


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
    lists_values: bool  # it has no aggregate, and asks which of its keys occur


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
