"""From noisy figures to results."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from accountant_server.answers.finish import Noisy, finish, headings
from accountant_server.answers.result import Result
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.proposal import Context, Offer, Proposal


class Figures(NamedTuple):
    noises: Sequence[Noise]  # of each measurement's least exact row
    noisy: Noisy | None = None  # a dry run has none


def main_strength(queries: Sequence[Aggregation], offer: Offer) -> Fraction:
    return offer.strength


def concluded(
    queries: Sequence[Aggregation], figures: Proposal[list[Figures]], context: Context, offer: Offer
) -> Proposal[list[Result]]:
    def result(query: Aggregation, own: Figures) -> Result:
        columns = finish(query, own.noisy, own.noises) if own.noisy else ()
        return Result(headings(query, own.noises), columns)

    return figures.then(lambda each: list(map(result, queries, each)))


def limit_bites(query: Aggregation, context: Context, offer: Offer) -> bool:
    return False
