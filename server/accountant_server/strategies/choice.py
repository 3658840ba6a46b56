"""Chooses how one aggregate query is measured, from public inputs and stored measurements alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from accountant_server.answers.finish import multiplier_for_error
from accountant_server.answers.result import Result
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.direct import propose_direct
from accountant_server.strategies.proposal import Context, Offer, Proposal
from accountant_server.strategies.shared import room
from accountant_server.strategies.shared.blockwise import Blockwise
from accountant_server.strategies.shared.checking import limit_bites
from accountant_server.strategies.shared.concluding import concluded
from accountant_server.strategies.shared.figures import Figures, Source
from accountant_server.strategies.shared.parts import lent, with_stored
from accountant_server.strategies.shared.periods import by_version_of_periods
from accountant_server.strategies.shared.running import with_running_errors
from accountant_server.strategies.shared.ways import Ways, subtotal_factor
from accountant_server.strategies.stored import storage_keys

Way = tuple[Source, Proposal[list[Figures]]]


def propose(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    """The cheapest way, and of free ones always the same, so that its figures repeat."""
    ways = Ways.of(query)
    if root := ways.root:
        blockwise = Blockwise.of(query, root)
        needs = blockwise.needs(context, offer.strength * query.main_share)
        proposal = _concluded((blockwise.source, blockwise.propose(needs, context)), context, offer)
        return proposal.then(lambda result: with_running_errors(query, root, result))
    if not (ways.workload or query.schema.has_periods):
        return _direct(query, context, offer)
    proposals = []
    for proposal in _stored_directly(ways, context, offer):
        if not proposal.strength:
            return proposal
        proposals.append(proposal)
    if way := _sharing(ways, context, offer) or _by_period(ways, context, offer):
        proposals.append(_concluded(way, context, offer))
    else:
        proposals.append(_direct(query, context, offer))
    return min(proposals, key=lambda proposal: proposal.strength)


def _direct(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    parts = lent(query, context, offer)
    context = with_stored(by_version_of_periods(query, context), parts)
    return replace(propose_direct(query, context, offer), shared=bool(parts))


def _concluded(way: Way, context: Context, offer: Offer) -> Proposal[Result]:
    return concluded([way[0]], way[1], context, offer).then(lambda results: results[0])


def _stored_directly(ways: Ways, context: Context, offer: Offer) -> Iterator[Proposal[Result]]:
    query = ways.query
    if query.groups > query.most_groups and not query.selects_keys:
        return
    if offer.bounds_error and ways.is_many and ways.workload:  # direct subtotals need more
        factor = subtotal_factor(query) / ways.workload.strength_for_needs
        offer = offer._replace(strength=offer.strength * Fraction(factor))
    for own in [context, *[by_version_of_periods(query, context)] * query.schema.has_periods]:
        if own.find(storage_keys(query, own.versions)):
            yield propose_direct(query, own, offer)


def _sharing(ways: Ways, context: Context, offer: Offer) -> Way | None:
    query, workload = ways.query, ways.workload
    is_kept = context.may_refine and query.tables <= context.versions.keys()
    if not (workload and (is_kept or ways.is_many)):
        return None
    strength, [own] = offer.strength * query.main_share, workload.sources
    best = workload.needs(context, strength, offer.bounds_error)
    if best.strength and not ways.is_many:
        for other in ways.other_workloads:
            needs, [source] = other.needs(context, strength, True), other.sources
            if not needs.strength and needs.sums_of_blocks_suffice:
                return source, needs.propose(context)
            if source.blocks.cells == own.blocks.cells and not source.blocks.each_period:
                best = min(best, needs, key=lambda each: each.strength)
        # Where units pass the row limit, a weight from fewer of their rows loses less. A query by
        # period keeps to one way, or it would pay for its old periods again.
        may_lose_less = query.checks and workload.views[0].choices and not own.blocks.keys
        if may_lose_less and limit_bites(own, context, offer):
            return None
    return own, best.propose(context)


def _by_period(ways: Ways, context: Context, offer: Offer) -> Way | None:
    query, blockwise = ways.query, ways.blockwise
    if not (blockwise and query.tables <= context.versions.keys()):
        return None
    strength = offer.strength * query.main_share
    needs = blockwise.needs(context, strength) if blockwise.blocks.keys else None
    periods = replace(blockwise, blocks=replace(blockwise.blocks, each_period=True))
    is_stored = needs and not any(need.scale for need in needs)
    if not is_stored and len(periods.blocks) * len(query.measurements) <= room.MOST_KEYS:
        stored = periods.needs(context, strength)
        if periods.sums_of_blocks_suffice(stored, strength):
            return periods.source, periods.propose(stored, context)
    return (blockwise.source, blockwise.propose(needs, context)) if needs else None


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
        """It holds for every row, subtotals and running totals included."""
        ways, multiplier = Ways.of(self.query), multiplier_for_error(self.query, max_error)
        if ways.root:
            return multiplier / math.sqrt(ways.root.total_variances.max())
        if ways.is_many and ways.workload:
            return multiplier / math.sqrt(ways.workload.strength_for_needs)
        return multiplier / math.sqrt(subtotal_factor(self.query))

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        return propose(self.query, context, offer).then(lambda result: [result])
