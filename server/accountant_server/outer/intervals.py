"""Rewrites an outer query so that each noisy column's interval travels in hidden columns.

SELECT site, 2 * n FROM (SELECT * FROM noisy)

SELECT site, 2 * n, low1 * 2, high1 * 2
FROM (SELECT * EXCLUDE (low0, high0), low0 AS low1, high0 AS high1 FROM noisy)
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from accountant_server.outer import traces
from accountant_server.outer.expressions import Expressions
from accountant_server.outer.grouping import group_keys, item_named
from accountant_server.outer.traces import EXACT, UNKNOWN, Kind, TooComplex, Trace

_MOST_STEPS = 50_000
_NOT_FOLLOWED = (exp.Columns, exp.Pivot, exp.PositionalColumn)


@dataclass(frozen=True)
class Table:
    """What can stand in FROM. Its traces are its hidden columns, which follow all others."""

    columns: Sequence[tuple[str, Trace]]
    is_picked: bool = False  # noisy values decided which rows it has
    has_more: bool = False  # exact columns that are not known, as a table function does

    def renamed(self, names: Sequence[str]) -> "Table":
        kept = [*self.columns, *[("", EXACT)] * (len(names) - len(self.columns))]
        kept[: len(names)] = [(name, old[1]) for name, old in zip(names, kept, strict=False)]
        return replace(self, columns=kept, has_more=self.has_more and not names)


@dataclass(frozen=True)
class _Field:
    source: str
    name: str
    trace: Trace
    is_merged: bool = False  # by USING, into the column before it


@dataclass
class _Scope:
    parent: "_Scope | None"
    fields: list[_Field] = field(default_factory=list)
    has_more: bool = False


@dataclass(frozen=True)
class _Outputs:
    """Of a query that has no hidden columns yet. Each SELECT of a union has traces of its own."""

    names: Sequence[str]
    selects: Sequence[tuple[exp.Select, Sequence[Trace]]]
    is_picked: bool


def with_intervals(query: exp.Expr, tables: Mapping[str, Table]) -> tuple[exp.Expr, Table] | None:
    """None where the query has a form that intervals are not followed through."""
    holder = exp.Subquery(this=query.copy())
    recursive = any(clause.args.get("recursive") for clause in holder.find_all(exp.With))
    if recursive or holder.find(*_NOT_FOLLOWED):
        return None
    try:
        table = _Tracer(tables).table(holder, None)
    except (TooComplex, RecursionError):
        return None
    return holder.this, table


class _Tracer:
    def __init__(self, tables: Mapping[str, Table]) -> None:
        self._tables = {name.casefold(): table for name, table in tables.items()}
        self._scalars: dict[int, tuple[exp.Expr, Trace]] = {}
        self._numbers = itertools.count()
        self._steps = 0

    def table(self, query: exp.Expr, parent: _Scope | None) -> Table:
        """Adds the hidden columns to the query."""
        outputs = self._outputs(query, parent)
        columns = []
        for place, name in enumerate(outputs.names):
            found = [traces[place] for _, traces in outputs.selects]
            trace = Trace(max(each.kind for each in found))
            if trace.has_interval:
                trace = self._hide(outputs, place, trace.kind)
            columns.append((name, trace))
        if any(trace.has_interval for _, trace in columns):
            _compare_shown_only(query, len(columns))
        return Table(columns, outputs.is_picked)

    def _hide(self, outputs: _Outputs, place: int, kind: Kind) -> Trace:
        by_part = zip(*(traces[place].parts for _, traces in outputs.selects), strict=True)
        hidden: list[exp.Expr | None] = []
        for parts in by_part:
            name = f"__interval_{next(self._numbers)}"
            hidden.append(exp.column(name) if any(parts) else None)
            for (select, _), part in zip(outputs.selects, parts, strict=True):
                if any(parts):
                    self._spend(sum(1 for _ in part.walk()) if part else 1)
                    select.append("expressions", exp.alias_(part or exp.null(), name))
        return Trace(kind, *hidden)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise TooComplex

    def _outputs(self, query: exp.Expr, parent: _Scope | None) -> _Outputs:
        for cte in (query.args.get("with_") or exp.With()).expressions:
            table = self.table(cte.this, parent).renamed(cte.alias_column_names)
            self._tables[cte.alias.casefold()] = table
        if isinstance(query, exp.Select):
            return self._select(query, parent)
        if not isinstance(query, exp.Subquery | exp.SetOperation) or query.args.get("by_name"):
            raise TooComplex
        found = self._outputs(query.this, parent)
        if isinstance(query, exp.SetOperation):
            right = self._outputs(query.expression, parent)
            selects = [*found.selects, *right.selects]
            if len(right.names) != len(found.names):
                raise TooComplex
            found = _Outputs(found.names, selects, found.is_picked or right.is_picked)
        is_noisy = any(each.kind for _, traces in found.selects for each in traces)
        if is_noisy and isinstance(query, exp.Except | exp.Intersect):
            raise TooComplex
        cuts = query.args.get("limit") or query.args.get("offset")
        return replace(found, is_picked=found.is_picked or bool(is_noisy and cuts))

    def _select(self, select: exp.Select, parent: _Scope | None) -> _Outputs:
        scope, aliases = _Scope(parent), _Aliases(select)
        of = Expressions(
            lambda part: self._column(part, scope, aliases, of),
            lambda part: self._scalar(part, scope),
            rows_are_picked=False,
        )
        joins, clauses = select.args.get("joins") or [], select.args
        for holder in filter(None, [clauses.get("from_"), *joins]):
            picked = self._read(holder, scope, of)
            of.rows_are_picked |= picked
        keys = group_keys(select, lambda part: _find(part, scope)) if clauses.get("group") else None
        groups_exactly = of.are_exact(*(keys or ()), clauses.get("group"))
        filters = [clauses.get("where"), *(join.args.get("on") for join in joins)]
        of.rows_are_picked |= not (of.are_exact(*filters) and groups_exactly)
        of.groups_are_picked = not of.are_exact(
            clauses.get("having"), *clauses.get("windows") or ()
        )
        columns = [column for item in select.expressions for column in _item(item, scope, of)]
        if not groups_exactly:
            columns = [(name, UNKNOWN if trace.kind else trace) for name, trace in columns]
        ordered = clauses.get("order") or exp.Order()
        by = [item_named(select, each.this) or each for each in ordered.expressions]
        sorts_exactly = of.are_exact(*by, clauses.get("distinct")) and not (
            any(t.kind for _, t in columns) and (select.is_star or "ALL" in (b.name for b in by))
        )
        cuts = any(clauses.get(name) for name in ("limit", "offset", "distinct"))
        picked = not of.are_exact(clauses.get("qualify"), clauses.get("limit"))
        picked |= of.rows_are_picked or of.groups_are_picked or (cuts and not sorts_exactly)
        return _Outputs([name for name, _ in columns], [(select, [t for _, t in columns])], picked)

    def _read(self, holder: exp.Expr, scope: _Scope, of: Expressions) -> bool:
        """Adds the columns of one item of FROM. True where noisy values pick the joined rows."""
        item = holder.this
        if item.args.get("joins") or holder.text("kind").upper() in ("SEMI", "ANTI"):
            raise TooComplex
        if isinstance(item, exp.Table) and isinstance(item.this, exp.Identifier):
            table = self._tables[item.name.casefold()]
        elif isinstance(item, exp.Subquery) or isinstance(item.this, exp.Subquery):
            table = self.table(item.this, scope)
        elif of.are_exact(item):
            table = Table((), has_more=True)
        else:
            raise TooComplex
        table = table.renamed(item.alias_column_names)
        scope.has_more |= table.has_more
        self._spend(len(table.columns) // 10)
        if not item.alias_or_name:
            alias = exp.to_identifier(f"__source_{next(self._numbers)}")
            item.set("alias", exp.TableAlias(this=alias))
        source, picked = item.alias_or_name, table.is_picked
        merged = {name.name.casefold() for name in holder.args.get("using") or ()}
        if holder.text("method").upper() == "NATURAL":
            merged = {f.name for f in scope.fields} & {name.casefold() for name, _ in table.columns}
        for name, trace in table.columns:
            trace = trace.through(lambda hidden: exp.column(hidden.name, source, quoted=True))
            scope.fields.append(
                _Field(source.casefold(), name.casefold(), trace, name.casefold() in merged)
            )
        if any(each.trace.kind for each in scope.fields if each.name in merged):
            raise TooComplex
        return picked

    def _column(
        self, part: exp.Column, scope: _Scope, aliases: "_Aliases", of: Expressions
    ) -> Trace:
        self._spend(1 + len(scope.fields) // 100)
        if found := _find(part, scope):
            return found.trace
        if not part.table and (item := aliases.pop(part.name.casefold(), None)):
            try:
                return of.trace(item)
            finally:
                aliases[part.name.casefold()] = item
        outer: _Scope | None = scope
        while outer:
            if found := _find(part, outer):
                return found.trace
            if outer.has_more:
                return EXACT
            outer = outer.parent
        return UNKNOWN

    def _scalar(self, query: exp.Expr, scope: _Scope) -> Trace:
        """Each end of its interval is the same subquery again, selecting that end."""
        if id(query) not in self._scalars:
            outputs = self._outputs(query, scope)
            (select, [first, *others]), *branches = outputs.selects
            kind = max(each.kind for _, traces in outputs.selects for each in traces)
            trace = UNKNOWN if kind or outputs.is_picked else EXACT
            is_plain = select is query.this and not (
                others or branches or select.args.get("distinct")
            )
            if first.has_interval and is_plain:
                text = "(SELECT __end FROM $rows)"
                trace = first.through(
                    lambda end: traces.sql(text, rows=select.select(exp.alias_(end, "__end")))
                )
                trace = replace(trace, kind=Kind.BOUNDED) if outputs.is_picked else trace
            self._scalars[id(query)] = query, trace
        return self._scalars[id(query)][1]


class _Aliases(dict[str, exp.Expr]):
    def __init__(self, select: exp.Select) -> None:
        super().__init__({item.alias.casefold(): item for item in select.expressions if item.alias})


def _find(part: exp.Expr, scope: _Scope) -> _Field | None:
    if not isinstance(part, exp.Column):
        return None
    name, source = part.name.casefold(), part.table.casefold()
    return next((f for f in scope.fields if f.name == name and source in ("", f.source)), None)


def _item(item: exp.Expr, scope: _Scope, of: Expressions) -> Iterator[tuple[str, Trace]]:
    """The outputs that one item gives. An exact one has a point for its interval, for a union."""
    if not (isinstance(item, exp.Star | exp.Column) and item.is_star):
        trace = of.trace(item)
        yield item.output_name, trace if trace.kind else traces.point(item.unalias())
        return
    star, source = item if isinstance(item, exp.Star) else item.this, item.text("table").casefold()
    if scope.has_more or any(value for name, value in star.args.items() if name != "except_"):
        raise TooComplex
    excluded = [_find(part, scope) for part in star.args.get("except_") or ()]
    for each in scope.fields:
        if source not in ("", each.source):
            continue
        for hidden in filter(None, each.trace.parts):
            star.append("except_", hidden.copy())
        if not (each.is_merged and not source) and not any(each is gone for gone in excluded):
            value = exp.column(each.name, each.source, quoted=True)
            yield each.name, each.trace if each.trace.kind else traces.point(value)


def _compare_shown_only(query: exp.Expr, width: int) -> None:
    """Keeps the hidden columns from telling apart rows that DISTINCT or UNION would merge."""
    if isinstance(query, exp.Subquery | exp.Union):
        for inner in filter(None, (query.this, query.expression)):
            _compare_shown_only(inner, width)
    distinct = query.args.get("distinct")
    on = exp.Tuple(expressions=[exp.Literal.number(place + 1) for place in range(width)])
    if isinstance(distinct, exp.Distinct) and not distinct.args.get("on"):
        distinct.set("on", on)
    elif isinstance(query, exp.Union) and distinct:
        clauses = {
            name: query.args.pop(name, None) for name in ("with_", "order", "limit", "offset")
        }
        outer = exp.Select(expressions=[exp.Star()], distinct=exp.Distinct(on=on), **clauses)
        query.replace(exp.Subquery(this=outer) if isinstance(query.parent, exp.Union) else outer)
        query.set("distinct", False)
        outer.set("from_", exp.From(this=exp.Subquery(this=query)))
