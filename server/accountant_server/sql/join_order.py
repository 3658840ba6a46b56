"""The order in which a FROM is joined. Engines keep to it, so that no row can sway their plan.

They stream the first source past hash tables of the others. So the private source with the most
rows a unit goes first, and next each that is joined on its key, which adds no rows.
"""

from collections.abc import Collection, Sequence

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.members import Keys, Member
from accountant_server.sql.relation import Step
from accountant_server.sql.ties import equalities

Pair = tuple[Expression, Expression]


def linked_sides(test: Expression, before: Collection[int], position: int) -> Pair | None:
    """Where it equates something of the sources before with something of that one."""
    if test.operation == "equal":
        for earlier, later in (test.arguments, test.arguments[::-1]):
            if later.positions == {position} and set() < earlier.positions <= set(before):
                return earlier, later
    return None


def covers(keys: Keys, values: Collection[Expression]) -> bool:
    return any(key <= set(values) for key in keys)


class JoinOrder:
    """`keys` are each member's. `implied` are equalities of units, which the kernel adds itself."""

    def __init__(
        self,
        members: Sequence[Member],
        keys: Sequence[Keys],
        where: Expression,
        implied: Collection[Expression],
    ) -> None:
        self._members, self._keys, self._where, self._implied = members, keys, where, implied
        self._is_free = all(member.kind in ("inner", "left") for member in members)
        inner = [member.condition for member in members if member.kind == "inner"]
        self._inner_tests = [test for condition in inner for test in condition.conjuncts]
        self._inner_links = [
            test for condition in (*inner, where) for test in equalities(condition)
        ]

    def steps(self) -> tuple[Step, ...]:
        members = self._members
        inner = [at for at, member in enumerate(members) if member.kind == "inner"]
        starts = sorted(inner, key=lambda at: -members[at].input.limit * members[at].input.private)
        order = [0]
        for start in dict.fromkeys([starts[0], 0] if self._is_free else [0]):
            if len(order := self._order_from(start)) == len(members):
                return tuple(self._step(order[:at], position) for at, position in enumerate(order))
        unlinked = next(member for at, member in enumerate(members) if at not in order)
        raise InvalidRequest(
            f"The join with {unlinked.shown} needs an equality between one of its columns and a"
            " column of another table, in ON or in WHERE. For a range, use CASE or EXISTS."
        )

    def _order_from(self, start: int) -> list[int]:
        order = [start]
        while waiting := [at for at in range(len(self._members)) if at not in order]:
            ranked = [(self._rank(order, at), at) for at in waiting[: None if self._is_free else 1]]
            ready = [(rank, at) for rank, at in ranked if rank is not None]
            if not ready:
                break
            order.append(min(ready)[1])
        return order

    def _rank(self, before: Sequence[int], position: int) -> int | None:
        """The lower, the sooner. None where it cannot be joined yet."""
        member = self._members[position]
        if member.kind != "inner" and not member.condition.positions <= {*before, position}:
            return None
        links = self._links(before, position)
        has_unit = any(self._members[at].input.private for at in before)
        if member.kind != "inner" and member.input.private and self._is_free and not has_unit:
            return None
        if member.unique or (links and covers(self._keys[position], [b for _, b in links])):
            return 0
        if links:
            return 1
        return 2 if member.tied or (member.input.private and has_unit) else None

    def _links(self, before: Sequence[int], position: int) -> dict[Pair, Expression]:
        member = self._members[position]
        tests = equalities(member.condition)
        if member.kind == "inner":
            tests = self._inner_links if self._is_free else tests + equalities(self._where)
        return {pair: test for test in tests if (pair := linked_sides(test, before, position))}

    def _step(self, before: Sequence[int], position: int) -> Step:
        member, links = self._members[position], self._links(before, position)
        done = {*links.values(), *self._implied}
        own = [test for test in member.condition.conjuncts if test not in done]
        then = own if member.kind == "inner" else []
        if self._is_free:  # each condition of an inner join is tested as soon as it can be
            then = [
                test
                for test in self._inner_tests
                if test not in done
                and test.positions <= {*before, position}
                and (position in test.positions or not before)
            ]
        pairs = tuple(pair for pair, test in links.items() if test not in self._implied)
        condition = TRUE if member.kind == "inner" else build.conjunction(own)
        return Step(position, pairs, condition, build.conjunction(then))
