"""Query: SQL from a caller who is not trusted, measured on the dataset's own rows."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached

from accountant_server.answers.finish import (
    ResultColumn,
    finish,
    known_errors,
    multiplier_for_error,
    selection_threshold,
)
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Part, Quote, quote
from accountant_server.kernel.noise.sampler import Noise, Sampler
from accountant_server.kernel.schema import ColumnType
from accountant_server.ledger.callers import Caller
from accountant_server.service.dataset import Dataset
from accountant_server.service.questions import (
    FindStored,
    Measure,
    Measured,
    PricedQuestion,
    QueryTools,
)
from accountant_server.service.request import Price
from accountant_server.service.reuse import Known, Shelves, scales_seen, shelves_of
from accountant_server.service.sources import sandbox_of, source_of
from accountant_server.service.text import abridged
from accountant_server.sql.bounds import plan_bounds
from accountant_server.sql.expression import Constant
from accountant_server.sql.noisy import Noisy, add_noise
from accountant_server.sql.plan import MAX_GROUPS, Plan
from accountant_server.sql.planner import QueryOptions, plan_query

_MAX_SUMMARY = 8000


class Bounds(NamedTuple):
    """In place of SQL: asks which bounds would hold nearly all of the data."""

    table: str
    column: str


class Statement(NamedTuple):
    """All of a query that its plan depends on."""

    text: str | Bounds
    parameters: tuple[tuple[str, Constant], ...] = ()
    noise: NoiseKind | None = None
    max_groups: int | None = None
    max_rows_per_group: int | None = None
    whole_counts: bool = False


class Heading(NamedTuple):
    name: str
    type: ColumnType
    is_key: bool
    max_error: float | None


@dataclass(frozen=True)
class QueryAnswer:
    headings: Sequence[Heading]
    columns: Sequence[ResultColumn]  # a dry run has none
    noise: NoiseKind
    threshold: float | None
    sandbox: bool


@dataclass(frozen=True)
class Query:
    statement: Statement
    epsilon: float | None = None
    delta: float | None = None
    share: float | None = None
    max_error: float | None = None
    fresh: bool = False
    sandbox: bool = False

    def plan(self, dataset: Dataset, caller: Caller, tools: QueryTools) -> "PlannedQuery":
        prepared = _prepare(dataset, self.statement)
        share, error = self.share, self.max_error
        if self.epsilon is None and share is None and error is None:
            share, error = caller.default_share, caller.default_max_error
        multiplier = None if error is None else multiplier_for_error(prepared.plan, error)
        ask = Ask(epsilon=self.epsilon, delta=self.delta, share=share, multiplier=multiplier)
        return PlannedQuery(self, prepared, ask, tools)


@dataclass(frozen=True, eq=False)
class _Prepared:
    dataset: Dataset
    plan: Plan
    kind: NoiseKind
    shelves: Shelves
    summary: str


# A plan holds its keys, so there is room for one of the largest or for 250 small ones.
@cached(
    LRUCache(MAX_GROUPS, lambda prepared: max(prepared.plan.groups, 4000)),
    key=lambda dataset, statement: (dataset, repr(statement)),  # since 1 == 1.0 == True
    lock=Lock(),
)
def _prepare(dataset: Dataset, statement: Statement) -> _Prepared:
    text, parameters = statement.text, statement.parameters
    options = QueryOptions(
        statement.noise or dataset.budget.default_noise,
        parameters,
        statement.max_groups,
        statement.max_rows_per_group,
        statement.whole_counts,
    )
    if isinstance(text, Bounds):
        plan = plan_bounds(dataset.schema, text.table, text.column, options)
        summary = f"suggest bounds for {text.column or 'rows per unit'}"
    else:
        plan = plan_query(dataset.schema, text, options)
        summary = text + "".join(f"\n-- {name} = {value!r}" for name, value in parameters)
    source_of(dataset.schema, plan.tables)  # refuses to mix sources, in a dry run too
    summary = abridged(summary, _MAX_SUMMARY).replace("\0", "\\0")
    shelves = shelves_of(dataset, plan, options.mechanism)
    return _Prepared(dataset, plan, options.mechanism, shelves, summary)


@dataclass(frozen=True)
class PlannedQuery:
    query: Query
    prepared: _Prepared
    ask: Ask
    tools: QueryTools

    def price(self, find: FindStored) -> PricedQuestion[QueryAnswer]:
        query, prepared = self.query, self.prepared
        dataset, plan, shelves = prepared.dataset, prepared.plan, prepared.shelves
        reuses = bool(shelves) and not (query.fresh or query.sandbox)
        held = find(shelves) if reuses else {}
        known = Known.from_shelves(plan, shelves, held)
        quoted = self._quote(known.scales)
        alone = self._quote([None] * len(plan.measurements)) if held else quoted
        charged = Quote(FREE, None) if query.sandbox else quoted
        draws = any(quoted.noises)
        threshold = selection_threshold(plan, quoted) if draws else known.threshold
        return PricedQuestion(
            Price(dataset, charged, plan.cells, prepared.kind, alone.cost.minus(quoted.cost)),
            prepared.summary,
            scales_seen(shelves, held, quoted) if reuses else {},
            pin=hashlib.sha256(repr((list(shelves), quoted)).encode()).digest(),
            # Keys are selected with noise drawn in the order of their rows, which may differ.
            repeatable=bool(shelves) and not plan.selects_keys,
            hold_seconds=0.0,
            preview=partial(self._answer, quoted, (), threshold),
            open=partial(self._open, quoted, known),
        )

    def _quote(self, held: Sequence[float | None]) -> Quote:
        prepared, plan = self.prepared, self.prepared.plan
        parts = tuple(
            Part(measurement.sensitivity, measurement.weight, scale)
            for measurement, scale in zip(plan.measurements, held, strict=True)
        )
        return quote(prepared.dataset.budget, prepared.kind, self.ask, parts, plan.selects_keys)

    @contextmanager
    def _open(self, quoted: Quote, known: Known) -> Iterator[Measure[QueryAnswer]]:
        dataset, plan = self.prepared.dataset, self.prepared.plan
        if not any(quoted.noises):
            yield partial(self._measure, quoted, known, None)
            return
        sources = self.tools.sources
        engine = sandbox_of(dataset) if self.query.sandbox else sources.engine(dataset, plan.tables)
        with ExitStack() as reading:
            wanted = [noise is not None for noise in quoted.noises]
            batches = reading.enter_context(engine.open(plan, wanted))

            def read(sampler: Sampler) -> Noisy:
                with reading:  # so that the engine hears of a failure, and is let go before a hold
                    return add_noise(plan, batches, quoted, sampler)

            yield partial(self._measure, quoted, known, read)

    def _measure(
        self, quoted: Quote, known: Known, read: Callable[[Sampler], Noisy] | None, secret: bytes
    ) -> Measured[QueryAnswer]:
        plan = self.prepared.plan
        if read:
            drawn = read(type(self.tools.sampler)(_stream(secret)))
            known.absorb(drawn, quoted, selection_threshold(plan, quoted))
        columns = finish(plan, Noisy(tuple(known.values), known.keys), self._noises(quoted))
        kept = known.to_shelves(self.prepared.shelves, quoted, self.tools.reuse_bytes)
        return Measured(self._answer(quoted, columns, known.threshold), kept)

    def _noises(self, quoted: Quote) -> list[Noise]:
        return [Noise(self.prepared.kind, scale) for scale in quoted.scales]

    def _answer(
        self, quoted: Quote, columns: Sequence[ResultColumn], threshold: float | None
    ) -> QueryAnswer:
        plan = self.prepared.plan
        errors = known_errors(plan, self._noises(quoted))
        headings = [
            Heading(column.name, column.type, column.is_key, error)
            for column, error in zip(plan.columns, errors, strict=True)
        ]
        return QueryAnswer(headings, columns, self.prepared.kind, threshold, self.query.sandbox)


def _stream(secret: bytes) -> Callable[[int], bytes]:
    calls = count()
    return lambda size: hashlib.shake_256(secret + next(calls).to_bytes(8)).digest(size)
