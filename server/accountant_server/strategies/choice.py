"""Chooses how one aggregate query is measured, from public inputs and stored measurements alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from accountant_server.answers.finish import multiplier_for_error
from accountant_server.answers.result import Result
from accountant_server.errors import InvalidRequest
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.direct import propose_direct
from accountant_server.strategies.proposal import Context, Offer, Proposal
from accountant_server.strategies.shared import room
from accountant_server.strategies.shared.blockwise import Blockwise
from accountant_server.strategies.shared.concluding import (
    Figures,
    concluded,
    limit_bites,
    main_strength,
)
from accountant_server.strategies.shared.periods import Blocks
from accountant_server.strategies.shared.prefix_sums import PrefixRoot
from accountant_server.strategies.shared.running import root_for, with_running_errors
from accountant_server.strategies.shared.tables import Workload
from accountant_server.strategies.shared.views import View, view_of
from accountant_server.strategies.stored import storage_keys


def propose(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    """The cheapest way, and of free ones always the same, so that its figures repeat."""
    ways = _Ways.of(query)
    if root := ways.root:
        blockwise = Blockwise.of(query, root)
        figures = blockwise.propose(
            blockwise.needs(context, main_strength([query], offer)), context
        )
        proposal = _concluded(query, figures, context, offer)
        return proposal.then(lambda result: with_running_errors(query, root, result))
    proposals = []
    for proposal in _stored_directly(ways, context, offer):
        if not proposal.strength:
            return proposal
        proposals.append(proposal)
    if figures := _sharing(ways, context, offer) or _by_period(ways, context, offer):
        proposals.append(_concluded(query, figures, context, offer))
    else:
        proposals.append(propose_direct(query, ways.by_version_of_periods(context), offer))
    return min(proposals, key=lambda proposal: proposal.strength)


def _concluded(
    query: Aggregation, figures: Proposal[list[Figures]], context: Context, offer: Offer
) -> Proposal[Result]:
    return concluded([query], figures, context, offer).then(lambda results: results[0])


def _stored_directly(ways: "_Ways", context: Context, offer: Offer) -> Iterator[Proposal[Result]]:
    query = ways.query
    if query.groups > query.most_groups and not query.selects_keys:
        return
    if offer.bounds_error and ways.is_many and ways.workload:  # direct subtotals need more
        factor = subtotal_factor(query) / ways.workload.strength_for_needs
        offer = offer._replace(strength=offer.strength * Fraction(factor))
    for own in [context, *[ways.by_version_of_periods(context)] * query.schema.has_periods]:
        if own.find(storage_keys(query, own.versions)):
            yield propose_direct(query, own, offer)


def _sharing(ways: "_Ways", context: Context, offer: Offer) -> Proposal[list[Figures]] | None:
    query, workload = ways.query, ways.workload
    is_kept = context.may_refine and query.tables <= context.versions.keys()
    if not (workload and (is_kept or ways.is_many)):
        return None
    strength = main_strength([query], offer)
    best = workload.needs(context, strength, offer.bounds_error)
    if ways.is_many or not best.strength:
        return best.propose(context)
    for other in ways.other_workloads:
        needs, [view] = other.needs(context, strength, True), other.views
        if view.blocks.each_period:
            if not needs.strength and needs.sums_of_blocks_suffice:
                return needs.propose(context)
        elif not needs.strength:
            return needs.propose(context)
        elif view.blocks.cells == workload.views[0].blocks.cells and needs.strength < best.strength:
            best = needs
    return None if limit_bites(query, context, offer) else best.propose(context)


def _by_period(ways: "_Ways", context: Context, offer: Offer) -> Proposal[list[Figures]] | None:
    query, blockwise = ways.query, ways.blockwise
    if not (blockwise and query.tables <= context.versions.keys()):
        return None
    strength = main_strength([query], offer)
    needs = blockwise.needs(context, strength) if blockwise.blocks.keys else None
    if needs and not any(need.scale for need in needs):
        return blockwise.propose(needs, context)
    periods = replace(blockwise, blocks=replace(blockwise.blocks, each_period=True))
    if len(periods.blocks) * len(query.measurements) <= room.MOST_KEYS:
        stored = periods.needs(context, strength)
        if periods.sums_of_blocks_suffice(stored, strength):
            return periods.propose(stored, context)
    return blockwise.propose(needs, context) if needs else None


@dataclass(frozen=True)
class _Ways:
    """How a query could be measured, whatever is stored. It is kept with the query."""

    query: Aggregation

    @classmethod
    def of(cls, query: Aggregation) -> "_Ways":
        ways: _Ways = query.derived.setdefault(cls, cls(query))
        return ways

    @property
    def is_many(self) -> bool:
        return len(self.query.presentation.grouping_sets) > 1

    @cached_property
    def root(self) -> PrefixRoot | None:
        return root_for(self.query)

    @cached_property
    def workload(self) -> Workload | None:
        query = self.query
        if query.is_linear and room.fits(view := view_of(query), is_alone=not self.is_many):
            return Workload([view], [1.0])
        if query.groups > query.most_groups and not query.selects_keys:
            raise InvalidRequest(
                f"The declared keys make {query.groups:,} groups, and the grouping sets are too"
                " large to be measured apart. Ask for fewer sets, or for keys with fewer values."
            )
        return None

    @cached_property
    def other_workloads(self) -> list[Workload]:
        """The table as a part of larger ones: of more values, of all cells, or by period."""
        query, columns = self.query, set(self.query.rows.condition.origins)
        own, views = view_of(query), [view_of(query, columns)]
        if query.schema.partition:
            views.append(view_of(query, columns, all_cells=True))
        if query.schema.has_periods:
            views.append(replace(own, blocks=replace(own.blocks, each_period=True)))
        distinct = {_identity(view): view for view in views if _identity(view) != _identity(own)}
        return [Workload([v], [1.0]) for v in distinct.values() if room.fits(v, is_alone=True)]

    @cached_property
    def blockwise(self) -> Blockwise | None:
        query = self.query
        if not query.schema.has_periods or query.selects_keys or query.clips:
            return None
        blockwise = Blockwise.of(query)
        keys = len(blockwise.blocks) * len(query.measurements)
        return blockwise if 0 < keys <= room.MOST_KEYS else None

    @cached_property
    def _all_periods(self) -> Blocks:
        return Blocks(self.query.schema, self.query.tables, self.query.cells)

    def by_version_of_periods(self, context: Context) -> Context:
        """So that an append of later periods leaves what is measured directly as it was."""
        names = self.query.schema.has_periods and self._all_periods.names(context)
        if not names:
            return context
        return replace(context, versions=dict.fromkeys(self.query.tables, names[0]))


def _identity(view: View) -> object:
    return view.name, view.blocks.cells, view.blocks.each_period, view.tables[0].choices


def subtotal_factor(query: Aggregation) -> int:
    """The most groups that one row adds up. With private keys, that is not known beforehand."""
    sets = query.presentation.grouping_sets
    shown = min(math.prod(query.shape[place] for place in kept) for kept in sets)
    return 1 if query.selects_keys else query.groups // shown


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
        ways, multiplier = _Ways.of(self.query), multiplier_for_error(self.query, max_error)
        if ways.root:
            return multiplier / math.sqrt(ways.root.total_variances.max())
        if ways.is_many and ways.workload:
            return multiplier / math.sqrt(ways.workload.strength_for_needs)
        return multiplier / math.sqrt(subtotal_factor(self.query))

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        return propose(self.query, context, offer).then(lambda result: [result])
