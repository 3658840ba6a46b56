"""Subqueries. One that groups private rows groups them by the unit, so each row has one owner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.facts import LARGEST_INT
from accountant_server.kernel.ranges import ValueRange
from accountant_server.sql import operations as build
from accountant_server.sql.calls import Call
from accountant_server.sql.clauses import Select
from accountant_server.sql.conversions import cast
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression, Origin, node, reference
from accountant_server.sql.grids import bounded, grid_exponent, on_grid
from accountant_server.sql.parsing import shown
from accountant_server.sql.reached_cells import follows_from_cell
from accountant_server.sql.relation import FromItem, Rows, Subquery
from accountant_server.sql.scope import GroupBinder
from accountant_server.sql.sources import Output, SubqueryInput

_COUNTS = ValueRange(0.0, 2.0**52, False)
_TOTAL_BITS = 40  # of a float's grid


def origin_in(domains: Domains, value: Expression) -> Origin:
    values = partial(domains.values, value)
    return Origin(domains.span(value), values, value, value.is_loose)


def key_leaves(domains: Domains, keys: Sequence[Expression]) -> dict[Expression, Expression]:
    return {key: reference("key", key.digest, key, origin_in(domains, key)) for key in keys}


def subquery(select: Select) -> SubqueryInput:
    rows, arguments = select.rows, select.part.args
    aggregates = any(item.find(exp.AggFunc) for _, item in select.items)
    if aggregates or any(arguments.get(name) for name in ("group", "having", "distinct")):
        return _grouped(select)
    outputs = _outputs(select, select.binder.bind, select.domains, {})
    return _input(rows, None, TRUE, outputs, rows.unit or ())


def distinct_values(inner: SubqueryInput) -> SubqueryInput:
    fields = inner.fields("", 0, padded=False)
    unit = inner.unit(0) if inner.private else None
    rows = Rows((FromItem(inner.relation),), TRUE, unit, inner.limit, inner.single)
    keys = list(dict.fromkeys([*(item.value for item in fields), *(unit or ())]))
    leaves = key_leaves(Domains(TRUE), keys)
    outputs = [
        replace(output, value=leaves[item.value])
        for output, item in zip(inner.outputs, fields, strict=True)
    ]
    return _input(rows, keys, TRUE, outputs, tuple(leaves[part] for part in unit or ()))


def _input(
    rows: Rows,
    groups: Sequence[Expression] | None,
    having: Expression,
    outputs: Sequence[Output],
    owner: tuple[Expression, ...],
) -> SubqueryInput:
    values = {value.digest: value for value in (*owner, *(output.value for output in outputs))}
    keys = None if groups is None else tuple(sorted(groups, key=lambda key: key.digest))
    relation = Subquery(rows, keys, having, values)
    return SubqueryInput(relation, outputs, owner, bool(owner), rows.limit, rows.single)


def _outputs(
    select: Select,
    bind: Callable[[exp.Expr], Expression],
    domains: Domains,
    leaves: Mapping[Expression, Expression],
) -> list[Output]:
    units = {leaves.get(value, value): item for value, item in select.unit_fields.items()}
    outputs = []
    for name, item in select.items:
        value = bind(item)
        unit = units.get(value)
        part, padded = (unit.unit_part, unit.padded) if unit else (None, False)
        outputs.append(Output(name, value, origin_in(domains, value), part, padded))
    return outputs


def _grouped(select: Select) -> SubqueryInput:
    keys, sets = select.grouping()
    if len(sets) > 1 or select.part.find(exp.Grouping):
        raise InvalidRequest("ROLLUP, CUBE and GROUPING belong in the outermost query.")
    rows, unit = select.rows, select.rows.unit or ()
    units = [select.unit_fields.get(key) for key in keys]
    parts = [item.unit_part for item in units if item and not item.padded]
    if unit and len(set(parts)) < len(unit):
        key = ", ".join(select.schema.unit)
        raise InvalidRequest(
            "A subquery that aggregates private rows would mix units. "
            + (f"Make it GROUP BY {key}, or aggregate" if key else "Aggregate")
            + " in the outermost query, which can also use HAVING, ORDER BY and arithmetic."
        )
    groups = list(dict.fromkeys([*keys, *unit]))  # of two that are equal, the key has the origin
    leaves = key_leaves(select.domains, groups)
    binder = GroupBinder(select.binder, leaves, partial(_aggregate, select))
    clause = select.part.args.get("having")
    having = build.expect(binder.bind(clause.this), "HAVING", "bool") if clause else TRUE
    outputs = _outputs(select, binder.bind, Domains(having), leaves)
    found = _input(rows, groups, having, outputs, tuple(leaves[part] for part in unit))
    if unit and len(groups) == len(unit):  # grouped by the owner and nothing else
        return replace(found, limit=1, single=True)
    # Nor should another spelling of the unit, or a partition column, split a unit's rows. That is
    # only expected, so the weight still holds each unit to the limit.
    expected = zip(keys, units, strict=True)
    if all((item and not item.padded) or follows_from_cell(key) for key, item in expected):
        return replace(found, limit=1)
    return found


def _aggregate(select: Select, call: Call) -> Expression:
    """Exact, over one unit's rows. Its bounds are those of a unit within its limit."""
    bind, most = select.binder.bind, select.rows.limit if select.rows.unit else math.inf
    if len(call.arguments) > 1:
        raise InvalidRequest(f"In a subquery, {shown(call.part)} can count only one value.")
    value = bind(call.arguments[0]) if call.arguments else TRUE
    if call.condition:
        value = build.guard(value, build.expect(bind(call.condition), "FILTER", "bool"))
    span = select.domains.span(value)

    def count(operation: str, counted: Expression) -> Expression:
        least = float(not counted.span.nullable and bool(select.rows.unit))
        origin = Origin(ValueRange(least, most, False), loose=True)
        return node(operation, "int", counted, span=_COUNTS).having(origin)

    def total(term: Expression) -> Expression:
        low, high, nullable = select.domains.span(term)
        ends = min(low, low * most if low else 0), max(high, high * most if high else 0)
        widest = ValueRange(-LARGEST_INT, LARGEST_INT)
        origin = Origin(ValueRange(*ends, nullable), loose=True)
        return node("total", "int", term, span=widest).having(origin)

    match call.function:
        case "count":
            return count("count_distinct" if call.distinct else "count", value)
        case "count_if":
            return count("count", build.guard(TRUE, build.expect(value, "COUNT_IF", "bool")))
        case "min" | "max":
            ordered = cast(value, "int") if value.type == "bool" else value
            origin = replace(origin_in(select.domains, ordered), in_cell=None)
            extreme = node(call.function, ordered.type, ordered, span=_or_null(ordered.span))
            return cast(extreme.having(origin), value.type)
        case "sum" | "avg":
            value = build.number(value, call.function.upper())
            if value.type == "int":
                result = total(value)
            else:  # on a grid, so that the order of the rows cannot matter
                value, low, high = bounded(value, select.domains, shown(call.part))
                exponent = grid_exponent(max(-low, high), _TOTAL_BITS)
                step = build.real(2.0**-exponent)
                result = build.arithmetic("multiply", total(on_grid(value, exponent)), step)
                span = ValueRange(low, high, span.nullable)
            if call.function == "sum":
                return result
            mean = build.divide(result, count("count", value))
            return mean.having(Origin(span, loose=value.is_loose))
    raise InvalidRequest(
        f"A subquery cannot use {shown(call.part)}. It can use COUNT, SUM, AVG, MIN, MAX, BOOL_AND"
        " and BOOL_OR."
    )


def _or_null(span: ValueRange) -> ValueRange:
    return span._replace(nullable=True)
