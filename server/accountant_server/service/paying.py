"""Prices a strategy's proposal, and once it is paid fills the purse that the strategy spends."""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from threading import Lock

from cachetools import LRUCache, cached

from accountant_server.answers.result import Result
from accountant_server.engines.engine import Engine
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Quote, quote
from accountant_server.kernel.check import Checked, check
from accountant_server.kernel.plan import Constant, Node, Plan, Relation
from accountant_server.kernel.purse import NOISE_FORMAT, Allowance, Purse, strength_of
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.sums import Columns
from accountant_server.ledger.measurements import CachedMeasurement
from accountant_server.service.dataset import Dataset
from accountant_server.service.questions import (
    FindStored,
    Measure,
    Measured,
    PricedQuestion,
    QueryTools,
)
from accountant_server.service.request import Price
from accountant_server.service.sources import sandbox_of
from accountant_server.service.timing import (
    MOST_STEERED_SECONDS,
    hold_deviation,
    least_strength,
    require_least_price,
    require_little_steering,
)
from accountant_server.strategies.proposal import Context, Inquiry, Offer, Proposal

_MOST_PUBLIC_VALUES = 50_000


@dataclass(frozen=True)
class QueryAnswer:
    results: Sequence[Result]  # one for each statement
    noise: NoiseKind
    sandbox: bool


@dataclass(frozen=True)
class Purchase:
    """A `PlannedQuestion`: an inquiry, and what its caller is willing to pay."""

    inquiry: Inquiry
    summary: str
    dataset: Dataset
    tools: QueryTools
    kind: NoiseKind
    ask: Ask
    is_trusted: bool  # the caller holds raw data anyway, so time can tell it nothing
    fresh: bool
    sandbox: bool

    def price(self, find: FindStored) -> PricedQuestion[QueryAnswer]:
        dataset, tables = self.dataset, self.inquiry.tables
        whole, offer = self._offer()
        proposal = self.inquiry.propose(self._context(find), offer)
        quoted = self._quote(proposal, whole, offer)
        if quoted.mechanism and not self.is_trusted:
            prices = strength_of(quoted.mechanism) / least_strength(dataset.budget, self.kind)
            require_little_steering(proposal.work.steered_seconds, prices)
        versions = [dataset.row_versions.get(table) for table in sorted(tables)]
        return PricedQuestion(
            Price(
                dataset,
                Quote(FREE, None) if self.sandbox else quoted,
                proposal.work.cells,
                self.kind,
                whole.cost.minus(quoted.cost),
                {"shared": True} if proposal.shared else {},
            ),
            self.summary,
            {} if self.fresh else proposal.scales_seen,
            pin=hashlib.sha256(
                repr((NOISE_FORMAT, versions, quoted, proposal.pin)).encode()
            ).digest(),
            repeatable=None not in versions,
            hold_seconds=hold_deviation(proposal.work.seconds, quoted.mechanism),
            preview=lambda: self._answer(proposal.preview()),
            open=partial(self._open, proposal, quoted),
        )

    def _offer(self) -> tuple[Quote, Offer]:
        whole = quote(self.dataset.budget, self.kind, self.ask, 1.0, self.inquiry.selects_keys)
        strength = strength_of(whole.mechanism) if whole.mechanism else Fraction(0)
        least = least_strength(self.dataset.budget, self.kind)
        if self.ask.multiplier and strength < least:  # an error bound may be bettered
            whole = quote(
                self.dataset.budget, self.kind, self.ask, 1.0, self.inquiry.selects_keys, least
            )
            strength = least
        return whole, Offer(self.kind, strength, whole.selection_delta, bool(self.ask.multiplier))

    def _quote(self, proposal: Proposal[object], whole: Quote, offer: Offer) -> Quote:
        if not proposal.strength:
            return Quote(FREE, None)
        budget, selects = self.dataset.budget, proposal.selects_keys
        least = least_strength(budget, self.kind)
        if not self.sandbox:
            require_least_price(budget, self.kind, offer.strength, whole.cost)
        needed = max(proposal.strength, least)
        if needed > offer.strength * (1 - 1e-9) and selects == self.inquiry.selects_keys:
            return whole  # no more than rounding would be saved
        needed = min(needed, offer.strength)
        return quote(budget, self.kind, self.ask, 1.0, selects, needed, offer.delta)

    def _context(self, find: FindStored) -> Context:
        dataset = self.dataset
        return Context(
            partial(_check, self),
            (lambda _: {}) if self.fresh or self.sandbox else partial(_find, find),
            {} if self.sandbox else dataset.versions,
            dataset.period_versions,
            self.kind == "gaussian" and not dataset.budget.rules.adds_epsilons,
            self.tools.reuse_bytes,
            partial(_read_public, self),
        )

    def engine(self) -> Engine:
        if self.sandbox:
            return sandbox_of(self.dataset)
        return self.tools.sources.engine(self.dataset, self.inquiry.tables)

    @contextmanager
    def _open(
        self, proposal: Proposal[Sequence[Result]], quoted: Quote
    ) -> Iterator[Measure[QueryAnswer]]:
        with ExitStack() as reading:
            reader = reading.enter_context(self.engine().open()) if quoted.mechanism else None

            def measure(secret: bytes) -> Measured[QueryAnswer]:
                purse, work = None, proposal.work
                if reader and quoted.mechanism:
                    steered = math.inf if self.is_trusted else MOST_STEERED_SECONDS
                    paid = Allowance(
                        self.dataset.schema, quoted.mechanism, work.cells, work.seconds, steered
                    )
                    purse = Purse(paid, reader, secret, type(self.tools.sampler))
                with reading:  # so that the engine hears of a failure, and is let go before a hold
                    outcome = proposal.run(purse)
                kept = {key: CachedMeasurement(*each) for key, each in outcome.kept.items()}
                codes = {warning.code for result in outcome.answer for warning in result.warnings}
                return Measured(self._answer(outcome.answer), kept, sorted(codes))

            yield measure

    def _answer(self, results: Sequence[Result]) -> QueryAnswer:
        return QueryAnswer(results, self.kind, self.sandbox)


def _find(find: FindStored, keys: Collection[str]) -> dict[str, CachedMeasurement]:
    return dict(find(keys)) if keys else {}


def _lacks_rows(purchase: Purchase) -> bool:
    dataset = purchase.dataset
    return any(
        name not in dataset.versions and not dataset.schema.tables[name].source
        for name in purchase.inquiry.tables
    )


def _same_check(purchase: Purchase, plan: Plan | Relation) -> object:
    """Each cached value keeps its schema alive, so the id is not given to another."""
    dataset, tables = purchase.dataset, purchase.inquiry.tables
    public = sorted(name for name in tables if dataset.schema.tables[name].public)
    versions = tuple(dataset.row_versions.get(name, object()) for name in public)  # live: never
    return id(dataset.schema), versions, purchase.sandbox, _lacks_rows(purchase), plan


def _size(checked: Checked) -> int:
    return min(max(math.prod(map(len, checked.plan.listed or ())), 2000), 1_000_000)


@cached(LRUCache(1_000_000, _size), key=_same_check, lock=Lock())
def _check(purchase: Purchase, plan: Plan) -> Checked:
    dataset = purchase.dataset

    def fan_out(public: Relation, keys: tuple[Node, ...]) -> int:
        if _lacks_rows(purchase):
            return 1  # it can be priced, but no row of it can be read
        with purchase.engine().open() as reader:
            return reader.fan_out(public, keys)

    return check(dataset.schema, plan, fan_out)


def _read_public(purchase: Purchase, public: Relation) -> Columns | None:
    if not (purchase.sandbox or purchase.inquiry.tables <= purchase.dataset.versions.keys()):
        return None
    return _public_columns(purchase, public)[1]


@cached(LRUCache(64), key=_same_check, lock=Lock())
def _public_columns(purchase: Purchase, public: Relation) -> tuple[Schema, Columns | None]:
    """None where there are too many rows to keep."""
    columns: list[list[Constant]] = []
    with purchase.engine().open() as reader:
        for batch in reader.read_public(public):
            columns = columns or [[] for _ in batch]
            for column, values in zip(columns, batch, strict=True):
                column.extend(values)
            if sum(map(len, columns)) > _MOST_PUBLIC_VALUES:
                return purchase.dataset.schema, None
    return purchase.dataset.schema, columns
