"""Joins that keep every row owned by one unit, and how many rows a unit has after them."""

from collections.abc import Sequence
from dataclasses import replace

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.sql import operations as build
from accountant_server.sql.expression import Expression
from accountant_server.sql.join_order import JoinOrder, covers, linked_sides
from accountant_server.sql.members import Keys, Member, narrowed
from accountant_server.sql.relation import FromItem, JoinKind, Rows, Step, Truncation
from accountant_server.sql.sources import TableInput
from accountant_server.sql.ties import require_one_unit

__all__ = ["MAX_ROWS_PER_UNIT", "MAX_TABLES", "Member", "check_scans", "join"]

MAX_TABLES = 32  # private ones, and as many public ones
MAX_ROWS_PER_UNIT = 1_000_000
_MOST_KEYS = 16


class _Side:
    """A member's rows, as far as the query's conditions leave them."""

    def __init__(self, member: Member, where: Expression) -> None:
        own = member.condition.conjuncts if member.kind in ("inner", "left") else ()
        self.keys, at_most = narrowed(member.keys, where.conjuncts + own)
        self.private, self.limit = member.input.private, member.input.limit
        self.at_most = at_most if at_most and self.private and at_most[1] < self.limit else None
        self.limit = self.at_most[1] if self.at_most else self.limit
        self.single = member.input.single or bool(self.at_most and self.limit == 1)
        self.adds_rows = not member.unique  # until it is found to be joined on a key


def join(schema: Schema, members: Sequence[Member], where: Expression) -> Rows:
    sources, unit = _sources(members, where)
    require_one_unit(schema, members, where)
    sides = [_Side(member, where) for member in members]
    implied = {test for source in sources for test in source.same_unit}
    steps = JoinOrder(members, [side.keys for side in sides], where, implied).steps()
    limit, keys = _limit(members, sides, steps, sources)
    cuts = _cuts(members, sides)
    rows = Rows(
        tuple(
            replace(source, cut=cut, at_most=side.at_most)
            for source, side, cut in zip(sources, sides, cuts, strict=True)
        ),
        where,
        unit,
        min(limit, MAX_ROWS_PER_UNIT),
        single=limit == 1 and all(side.single for side in sides if side.adds_rows),
        steps=tuple(_on_stored_keys(step, members, sides) for step in steps),
        keys=keys,
    )
    check_scans([rows])
    return rows


def check_scans(branches: Sequence[Rows]) -> None:
    public = [scan.limit is None for rows in branches for scan in rows.scans()]
    if max(sum(public), len(public) - sum(public)) > MAX_TABLES:
        raise InvalidRequest(
            f"A query may read at most {MAX_TABLES} private tables and {MAX_TABLES} public ones."
            " Each use of a table counts, in subqueries too, and so does each unpivoted column."
        )


def _sources(
    members: Sequence[Member], where: Expression
) -> tuple[list[FromItem], tuple[Expression, ...] | None]:
    """As they were written, which names a measurement; and whose each row is."""
    first, *others = members
    unit = first.input.unit(0) if first.input.private else None
    sources = [FromItem(first.input.relation)]
    for position, member in enumerate(others, start=1):
        # An inner join may have its condition in WHERE.
        tests = where.conjuncts if member.kind == "inner" else ()
        links = [test for test in tests if linked_sides(test, range(position), position)]
        same_unit = []
        if unit is not None and member.input.private:
            pairs = list(zip(unit, member.input.unit(position), strict=True))
            same_unit = [build.equal(*pair) for pair in pairs]
            unit = tuple(_owner(member.kind, *pair) for pair in pairs)
        else:
            _require_private_side_kept(member, left_is_private=unit is not None)
            unit = member.input.unit(position) if member.input.private else unit
        on = build.conjunction([member.condition, *links, *same_unit])
        sources.append(FromItem(member.input.relation, member.kind, on, None, tuple(same_unit)))
    return sources, unit


def _limit(
    members: Sequence[Member],
    sides: Sequence[_Side],
    steps: Sequence[Step],
    sources: Sequence[FromItem],
) -> tuple[int, Keys]:
    """A unit's rows after the joins, and their keys. It notes which sides add no rows."""
    first = sides[steps[0].position]
    limit, keys, is_private = first.limit if first.private else 1, first.keys, first.private
    for step in steps[1:]:
        member, side = members[step.position], sides[step.position]
        right_is_one = member.unique or covers(side.keys, [later for _, later in step.equal])
        left_is_one = covers(keys, [earlier for earlier, _ in step.equal])
        if side.private:
            product = limit * (1 if member.unique else side.limit)
            by_unit_alone = set(member.condition.conjuncts) <= set(sources[step.position].same_unit)
            if member.kind == "full" and not by_unit_alone and is_private:
                product = max(product, limit + side.limit)  # none of them may match
            by_key = _by_key(
                member.kind, limit, side.limit, left_is_one and is_private, right_is_one
            )
            limit = min(product, by_key or product)
            side.adds_rows &= limit == product
        elif right_is_one and isinstance(member.input, TableInput):
            side.adds_rows = False
        if member.kind in ("right", "full") or side.private > is_private:
            keys = frozenset()
        elif not right_is_one:
            both = [own | other for own in keys for other in side.keys][:_MOST_KEYS]
            keys = (
                side.keys
                if left_is_one and side.private and member.kind == "inner"
                else frozenset(both)
            )
        is_private = is_private or side.private
    return limit, keys


def _by_key(kind: JoinKind, left: int, right: int, left_is_one: bool, right_is_one: bool) -> int:
    """A unit's rows, where each row of one side matches one of the other at most. Else 0."""
    keeps_left, keeps_right = kind in ("left", "full"), kind in ("right", "full")
    bounds = [left + right * keeps_right] * right_is_one + [right + left * keeps_left] * left_is_one
    return min(bounds, default=0)


def _owner(kind: JoinKind, left: Expression, right: Expression) -> Expression:
    if kind == "full":
        return build.among("coalesce", [left, right])
    return right if kind == "right" else left


def _require_private_side_kept(member: Member, left_is_private: bool) -> None:
    """A public row kept for want of a match would appear when a unit is removed."""
    if left_is_private == member.input.private:
        return
    if member.kind in ("full", "right" if left_is_private else "left"):
        raise InvalidRequest(
            f"{member.shown} would keep the rows of a public table that match no private row."
            " Put the private table first and use LEFT JOIN: declared groups appear even if empty."
        )


def _cuts(members: Sequence[Member], sides: Sequence[_Side]) -> list[Truncation | None]:
    """Of the sides that may multiply a unit's rows, at most one is left uncut."""
    many = [at for at, side in enumerate(sides) if side.private and side.adds_rows]
    many = [at for at in many if not sides[at].single]
    declared_many = [at for at in many if sides[at].limit > 1]
    spared = declared_many if len(declared_many) == 1 else many if len(many) == 1 else []
    return [
        Truncation(member.input.unit(at), tuple(f.value for f in member.fields), member.input.limit)
        if at in many and at not in spared
        else None
        for at, member in enumerate(members)
    ]


def _on_stored_keys(step: Step, members: Sequence[Member], sides: Sequence[_Side]) -> Step:
    """A table's key is compared unclamped, since clamping could make two keys one."""
    if not isinstance(members[step.position].input, TableInput):
        return step

    def stored(value: Expression) -> Expression:
        is_read = value.origin and value.operation == "clamp" and value.type != "float"
        return value.arguments[0] if is_read else value

    key = {value for values in sides[step.position].keys for value in values}
    equal = [
        (stored(a), stored(b)) if b in key and stored(b) is not b else (a, b) for a, b in step.equal
    ]
    return step._replace(equal=tuple(equal))
