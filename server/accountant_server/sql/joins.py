"""Joins that keep every row owned by one unit (Wilson et al. 2020).

The kernel adds the equality of the units to each join of private rows. The check on the analyst's
own condition only ensures that this changes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import unify
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.lowering import linked_sides
from accountant_server.sql.relation import FromItem, JoinKind, Rows, Truncation
from accountant_server.sql.scope import Field
from accountant_server.sql.sources import Input

MAX_TABLES = 4  # private ones, and as many public ones
MAX_ROWS_PER_UNIT = 1_000_000


@dataclass
class Member:
    """One item of FROM."""

    input: Input
    alias: str
    kind: JoinKind = "inner"
    fields: Sequence[Field] = ()
    condition: Expression = TRUE
    unique: bool = False  # it is grouped by just what it is joined on, so it adds no rows


def merge_using(
    fields: list[Field], member: Member, names: Sequence[str], padded_later: bool
) -> tuple[list[Field], Expression]:
    """The fields after a join with USING, and its condition."""
    sides, tests, merged = [list(fields), list(member.fields)], [], []
    for name in names:
        pair = []
        for side in sides:
            found = [f for f in side if f.name.casefold() == name.casefold() and not f.merged]
            if len(found) != 1:
                raise InvalidRequest(f'USING needs one column "{name[:128]}" on each side.')
            side[side.index(found[0])] = replace(found[0], merged=True)
            pair.append(found[0])
        left, right = pair
        values = unify([left.value, right.value], "USING")
        tests.append(build.equal(*values))
        kept = right if member.kind == "right" else left
        if member.kind == "full":
            part = left.unit_part if left.unit_part == right.unit_part else None
            kept = Field("", name, partial(build.among, "coalesce", values), part, padded_later)
        merged.append(replace(kept, source=""))
    return [*merged, *sides[0], *sides[1]], build.conjunction(tests)


def join(schema: Schema, members: Sequence[Member], where: Expression) -> Rows:
    first, *others = members
    unit = first.input.unit(0) if first.input.private else None
    sources, limit = [FromItem(first.input.relation)], first.input.limit if unit else 1
    for position, member in enumerate(others, start=1):
        # An inner join may have its condition in WHERE.
        tests = member.condition.conjuncts + (where.conjuncts if member.kind == "inner" else ())
        links = [test for test in tests if linked_sides(test, position)]
        same_unit = []
        condition = [member.condition, *links]
        if unit is not None and member.input.private:
            _require_unit_key(schema, links, members[: position + 1])
            pairs = list(zip(unit, member.input.unit(position), strict=True))
            same_unit = [build.equal(*pair) for pair in pairs]
            condition += same_unit
            limit = _joined_limit(limit, member, set(member.condition.conjuncts) <= set(same_unit))
            unit = tuple(_owner(member.kind, *pair) for pair in pairs)
        else:
            _require_private_side_kept(member, left_is_private=unit is not None)
            if not any(side.origin for link in links for side in link.arguments):
                raise InvalidRequest(
                    f'The join with "{member.alias}" needs an equality between a column and the'
                    " tables before it, such as ON visits.site = sites.site."
                )
            if member.input.private:
                unit, limit = member.input.unit(position), member.input.limit
        on = build.conjunction(condition)
        sources.append(FromItem(member.input.relation, member.kind, on, None, tuple(same_unit)))

    private = [member.input for member in members if member.input.private and not member.unique]
    fans_out = any(not (member.input.private or member.unique) for member in members)
    rows = Rows(
        tuple(replace(each, cut=cut) for each, cut in zip(sources, _cuts(members), strict=True)),
        where,
        unit,
        min(limit, MAX_ROWS_PER_UNIT),
        single=not fans_out and limit == 1 and all(side.single for side in private),
    )
    scans = [scan.limit is None for scan in rows.scans()]
    if max(sum(scans), len(scans) - sum(scans)) > MAX_TABLES:
        raise InvalidRequest(
            f"A query may read at most {MAX_TABLES} private tables and {MAX_TABLES} public ones."
            " Each use of a table counts, in subqueries too."
        )
    return rows


def _joined_limit(left: int, member: Member, by_unit_alone: bool) -> int:
    """A unit's rows after the join. A full join in which none of them match keeps both sides'."""
    right = 1 if member.unique else member.input.limit
    apart = left + right if member.kind == "full" and not by_unit_alone else 0
    return max(left * right, apart)


def _owner(kind: JoinKind, left: Expression, right: Expression) -> Expression:
    if kind == "full":
        return build.among("coalesce", [left, right])
    return right if kind == "right" else left


def _require_unit_key(schema: Schema, links: list[Expression], members: Sequence[Member]) -> None:
    if not schema.unit:
        raise InvalidRequest(
            "Private tables cannot be joined here: each row is a unit, so the join would mix units."
        )
    joined = set()
    for link in links:
        left, right = (_unit_part(side, members) for side in link.arguments)
        if left == right:
            joined.add(left)
    if not joined >= set(range(len(schema.unit))):
        raise InvalidRequest(
            "Private tables join only by equality on the whole unit key, with no cast and not under"
            f" OR, so that each row stays one unit's. Write USING ({', '.join(schema.unit)})."
        )


def _unit_part(value: Expression, members: Sequence[Member]) -> int | None:
    parts = {f.value: f.unit_part for m in members for f in m.fields if f.unit_part is not None}
    found = {parts.get(side) for side in value.arguments} if value.operation == "coalesce" else ()
    return next(iter(found)) if len(found) == 1 else parts.get(value)


def _require_private_side_kept(member: Member, left_is_private: bool) -> None:
    """A public row kept for want of a match would appear when a unit is removed."""
    if left_is_private == member.input.private:
        return
    if member.kind in ("full", "right" if left_is_private else "left"):
        raise InvalidRequest(
            "An outer join cannot keep the rows of a public table that match no private row."
            " Put the private table first and use LEFT JOIN: declared groups appear even if empty."
        )


def _cuts(members: Sequence[Member]) -> list[Truncation | None]:
    """Of the sides that may hold many rows a unit, at most one is left uncut."""
    many = [
        at for at, m in enumerate(members) if m.input.private and not (m.input.single or m.unique)
    ]
    declared_many = [at for at in many if members[at].input.limit > 1]
    spared = declared_many if len(declared_many) == 1 else many if len(many) == 1 else []
    return [
        Truncation(member.input.unit(at), tuple(f.value for f in member.fields), member.input.limit)
        if at in many and at not in spared
        else None
        for at, member in enumerate(members)
    ]
