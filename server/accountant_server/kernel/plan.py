"""A plan is data, and claims nothing. Anything may build one; only `check` can approve it.

A relation has numbered columns. It has no column for the unit: the kernel carries that itself,
where no expression can read or forge it.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from accountant_server.kernel.schema import ColumnType

# Dates are days, and timestamps microseconds, since 1970.
Constant = bool | int | float | str | None


@dataclass(frozen=True, slots=True)
class Node:
    """An expression: "literal", "column" with its number as the setting, or one of `OPERATORS`."""

    operator: str
    type: ColumnType
    arguments: tuple["Node", ...] = ()
    setting: Any = None
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.operator, self.arguments, self.setting)))

    def __hash__(self) -> int:
        return self._hash


def constant(value: Constant, type: ColumnType) -> Node:
    return Node("literal", type, (), value)


def column(number: int, type: ColumnType) -> Node:
    return Node("column", type, (), number)


class Scan(NamedTuple):
    """Stored values. Of a private table: the rows that have a unit and lie in the plan's cells."""

    table: str
    columns: tuple[str, ...]


class Project(NamedTuple):
    input: "Relation"
    columns: tuple[Node, ...]


class Filter(NamedTuple):
    input: "Relation"
    condition: Node


class Join(NamedTuple):
    """The left's columns, then the right's. Private rows pair only within one unit."""

    left: "Relation"
    right: "Relation"
    kind: Literal["inner", "left", "full"]
    equal: tuple[tuple[Node, Node], ...] = ()  # each of a pair reads its own side's columns
    condition: Node = constant(True, "bool")  # over both sides' columns


class Group(NamedTuple):
    """The keys, then the aggregates. Private rows are grouped by their unit as well."""

    input: "Relation"
    keys: tuple[Node, ...]
    aggregates: tuple[Node, ...] = ()


class Order(NamedTuple):
    value: Node
    descending: bool = False
    nulls_first: bool = False


class Window(NamedTuple):
    """One more column. Private rows are partitioned by their unit as well."""

    input: "Relation"
    call: Node
    partition: tuple[Node, ...] = ()
    order: tuple[Order, ...] = ()
    # ROWS BETWEEN these offsets from the row, None being unbounded. Without it, SQL's default.
    frame: tuple[int | None, int | None] | None = None


class Union(NamedTuple):
    """All rows of all branches."""

    branches: tuple["Relation", ...]


class Truncate(NamedTuple):
    """Each unit's first rows, in the order of all their columns."""

    input: "Relation"
    limit: int


Relation = Scan | Project | Filter | Join | Group | Window | Union | Truncate


class Tally(NamedTuple):
    """For each group, the sum over units of each unit's clipped total of each term.

    A row adds its terms, each clamped to ±`bound`, NULL as 0. A unit's size is the norm, raised to
    `power`, of a vector with an entry for each group:

    rows: how many rows it has there.    values: its totals there, of all terms.
    presence: 1 where its total is positive. That 1 is then also all that it adds.

    A unit whose size passes `clip` is scaled down to it. The sums are multiplied by `scale`, which
    leaves room for weights below 1.
    """

    terms: tuple[Node, ...]
    bound: int
    size_by: Literal["rows", "values", "presence"]
    power: int
    clip: int
    scale: int = 1
    # With edges, it counts units in place of summing: a unit adds 1 in its fullest group, under the
    # last edge that its size passes.
    edges: tuple[int, ...] = ()


class Plan(NamedTuple):
    rows: Relation
    tallies: tuple[Tally, ...]
    keys: tuple[Node, ...] = ()
    # Each key's values, whose product is the groups. None where they are private.
    listed: tuple[tuple[Constant, ...], ...] | None = ()
    bins: tuple[Node, int] | None = None  # divides each group: an int from 0, and their number
    max_groups: int | None = None  # a unit keeps only that many, its fullest
    cells: int | None = None  # to read and to charge: a bit for each, or None for all
