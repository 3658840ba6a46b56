"""From SQL and the public schema to a plan. No row is read, so no refusal here tells of one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc
from sqlglot import exp

from accountant_server.answers.estimates import Estimate, Linear
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import NoiseKind, check_noise_kind
from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql import effort, functions
from accountant_server.sql import operations as build
from accountant_server.sql.aggregates import Aggregates
from accountant_server.sql.aggregation import (
    ANSWER_BYTES,
    BYTES_PER_VALUE,
    MAX_GROUPS,
    Aggregation,
    Key,
    Ordering,
    OutputColumn,
    Presentation,
)
from accountant_server.sql.checks import checks_for
from accountant_server.sql.clauses import Select
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.foregone import require_possible
from accountant_server.sql.measurements import Measurements, groups_digest, limits_for
from accountant_server.sql.parsing import only, parse
from accountant_server.sql.reached_cells import reached_cells
from accountant_server.sql.relation import Rows
from accountant_server.sql.scope import Binder, GroupBinder
from accountant_server.sql.selects import read_query
from accountant_server.sql.subqueries import key_leaves

_MOST_OPERATIONS = 100_000  # in all the expressions of a query


@dataclass(frozen=True)
class QueryOptions:
    mechanism: NoiseKind = "gaussian"
    parameters: tuple[tuple[str, Value | None], ...] = ()  # the n-th `?` and `$n` are named "n"
    max_groups: int | None = None
    max_rows_per_group: int | None = None
    whole_counts: bool = False
    clip: bool = False
    group_size: float | None = None
    answer_bytes: int = ANSWER_BYTES


class Draft:
    """A plan whose rows and groups are settled, and whose measurements are being collected."""

    def __init__(
        self, schema: Schema, rows: Rows, keys: Sequence[Key], options: QueryOptions
    ) -> None:
        check_noise_kind(options.mechanism)
        limits = options.max_groups, options.max_rows_per_group
        if any(limit is not None and limit < 1 for limit in limits):
            raise InvalidRequest("max_groups and max_rows_per_group must be at least 1.")
        if options.group_size is not None and not 0 < options.group_size < math.inf:
            raise InvalidRequest("group_size must be a number of rows above 0.")
        if rows.unit is None:
            raise InvalidRequest("The query reads only public tables. Join them to a private one.")
        self._rows, self._keys, self._mechanism = rows, tuple(keys), options.mechanism
        self._clips = options.clip
        self._limits = limits_for(rows, keys, options.mechanism, *limits)
        self._schema, self._cells = schema, reached_cells(schema, rows)
        groups = groups_digest(schema, rows, self._cells, keys)
        self.measurements = Measurements(rows, groups, keys, self._limits, options.clip)
        self._options = options

    def plan(self, columns: Sequence[OutputColumn], presentation: Presentation) -> Aggregation:
        return Aggregation(
            self._schema,
            self._mechanism,
            self._rows,
            self._cells,
            self._keys,
            self._limits,
            self.measurements.weighted(),
            tuple(columns),
            presentation,
            self._options.clip,
            self._options.answer_bytes,
            self._options.group_size,
        )


def plan_query(schema: Schema, sql: str | exp.Expr, options: QueryOptions) -> Aggregation:
    try:
        with effort.limited():
            tree = parse(sql) if isinstance(sql, str) else sql
            return _plan(read_query(schema, tree, dict(options.parameters)), options)
    except RecursionError:
        raise InvalidRequest("The query is nested too deeply. Simplify it.") from None


def _plan(select: Select, options: QueryOptions) -> Aggregation:
    written, _ = select.grouping()
    require_possible(select.rows.condition, "WHERE")
    keys = _keys(select.domains, written)
    plan = _plan_with(select, options, keys)
    if keys and not plan.selects_keys and not _has_room(plan):  # few of the groups can have rows
        plan = _plan_with(select, options, [Key(key, None) for key in written])
    _check_size(plan)
    return plan


def _plan_with(select: Select, options: QueryOptions, keys: Sequence[Key]) -> Aggregation:
    written, sets = select.grouping()
    # In a canonical order, so that the order of GROUP BY does not change a measurement.
    written_at = sorted(range(len(written)), key=lambda at: keys[at].expression.digest)
    places = {written[at]: place for place, at in enumerate(written_at)}
    draft = Draft(select.schema, select.rows, [keys[at] for at in written_at], options)

    aggregates = Aggregates(select, written, sets != [frozenset(written)], options.clip)
    leaves = key_leaves(select.domains, written)
    binder = GroupBinder(select.binder, leaves, aggregates.bind)
    outputs = tuple(binder.bind(item) for _, item in select.items)
    clause = select.part.args.get("having")
    having = build.expect(binder.bind(clause.this), "HAVING", "bool") if clause else TRUE
    order = _order(select, binder)

    declared = all(key.values for key in keys)
    groups = math.prod(len(key.values or ()) for key in keys) if declared else None
    estimates = aggregates.estimates(draft.measurements, options.mechanism, groups)
    if declared and not estimates:
        raise InvalidRequest(
            "The query has no aggregate, and the schema lists its keys already. Add COUNT(*)."
        )
    presentation = Presentation(
        estimates,
        outputs,
        {leaves[key]: places[key] for key in written},
        tuple(frozenset(places[key] for key in chosen) for chosen in sets),
        having,
        order,
        _window(select),
        options.whole_counts,
    )
    columns = [
        _column(name, output, estimates if options.whole_counts else ())
        for (name, _), output in zip(select.items, outputs, strict=True)
    ]
    plan = draft.plan(columns, presentation)
    return replace(
        plan,
        exposures=aggregates.exposures,
        checks=checks_for(plan, aggregates.exposures),
        row_count=draft.measurements.described("count", (TRUE,)),
    )


def _keys(domains: Domains, expressions: Sequence[Expression]) -> list[Key]:
    """Keys are declared if all of them can be listed, and otherwise are all selected privately."""
    keys = []
    for expression in expressions:
        values = domains.values(expression)
        if values is not None and not len(values):
            values = Domains(TRUE).values(expression)
        if values is None or not len(values):
            return [Key(expression, None) for expression in expressions]
        if expression.is_loose and expression.type in ("int", "float"):
            # A unit past its limit may have a count past the last key, and joins that group.
            expression = build.clamp(expression, pc.min(values).as_py(), pc.max(values).as_py())
        keys.append(Key(expression, tuple(values.to_pylist())))
    return keys


def _column(name: str, value: Expression, whole: Sequence[Estimate]) -> OutputColumn:
    estimate = whole[value.setting] if whole and value.operation == "estimate" else None
    type = "int" if isinstance(estimate, Linear) and estimate.is_count else value.type
    return OutputColumn(name, type, not value.is_noisy, value.is_noisy and type in ("int", "float"))


def _order(select: Select, binder: Binder) -> tuple[Ordering, ...]:
    clause = select.part.args.get("order") or exp.Order()
    only(clause, "expressions")
    orderings: dict[Expression, Ordering] = {}
    for item in clause.expressions:
        only(item, "this", "desc", "nulls_first")
        parts = [select.item_at(item.this)]
        if isinstance(item.this, exp.Column) and binder.has_alias(item.this):
            parts = [binder.aliases[item.this.name.casefold()]]
        elif isinstance(item.this, exp.Column | exp.Var) and item.this.sql().upper() == "ALL":
            parts = [part for _, part in select.items]
        flags = bool(item.args.get("desc")), bool(item.args.get("nulls_first"))
        for value in map(binder.bind, parts):
            orderings.setdefault(value, Ordering(value, *flags))
    return tuple(orderings.values())


def _window(select: Select) -> slice:
    def amount(name: str) -> int | None:
        if (clause := select.part.args.get(name)) is None:
            return None
        only(clause, "expression", "count", "direction", "limit_options")
        only(clause.args.get("limit_options") or exp.LimitOptions(), "rows")
        given = clause.args.get("count" if isinstance(clause, exp.Fetch) else "expression")
        if isinstance(given, exp.Var | exp.Column) and given.sql().upper() == "ALL":
            return None
        value = select.binder.bind(given) if given else build.whole(1)
        return int(functions.setting(value, name.upper(), "int", 0, 2**62))

    start, count = amount("offset"), amount("limit")
    return slice(start, None if count is None else (start or 0) + count)


def _check_size(plan: Aggregation) -> None:
    shown = plan.presentation
    measured = [term for measurement in plan.measurements for term in measurement.terms]
    measured += [key.expression for key in plan.keys]
    of_rows = list(plan.rows.expressions())
    build.check_conditions(sum(len(part.conjuncts) for part in of_rows if part.type == "bool"))
    if sum(part.size for part in (*of_rows, *measured, *shown.expressions)) > _MOST_OPERATIONS:
        raise InvalidRequest(f"The query is past the limit of {_MOST_OPERATIONS:,} operations.")
    if plan.most_groups < 1:
        raise InvalidRequest(
            f"An answer may have {plan.answer_bytes // BYTES_PER_VALUE:,} noisy values and"
            f" {plan.answer_bytes >> 20} MiB, which leaves no room for one group of this query."
            " Ask for fewer columns or subtotals."
        )


def _has_room(plan: Aggregation) -> bool:
    sets = plan.presentation.grouping_sets
    rows = sum(math.prod(plan.shape[key] for key in keys) for keys in sets)
    groups = math.ceil(rows / len(sets)) if plan.is_linear else plan.groups
    return groups <= plan.most_groups and rows <= MAX_GROUPS
