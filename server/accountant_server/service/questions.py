"""What the path asks of a request that reads rows: a query, or any other kind."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, Protocol

from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.measurements import CachedMeasurement
from accountant_server.outer.workers import Workers
from accountant_server.service.dataset import Dataset
from accountant_server.service.request import Answer, Price
from accountant_server.service.sources import Sources

# Gives those of the keys that have a stored measurement which this request may use.
FindStored = Callable[[Collection[str]], Mapping[str, CachedMeasurement]]


@dataclass(frozen=True)
class QueryTools:
    sources: Sources
    sampler: Sampler
    reuse_bytes: int
    answer_bytes: int
    workers: Workers


@dataclass(frozen=True)
class Measured(Generic[Answer]):
    answer: Answer
    kept: Mapping[str, CachedMeasurement]  # the measurements to store
    warnings: Sequence[str] = ()  # their codes, for the journal


# Reads rows, and draws noise that is a function of its argument, a secret of 32 bytes. It raises
# InvalidRequest only on the evidence of noisy values. No other error's text reaches anyone.
Measure = Callable[[bytes], Measured[Answer]]


@dataclass(frozen=True)
class PricedQuestion(Generic[Answer]):
    """All of it follows from public inputs and stored measurements."""

    price: Price  # a quote with no mechanism reads no private row, and is neither paid nor held
    summary: str  # for the journal
    # By key, the scale that each measurement to be paid for has in the store, or infinity.
    scales_seen: Mapping[str, float]
    pin: bytes  # equal pins and one secret must give the same noisy values, if `repeatable`
    repeatable: bool  # false where rows can change unseen
    hold_seconds: float  # the deviation of the hold, 10·W/μ
    preview: Callable[[], Answer]  # the answer to a dry run
    # Entering connects and prepares, but reads no row. It comes before the debit, so a refusal
    # there is free.
    open: Callable[[], AbstractContextManager[Measure[Answer]]]

    @property
    def reads_rows(self) -> bool:
        return self.price.quote.mechanism is not None


class PlannedQuestion(Protocol[Answer]):
    def price(self, find: FindStored) -> PricedQuestion[Answer]: ...


class Question(Protocol[Answer]):
    def plan(
        self, dataset: Dataset, caller: Caller, tools: QueryTools
    ) -> PlannedQuestion[Answer]: ...
