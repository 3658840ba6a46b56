"""The path that every request takes. Each step handles a list, so a batch shares its overheads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from accountant_server.errors import BudgetExhausted, Unavailable
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger.accounts import read_accounts
from accountant_server.ledger.commit import Committer
from accountant_server.ledger.limits import check_limits, fits
from accountant_server.ledger.outcomes import Outcome, find_outcomes
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.refusals import RefusalLog
from accountant_server.service.request import Request

_ROUNDS = 5


def _open(requests: Sequence[Request]) -> list[Request]:
    return [request for request in requests if request.result is None]


def _each(requests: Sequence[Request], step: Callable[[Request], None]) -> None:
    """A step that raises ends its own request, and no other."""
    for request in requests:
        if request.result is None:
            try:
                step(request)
            except Exception as error:
                request.result = error


@dataclass(frozen=True)
class RequestPath:
    ledger: Ledger
    catalog: CatalogCache
    committer: Committer
    refusals: RefusalLog
    sampler: Sampler
    digest_key: bytes

    def answer(self, requests: Sequence[Request]) -> None:
        """Gives each request its result. One whose commit found it out of date starts again."""
        for _ in range(_ROUNDS):
            self._walk(requests)
            if not (requests := _open(requests)):
                return
        for request in requests:
            request.result = Unavailable("The dataset kept changing. Send the request again.")

    def _walk(self, requests: Sequence[Request]) -> None:
        catalog = self.catalog.current()
        _each(requests, lambda request: request.authenticate(catalog, self.digest_key))
        self._replay([request for request in _open(requests) if request.commits])
        # From public inputs only:
        _each(requests, lambda request: request.plan(catalog))
        _each(requests, Request.bill)
        self._check(_open(requests))
        fitting = [request for request in _open(requests) if request.fits]
        # From raw data:
        _each([r for r in fitting if not r.dry_run], lambda request: request.measure())
        self._add_noise(_open(fitting))
        # From noisy values only. They are seen only as the commit stores them.
        _each(fitting, lambda request: request.finish())
        _each([request for request in fitting if request.reads_rows], Request.require_deliverable)
        _each([request for request in fitting if not request.commits], self._preview)
        self._commit(_open(requests))

    def _replay(self, requests: list[Request]) -> None:
        keys = [(request.caller.name, request.message.request_id) for request in requests]
        with self.ledger.database.reading() as session:
            known = find_outcomes(session, keys)
        for request, key in zip(requests, keys, strict=True):
            request.replay(known.get(key))
        if known:
            digests = {outcome.digest for outcome in known.values()}
            replayed = [request for request in requests if request.digest in digests]
            self.ledger.advance_marks({name for r in replayed for name in r.dataset_names()})

    def _check(self, requests: list[Request]) -> None:
        """What does not fit now is not measured. The commit has the last word either way."""
        readers = [request for request in requests if request.reads_rows and request.commits]
        if not readers:
            return
        marks = {d.dataset: self.ledger.marks.read(d.dataset) for r in readers for d in r.debits}
        with self.ledger.database.reading() as session:
            accounts = read_accounts(session, marks)
            for request in readers:
                request.fits = not any(
                    marks[debit.dataset].is_ahead_of(account := accounts[debit.dataset])
                    or not fits(account, debit, request.caller.name)
                    for debit in request.debits
                )

    def _add_noise(self, requests: list[Request]) -> None:
        if draws := {request: request.draw for request in requests if request.draw}:
            noisy = self.sampler.add_noise_to_each(list(draws.values()))
            for request, values in zip(draws, noisy, strict=True):
                request.noisy = values

    def _preview(self, request: Request) -> None:
        spent = []
        for debit in request.debits:
            with self.ledger.balance(debit.dataset) as account:
                check_limits(account, debit, request.event)
                spent.append(account.spent(debit.cells).plus(debit.cost))
        request.end_uncharged(spent)

    def _commit(self, requests: list[Request]) -> None:
        claims = [request.claim() for request in requests]
        self.committer.commit(claims)
        for request, claim in zip(requests, claims, strict=True):
            if isinstance(claim.result, Outcome):
                request.end_with(claim.result)
            else:
                request.result = claim.result
            if isinstance(claim.result, BudgetExhausted):
                self.refusals.note(claim.event, claim.result)
