"""Query: SQL from a caller who is not trusted, measured on the dataset's own rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from threading import Lock
from typing import NamedTuple

import pyarrow as pa
from cachetools import LRUCache, cached

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Quote
from accountant_server.kernel.schema import Schema, Value
from accountant_server.ledger.callers import Caller
from accountant_server.outer.inquiry import SplitQuery
from accountant_server.outer.parts import Release
from accountant_server.outer.planning import SplitPlan
from accountant_server.outer.split import read_statement, split
from accountant_server.service.dataset import Dataset
from accountant_server.service.paying import Purchase
from accountant_server.service.public_rows import read_public
from accountant_server.service.questions import QueryTools
from accountant_server.service.sources import sandbox_of, source_of
from accountant_server.service.text import abridged
from accountant_server.sql.aggregation import MAX_GROUPS, Aggregation
from accountant_server.sql.bounds import plan_bounds
from accountant_server.sql.planner import QueryOptions, plan_query
from accountant_server.strategies.choice import OneQuery
from accountant_server.strategies.proposal import Inquiry, Offer
from accountant_server.strategies.statistics.population import PopulationQuery
from accountant_server.strategies.statistics.regression import Regression, plan_regression

_MAX_SUMMARY = 8000
_NEVER_PRICED = Ask(share=1e-6)
_COPIES = 4  # of a public table, on its way into an outer query


class Bounds(NamedTuple):
    """In place of SQL: asks which bounds would hold nearly all of the data."""

    table: str
    column: str


class Regress(NamedTuple):
    """In place of SQL: fits the first column of the rows that this selects on the others."""

    sql: str


class Statement(NamedTuple):
    """All of a query that its plan depends on."""

    text: str | Bounds | Regress
    parameters: tuple[tuple[str, Value | None], ...] = ()
    noise: NoiseKind | None = None
    max_groups: int | None = None
    max_rows_per_group: int | None = None
    whole_counts: bool = False
    clip: bool = False
    population: bool = False
    dialect: str = "duckdb"
    group_size: float | None = None


@dataclass(frozen=True)
class Query:
    statement: Statement
    epsilon: float | None = None
    delta: float | None = None
    share: float | None = None
    max_error: float | None = None
    fresh: bool = False
    sandbox: bool = False

    def plan(self, dataset: Dataset, caller: Caller, tools: QueryTools) -> Purchase:
        inquiry, summary = prepare(dataset, self.statement, tools, self.sandbox)
        return self.purchase(inquiry, summary, dataset, caller, tools)

    def purchase(
        self, inquiry: Inquiry, summary: str, dataset: Dataset, caller: Caller, tools: QueryTools
    ) -> Purchase:
        kind = self.statement.noise or dataset.budget.default_noise
        share, error = self.share, self.max_error
        if self.epsilon is None and share is None and error is None:
            share, error = caller.default_share, caller.default_max_error
        if is_free := isinstance(inquiry, SplitQuery) and inquiry.is_free:
            ask = _NEVER_PRICED
        else:
            multiplier = None if error is None else inquiry.multiplier_for_error(error)
            ask = Ask(epsilon=self.epsilon, delta=self.delta, share=share, multiplier=multiplier)
        is_trusted = caller.role != "analyst"
        return (ForFree if is_free else Purchase)(
            inquiry, summary, dataset, tools, kind, ask, is_trusted, self.fresh, self.sandbox
        )


class ForFree(Purchase):
    """It reads no private row, so its caller need not name a cost. It is offered nothing."""

    def _offer(self) -> tuple[Quote, Offer]:
        return Quote(FREE, None), Offer(self.kind, Fraction(0), 0.0)


def prepare(
    dataset: Dataset, statement: Statement, tools: QueryTools, sandbox: bool
) -> tuple[Inquiry, str]:
    """The inquiry, and its summary for the journal. A plain aggregate query gives a `OneQuery`."""
    statement = statement._replace(noise=statement.noise or dataset.budget.default_noise)
    _, plan, summary, _ = _prepare(dataset.schema, statement, tools)
    if isinstance(plan, Regression):
        return plan, summary
    if isinstance(plan, Aggregation):
        return (PopulationQuery if statement.population else OneQuery)(plan), summary

    def public(table: str, columns: Sequence[str]) -> pa.Table:
        engine = sandbox_of(dataset) if sandbox else tools.sources.engine(dataset, [table])
        with engine.open() as reader:
            return read_public(reader, table, columns, tools.workers.memory_bytes // _COPIES)

    return SplitQuery(plan, tools.workers, public), summary


class _Prepared(NamedTuple):
    schema: Schema  # kept, so that its id is not given to another
    plan: Aggregation | Regression | SplitPlan
    summary: str
    groups: int


# A plan holds its keys, so there is room for one of the largest or for 250 small ones.
@cached(
    LRUCache(MAX_GROUPS, lambda prepared: max(prepared.groups, 4000)),
    # By its repr, since 1 == 1.0 == True.
    key=lambda schema, statement, tools: (id(schema), repr(statement), tools.answer_bytes),
    lock=Lock(),
)
def _prepare(schema: Schema, statement: Statement, tools: QueryTools) -> _Prepared:
    text, parameters = statement.text, statement.parameters
    options = QueryOptions(
        statement.noise or "gaussian",
        parameters,
        statement.max_groups,
        statement.max_rows_per_group,
        statement.whole_counts,
        statement.clip,
        statement.group_size,
        tools.answer_bytes,
    )
    plan: Aggregation | Regression | SplitPlan
    given = "".join(f"\n-- {name} = {value!r}" for name, value in parameters)
    if isinstance(text, Bounds):
        _refuse_population(statement)
        plan = plan_bounds(schema, text.table, text.column, options)
        summary = f"suggest bounds for {text.column or 'rows per unit'}"
    elif isinstance(text, Regress):
        tree = read_statement(schema, text.sql, statement.dialect, dict(parameters))
        plan, summary = plan_regression(schema, tree, options), f"-- regress\n{text.sql}{given}"
    else:
        parts, summary = split(schema, text, statement.dialect, dict(parameters)), text + given
        if isinstance(parts.answer, Release) and not parts.answer.constants:
            plan = plan_query(schema, parts.answer.tree, options)
        else:
            _refuse_population(statement)
            plan = SplitPlan(schema, parts, options, tools.workers)
    source_of(schema, plan.tables)  # refuses to mix sources, in a dry run too
    summary = abridged(summary, _MAX_SUMMARY).replace("\0", "\\0")
    return _Prepared(schema, plan, summary, plan.groups)


def _refuse_population(statement: Statement) -> None:
    """The sampling errors of different rows are related, in ways that no outer query follows."""
    if statement.population:
        raise InvalidRequest(
            "Population intervals are for one plain aggregate query. Put a comparison in one row,"
            " as in AVG(x) FILTER (WHERE a) - AVG(x) FILTER (WHERE b)."
        )
