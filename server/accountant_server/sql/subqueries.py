"""Subqueries. One that groups private rows groups them by the unit, so each row has one owner."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.sql import operations as build
from accountant_server.sql.calls import has_window
from accountant_server.sql.clauses import Select
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression, reference
from accountant_server.sql.functions import setting
from accountant_server.sql.members import Keys, narrowed
from accountant_server.sql.parsing import only, shown
from accountant_server.sql.reached_cells import follows_from_cell
from accountant_server.sql.relation import Rows, Subquery
from accountant_server.sql.scope import Binder, Field, GroupBinder
from accountant_server.sql.sources import HeldKey, Output, SubqueryInput, names_unit
from accountant_server.sql.unit_aggregates import UnitAggregates, origin_in
from accountant_server.sql.windows import Windows, orderings

Summary = tuple[list[Expression], Expression]  # outputs of a grouping, and its HAVING
Leaves = Mapping[Expression, Expression]  # what stands for each key of a grouping


def key_leaves(domains: Domains, keys: Sequence[Expression]) -> dict[Expression, Expression]:
    return {key: reference("key", key.digest, key, origin_in(domains, key)) for key in keys}


class Projection:
    """Some rows, grouped or not, whose outputs are yet to be chosen."""

    def __init__(
        self,
        schema: Schema,
        rows: Rows,
        fields: Sequence[Field],
        held_keys: Sequence[HeldKey],
        keys: Sequence[Expression] | None = None,
    ) -> None:
        self._rows, self._held_keys, unit = rows, held_keys, rows.unit or ()
        self._units = {item.value: item for item in fields if item.unit_part is not None}
        self.domains, self._keys = Domains(rows.condition), rows.keys
        self._limit, self._single = rows.limit, rows.single
        # Of two keys that are equal, the one that was written has the origin.
        self._groups = None if keys is None else list(dict.fromkeys([*keys, *unit]))
        self.leaves: Leaves = key_leaves(self.domains, self._groups or ())
        if keys is not None:
            self._settle_groups(schema, keys)

    def _settle_groups(self, schema: Schema, keys: Sequence[Expression]) -> None:
        unit = self._rows.unit or ()
        dividing = {key for key in keys if self._divides(key)}
        self._keys = frozenset([frozenset(self.leaves[key] for key in dividing)])
        if unit and len(self.leaves) == len(unit):  # grouped by the owner and nothing else
            self._limit, self._single = 1, True
        # Nor should another spelling of the unit, or a partition column, split a unit's rows. That
        # is only expected, so the weight still holds each unit to the limit.
        elif all(map(follows_from_cell, dividing)):
            self._limit = 1
        for held in self._held_keys:  # grouped by visit, a unit has as many rows as it has visits
            if dividing <= set(held.values):
                most = schema.tables[held.key.table].max_rows_per_unit or 1
                self._limit = min(self._limit, most + held.padded)

    def _divides(self, value: Expression) -> bool:
        """Whether a unit's rows may differ in it."""
        return value not in self._units or self._units[value].padded

    def input(
        self,
        items: Iterable[tuple[str, Expression]],
        having: Expression = TRUE,
        qualify: Expression = TRUE,
        more_keys: Collection[frozenset[Expression]] = (),
    ) -> SubqueryInput:
        def leaf(value: Expression) -> Expression:
            return self.leaves.get(value, value)

        domains = self.domains if self._groups is None else Domains(having)
        if qualify != TRUE:
            before = self._rows.condition if self._groups is None else having
            domains = Domains(build.conjunction([before, qualify]))
        units = {leaf(value): item for value, item in self._units.items()}
        padded = {leaf(v) for held in self._held_keys if held.padded for v in held.values}
        outputs = []
        for name, value in items:
            unit = units.get(value)
            part, is_padded = (unit.unit_part, unit.padded) if unit else (None, value in padded)
            outputs.append(Output(name, value, origin_in(domains, value), part, is_padded))

        constant = {value for value, item in units.items() if not item.padded}
        keys: Keys = frozenset(key - constant for key in (*self._keys, *more_keys))
        keys, bound = narrowed(keys, qualify.conjuncts)
        owner = tuple(map(leaf, self._rows.unit or ()))
        at_most = bound[1] if bound and owner and bound[1] < self._limit else None
        values = {value.digest: value for value in (*owner, *(each.value for each in outputs))}
        groups = None if self._groups is None else sorted(self._groups, key=lambda k: k.digest)
        groups_in_order = None if groups is None else tuple(groups)
        place = {output.value: at for at, output in reversed(list(enumerate(outputs)))}
        held = [(each.key, list(map(leaf, each.values))) for each in self._held_keys]
        return SubqueryInput(
            Subquery(self._rows, groups_in_order, having, values, qualify, at_most),
            outputs,
            owner,
            bool(owner),
            at_most or self._limit,
            self._single or at_most == 1,
            [tuple(place[value] for value in key) for key in keys if key <= place.keys()],
            [(key, tuple(place[v] for v in own)) for key, own in held if place.keys() >= set(own)],
        )


def subquery(select: Select) -> SubqueryInput:
    """Its outputs are those that it selects, and then those that it is correlated on."""
    part, rows = select.part, select.rows
    distinct = part.args.get("distinct")
    is_distinct = bool(distinct and not distinct.args.get("on"))
    has_windows = part.args.get("qualify") or any(has_window(item) for _, item in select.items)
    distinct_last = is_distinct and bool(select.is_aggregated or has_windows)
    if distinct_last and (part.args.get("limit") or part.args.get("offset")):
        raise InvalidRequest(f"In {shown(part)}, move DISTINCT into a subquery of its own.")
    keys, having, binder = None, TRUE, select.binder
    if select.is_aggregated or (is_distinct and not distinct_last):
        keys = _group_keys(select, is_distinct and not distinct_last)
    found = Projection(select.schema, rows, binder.fields, select.held_keys, keys)
    if keys is not None:
        aggregates = UnitAggregates(
            select.domains, select.most_rows, may_be_empty=not rows.unit and not keys
        )
        binder = GroupBinder(binder, found.leaves, partial(aggregates.bind, binder, keys), True)
        if clause := part.args.get("having"):
            having = build.expect(binder.bind(clause.this), "HAVING", "bool")
    domains = select.domains if keys is None else Domains(having)
    windows = Windows(select, domains, {leaf: key for key, leaf in found.leaves.items()})
    binder = binder.with_windows(windows.bind)
    items = [(name, binder.bind(item)) for name, item in select.items]
    items += [("", found.leaves.get(value, value)) for value in select.correlated_on]
    qualify = _qualify(select, binder, windows)
    result = found.input(items, having, qualify, windows.keys)
    if distinct_last:
        require_one_unit_each(select.schema, result, distinct, bool(select.rows_for_each))
        return regrouped(select.schema, result)
    return result


def _group_keys(select: Select, distinct: bool) -> list[Expression]:
    keys, sets = select.grouping(distinct)
    if len(sets) > 1 or select.part.find(exp.Grouping):
        raise InvalidRequest(
            f"{shown(select.part.args.get('group') or select.part)} has subtotals within one unit."
            " ROLLUP, CUBE and GROUPING belong in the query that aggregates over units."
        )
    keys = [*keys, *select.correlated_on]
    if not select.keeps_units_apart(keys):
        names = select.unit_advice()
        if select.correlated_on:
            raise InvalidRequest(
                f"{shown(select.part)} would compare each private row with an aggregate of other"
                " units' rows, and so mix units. Ask for that aggregate first, with GROUP BY, and"
                " put its values in the query with CASE."
                + f" For the row's own unit, add an equality on {names}."
                * bool(names)
            )
        raise InvalidRequest(
            f"{shown(select.part)} aggregates private rows, and would mix units. "
            + (f"Make it GROUP BY {names}, or aggregate" if names else "Aggregate")
            + " in the outermost query, which can also use HAVING, ORDER BY and arithmetic."
        )
    return keys


def _qualify(select: Select, binder: Binder, windows: Windows) -> Expression:
    """QUALIFY, DISTINCT ON, or LIMIT and OFFSET: each keeps some rows of a window."""
    qualify, distinct, limit, offset = map(
        select.part.args.get, ("qualify", "distinct", "limit", "offset")
    )
    on, cut = distinct and distinct.args.get("on"), limit or offset
    if len(clauses := [clause for clause in (qualify, on and distinct, cut) if clause]) > 1:
        raise InvalidRequest(
            f"{shown(clauses[1])} cannot go with {shown(clauses[0])}. Move that into a subquery."
        )
    if not (on or cut):  # with no cut, the order of a subquery's rows has no meaning
        return build.expect(binder.bind(qualify.this), "QUALIFY", "bool") if qualify else TRUE

    def output(part: exp.Expr) -> Expression:
        is_alias = isinstance(part, exp.Column) and binder.has_alias(part)
        return binder.bind(
            binder.aliases[part.name.casefold()] if is_alias else select.item_at(part)
        )

    order = orderings(select.part.args.get("order"), output)
    if on:
        partition = list(map(output, on.expressions if isinstance(on, exp.Tuple) else [on]))
        number = windows.rank(windows.over(clauses[0], partition, order, "Add {} to DISTINCT ON"))
        return build.equal(number, build.whole(1))
    advice = "Keep each unit's first rows with QUALIFY ROW_NUMBER() OVER (PARTITION BY {} …) <= n"
    number = windows.rank(windows.over(clauses[0], (), order, advice))
    start = row_count(offset, binder) or 0
    tests = [build.less(build.whole(start), number)] * bool(start)
    if (count := row_count(limit, binder)) is not None:
        tests.append(build.at_most(number, build.whole(min(start + count, 2**62))))
    return build.conjunction(tests)


def row_count(clause: exp.Expr | None, binder: Binder) -> int | None:
    """Of LIMIT, FETCH or OFFSET."""
    if clause is None:
        return None
    only(clause, "expression", "count", "direction", "limit_options")
    only(clause.args.get("limit_options") or exp.LimitOptions(), "rows")
    given = clause.args.get("count" if isinstance(clause, exp.Fetch) else "expression")
    if isinstance(given, exp.Var | exp.Column) and given.sql().upper() == "ALL":
        return None
    value = binder.bind(given) if given else build.whole(1)
    return int(setting(value, "OFFSET" if clause.key == "offset" else "LIMIT", "int", 0, 2**62))


def require_one_unit_each(
    schema: Schema, inner: SubqueryInput, part: exp.Expr | None, is_tied: bool = False
) -> None:
    """Equal rows are about to be merged, so they must be of one unit."""
    _, fields = inner.alone()
    units = {item.value: item for item in fields if item.unit_part is not None}
    values = [item.value for item in fields]
    if inner.private and not (is_tied or names_unit(schema, units, inner.held_in(fields), values)):
        advice = f"Select the unit ({', '.join(schema.unit)}) too, or k" if schema.unit else "K"
        raise InvalidRequest(
            f"{shown(part) if part else 'DISTINCT'} would merge the rows of different units."
            f" {advice}eep all rows, as UNION ALL does, and use GROUP BY in the query around it."
        )


def regrouped(
    schema: Schema,
    inner: SubqueryInput,
    summarised: int = 0,
    summary: Callable[[UnitAggregates, list[Expression]], Summary] = lambda *_: ([], TRUE),
) -> SubqueryInput:
    """Grouped by its outputs but the first few, of which `summary` makes new ones and a HAVING."""
    rows, fields = inner.alone()
    keys = [item.value for item in fields[summarised:]]
    found = Projection(schema, rows, fields, inner.held_in(fields), keys)
    most = inner.limit if inner.private else float("inf")
    aggregates = UnitAggregates(found.domains, most, may_be_empty=not (keys or inner.private))
    values, having = summary(aggregates, [item.value for item in fields[:summarised]])
    names = [item.name for item in fields[:summarised]] + [""] * len(values)
    items = [(item.name, found.leaves[item.value]) for item in fields[summarised:]]
    return found.input([*zip(names, values, strict=False), *items], having)
