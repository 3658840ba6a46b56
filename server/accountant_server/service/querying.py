"""Query: SQL from a caller who is not trusted, measured on the dataset's own rows."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from accountant_server.answers.finish import (
    ResultColumn,
    finish,
    known_errors,
    multiplier_for_error,
    selection_threshold,
)
from accountant_server.engines.engine import Engine
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Part, Quote, quote
from accountant_server.kernel.noise.sampler import Noise, Sampler
from accountant_server.ledger.database import Database
from accountant_server.ledger.outcomes import CachedMeasurement, find_held
from accountant_server.service.catalog import Catalog
from accountant_server.service.dataset import Dataset
from accountant_server.service.reading import column_type
from accountant_server.service.request import NOISE_KINDS, Price, Request, noise_kind_of, optional
from accountant_server.service.reuse import Measured, Shelves, scales_seen, shelves_of
from accountant_server.service.sources import Sources, sandbox_of, source_of
from accountant_server.service.text import abridged
from accountant_server.sql.bounds import plan_bounds
from accountant_server.sql.noisy import Noisy, add_noise
from accountant_server.sql.plan import MAX_GROUPS, Plan
from accountant_server.sql.planner import QueryOptions, plan_query
from privacy_accountant.v1 import accountant_pb2 as pb
from privacy_accountant.values import from_value

log = logging.getLogger(__name__)

MAX_QUESTION_BYTES = 256 * 1024  # SQL and parameters together
_MAX_SUMMARY = 8000


@dataclass(frozen=True)
class QueryTools:
    database: Database
    sources: Sources
    sampler: Sampler
    reuse_bytes: int


@dataclass(frozen=True, eq=False)
class _Prepared:
    dataset: Dataset
    plan: Plan
    kind: NoiseKind
    shelves: Shelves
    summary: str


# A plan holds its keys, so there is room for one of the largest or for 250 small ones.
@cached(LRUCache(MAX_GROUPS, lambda prepared: max(prepared.plan.groups, 4000)), lock=Lock())
def _prepare(dataset: Dataset, question: bytes) -> _Prepared:
    asked = pb.QueryRequest.FromString(question)
    try:
        parameters = sorted((name, from_value(value)) for name, value in asked.parameters.items())
    except ValueError:
        raise InvalidRequest("A date or timestamp parameter is not in ISO 8601 form.") from None
    options = QueryOptions(
        noise_kind_of(asked.mechanism, dataset.budget),
        tuple(parameters),
        optional(asked, "max_groups"),
        optional(asked, "max_rows_per_group"),
        asked.whole_counts,
    )
    if asked.HasField("bounds"):
        plan = plan_bounds(dataset.schema, asked.bounds.table, asked.bounds.column, options)
        summary = f"suggest bounds for {asked.bounds.column or 'rows per unit'}"
    else:
        plan = plan_query(dataset.schema, asked.sql, options)
        summary = asked.sql + "".join(f"\n-- {name} = {value!r}" for name, value in parameters)
    source_of(dataset.schema, plan.tables)  # refuses to mix sources, in a dry run too
    summary = abridged(summary, _MAX_SUMMARY).replace("\0", "\\0")
    shelves = shelves_of(dataset, plan, options.mechanism)
    return _Prepared(dataset, plan, options.mechanism, shelves, summary)


def _quote(prepared: _Prepared, ask: Ask, held: Sequence[float | None]) -> Quote:
    plan = prepared.plan
    parts = tuple(
        Part(measurement.sensitivity, measurement.weight, scale)
        for measurement, scale in zip(plan.measurements, held, strict=True)
    )
    return quote(prepared.dataset.budget, prepared.kind, ask, parts, plan.selects_keys)


class Query(Request):
    kind = "query"
    reads_rows = True
    message: pb.QueryRequest

    def __init__(self, message: pb.QueryRequest, token_hash: str, tools: QueryTools) -> None:
        super().__init__(message, token_hash)
        self.commits &= not message.sandbox
        self._tools = tools

    def dataset_names(self) -> list[str]:
        return [self.message.dataset]

    def summary(self) -> str:
        return self._prepared.summary

    def plan(self, catalog: Catalog) -> None:
        message = self.message
        dataset = catalog.dataset(self.caller, message.dataset)
        question = pb.QueryRequest()
        question.CopyFrom(message)
        for field in ("request_id", "reason", "epsilon", "delta", "share", "max_error"):
            question.ClearField(field)
        if question.ByteSize() > MAX_QUESTION_BYTES:
            raise InvalidRequest(
                "The SQL is limited to 64 KiB, and to 256 KiB with its parameters."
            )
        self._prepared = _prepare(dataset, question.SerializeToString(deterministic=True))
        self.noise_kind = self._prepared.kind

    def price(self) -> list[Price]:
        message, prepared = self.message, self._prepared
        plan = prepared.plan
        error = optional(message, "max_error")
        ask = Ask(
            epsilon=optional(message, "epsilon"),
            delta=optional(message, "delta"),
            share=optional(message, "share"),
            multiplier=None if error is None else multiplier_for_error(plan, error),
        )
        reuses = bool(prepared.shelves) and not (message.fresh or message.sandbox)
        held: dict[str, CachedMeasurement] = {}
        if reuses:
            with self._tools.database.reading() as session:
                held = find_held(session, prepared.shelves)
        self._measured = Measured.from_shelves(plan, prepared.shelves, held)
        self._quote = _quote(prepared, ask, self._measured.scales)
        self._failure: Exception | None = None
        self.scales_seen = scales_seen(prepared.shelves, held, self._quote) if reuses else {}
        if message.sandbox:
            return [Price(prepared.dataset, Quote(FREE, None), plan.cells)]
        alone = _quote(prepared, ask, [None] * len(plan.measurements)) if held else self._quote
        return [
            Price(prepared.dataset, self._quote, plan.cells, alone.cost.minus(self._quote.cost))
        ]

    def measure(self) -> None:
        """Noise is added batch by batch, so that keys which do not pass are never all in memory."""
        plan, quoted = self._prepared.plan, self._quote
        self.kept = {}
        if not any(quoted.noises):
            return
        reading = ExitStack()
        wanted = [noise is not None for noise in quoted.noises]
        batches = reading.enter_context(self._engine().open(plan, wanted))  # free if it fails
        try:
            with reading:
                drawn = add_noise(plan, batches, quoted, self._tools.sampler)
            self._measured.absorb(drawn, quoted, selection_threshold(plan, quoted))
        except Exception as error:
            self._failure = error

    def _engine(self) -> Engine:
        dataset = self._prepared.dataset
        if self.message.sandbox:
            return sandbox_of(dataset)
        return self._tools.sources.engine(dataset, self._prepared.plan.tables)

    def finish(self) -> None:
        """Rows have been read, so from here on every ending is charged."""
        try:
            if self._failure:
                raise self._failure
            self.response = self._respond()
            self.kept = self._measured.to_shelves(
                self._prepared.shelves, self._quote, self._tools.reuse_bytes
            )
        except InvalidRequest as refusal:  # decided from noisy values, such as too many keys
            charged = any(self._quote.noises) and not self.message.sandbox
            self.response = InvalidRequest(f"{refusal}{' The query was charged.' * charged}")
        except Exception as error:
            # An engine's message can quote a row, so neither the caller nor the log gets it.
            extra = {"request_id": self.message.request_id, "error": type(error).__name__}
            log.error("measuring failed", extra=extra)
            self.response = None

    def _respond(self) -> pb.QueryResponse:
        plan, kind, measured = self._prepared.plan, self._prepared.kind, self._measured
        noises = [Noise(kind, scale) for scale in self._quote.scales]
        threshold = measured.threshold
        if self.dry_run and any(self._quote.noises):
            threshold = selection_threshold(plan, self._quote)
        response = pb.QueryResponse(
            mechanism=NOISE_KINDS[kind], sandbox=self.message.sandbox, threshold=threshold
        )
        for column, error in zip(plan.columns, known_errors(plan, noises), strict=True):
            response.columns.add(
                name=column.name,
                type=column_type(column.type),
                is_key=column.is_key,
                max_error=error,
            )
        if not self.dry_run:
            results = finish(plan, Noisy(tuple(measured.values), measured.keys), noises)
            for answer, result in zip(response.columns, results, strict=True):
                _fill(answer, result)
        return response


def _fill(answer: pb.AnswerColumn, result: ResultColumn) -> None:
    field = {"float": "floats", "text": "texts"}.get(result.type, "ints")
    getattr(answer, field).extend(result.values.tolist())
    answer.null_rows.extend(np.flatnonzero(result.nulls).tolist())
    if result.low is not None and result.high is not None:
        answer.low.extend(result.low.tolist())
        answer.high.extend(result.high.tolist())
