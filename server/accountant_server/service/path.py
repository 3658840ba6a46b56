"""The two paths that spend a budget. Each stage takes a frozen value and returns the next."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from accountant_server.errors import Unavailable
from accountant_server.ledger.commit import Stale
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.producer_stages import Ending, ProducerRequest, ProducerStages
from accountant_server.service.query_stages import QueryStages
from accountant_server.service.questions import Question
from accountant_server.service.request import Request
from accountant_server.service.stages import SharedStages

MAY_PRODUCE = frozenset({"admin", "producer"})
MAY_QUERY = MAY_PRODUCE | {"analyst"}
_ROUNDS = 8  # a request whose debit finds its plan out of date starts again

Before = TypeVar("Before")
After = TypeVar("After")


@dataclass(frozen=True)
class RequestPath:
    catalog: CatalogCache
    shared: SharedStages
    queries: QueryStages
    producers: ProducerStages

    def _ask(self, request: Request, question: Question[Any]) -> bytes:
        shared, stages = self.shared, self.queries
        call = shared.authenticate(self.catalog.current(), MAY_QUERY, request)
        with stages.only_attempt(call):
            [earlier] = shared.look_up([call])
            if earlier and earlier.state not in ("pending", "reused"):
                return shared.replay(call, earlier)
            planned = stages.plan(call, earlier, question)
            priced = stages.price(planned)
            if not request.is_recorded:
                return stages.answer_unrecorded(priced)
            if not priced.question.reads_rows:
                return stages.answer_from_store(priced)
            with stages.open(priced) as reader:
                paid = stages.debit(priced)
                attempt = stages.measure(paid, reader)  # the only stage that reads rows
                held = stages.hold(paid, attempt)
                return stages.store(paid, held)

    def _produce(self, requests: Sequence[ProducerRequest | Ending]) -> list[Ending]:
        """A producer brings its own values, so one commit both pays and stores."""
        stages = self.producers
        calls = _each(partial(stages.authenticate, self.catalog.current(), MAY_PRODUCE), requests)
        new = _together(stages.replay, calls)
        priced = _each(stages.price, new)
        noisy = _together(stages.add_noise, priced)
        finished = _each(stages.finish, noisy)
        return _together(stages.commit, finished)

    def ask(self, request: Request, question: Question[Any]) -> bytes:
        """Answers a request that reads rows, in the request's own encoding."""
        for _ in range(_ROUNDS):
            with suppress(Stale):
                return self._ask(request, question)
        raise _kept_changing()

    def produce(
        self, requests: Sequence[ProducerRequest | Ending], rounds: int = _ROUNDS
    ) -> list[Ending]:
        """Decides releases and charges in order, and gives each its answer or its refusal."""
        if not rounds:
            return [_kept_changing() for _ in requests]
        endings = self._produce(requests)
        if stale := [index for index, each in enumerate(endings) if isinstance(each, Stale)]:
            again = self.produce([requests[index] for index in stale], rounds - 1)
            for index, ending in zip(stale, again, strict=True):
                endings[index] = ending
        return endings


def _kept_changing() -> Unavailable:
    return Unavailable("The dataset kept changing. Send the request again with the same id.")


def _each(
    stage: Callable[[Before], After | Ending], items: Sequence[Before | Ending]
) -> list[After | Ending]:
    """A stage that raises ends its own request, and no other."""
    results: list[After | Ending] = []
    for item in items:
        try:
            results.append(item if isinstance(item, (bytes, Exception)) else stage(item))
        except Exception as error:
            results.append(error)
    return results


def _together(
    stage: Callable[[list[Before]], Sequence[After | Ending]], items: Sequence[Before | Ending]
) -> list[After | Ending]:
    """One call for all the requests that have not ended, so that they share its overheads."""
    going_on = [item for item in items if not isinstance(item, (bytes, Exception))]
    results = iter(stage(going_on) if going_on else ())
    return [item if isinstance(item, (bytes, Exception)) else next(results) for item in items]
