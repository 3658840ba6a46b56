"""UNION, INTERSECT and EXCEPT within each unit, and several columns turned into one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.arrays import Values
from accountant_server.kernel.ranges import hull
from accountant_server.kernel.schema import Schema
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import unify
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import Expression, Origin, node
from accountant_server.sql.joins import MAX_ROWS_PER_UNIT, check_scans
from accountant_server.sql.parsing import only, shown
from accountant_server.sql.relation import Rows, Union
from accountant_server.sql.scope import Field
from accountant_server.sql.sources import HeldKey, Output, SubqueryInput
from accountant_server.sql.subqueries import Summary, regrouped, require_one_unit_each
from accountant_server.sql.unit_aggregates import UnitAggregates


class Branch(NamedTuple):
    rows: Rows
    fields: Sequence[Field]  # those of the rows
    held_keys: Sequence[HeldKey]
    values: Sequence[Expression]  # one for each column of the union


def united(part: exp.Expr, names: Sequence[str], branches: Sequence[Branch]) -> SubqueryInput:
    """All rows of all branches. Each keeps its unit, and their limits add."""
    rows = tuple(branch.rows for branch in branches)
    check_scans(rows)
    if len({each.unit is None for each in rows}) > 1:
        raise InvalidRequest(
            f"{shown(part)} mixes private rows with public ones, which belong to no unit."
            " Aggregate the private rows first, and unite the results."
        )
    if any(len(branch.values) != len(names) for branch in branches):
        raise InvalidRequest(f"The parts of {shown(part)} differ in their number of columns.")
    domains = [Domains(each.condition) for each in rows]
    units = [{f.value: f for f in b.fields if f.unit_part is not None} for b in branches]
    padded = [{v for held in b.held_keys if held.padded for v in held.values} for b in branches]
    outputs = []
    for at, name in enumerate(names):
        values = unify([branch.values[at] for branch in branches], shown(part))
        fields = [known.get(value) for known, value in zip(units, values, strict=True)]
        parts = {item.unit_part if item else None for item in fields}
        is_padded = any(item and item.padded for item in fields) or any(
            value in own for value, own in zip(values, padded, strict=True)
        )
        unit_part = parts.pop() if len(parts) == 1 else None
        outputs.append(
            Output(name, _column(values), _origin(values, domains), unit_part, is_padded)
        )
    owner = tuple(map(_column, zip(*(each.unit or () for each in rows), strict=True)))
    columns = {value.digest: value for value in (*owner, *(each.value for each in outputs))}
    first, *others = (
        [
            (held.key, tuple(map(branch.values.index, held.values)))
            for held in branch.held_keys
            if set(held.values) <= set(branch.values)
        ]
        for branch in branches
    )
    return SubqueryInput(
        Union(rows, columns),
        outputs,
        owner,
        bool(owner),
        min(sum(each.limit for each in rows), MAX_ROWS_PER_UNIT),
        single=False,
        held_keys=[held for held in first if all(held in other for other in others)],
    )


def _column(values: Sequence[Expression]) -> Expression:
    return node("united", values[0].type, *values, span=hull([v.span for v in values], True))


def _origin(values: Sequence[Expression], domains: Sequence[Domains]) -> Origin:
    pairs = list(zip(domains, values, strict=True))
    spans = [own.span(value) for own, value in pairs]

    @cache
    def listed() -> Values | None:
        lists = [own.values(value) for own, value in pairs]
        return None if any(each is None for each in lists) else pc.unique(pa.concat_arrays(lists))

    cells = set(map(_cell, values))
    span = hull(spans, any(each.nullable for each in spans))
    loose = any(value.is_loose for value in values)
    return Origin(span, listed, cells.pop() if len(cells) == 1 else None, loose)


def _cell(value: Expression) -> Expression | None:
    """The partition column that it is, unchanged."""
    while value.origin and value.origin.in_cell:
        value = value.origin.in_cell
    return value if value.operation == "cell" else None


def _branch(inner: SubqueryInput, *before: Expression) -> Branch:
    rows, fields = inner.alone()
    # A constant stays one, so that NULL or quoted text can take the type of the other branches.
    values = [
        o.value if o.value.is_literal else f.value
        for o, f in zip(inner.outputs, fields, strict=True)
    ]
    return Branch(rows, fields, inner.held_in(fields), [*before, *values])


def operands(part: exp.SetOperation) -> list[exp.Expr]:
    """Those of a chain of one kind of UNION are taken together."""
    only(part, "this", "expression", "distinct", "with_")
    left = part.this
    is_chained = isinstance(part, exp.Union) and isinstance(left, exp.Union)
    if is_chained and (part.args.get("distinct") or not left.args.get("distinct")):
        return [*operands(left), part.expression]
    return [left, part.expression]


def set_operation(
    schema: Schema, part: exp.SetOperation, sides: Sequence[SubqueryInput]
) -> SubqueryInput:
    names = [output.name for output in sides[0].outputs]
    if isinstance(part, exp.Union):
        found = united(part, names, list(map(_branch, sides)))
        if not part.args.get("distinct"):
            return found
        require_one_unit_each(schema, found, part)
        return regrouped(schema, found)
    if not part.args.get("distinct"):
        raise InvalidRequest(f"In {shown(part)}, remove ALL, or use EXISTS.")
    marked = [_branch(side, build.whole(at)) for at, side in enumerate(sides)]
    found = united(part, ["", *names], marked)
    require_one_unit_each(schema, found, part)

    def kept(of: UnitAggregates, marks: list[Expression]) -> Summary:
        last = build.whole(int(isinstance(part, exp.Intersect)))
        in_first = build.equal(of.extreme("min", marks[0]), build.whole(0))
        return [], build.conjunction([in_first, build.equal(of.extreme("max", marks[0]), last)])

    found = regrouped(schema, found, 1, kept)
    return replace(found, limit=min(found.limit, sides[0].limit))
