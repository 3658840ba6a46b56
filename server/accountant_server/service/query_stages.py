"""The stages of a request that reads rows. `path.py` puts them in order."""

import hashlib
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import orjson

from accountant_server.errors import (
    BudgetExhausted,
    MeasurementFailed,
    PermissionDenied,
    Refusal,
)
from accountant_server.ledger.commit import Claim, Posting, Stale, Stored
from accountant_server.ledger.measurements import CachedMeasurement, find_measurements
from accountant_server.ledger.outcomes import Outcome
from accountant_server.ledger.tables import ROW_OVERHEAD
from accountant_server.service.attempts import MOST_ATTEMPTS, Attempt, Pending, attempt
from accountant_server.service.hold import draw_hold, require_holdable
from accountant_server.service.locks import NamedLocks
from accountant_server.service.questions import (
    Measure,
    PlannedQuestion,
    PricedQuestion,
    QueryTools,
    Question,
)
from accountant_server.service.request import Receipt
from accountant_server.service.stages import (
    Authenticated,
    SharedStages,
    expired,
    failed_for_good,
    refusal_in,
)

_MOST_LOCKS = 16  # for one request's measurements: each is an open file


class Planned(NamedTuple):
    call: Authenticated
    earlier: Outcome | None  # pending or reused
    question: PlannedQuestion[Any]


class Priced(NamedTuple):
    call: Authenticated
    earlier: Outcome | None
    question: PricedQuestion[Any]
    reused: list[str]

    @property
    def hold_deviation(self) -> float:
        """The other roles hold raw data, so time has nothing to tell them."""
        return self.question.hold_seconds if self.call.caller.role == "analyst" else 0.0

    @property
    def pin(self) -> str:
        price = self.question.price
        terms = f"{self.question.repeatable} {price.quote.cost} {price.cells or 0:x} "
        return hashlib.sha256(terms.encode() + self.question.pin).hexdigest()

    def claim(self, seal: Callable[[list[Posting]], Outcome] | None) -> Claim:
        call, question = self.call, self.question
        event, debits = call.event(question.summary), [call.debit(question.price)]
        return Claim(
            event, call.request.datasets, debits, seal, None, question.scales_seen, self.reused
        )

    def replacing(self, pending: Outcome, outcome: Outcome) -> Claim:
        return Claim(
            self.call.event(""), self.call.request.datasets, (), lambda _: outcome, pending
        )


class Paid(NamedTuple):
    priced: Priced
    pending: Pending
    stored: Outcome  # `pending`, as the ledger has it


@dataclass(frozen=True)
class QueryStages:
    shared: SharedStages
    tools: QueryTools
    locks: NamedLocks
    time_limit: float
    note_overrun: Callable[[str], object]

    def only_attempt(self, call: Authenticated) -> AbstractContextManager[None]:
        """Waits for any attempt under way with this id, on any replica, to end."""
        return self.locks.holding([repr(call.key)] * call.request.is_recorded)

    def plan(
        self, call: Authenticated, earlier: Outcome | None, question: Question[Any]
    ) -> Planned:
        if earlier:
            self.shared.require_same_request(call, earlier)
        [name] = call.request.datasets
        dataset = call.catalog.dataset(call.caller, name)
        return Planned(call, earlier, question.plan(dataset, call.caller, self.tools))

    def price(self, planned: Planned) -> Priced:
        """A retry is priced as its debit was, whatever has been stored since."""
        call, earlier, question = planned
        usable = Pending.read(earlier).reused if earlier and earlier.state == "pending" else None
        reused: dict[str, CachedMeasurement] = {}

        def find(keys: Collection[str]) -> Mapping[str, CachedMeasurement]:
            with self.shared.ledger.database.reading() as session:
                found = find_measurements(session, keys if usable is None else {*keys} & {*usable})
            reused.update(found)
            return found

        priced_question = question.price(find)
        if priced_question.reads_rows:
            # A stored value can decide what is measured next, and may be evicted and drawn anew.
            pin = hashlib.sha256(priced_question.pin)
            for key in sorted(reused):
                pin.update(hashlib.sha256(reused[key].body).digest())
            priced_question = replace(priced_question, pin=pin.digest())
        priced = Priced(call, earlier, priced_question, sorted(reused))
        if priced_question.reads_rows:
            if earlier and earlier.state == "reused":
                raise expired(call.request.request_id)
            require_holdable(priced.hold_deviation, self.time_limit)
        return priced

    def answer_unrecorded(self, priced: Priced) -> bytes:
        """A dry run, or a query on made-up rows."""
        call, _, question, _ = priced
        receipts = self.shared.preview(call, question.summary, [question.price])
        encoding = call.request.encoding
        if call.request.dry_run:
            return encoding.add_receipts(encoding.encode(question.preview()), receipts)
        return encoding.add_receipts(self._answer_for_free(priced), receipts)

    def answer_from_store(self, priced: Priced) -> bytes:
        """No copy is stored. A retry works the answer out again, and its hash must be the same."""
        call, earlier, question, _ = priced
        if earlier and earlier.state == "pending":
            raise self._give_up(priced, earlier)
        answer, encoding = self._answer_for_free(priced), call.request.encoding
        fingerprint = hashlib.sha256(answer).hexdigest()

        def seal(postings: list[Posting]) -> Outcome:
            [receipt] = call.receipts([question.price], postings)
            body = orjson.dumps([fingerprint, receipt._asdict()])
            text = question.summary + call.request.reason
            return Outcome(call.digest, "reused", body, ROW_OVERHEAD + len(body + text.encode()))

        if earlier:
            self.shared.ledger.advance_marks(call.request.datasets)
        outcome = earlier or self._commit(priced.claim(seal)._replace(is_free=True))
        given, receipt = orjson.loads(outcome.body)
        if given != fingerprint:
            raise expired(call.request.request_id)
        answer = encoding.add_receipts(answer, [Receipt(**receipt)])
        return encoding.mark_replayed(answer) if earlier else answer

    @contextmanager
    def open(self, priced: Priced) -> Iterator[Measure[Any]]:
        """Refuses what it can before an engine hears of it. The debit has the last word.

        A request that would pay for the same measurements waits here, and its debit then finds
        them stored.
        """
        call, earlier, question, _ = priced
        if call.caller.suspended:
            raise PermissionDenied(
                f'"{call.caller.name}" may not read rows, since too many of its queries passed the'
                " time limit. Nothing was charged. An administrator can end that with"
                " `accountant token lift`."
            )
        with self.locks.holding(sorted(question.scales_seen)[:_MOST_LOCKS]):
            if stoppage := self.shared.ledger.stoppage(question.price.dataset.name):
                raise stoppage
            if not earlier:
                try:
                    self.shared.preview(call, question.summary, [question.price])
                except BudgetExhausted:
                    self._commit(priced.claim(None))  # raises, and journals a refusal
            with question.open() as measure:
                yield measure

    def debit(self, priced: Priced) -> Paid:
        """Pays, or counts one more attempt at what was paid for. No row has been read yet.

        Another attempt has the same secret, plan and rows, so it draws the same noisy values: all
        attempts together release what one does, after a crash or a restore too.
        """
        call, earlier, question, reused = priced
        if earlier:
            pending = Pending.read(earlier)
            if not _may_repeat(priced, pending):
                raise self._give_up(priced, earlier)
            again = replace(pending, attempts=pending.attempts + 1)
            counted = priced.replacing(earlier, again.outcome(call.digest))
            return Paid(priced, again, self._commit(counted))
        secret = secrets.token_hex(32)

        def seal(postings: list[Posting]) -> Outcome:
            [receipt] = call.receipts([question.price], postings)
            return Pending(secret, priced.pin, reused, receipt._asdict()).outcome(call.digest)

        stored = self._commit(priced.claim(seal))
        return Paid(priced, Pending.read(stored), stored)

    def measure(self, paid: Paid, measure: Measure[Any]) -> Attempt:
        secret = self.shared.keys.noise_secret(bytes.fromhex(paid.pending.secret))
        return attempt(paid.priced.call.request, measure, secret)

    def hold(self, paid: Paid, ended: Attempt) -> Attempt:
        """The time limit is judged on the held time, so the status tells no more than it does."""
        if deviation := paid.priced.hold_deviation:
            time.sleep(delay := draw_hold(deviation))
            if ended.seconds + delay > self.time_limit:
                return Attempt(None, ended.seconds + delay, overran=True)
        return ended

    def store(self, paid: Paid, ended: Attempt) -> bytes:
        """Nothing noisy is seen unless this commit finds the debit as the attempt left it."""
        priced, pending, stored = paid
        call, request_id = priced.call, priced.call.request.request_id
        if ended.overran and call.caller.role == "analyst":
            self.note_overrun(call.caller.name)
        if ended.ending is None:
            if not _may_repeat(priced, pending):
                raise self._give_up(priced, stored)
            raise MeasurementFailed(
                "The query was charged but could not be finished. Send it again with the request"
                f' id "{request_id}" to finish it at no further charge.',
                **({"retry": "no"} if ended.overran else {}),
            )
        if isinstance(ended.ending, bytes):
            outcome = call.answered(ended.ending, [Receipt(**pending.receipt)])
        else:
            message = f"{ended.ending} The query was charged."
            outcome = Outcome(call.digest, "refused", message.encode())
        kept, warnings = ended.measured.kept, ended.measured.warnings
        self._commit(priced.replacing(stored, outcome)._replace(kept=kept, warnings=warnings))
        if outcome.state == "refused":
            raise refusal_in(outcome, request_id)
        return outcome.body

    def _answer_for_free(self, priced: Priced) -> bytes:
        if priced.question.reads_rows:
            raise RuntimeError("rows must be paid for")
        with priced.question.open() as measure:
            ending = attempt(priced.call.request, measure, secrets.token_bytes(32)).ending
        if isinstance(ending, bytes):
            return ending
        raise ending or MeasurementFailed("The query could not be finished. It was free.")

    def _give_up(self, priced: Priced, pending: Outcome) -> Refusal:
        self._commit(priced.replacing(pending, Outcome(priced.call.digest, "failed", b"")))
        return failed_for_good(priced.call.request.request_id)

    def _commit(self, claim: Claim) -> Outcome:
        [decision] = self.shared.commit([claim])
        if not isinstance(decision, Stored):
            raise decision
        if not decision.is_own:
            raise Stale
        return decision.outcome


def _may_repeat(priced: Priced, pending: Pending) -> bool:
    same_rows = priced.question.repeatable and priced.pin == pending.pin
    return same_rows and pending.attempts < MOST_ATTEMPTS
