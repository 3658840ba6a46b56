"""Chooses how one aggregate query is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from accountant_server.answers.finish import multiplier_for_error
from accountant_server.answers.result import Result
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.direct import propose_direct
from accountant_server.strategies.proposal import Context, Offer, Proposal


def propose(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    return propose_direct(query, context, offer)


@dataclass(frozen=True)
class OneQuery:
    """An `Inquiry`."""

    query: Aggregation

    @property
    def tables(self) -> frozenset[str]:
        return self.query.tables

    @property
    def selects_keys(self) -> bool:
        return self.query.selects_keys

    def multiplier_for_error(self, max_error: float) -> float:
        return multiplier_for_error(self.query, max_error)

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        return propose(self.query, context, offer).then(lambda result: [result])
