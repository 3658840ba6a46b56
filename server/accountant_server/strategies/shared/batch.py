"""Several statements under one charge. Those that can are planned as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce

from accountant_server.answers.finish import multiplier_for_error
from accountant_server.answers.result import Result
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.expression import Expression
from accountant_server.strategies.choice import OneQuery
from accountant_server.strategies.combined import divided, together
from accountant_server.strategies.proposal import Context, Inquiry, Offer, Proposal, Work
from accountant_server.strategies.shared import room
from accountant_server.strategies.shared.checking import covers
from accountant_server.strategies.shared.concluding import concluded, main_share
from accountant_server.strategies.shared.periods import period_keys
from accountant_server.strategies.shared.tables import Workload
from accountant_server.strategies.shared.views import View, view_of
from accountant_server.strategies.shared.ways import subtotal_factor

_MOST_SUMS, _MOST_KEYS = 10_000_000, 50_000


@dataclass(frozen=True)
class Batch:
    """An `Inquiry`. `free` has the places of the statements that read no private row."""

    statements: Sequence[Inquiry]
    kind: NoiseKind
    free: frozenset[int] = frozenset()

    @cached_property
    def tables(self) -> frozenset[str]:
        return frozenset().union(*(each.tables for each in self.statements))

    @property
    def selects_keys(self) -> bool:
        return any(each.selects_keys for each in self.statements)

    @cached_property
    def _views(self) -> dict[int, View]:
        """Of the statements that share. A slice adds up another's groups, and so agrees with it."""
        queries = {
            at: each.query
            for at, each in enumerate(self.statements)
            if isinstance(each, OneQuery) and each.query.is_linear
        }
        keys = {key.expression for query in queries.values() for key in query.keys}
        views = _views_of(queries, keys)
        return views if len(views) > 1 else {}

    @cached_property
    def _main_share(self) -> Fraction:
        return main_share([view.query for view in self._views.values()])

    @cached_property
    def _others(self) -> list[int]:
        return [at for at in range(len(self.statements)) if at not in self._views]

    @cached_property
    def _for_total_error(self) -> Workload:
        return _workload(list(self._views.values()), [1.0] * len(self._views))

    @cached_property
    def _for_bounded_error(self) -> Workload:
        """For an error of 1. Adding up many groups can cost more than measuring their sum apart."""
        views = list(self._views.values())
        needs = [
            multiplier_for_error(view.query, 1.0) ** -2 * view.query.main_share / self._main_share
            for view in views
        ]
        workload = _workload(views, needs)
        apart = sum(need * subtotal_factor(v.query) for v, need in zip(views, needs, strict=True))
        if workload.strength_for_needs > apart * 1.002:
            plain = _views_of({at: view.query for at, view in self._views.items()}, set())
            return _workload(list((self._views | plain).values()), needs)
        return workload

    def _weights(self, bounds_error: bool) -> list[float]:
        """Of the other statements, and then of all that share."""
        if not bounds_error:
            return [float(at not in self.free) for at in self._others] + [len(self._views)]
        power = 2 if self.kind == "gaussian" else 1
        return [
            0.0 if at in self.free else self.statements[at].multiplier_for_error(1.0) ** -power
            for at in self._others
        ] + [self._for_bounded_error.strength_for_needs if self._views else 0.0]

    def multiplier_for_error(self, max_error: float) -> float:
        checked = [each for at, each in enumerate(self.statements) if at not in self.free]
        if not checked:
            return 1.0
        checked[0].multiplier_for_error(max_error)  # refuses an error that is out of range
        return float(max_error * sum(self._weights(True)) ** (-1 / (1 + (self.kind == "gaussian"))))

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        weights = list(map(Fraction, self._weights(offer.bounds_error)))
        selects = [self.statements[at].selects_keys for at in self._others]
        *offers, shared = divided(offer, [*selects, False], weights if any(weights) else ())
        proposals = [
            self.statements[at].propose(context, own)
            for at, own in zip(self._others, offers, strict=True)
        ]
        if self._views:
            workload = self._for_bounded_error if offer.bounds_error else self._for_total_error
            needs = workload.needs(context, shared.strength * self._main_share, offer.bounds_error)
            proposals.append(concluded(workload.sources, needs.propose(context), context, shared))

        def in_order(parts: Sequence[Sequence[Result]]) -> list[Result]:
            results = (result for part in parts for result in part)
            found = dict(zip([*self._others, *self._views], results, strict=True))
            return [found[at] for at in range(len(found))]

        return together(proposals).then(in_order)


def _views_of(queries: dict[int, Aggregation], summed: set[Expression]) -> dict[int, View]:
    """All are charged to the cells of all, so they may as well read them, and then they agree."""
    periods = {tuple(q.keys[at] for at in period_keys(q)) for q in queries.values()}
    cells = {query.cells for query in queries.values()}
    charged = reduce(Work.plus, map(Work, cells), Work()).cells
    views = {}
    for at, query in queries.items():
        view = view_of(query, summed, len(cells) > 1, len(periods) == 1)
        if not covers(charged, view.blocks.cells):
            view = view_of(query, summed, False, len(periods) == 1)
        if room.fits(view, is_alone=False):
            views[at] = view
    return views


def _workload(views: Sequence[View], needs: Sequence[float]) -> Workload:
    workload = Workload(views, needs)
    keys = sum(len(family.parts) * len(family.view.blocks) for family in workload.families)
    if sum(map(room.sums_in, views)) > _MOST_SUMS or keys > _MOST_KEYS:
        raise InvalidRequest(
            f"A batch may rest on {_MOST_SUMS:,} noisy values in {_MOST_KEYS:,} measurements, and"
            " this one needs more. Split it, or group more coarsely."
        )
    return workload
