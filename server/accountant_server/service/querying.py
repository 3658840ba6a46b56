"""Query: SQL from a caller who is not trusted, measured on the dataset's own rows."""

from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached

from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask
from accountant_server.kernel.schema import Schema, Value
from accountant_server.ledger.callers import Caller
from accountant_server.service.dataset import Dataset
from accountant_server.service.paying import Purchase
from accountant_server.service.questions import QueryTools
from accountant_server.service.sources import source_of
from accountant_server.service.text import abridged
from accountant_server.sql.aggregation import MAX_GROUPS
from accountant_server.sql.bounds import plan_bounds
from accountant_server.sql.planner import QueryOptions, plan_query
from accountant_server.strategies.choice import OneQuery
from accountant_server.strategies.proposal import Inquiry

_MAX_SUMMARY = 8000


class Bounds(NamedTuple):
    """In place of SQL: asks which bounds would hold nearly all of the data."""

    table: str
    column: str


class Statement(NamedTuple):
    """All of a query that its plan depends on."""

    text: str | Bounds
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
        kind = self.statement.noise or dataset.budget.default_noise
        _, inquiry, summary, _ = _prepare(dataset.schema, self.statement._replace(noise=kind))
        share, error = self.share, self.max_error
        if self.epsilon is None and share is None and error is None:
            share, error = caller.default_share, caller.default_max_error
        multiplier = None if error is None else inquiry.multiplier_for_error(error)
        ask = Ask(epsilon=self.epsilon, delta=self.delta, share=share, multiplier=multiplier)
        is_trusted = caller.role != "analyst"
        return Purchase(
            inquiry, summary, dataset, tools, kind, ask, is_trusted, self.fresh, self.sandbox
        )


class _Prepared(NamedTuple):
    schema: Schema  # kept, so that its id is not given to another
    inquiry: Inquiry
    summary: str
    groups: int


# A plan holds its keys, so there is room for one of the largest or for 250 small ones.
@cached(
    LRUCache(MAX_GROUPS, lambda prepared: max(prepared.groups, 4000)),
    key=lambda schema, statement: (id(schema), repr(statement)),  # since 1 == 1.0 == True
    lock=Lock(),
)
def _prepare(schema: Schema, statement: Statement) -> _Prepared:
    text, parameters = statement.text, statement.parameters
    options = QueryOptions(
        statement.noise or "gaussian",
        parameters,
        statement.max_groups,
        statement.max_rows_per_group,
        statement.whole_counts,
        statement.clip,
        statement.group_size,
    )
    if isinstance(text, Bounds):
        query = plan_bounds(schema, text.table, text.column, options)
        summary = f"suggest bounds for {text.column or 'rows per unit'}"
    else:
        query = plan_query(schema, text, options)
        summary = text + "".join(f"\n-- {name} = {value!r}" for name, value in parameters)
    source_of(schema, query.tables)  # refuses to mix sources, in a dry run too
    summary = abridged(summary, _MAX_SUMMARY).replace("\0", "\\0")
    return _Prepared(schema, OneQuery(query), summary, query.groups)
