"""Splits a statement into releases, the constants that they wait for, and an outer query."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema, Value
from accountant_server.outer import refusals
from accountant_server.outer.grouping import aggregates_in, own_parts
from accountant_server.outer.lifting import lift
from accountant_server.outer.parts import (
    RUNNING,
    Constant,
    OuterQuery,
    Release,
    RunningTotal,
    Split,
)
from accountant_server.outer.rewrites import group_by_correlation, read_single_rows
from accountant_server.outer.survey import Block, Survey
from accountant_server.outer.trees import become, conjuncts, named
from accountant_server.sql.dialects import in_duckdb_terms
from accountant_server.sql.parsing import parse, shown, spelling, typed_as
from accountant_server.sql.prefixes import remove_prefixes
from accountant_server.sql.selects import MAX_OUTPUTS

MAX_SELECTS = 64
MAX_RELEASES = 32
MAX_CONSTANTS = 16
_GROWTH = 2  # of the number of SELECTs, as they are restated
_MOST_LEVELS = 2500  # of the tree, in which a + b + c has two
_TOO_DEEP = "The query is nested too deeply. Simplify it."
_RELEASE_NAMES = [f"__release_{number}" for number in range(MAX_RELEASES)]


def split(schema: Schema, sql: str, dialect: str, parameters: Mapping[str, Value | None]) -> Split:
    """It reads public inputs alone, so no refusal here tells of a row."""
    statement = read_statement(schema, sql, dialect, parameters)
    with _refusing_depth():
        return _Splitter(schema, _rewritten(schema, statement)).split(statement)


def read_statement(
    schema: Schema, sql: str, dialect: str, parameters: Mapping[str, Value | None]
) -> exp.Expr:
    """Its tree in DuckDB's terms, with no prefix before a table."""
    statement = parse(sql, dialect)
    _check_size(statement)
    with _refusing_depth():
        remove_prefixes(statement, schema.name, [*schema.tables, *_RELEASE_NAMES])
        statement = _with_named_outputs(statement, dialect)
        in_duckdb_terms(statement, dialect, schema, parameters)
    return statement


@contextmanager
def _refusing_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None


def _check_size(statement: exp.Expr, most_selects: int = MAX_SELECTS) -> None:
    level, selects = [statement], 0
    for _ in range(_MOST_LEVELS):
        for select in (part for part in level if isinstance(part, exp.Select)):
            if (selects := selects + 1) > most_selects:
                raise InvalidRequest(f"The query is past the limit of {MAX_SELECTS} SELECTs.")
            if len(select.expressions) > MAX_OUTPUTS:
                raise InvalidRequest(f"SELECT is past the limit of {MAX_OUTPUTS:,} columns.")
        if not (level := [inner for part in level for inner in part.iter_expressions()]):
            return
    raise InvalidRequest(_TOO_DEEP)


def _with_named_outputs(statement: exp.Expr, dialect: str) -> exp.Expr:
    """An output is named from what was written, before any of it is moved or replaced."""
    while isinstance(statement, exp.Subquery) and statement.is_wrapper:
        statement = statement.this.pop()
    if isinstance(statement, exp.Subquery):  # as in (SELECT …) LIMIT 10
        inner = exp.Subquery(
            this=statement.args.pop("this"), alias=statement.args.pop("alias", None)
        )
        statement = exp.Select(
            **statement.args, expressions=[exp.Star()], from_=exp.From(this=inner)
        )
    first = statement
    while isinstance(first, exp.SetOperation | exp.Subquery):
        first = first.this
    if isinstance(first, exp.Select):
        write = spelling if dialect == "duckdb" else partial(shown, most=128)
        plain = (exp.Column, exp.Star, exp.Columns)
        items = [i if isinstance(i, plain) else named(i, write) for i in first.expressions]
        first.set("expressions", items)
    return statement


def _rewritten(schema: Schema, statement: exp.Expr) -> Survey:
    """Restates the statement until each release is a SELECT that the planner takes whole."""
    survey = Survey(schema, statement)
    changes = [read_single_rows(survey, b, f"__row_{n}") for n, b in enumerate(survey.blocks)]
    if any(changes):
        survey = Survey(schema, statement)
    for number in itertools.count():
        # Outer blocks go first, since they move and copy inner ones.
        blocks = [block for block in reversed(survey.blocks) if block.is_release]
        alias = f"__groups_{number}"
        if not any(lift(b, alias) for b in blocks) and not any(
            group_by_correlation(block, alias) for block in blocks
        ):
            break
        _check_size(statement, _GROWTH * MAX_SELECTS)
        survey = Survey(schema, statement)
    return survey


class _Splitter:
    def __init__(self, schema: Schema, survey: Survey) -> None:
        self._schema, self._survey = schema, survey
        self._releases: dict[str, Release] = {}  # by SQL, so that a repeated one is measured once
        self._constants: dict[str, Constant] = {}
        self._running_totals = list(_running_totals(survey))
        self._movable = {n for n, cte in survey.ctes.items() if not survey.is_correlated(cte)}

    def split(self, statement: exp.Expr) -> Split:
        survey = self._survey
        is_probe = _has_no_rows(statement)
        if survey.relation(statement).content == "rows" and not is_probe:
            raise refusals.shows_rows(survey, statement)
        for block in survey.blocks:
            if block.reads_rows:
                refusals.check_private_from(block)
                self._take_constants(block)
            if block.is_release:
                is_answer = block.select is statement and not is_probe
                release = self._take_release(block, is_answer)
                if is_answer:
                    return Split(release)
                become(block.select, exp.select("*").from_(release.name))
        return Split(self._outer_query(statement, is_probe), is_probe)

    def _take_constants(self, block: Block) -> None:
        for query in block.subqueries:
            content, holder = self._survey.relation(query).content, query.parent
            is_list = isinstance(holder, exp.In) and query.arg_key == "query"
            is_test = is_list or isinstance(holder, exp.Exists | exp.Any | exp.All)
            if content == "rows" or (content == "public" and is_test):
                continue  # the planner joins it
            if self._survey.is_correlated(query):
                if content == "noisy":
                    raise refusals.noisy_for_each_row(query)
            elif isinstance(holder, exp.Any | exp.All):
                raise refusals.compared_with_many(holder)
            elif isinstance(holder, exp.Exists):
                holder.replace(self._constant(exp.select(holder.copy()), holder, False))
            elif holder and is_list:
                holder.set("expressions", [self._constant(query, query, True)])
                holder.set("query", None)
            else:
                query.replace(self._constant(query, query, False))

    def _constant(self, query: exp.Expr, typed: exp.Expr, is_list: bool) -> exp.Expr:
        key = f"{is_list} {spelling(query)}"
        if key not in self._constants:
            if len(self._constants) >= MAX_CONSTANTS:
                raise InvalidRequest(
                    f"The query is past the limit of {MAX_CONSTANTS} subqueries that are answered"
                    " first. Pass some of their values as parameters."
                )
            outer = self._outer_query(query.unnest())
            self._constants[key] = Constant(f"constant {len(self._constants)}", outer, is_list)
        return typed_as(exp.Placeholder(this=self._constants[key].name), typed)

    def _take_release(self, block: Block, is_answer: bool) -> Release:
        if block.correlations:
            raise refusals.correlated_release(block)
        alone = len(self._survey.blocks) == 1 and is_answer  # most queries, so it is kept quick
        key = "" if alone else spelling(block.select)
        if key not in self._releases:
            if len(self._releases) >= MAX_RELEASES:
                raise InvalidRequest(
                    f"The query is past the limit of {MAX_RELEASES} SELECTs that aggregate private"
                    " rows. Put several aggregates in one, each with FILTER (WHERE …)."
                )
            tree = block.select if alone else self._with_ctes(block.select)
            names = {part.name for part in tree.find_all(exp.Placeholder)}
            totals = [(window, total) for of, window, total in self._running_totals if of is block]
            for window, _ in totals:
                window.meta[RUNNING] = True
            self._releases[key] = Release(
                _RELEASE_NAMES[len(self._releases)],
                tree,
                tuple(each for each in self._constants.values() if each.name in names),
                tuple(dict.fromkeys(total for _, total in totals)),
                lists_values=not any(aggregates_in(tree)),
            )
        return self._releases[key]

    def _outer_query(self, query: exp.Expr, is_probe: bool = False) -> OuterQuery:
        tree = self._with_ctes(query)
        names = {table.name.casefold() for table in tree.find_all(exp.Table)}
        tables = tuple(name for name in self._schema.tables if name.casefold() in names)
        if not is_probe and not all(self._schema.tables[name].public for name in tables):
            raise refusals.shows_rows(self._survey, query)
        releases = tuple(each for each in self._releases.values() if each.name in names)
        return OuterQuery(tree, releases, tables)

    def _with_ctes(self, query: exp.Expr) -> exp.Expr:
        """A copy that defines, at its top, just the CTEs that it reads."""
        tree, needed = self._without_ctes(query), {}
        pending = [tree]
        while pending:
            for table in pending.pop().find_all(exp.Table):
                if (name := table.name.casefold()) in self._movable and name not in needed:
                    needed[name] = self._without_ctes(self._survey.ctes[name])
                    pending.append(needed[name])
        if needed:
            order = [name for name in self._survey.ctes if name in needed]
            clauses = [self._survey.ctes[name].parent for name in order]
            recursive = any(clause and clause.args.get("recursive") for clause in clauses)
            definitions = [
                *map(needed.get, order),
                *(tree.args.get("with_") or exp.With()).expressions,
            ]
            clause = exp.With(expressions=definitions, recursive=recursive)
            tree.set("with_", typed_as(clause, clauses[0] or query))
        return tree

    def _without_ctes(self, part: exp.Expr) -> exp.Expr:
        tree = part.copy()
        for clause in list(tree.find_all(exp.With)):
            kept = [cte for cte in clause.expressions if cte.alias.casefold() not in self._movable]
            clause.set("expressions", kept) if kept else clause.pop()
        return tree


def _has_no_rows(statement: exp.Expr) -> bool:
    limit = statement.args.get("limit")
    if limit and exp.Literal.number(0) in (limit.expression, limit.args.get("count")):
        return True
    group = statement.args.get("group")
    if group or statement.args.get("having") or any(aggregates_in(statement)):
        return False
    return any(map(_is_false, conjuncts(statement.args.get("where"))))


def _is_false(test: exp.Expr) -> bool:
    sides = [side.name for side in test.iter_expressions() if isinstance(side, exp.Literal)]
    if isinstance(test, exp.EQ | exp.NEQ) and len(sides) == 2 and set(sides) <= set("012"):
        return (sides[0] == sides[1]) == isinstance(test, exp.NEQ)
    return test == exp.false()


def _running_totals(survey: Survey) -> Iterator[tuple[Block, exp.Window, RunningTotal]]:
    """Each SUM(x) OVER (PARTITION BY p ORDER BY k), where all three come from one release."""
    for block in survey.blocks:
        for window in own_parts(block.select) if block.keeps_rows else ():
            if not (isinstance(window, exp.Window) and isinstance(window.this, exp.Sum)):
                continue
            order, frame = window.args.get("order"), window.args.get("spec")
            ends = (frame.text("start"), frame.text("end")) if frame else ("UNBOUNDED", "")
            is_prefix = ends[0].upper() == "UNBOUNDED" and ends[1].upper() in ("", "CURRENT ROW")
            is_prefix &= not (window.alias or (frame and frame.args.get("exclude")))
            if not order or len(order.expressions) != 1 or not is_prefix:
                continue
            [by] = order.expressions
            parts = [window.this.this, by.this, *(window.args.get("partition_by") or ())]
            outputs = [c.release for c in map(block.column_of, parts) if c and c.release]
            is_whole = len(outputs) == len(parts) and len({of for of, _ in outputs}) == 1
            if is_whole and not by.args.get("nulls_first"):
                aggregate, key, *partition = (place for _, place in outputs)
                descending = bool(by.args.get("desc"))
                yield (
                    outputs[0][0],
                    window,
                    RunningTotal(aggregate, key, descending, tuple(partition)),
                )
