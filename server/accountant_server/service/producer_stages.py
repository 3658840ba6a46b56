"""The stages of a release or a charge. `path.py` puts them in order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from accountant_server.errors import Refusal
from accountant_server.kernel.noise.sampler import Floats, Noise, Sampler
from accountant_server.ledger.commit import Claim, Posting, Stored
from accountant_server.ledger.outcomes import Outcome
from accountant_server.service.catalog import Catalog
from accountant_server.service.producing import Charge, PricedProduct, Release
from accountant_server.service.request import Request
from accountant_server.service.stages import Authenticated, SharedStages
from accountant_server.service.training import Pricer

Ending = bytes | Exception  # an encoded answer, or why there is none


class ProducerRequest(NamedTuple):
    request: Request
    product: Release | Charge


class Accepted(NamedTuple):
    call: Authenticated
    product: Release | Charge


class Priced(NamedTuple):
    call: Authenticated
    product: PricedProduct


class Noisy(NamedTuple):
    call: Authenticated
    product: PricedProduct
    values: Floats | None


class Finished(NamedTuple):
    call: Authenticated
    claim: Claim


@dataclass(frozen=True)
class ProducerStages:
    shared: SharedStages
    pricer: Pricer
    sampler: Sampler

    def authenticate(
        self, catalog: Catalog, roles: Collection[str], asked: ProducerRequest
    ) -> Accepted:
        return Accepted(self.shared.authenticate(catalog, roles, asked.request), asked.product)

    def replay(self, accepted: list[Accepted]) -> list[Accepted | Ending]:
        known = self.shared.look_up([each.call for each in accepted])
        return [
            self._replay(each.call, outcome) if outcome else each
            for each, outcome in zip(accepted, known, strict=True)
        ]

    def price(self, accepted: Accepted) -> Priced:
        call, product = accepted
        datasets = product.scope.datasets(call.catalog, call.caller, call.request.datasets)
        return Priced(call, product.price(datasets, self.pricer, dry_run=call.request.dry_run))

    def add_noise(self, priced: list[Priced]) -> list[Noisy]:
        """Values with the same noise get it in one call, which costs far less than one each."""
        alike: dict[Noise, list[Floats]] = {}
        for values, noise in (each.product.draw for each in priced if each.product.draw):
            alike.setdefault(noise, []).append(values)
        noisy = {}
        for noise, parts in alike.items():
            drawn, ends = (
                self.sampler.add_noise(np.concatenate(parts), noise),
                accumulate(map(len, parts)),
            )
            noisy[noise] = iter(
                [drawn[end - len(part) : end] for part, end in zip(parts, ends, strict=True)]
            )
        return [
            Noisy(c, product, product.draw and next(noisy[product.draw[1]]))
            for c, product in priced
        ]

    def finish(self, noisy: Noisy) -> Finished | bytes:
        """A dry run ends here. Any other answer is seen only as the commit stores it."""
        call, product, values = noisy
        request, prices = call.request, product.prices
        answer = request.encoding.encode(product.finish(values))
        if request.dry_run:
            receipts = self.shared.preview(call, product.summary, prices)
            return request.encoding.add_receipts(answer, receipts)

        def seal(postings: list[Posting]) -> Outcome:
            return call.answered(answer, call.receipts(prices, postings))

        debits = list(map(call.debit, prices))
        return Finished(call, Claim(call.event(product.summary), request.datasets, debits, seal))

    def commit(self, finished: list[Finished]) -> Sequence[Ending]:
        decisions = self.shared.commit([each.claim for each in finished])
        endings: list[Ending] = []
        for (call, _), decision in zip(finished, decisions, strict=True):
            if not isinstance(decision, Stored):
                endings.append(decision)
            elif decision.is_own:
                endings.append(decision.outcome.body)
            else:
                endings.append(self._replay(call, decision.outcome))
        return endings

    def _replay(self, call: Authenticated, outcome: Outcome) -> Ending:
        try:
            return self.shared.replay(call, outcome)
        except Refusal as refusal:
            return refusal
