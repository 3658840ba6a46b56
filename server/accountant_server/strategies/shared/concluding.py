"""From noisy figures to results, with the checks of the limits that could have changed them."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from accountant_server.answers.finish import conclude, headings
from accountant_server.answers.losses import Finding
from accountant_server.answers.result import Result
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.possible import possible_groups
from accountant_server.strategies.combined import divided, together
from accountant_server.strategies.direct import paid_sizes
from accountant_server.strategies.proposal import Context, Offer, Proposal
from accountant_server.strategies.shared.checking import Found, propose_checks, rows_checked
from accountant_server.strategies.shared.figures import Figures, Source
from accountant_server.strategies.shared.parts import shared_sizes


def main_share(queries: Sequence[Aggregation]) -> Fraction:
    """Of an offer, what the checks leave for the figures."""
    return min(query.main_share for query in queries)


def concluded(
    sources: Sequence[Source], figures: Proposal[list[Figures]], context: Context, offer: Offer
) -> Proposal[list[Result]]:
    groups: dict[object, list[Source]] = {}
    for source in sources:
        if source.query.checks:
            groups.setdefault(rows_checked(source) if len(sources) > 1 else 0, []).append(source)
    offers = divided(offer, [False] * len(groups))
    checks = [
        propose_checks(own, figures.work.cells, context, part)
        for own, part in zip(groups.values(), offers, strict=True)
    ]

    def results(parts: list[Any]) -> list[Result]:
        found = {
            s.query: each for own, each in zip(groups.values(), parts[1:], strict=True) for s in own
        }
        return [
            _result(source.query, own, found.get(source.query, {}), context)
            for source, own in zip(sources, parts[0], strict=True)
        ]

    steps: list[Proposal[Any]] = [figures, *checks]
    return together(steps).then(results)


def _result(query: Aggregation, figures: Figures, found: Found, context: Context) -> Result:
    if not figures.noisy:
        sizes = paid_sizes(query, context) | shared_sizes(query, context)
        return Result(headings(query, figures.noises, sizes))
    noisy = replace(figures.noisy, possible=possible_groups(query, context.read_public))
    findings = [Finding(check, *found[check.name]) for check in query.checks if check.name in found]
    return conclude(query, noisy, figures.noises, findings)
