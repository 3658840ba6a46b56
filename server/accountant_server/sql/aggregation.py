"""One aggregate query: the measurements that it needs, and how its answer follows from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

from accountant_server.answers.estimates import Estimate
from accountant_server.answers.losses import Check, Exposure
from accountant_server.answers.quantiles import Tree
from accountant_server.answers.ranks import FEWEST_BINS, Bisected
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.check import MOST_SUMS
from accountant_server.kernel.maps import IDENTITY, LinearMap, sensitivity
from accountant_server.kernel.plan import Constant, Tally
from accountant_server.kernel.schema import ColumnType, Schema
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.relation import Rows

MAX_GROUPS = 1_000_000
ANSWER_BYTES = 96 << 20  # unless the server has another limit
BYTES_PER_VALUE = 10  # in all the measurements of a query

# The checks' part of the cost, which adds under 6% to the error.
_CHECK_SHARES = {"gaussian": Fraction(1, 10), "laplace": Fraction(1, 20)}
_CHECK_SUMS = 4  # more than one, for the check of the row limit
MOST_EDGES = 97  # in the search for a clip
SEARCH_SHARE = Fraction(1, 5)  # of a measurement's cost, to find its clip

Kind = Literal["count", "sum", "tree", "units", "selection"]


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: ColumnType
    is_key: bool
    has_interval: bool


@dataclass(frozen=True)
class Key:
    expression: Expression
    values: tuple[Constant, ...] | None  # sorted, with NULL last; None where keys are private

    @cached_property
    def text_bytes(self) -> int:
        return 4 + max((len(str(value).encode()) for value in self.values or ()), default=32)


@dataclass(frozen=True)
class Measurement:
    """`width` integers for each group. What a row adds depends on the kind:

    count: 1, where its term is true.              sum: the value of each term.
    tree: 1, to the leaf that its term names.      units: as count, but once for each unit.
    selection: nothing; each unit spreads 1 over its groups.
    """

    kind: Kind
    terms: tuple[Expression, ...]
    tally: Tally  # with a placeholder for each term
    fingerprint: str
    weight: Fraction
    tree: Tree | None = None
    sought: Bisected | None = None  # the quantile, where probes stand in for the tree
    finds_clip: bool = False  # the tally's clip is only a ceiling
    step: float = 1.0  # what 1 in a term stands for

    @property
    def sums(self) -> int:
        """That the kernel keeps for each group, at most."""
        return (FEWEST_BINS if self.sought else self.width) + MOST_EDGES * self.finds_clip

    @property
    def noise_weight(self) -> Fraction:
        """The part of its weight that is left for the values themselves."""
        return self.weight * (1 - SEARCH_SHARE) if self.finds_clip else self.weight

    @property
    def scale(self) -> int:
        return self.tally.scale

    @property
    def map(self) -> LinearMap:
        return LinearMap(within=self.tree.matrix()) if self.tree else IDENTITY

    @cached_property
    def sensitivity(self) -> float:
        return sensitivity(self.tally, "gaussian" if self.tally.power == 2 else "laplace", self.map)

    @property
    def width(self) -> int:
        return self.tree.nodes if self.tree else max(len(self.terms), 1)


@dataclass(frozen=True)
class ContributionBounds:
    """What one unit may add. With n its rows in each group, its weight is min(1, C/‖n‖)."""

    power: int  # of the norm: 2 for Gaussian noise, 1 for Laplace
    rows: int  # C, raised to that power
    groups: int
    lowered: bool  # by the request, below what the schema declares


@dataclass(frozen=True)
class Ordering:
    expression: Expression
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class Presentation:
    """All that happens after the noise. Its expressions read keys and estimates, not columns."""

    estimates: tuple[Estimate, ...]
    outputs: tuple[Expression, ...]
    keys: Mapping[Expression, int] = field(default_factory=dict)  # as GROUP BY lists them
    grouping_sets: tuple[frozenset[int], ...] = (frozenset(),)
    having: Expression = TRUE
    order: tuple[Ordering, ...] = ()
    window: slice = field(default_factory=lambda: slice(None))  # OFFSET and LIMIT
    whole_counts: bool = False

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return *self.outputs, self.having, *(ordering.expression for ordering in self.order)


@dataclass(frozen=True, eq=False)
class Aggregation:
    schema: Schema
    mechanism: NoiseKind
    rows: Rows
    cells: int | None
    keys: tuple[Key, ...]
    limits: ContributionBounds
    measurements: tuple[Measurement, ...]  # the selection, if any, comes first
    columns: tuple[OutputColumn, ...]
    presentation: Presentation
    clips: bool = False
    answer_bytes: int = ANSWER_BYTES
    group_size: float | None = None  # for which a dry run states the error of a mean
    exposures: tuple[Exposure, ...] = ()  # by estimate
    checks: tuple[Check, ...] = ()
    row_count: Measurement | None = None  # that COUNT(*) would be
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # a cache

    @cached_property
    def tables(self) -> frozenset[str]:
        return frozenset(scan.table for scan in self.rows.scans())

    @cached_property
    def selects_keys(self) -> bool:
        return any(key.values is None for key in self.keys)

    @property
    def check_share(self) -> Fraction:
        return _CHECK_SHARES[self.mechanism] if self.checks else Fraction(0)

    @property
    def main_share(self) -> Fraction:
        return 1 - self.check_share

    @cached_property
    def is_linear(self) -> bool:
        """Its measurements are sums over rows, which other queries' tables can share."""
        if self.mechanism != "gaussian" or self.selects_keys or self.limits.lowered or self.clips:
            return False
        return all(each.kind in ("count", "sum") for each in self.measurements)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of values of each declared key. Groups run through their product."""
        return tuple(len(key.values or ()) for key in self.keys)

    @cached_property
    def groups(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def most_groups(self) -> int:
        """How many groups the limits on an answer's rows and on its noisy values leave room for."""
        sets = len(self.presentation.grouping_sets)
        # Each operation after the noise makes a column too, with much less work than noise takes.
        operations = sum(len(list(part.walk())) for part in self.presentation.expressions)
        width = max(sum(each.width for each in self.measurements), operations // 5, 1)
        row_bytes = sum(map(self._bytes, self.presentation.outputs))
        by_size = self.answer_bytes // max(width * BYTES_PER_VALUE, row_bytes) // sets
        sums = sum(each.sums for each in self.measurements) + _CHECK_SUMS + len(self.checks)
        most = MAX_GROUPS // sets if self.selects_keys else MAX_GROUPS
        return min(most, by_size, MOST_SUMS // sums)

    def check_selected(self, groups: int) -> None:
        if groups > self.most_groups:
            raise InvalidRequest(
                f"More keys passed the threshold than the {self.most_groups:,} that this query"
                " has room for. Group more coarsely, ask for fewer columns, or filter the rows."
            )

    def _bytes(self, output: Expression) -> int:
        """What it adds to a row of the answer at most, if private keys are no longer than names."""
        if output.type != "text":
            return 25 if output.is_noisy else 11
        if output.is_literal:
            return 4 + len((output.setting or "").encode())
        if output.operation == "key":
            return self.keys[self.presentation.keys[output]].text_bytes
        combine = sum if output.operation == "concatenate" else max
        return combine(map(self._bytes, output.arguments))
