"""Plans the releases of a split statement and binds its outer queries. It reads no row."""

from collections.abc import Mapping
from functools import cached_property

from sqlglot import exp

from accountant_server.answers.formulas import linear_form
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.outer.constants import Values, check_count, stand_in_for, with_stand_ins
from accountant_server.outer.parts import Constant, OuterQuery, Release, Split
from accountant_server.outer.results import Shape
from accountant_server.outer.running import BoundQuery, bind
from accountant_server.outer.workers import Session, Workers
from accountant_server.sql.aggregation import MAX_GROUPS, Aggregation
from accountant_server.sql.expression import TRUE
from accountant_server.sql.planner import QueryOptions, plan_query

_SECONDS_TO_BIND = 10


class SplitPlan:
    def __init__(
        self, schema: Schema, split: Split, options: QueryOptions, workers: Workers
    ) -> None:
        self.split, self._schema, self._options = split, schema, options
        self.shapes: dict[Release, Shape] = {}
        self.bound: dict[OuterQuery, BoundQuery] = {}
        session, parameters = Session(workers, _SECONDS_TO_BIND), dict(options.parameters)
        planned: dict[Release, Aggregation] = {}
        stand_ins: dict[Constant, Values] = {}
        for step in split.steps:
            if isinstance(step, Constant):
                bound = bind(session, schema, step.query, self.shapes, parameters)
                self.bound[step.query], stand_ins[step] = bound, stand_in_for(step, bound.columns)
                _check_single(step, planned, self.shapes)
            else:
                planned[step] = self.aggregation(step, with_stand_ins(step, stand_ins))
                self.shapes[step] = _shape(step, planned[step])
                if sum(query.groups for query in planned.values()) > MAX_GROUPS:
                    raise InvalidRequest(
                        f"Together, the query's aggregates have more than {MAX_GROUPS:,} groups."
                        " Group more coarsely, or ask for them in several queries."
                    )
        if isinstance(split.answer, OuterQuery):
            self.bound[split.answer] = bind(session, schema, split.answer, self.shapes, parameters)
        self.groups = sum(query.groups for query in planned.values())
        self.measured = {} if split.is_probe else planned

    def aggregation(self, release: Release, tree: exp.Expr) -> Aggregation:
        """Where a release only lists declared keys, a last column counts their rows."""
        query = None
        if release.lists_values and isinstance(tree, exp.Select):
            query = plan_query(self._schema, tree.select(exp.Count(this=exp.Star())), self._options)
        if query is None or query.selects_keys:
            query = plan_query(self._schema, tree, self._options)
        query.derived["running_totals"] = release.running_totals
        return query

    @cached_property
    def tables(self) -> frozenset[str]:
        public = [] if self.split.is_probe else [query.tables for query in self.bound]
        return frozenset().union(*public, *(query.tables for query in self.measured.values()))

    @cached_property
    def misses_rare_values(self) -> bool:
        """It lists values, or works on selected groups as though they were all that there are."""
        works_on_them = (exp.AggFunc, exp.Where)
        return any(release.lists_values for release in self.measured) or any(
            release in self.measured and self.measured[release].selects_keys
            for query in self.bound
            if query.tree.find(*works_on_them)
            for release in query.releases
        )


def _check_single(
    constant: Constant, planned: Mapping[Release, Aggregation], shapes: Mapping[Release, Shape]
) -> None:
    """Refuses for free a scalar subquery that is sure to have a row for each of several groups."""
    for release in () if constant.is_list else constant.query.releases:
        is_whole = constant.query.tree == exp.select("*").from_(release.name)
        if is_whole and not shapes[release].is_picked:
            check_count(constant, planned[release].groups)


def _shape(release: Release, query: Aggregation) -> Shape:
    shown = query.presentation
    columns = query.columns[: -1 if release.lists_values and not query.selects_keys else None]
    linear = frozenset(
        place
        for place, column in enumerate(columns)
        if column.has_interval
        and not shown.whole_counts
        and linear_form(shown.outputs[place], shown.estimates)
    )
    is_cut = shown.having != TRUE or shown.window != slice(None)
    return Shape(columns, linear, query.selects_keys or release.lists_values or is_cut)
