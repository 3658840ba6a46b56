"""The stages that all requests share: authenticate, replay, and pay."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from accountant_server.errors import (
    AnswerExpired,
    BudgetExhausted,
    InvalidRequest,
    MeasurementFailed,
    PermissionDenied,
    Refusal,
    RequestIdConflict,
)
from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.kernel.accounting.mechanisms import to_record
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.commit import Claim, Committer, Decision, Posting
from accountant_server.ledger.home import HomeKeys
from accountant_server.ledger.journal import Event
from accountant_server.ledger.limits import Debit, check_limits
from accountant_server.ledger.outcomes import Outcome, RequestKey, find_outcomes
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.catalog import Catalog
from accountant_server.service.refusals import RefusalLog
from accountant_server.service.request import Price, Receipt, Request
from accountant_server.service.text import checked_reason, checked_text

MAX_REQUEST_ID = 128
_SMALL_ANSWER = 1024  # bytes. One that was paid for takes no more room than its journal entry

_mechanism_record = lru_cache(maxsize=4096)(to_record)


class Authenticated(NamedTuple):
    request: Request
    caller: Caller
    catalog: Catalog
    digest: bytes

    @property
    def key(self) -> RequestKey:
        return self.caller.name, self.request.request_id

    def event(self, summary: str) -> Event:
        request = self.request
        return Event(request.kind, self.caller.name, summary, request.reason, request.request_id)

    def debit(self, price: Price) -> Debit:
        dataset, quote, cells, noise, saved, detail = price
        if quote.mechanism is not None:
            detail = {**detail, "mechanism": _mechanism_record(quote.mechanism)}
        revision, limits = dataset.record.revision, dataset.limits(self.caller.name)
        return Debit(
            dataset.name, revision, limits, quote.cost, cells, dict(detail), saved.loss, noise
        )

    def receipt(self, price: Price, spent: Cost, sequence: int = 0, head: str = "") -> Receipt:
        budget, total_cells = price.dataset.budget, price.dataset.schema.cell_count
        return Receipt(
            dataset=price.dataset.name,
            request_id=self.request.request_id,
            share=budget.share_of(price.quote.cost),
            fraction_remaining=budget.share_left(budget.limit.minus(spent)),
            reused=bool(price.saved.loss) and price.quote.mechanism is None,
            share_saved=budget.share_of(price.saved) if price.saved.loss else 0.0,
            dry_run=self.request.dry_run,
            cells=total_cells if price.cells is None else price.cells.bit_count(),
            total_cells=total_cells,
            sequence=sequence,
            entry_hash=head,
        )

    def receipts(self, prices: Sequence[Price], postings: Sequence[Posting]) -> list[Receipt]:
        return [
            self.receipt(price, spent, entry.sequence, entry.hash)
            for price, (entry, spent) in zip(prices, postings, strict=True)
        ]

    def answered(self, answer: bytes, receipts: Sequence[Receipt]) -> Outcome:
        body = self.request.encoding.add_receipts(answer, receipts)
        return Outcome(self.digest, "answered", body, len(body) * (len(body) > _SMALL_ANSWER))


def expired(request_id: str) -> AnswerExpired:
    return AnswerExpired(
        f'The id "{request_id}" was used for a request whose outcome is no longer kept. Nothing'
        " more was charged. A new id asks afresh."
    )


def failed_for_good(request_id: str) -> MeasurementFailed:
    return MeasurementFailed(
        f'The query "{request_id}" was charged, and cannot be finished: its attempts are used up,'
        " or another might not draw the same noise. A new id asks afresh, at a new charge.",
        retry="no",
    )


@dataclass(frozen=True)
class SharedStages:
    ledger: Ledger
    keys: HomeKeys
    committer: Committer
    refusals: RefusalLog

    def authenticate(
        self, catalog: Catalog, roles: Collection[str], request: Request
    ) -> Authenticated:
        caller = catalog.authenticate(request.credential)
        if caller.role not in roles:
            raise PermissionDenied(
                f'"{caller.name}" has the role {caller.role}, and a {request.kind} needs'
                f" {' or '.join(sorted(roles))}."
            )
        checked_reason(request.reason)
        checked_text("request_id", request.request_id, MAX_REQUEST_ID)
        if request.is_recorded and not request.request_id:
            raise InvalidRequest("Give a request_id, such as a UUID, so that a retry is safe.")
        digest = self.keys.digest(request.kind, request.content)
        return Authenticated(request, caller, catalog, digest)

    def look_up(self, calls: Sequence[Authenticated]) -> list[Outcome | None]:
        """The outcome that each id has so far."""
        keys = [call.key if call.request.is_recorded else None for call in calls]
        with self.ledger.database.reading() as session:
            known = find_outcomes(session, filter(None, keys))
        return [known.get(key) if key else None for key in keys]

    def require_same_request(self, call: Authenticated, outcome: Outcome) -> None:
        request = call.request
        if outcome.state == "expired":
            raise expired(request.request_id)
        if not self.keys.is_digest_of(outcome.digest, request.kind, request.content):
            raise RequestIdConflict(
                f'The request id "{request.request_id}" was used for a different request. Nothing'
                " was charged. Send that request unchanged, or use a new id."
            )

    def replay(self, call: Authenticated, outcome: Outcome) -> bytes:
        """Gives or raises what an earlier call with this id ended in."""
        self.require_same_request(call, outcome)
        self.ledger.advance_marks(call.request.datasets)
        if outcome.state == "answered":
            return call.request.encoding.mark_replayed(outcome.body)
        raise refusal_in(outcome, call.request.request_id)

    def preview(self, call: Authenticated, summary: str, prices: Sequence[Price]) -> list[Receipt]:
        """The receipts that a request would get, or its refusal."""
        receipts = []
        for price in prices:
            with self.ledger.balance(price.dataset.name) as account:
                check_limits(account, call.debit(price), call.event(summary))
                spent = account.spent(price.cells).plus(price.quote.cost)
            receipts.append(call.receipt(price, spent))
        return receipts

    def commit(self, claims: Sequence[Claim]) -> Sequence[Decision]:
        decisions = self.committer.commit(claims)
        for claim, decision in zip(claims, decisions, strict=True):
            if isinstance(decision, BudgetExhausted):
                self.refusals.note(claim.event, decision)
        return decisions


def refusal_in(outcome: Outcome, request_id: str) -> Refusal:
    if outcome.state == "refused":
        return InvalidRequest(outcome.body.decode())
    return failed_for_good(request_id)
