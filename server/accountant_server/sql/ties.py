"""Checks that a query's own conditions pair private rows only within one unit.

The kernel adds the equality of the units to each such join whatever they say (Wilson et al. 2020),
so this check only ensures that doing so changes no answer.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.sql.expression import Expression
from accountant_server.sql.members import Member
from accountant_server.sql.scope import Field


class _Classes:
    """Of things that are known to be equal."""

    def __init__(self, pairs: Iterable[Sequence[Hashable]] = ()) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        for pair in pairs:
            self.unite(*pair)

    def of(self, item: Hashable) -> Hashable:
        while item in self._parents:
            item = self._parents[item]
        return item

    def unite(self, one: Hashable, other: Hashable) -> None:
        if (one := self.of(one)) != (other := self.of(other)):
            self._parents[one] = other


def equalities(condition: Expression) -> list[Expression]:
    """Those that it implies, as one that is repeated on every side of an OR."""
    if condition.operation == "or":
        first, *others = map(equalities, condition.arguments)
        return [test for test in first if all(test in other for other in others)]
    if condition.operation == "and":
        return [test for part in condition.arguments for test in equalities(part)]
    return [condition] if condition.operation == "equal" else []


def require_one_unit(schema: Schema, members: Sequence[Member], where: Expression) -> None:
    private = [at for at, member in enumerate(members) if member.input.private]
    if len(private) < 2:
        return
    inner = [where, *(member.condition for member in members if member.kind == "inner")]
    tied, equal = _Classes(), _equal_values(inner)
    for one, other in combinations(private, 2):
        if _are_tied(schema, members[one], members[other], equal):
            tied.unite(one, other)
    for at in private[1:]:
        if (member := members[at]).kind != "inner" or member.tied:
            # Its ON need not hold in a row, so that cannot tie two other tables together.
            equal = _equal_values([member.condition])
            earlier = (other for other in private if other < at)
            ties = (
                o for o in earlier if member.tied or _are_tied(schema, members[o], member, equal)
            )
            if (other := next(ties, -1)) < 0:
                raise _untied(schema, members[private[0]], member)
            tied.unite(at, other)
    for at in private:
        if tied.of(at) != tied.of(private[0]):
            raise _untied(schema, members[private[0]], members[at])


def _equal_values(conditions: Iterable[Expression]) -> _Classes:
    equal = _Classes()
    for test in (test for condition in conditions for test in equalities(condition)):
        equal.unite(*test.arguments)
        for side in test.arguments:  # USING in a full join gives such a value
            if side.operation == "coalesce" and not any(part.is_literal for part in side.arguments):
                for part in side.arguments:
                    equal.unite(side, part)
    return equal


def _are_tied(schema: Schema, one: Member, other: Member, equal: _Classes) -> bool:
    def unit(member: Member) -> set[tuple[int, Hashable]]:
        return {(f.unit_part, equal.of(f.value)) for f in member.fields if f.unit_part is not None}

    def keys(member: Member) -> set[Hashable]:
        return {(held.key, tuple(map(equal.of, held.values))) for held in member.held_keys}

    parts = {part for part, _ in unit(one) & unit(other)}
    return 0 < len(parts) == len(schema.unit) or bool(keys(one) & keys(other))


def _untied(schema: Schema, first: Member, member: Member) -> InvalidRequest:
    problem = f"{member.shown} would pair the rows of different units"
    if not schema.unit:
        return InvalidRequest(f"{problem}: each row is a unit here. Query one table at a time.")
    pairs = _unit_pairs(schema, first, member) or _key_pairs(first, member)
    if member.written_with:
        outer = {f.unit_part: f for f in first.fields if f.unit_part is not None}
        inner = {f.unit_part: f for f in member.written_with[::-1] if f.unit_part in outer}
        is_held = len(inner) == len(schema.unit)
        pairs = [(item, outer[part]) for part, item in inner.items() if is_held]
    if pairs and all(a.source and b.source and a.source != b.source for a, b in pairs):
        tests = (f"{a.source}.{a.name} = {b.source}.{b.name}" for a, b in pairs)
        advice = f"Add {' AND '.join(tests)}" + " to its WHERE" * bool(member.written_with)
    else:
        advice = (
            f"Match the unit ({', '.join(schema.unit)}) on both sides, or a key that leads to it"
        )
    return InvalidRequest(
        f"{problem}. Private rows pair only by equality on the whole unit key, or on the key of a"
        f" private table, with no cast and not under OR alone. {advice}."
    )


def _unit_pairs(schema: Schema, *members: Member) -> list[tuple[Field, Field]]:
    one, other = ({f.unit_part: f for f in member.fields} for member in members)
    parts = range(len(schema.unit))
    is_held = all(part in one and part in other for part in parts)
    return [(one[part], other[part]) for part in parts] if is_held else []


def _key_pairs(one: Member, other: Member) -> list[tuple[Field, Field]]:
    theirs = dict(other.input.held_keys)
    for key, places in one.input.held_keys:
        if key in theirs:
            pairs = zip(places, theirs[key], strict=True)
            return [(one.fields[a], other.fields[b]) for a, b in pairs]
    return []
