"""One item of FROM in its place, and what the query's conditions say of its rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import comparable
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.parsing import shown
from accountant_server.sql.relation import JoinKind
from accountant_server.sql.scope import Field
from accountant_server.sql.sources import HeldKey, Input

Keys = frozenset[frozenset[Expression]]  # each a set of values that no two rows of a unit share


@dataclass
class Member:
    input: Input
    alias: str
    kind: JoinKind = "inner"
    fields: Sequence[Field] = ()
    condition: Expression = TRUE
    unique: bool = False  # it is grouped by just what it is joined on, so it adds no rows
    part: exp.Expr | None = None  # as it was written
    tied: bool = False  # its rows are made for those that it is joined to, and need no equality
    written_with: Sequence[Field] = ()  # of a subquery in an expression: the fields of its FROM

    @property
    def shown(self) -> str:
        return shown(self.part) if self.part else f'"{self.alias}"'

    @property
    def keys(self) -> Keys:
        keys = self.input.keys if self.fields else ()
        return frozenset(frozenset(self.fields[at].value for at in key) for key in keys)

    @property
    def held_keys(self) -> list[HeldKey]:
        return self.input.held_in(self.fields) if self.fields else []


def narrowed(keys: Keys, tests: Iterable[Expression]) -> tuple[Keys, tuple[Expression, int] | None]:
    """The keys of the rows that pass, and any test that leaves a unit a known number of them.

    A row's number among its unit's is such a key, so `number <= 3` leaves three.
    """
    counts = {test: found for test in tests if (found := _values_left(test))}
    fixed = {value for value, count in counts.values() if count == 1}
    bounds = [
        (test, count)
        for test, (value, count) in counts.items()
        if any(value in key and key - fixed <= {value} for key in keys)
    ]
    if not bounds:
        return frozenset(key - fixed for key in keys), None
    in_keys = [test for test, (value, _) in counts.items() if any(value in key for key in keys)]
    at_most = build.conjunction(in_keys), min(count for _, count in bounds)
    return frozenset(key - fixed for key in keys), at_most


def _values_left(test: Expression) -> tuple[Expression, int] | None:
    if test.operation == "in":
        return test.arguments[0], len(test.setting)
    if test.operation in ("less", "at_most") and test.arguments[1].is_literal:
        value, end = test.arguments
        if value.type == "int" and value.origin and 0 <= value.origin.span.low < math.inf:
            count = end.setting - int(value.origin.span.low) + (test.operation == "at_most")
            return value, max(count, 1)
    return None


def merge_using(
    fields: list[Field], member: Member, names: Sequence[str], padded_later: bool
) -> tuple[list[Field], Expression]:
    """The fields after a join with USING, and its condition."""
    sides, tests, merged = [list(fields), list(member.fields)], [], []
    for name in names:
        pair = []
        for side in sides:
            found = [f for f in side if f.name.casefold() == name.casefold()]
            found = [f for f in found if not (f.merged or f.outer)]
            if len(found) != 1:
                raise InvalidRequest(f'USING needs one column "{name[:128]}" on each side.')
            side[side.index(found[0])] = replace(found[0], merged=True)
            pair.append(found[0])
        left, right = pair
        values = comparable([left.value, right.value], "USING")
        tests.append(build.equal(*values))
        kept = right if member.kind == "right" else left
        if member.kind == "full":
            part = left.unit_part if left.unit_part == right.unit_part else None
            kept = Field("", name, partial(build.among, "coalesce", values), part, padded_later)
        merged.append(replace(kept, source=""))
    return [*merged, *sides[0], *sides[1]], build.conjunction(tests)
