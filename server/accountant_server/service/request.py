"""What all kinds of request share. A kind fills in plan, price, measure and finish."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from accountant_server.errors import (
    AnswerExpired,
    InvalidRequest,
    MeasurementFailed,
    RequestIdConflict,
    Unavailable,
)
from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import NoiseKind, to_record
from accountant_server.kernel.accounting.pricing import Quote
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.cell_spend import (
    Cells,
    cells_from_text,
    cells_to_text,
    cost_from_text,
    cost_to_text,
)
from accountant_server.ledger.commit import Claim, Posting
from accountant_server.ledger.journal import Event
from accountant_server.ledger.limits import Debit
from accountant_server.ledger.outcomes import CachedMeasurement, Outcome
from accountant_server.service.catalog import Catalog
from accountant_server.service.dataset import Dataset
from accountant_server.service.text import checked_reason, checked_text
from privacy_accountant.transport import MAX_MESSAGE_BYTES
from privacy_accountant.v1 import accountant_pb2 as pb

MAX_REQUEST_ID = 128
_MAX_ANSWER_BYTES = MAX_MESSAGE_BYTES - 4096  # leaves room for the receipt
NOISE_KINDS: dict[NoiseKind, pb.NoiseKind.ValueType] = {
    "gaussian": pb.NOISE_KIND_GAUSSIAN,
    "laplace": pb.NOISE_KIND_LAPLACE,
}

Message = pb.QueryRequest | pb.ReleaseRequest | pb.ChargeRequest
Response = pb.QueryResponse | pb.ReleaseResponse | pb.ChargeResponse

_mechanism_record = lru_cache(maxsize=4096)(to_record)


def optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def noise_kind_of(asked: int, budget: Budget) -> NoiseKind:
    if asked == pb.NOISE_KIND_UNSPECIFIED:
        return budget.default_noise
    for kind, number in NOISE_KINDS.items():
        if asked == number:
            return kind
    raise InvalidRequest("The mechanism must be Gaussian or Laplace.")


class Price(NamedTuple):
    dataset: Dataset
    quote: Quote
    cells: Cells
    saved: Cost = FREE  # by reuse


class Request(ABC):
    """`result` is None until the request ends, and then its serialised answer or its refusal."""

    kind: ClassVar[str]
    reads_rows: ClassVar[bool] = False
    # Set by the steps, in this order.
    caller: Caller
    digest = b""
    resumes: Outcome | None = None
    noise_kind: NoiseKind = "gaussian"
    prices: Sequence[Price]
    debits: Sequence[Debit]
    scales_seen: Mapping[str, float] = {}
    fits = True
    draw: tuple[NDArray[np.float64], Noise] | None = None  # true values that await their noise
    noisy: NDArray[np.float64]
    kept: Mapping[str, CachedMeasurement] = {}
    response: Response | InvalidRequest | None  # None: rows were read, but measuring failed

    def __init__(self, message: Message, token_hash: str) -> None:
        self.message = message
        self.token_hash = token_hash
        self.dry_run = message.dry_run
        self.commits = not self.dry_run
        self.result: bytes | Exception | None = None

    @abstractmethod
    def dataset_names(self) -> Sequence[str]: ...

    @abstractmethod
    def summary(self) -> str:
        """For the journal, so never a true value."""

    @abstractmethod
    def plan(self, catalog: Catalog) -> None: ...

    @abstractmethod
    def price(self) -> Sequence[Price]: ...

    def measure(self) -> None:  # noqa: B027 - a Charge has nothing to measure
        pass

    @abstractmethod
    def finish(self) -> None:
        """Sets `response`, from noisy values alone."""

    def answer(self) -> bytes:
        if not isinstance(self.result, bytes):
            raise self.result or RuntimeError("the request has not ended")
        return self.result

    def authenticate(self, catalog: Catalog, digest_key: bytes) -> None:
        self.caller = catalog.authenticate(self.token_hash)
        checked_reason(self.message.reason)
        checked_text("request_id", self.message.request_id, MAX_REQUEST_ID)
        if self.commits and not self.message.request_id:
            raise InvalidRequest("Give a request_id, such as a UUID, so that a retry is safe.")
        # Keyed, because a plain hash of a release would give its true values away to guessing.
        body = self.message.SerializeToString(deterministic=True)
        self.digest = hashlib.blake2b(
            body, digest_size=16, key=digest_key, person=self.kind.encode()
        ).digest()

    @property
    def event(self) -> Event:
        message = self.message
        return Event(
            self.kind, self.caller.name, self.summary(), message.reason, message.request_id
        )

    def replay(self, outcome: Outcome | None) -> None:
        resumable = outcome and outcome.state == "unfinished" and outcome.digest == self.digest
        self.resumes = outcome if resumable else None
        if outcome and not resumable:
            self.end_with(outcome)

    def end_with(self, outcome: Outcome) -> None:
        request_id = self.message.request_id
        if outcome.digest != self.digest:
            self.result = RequestIdConflict(
                f'The request id "{request_id}" was used for a different request. Nothing was'
                " charged. Send that request unchanged, or use a new id."
            )
        elif outcome.state == "answered":
            self.result = outcome.body
        elif outcome.state == "refused":
            self.result = InvalidRequest(outcome.body.decode())
        elif outcome.state == "expired":
            self.result = AnswerExpired(
                f'The request "{request_id}" was answered and charged, and its answer is no longer'
                " kept. Nothing more was charged. A new id asks afresh."
            )
        else:
            self.result = MeasurementFailed(
                "The query was charged but could not be finished. Send it again with the request"
                f' id "{request_id}" to finish it at no further charge.'
            )

    def bill(self) -> None:
        self.prices = self.price()
        self.debits = [self._debit(price) for price in self.prices]

    def _debit(self, price: Price) -> Debit:
        dataset, quote, cells, saved = price
        cost = quote.cost
        detail: dict[str, object] = {}
        if quote.mechanism is not None:
            detail["mechanism"] = _mechanism_record(quote.mechanism)
        if (prepaid := self._prepaid(cells)) != FREE:
            # The attempt that failed showed nothing of its noisy values, so its payment stands.
            cost, detail["prepaid"] = cost.minus(prepaid), cost_to_text(prepaid)
        revision, limits = dataset.record.revision, dataset.limits(self.caller.name)
        return Debit(
            dataset.name, revision, limits, cost, cells, detail, saved.loss, self.noise_kind
        )

    def _prepaid(self, cells: Cells) -> Cost:
        if self.resumes is None:
            return FREE
        cost, paid_cells = orjson.loads(self.resumes.body)
        covered = paid_cells is None or (
            cells is not None and not cells & ~cells_from_text(paid_cells)
        )
        return cost_from_text(cost) if covered else FREE

    def require_deliverable(self) -> None:
        """The planner refuses what it can foresee. Only noisy values tell how long keys are."""
        if isinstance(self.response, Response) and self.response.ByteSize() > _MAX_ANSWER_BYTES:
            self.response = InvalidRequest(
                f"The answer is past the limit of {MAX_MESSAGE_BYTES >> 20} MiB."
                f" {'The query was charged. ' if self.commits else ''}Ask for fewer columns, or"
                " for its rows in parts with LIMIT and OFFSET: what is reused is free."
            )

    def claim(self) -> Claim:
        seal = self._seal if self.fits else None
        return Claim(self.event, self.debits, seal, self.resumes, self.scales_seen, self.kept)

    def _seal(self, postings: list[Posting]) -> Outcome:
        if self.response is None:
            [(_, quote, cells, _)] = self.prices
            paid = [cost_to_text(quote.cost), None if cells is None else cells_to_text(cells)]
            return Outcome(self.digest, "unfinished", orjson.dumps(paid))
        if isinstance(self.response, InvalidRequest):
            return Outcome(self.digest, "refused", str(self.response).encode())
        for receipt, price, (entry, spent) in zip(
            self._receipts(self.response), self.prices, postings, strict=True
        ):
            self._fill(receipt, price, price.quote.cost, spent)
            receipt.sequence, receipt.entry_hash = entry.sequence, entry.hash
        return Outcome(self.digest, "answered", self.response.SerializeToString())

    def end_uncharged(self, spent: Sequence[Cost]) -> None:
        """A dry run, or a query on made-up rows."""
        if not isinstance(self.response, Response):
            raise self.response or Unavailable("The query could not be finished. It was free.")
        for receipt, price, debit, after in zip(
            self._receipts(self.response), self.prices, self.debits, spent, strict=True
        ):
            self._fill(receipt, price, debit.cost, after)
        self.result = self.response.SerializeToString()

    def _receipts(self, response: Response) -> list[pb.Receipt]:
        if isinstance(response, pb.QueryResponse) or len(self.prices) == 1:
            return [response.receipt]
        del response.other_receipts[:]
        return [response.receipt, *(response.other_receipts.add() for _ in self.prices[1:])]

    def _fill(self, receipt: pb.Receipt, price: Price, cost: Cost, spent: Cost) -> None:
        budget, total_cells = price.dataset.budget, price.dataset.schema.cell_count
        receipt.dataset = price.dataset.name
        receipt.request_id = self.message.request_id
        receipt.share = budget.share_of(cost)
        receipt.fraction_remaining = budget.share_left(budget.limit.minus(spent))
        receipt.cells = total_cells if price.cells is None else price.cells.bit_count()
        receipt.total_cells = total_cells
        receipt.dry_run = self.dry_run
        if price.saved.loss:
            receipt.reused = price.quote.mechanism is None
            receipt.share_saved = budget.share_of(price.saved)
