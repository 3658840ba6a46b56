"""A split statement as one inquiry: its releases share a charge, and the rest follows from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from accountant_server.answers.result import AnswerWarning, Heading, Result, ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.purse import Purse
from accountant_server.outer.constants import Values, values_of, with_constants
from accountant_server.outer.parts import Constant, OuterQuery, Release
from accountant_server.outer.planning import SplitPlan
from accountant_server.outer.results import NoisyResult
from accountant_server.outer.workers import Session, Workers
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.choice import OneQuery, propose
from accountant_server.strategies.combined import best_of, divided, together
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal
from accountant_server.strategies.shared.running import RunningResult

ReadPublic = Callable[[str, Sequence[str]], pa.Table]

_WORK_MARGIN = 3  # of a plan with its constants, over the plan with stand-ins
_FALSE_VALUES = 1e-3  # the chance that a list of values has any that does not occur
_RARE_VALUES = (
    "Values that few units have cannot be told from noise, and are left out. So there may be more"
    " distinct values, or groups, than this answer shows or counts."
)


@dataclass(frozen=True)
class SplitQuery:
    """An `Inquiry`."""

    plan: SplitPlan
    workers: Workers
    read_public: ReadPublic

    @property
    def tables(self) -> frozenset[str]:
        return self.plan.tables

    @property
    def is_free(self) -> bool:
        return not self.plan.measured

    @property
    def selects_keys(self) -> bool:
        return any(query.selects_keys for query in self.plan.measured.values())

    def multiplier_for_error(self, max_error: float) -> float:
        """The error holds for the counts and sums of each release, which share the cost evenly."""
        queries, multipliers = list(map(OneQuery, self.plan.measured.values())), []
        for query in queries:
            with suppress(InvalidRequest):  # it has no count or sum
                multipliers.append(query.multiplier_for_error(max_error))
        least = min(multipliers) if multipliers else queries[0].multiplier_for_error(max_error)
        return float(least / len(queries) ** (1 / queries[0].query.limits.power))

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        plan, queries = self.plan, dict(self.plan.measured)
        parts = divided(offer, [query.selects_keys for query in queries.values()])
        offers = dict(zip(queries, parts, strict=True))
        steps = () if plan.split.is_probe else plan.split.steps
        before = _Run(self, Session(self.workers, self.workers.seconds))
        for step in steps:
            if isinstance(step, Constant) and not step.query.releases:  # it is free to know now
                before.settle(step)
        waiting = [each for each in queries if not before.values.keys() >= {*each.constants}]
        # One that waits for a noisy constant is planned after the debit, so it reuses nothing.
        afresh = replace(context, find=lambda _: {}, versions={})
        proposals = {}
        for release, own in offers.items():
            if release in waiting:
                stand_in = propose(queries[release], afresh, own)
                work = replace(stand_in.work, seconds=stand_in.work.seconds * _WORK_MARGIN)
                proposals[release] = replace(stand_in, strength=own.strength, work=work)
                continue
            if release.constants:
                queries[release] = before.planned(release)
            proposals[release] = propose(queries[release], context, own)
        whole = together(list(proposals.values()))

        def run(purse: Purse | None) -> Outcome[Sequence[Result]]:
            state = _Run(self, before.session, dict(before.values))
            for step in steps:
                if isinstance(step, Constant):
                    state.settle(step)
                elif step in waiting:
                    query = state.planned(step)
                    state.measure(step, query, propose(query, afresh, offers[step]), purse)
                else:
                    state.measure(step, queries[step], proposals[step], purse)
            columns = state.columns(plan.split.answer)
            return Outcome([self._result(state.results, columns)], state.kept)

        def preview() -> Sequence[Result]:
            return [self._result(dict(zip(proposals, whole.preview(), strict=True)), ())]

        pin = whole.pin + repr((parts, list(before.values.values()))).encode()
        return Proposal(
            whole.strength,
            whole.selects_keys,
            whole.work,
            whole.scales_seen,
            pin,
            preview,
            run,
            whole.shared,
        )

    def _result(self, results: Mapping[Release, Result], columns: Sequence[ResultColumn]) -> Result:
        plan, answer = self.plan, self.plan.split.answer
        if isinstance(answer, Release):
            own = results[answer]
            headings = own.headings[: len(plan.shapes[answer].columns)]
        else:
            headings = [Heading(c.name, c.type, c.is_key) for c in plan.bound[answer].columns]
        noisy = tuple(each.name for each in headings if not each.is_key)
        names = {each.name for each in headings}
        warnings = [
            warning._replace(columns=warning.columns if names >= {*warning.columns} else noisy)
            for result in results.values()
            for warning in result.warnings
        ]
        if plan.misses_rare_values:
            warnings.append(
                AnswerWarning("rare_values", noisy or tuple(sorted(names)), _RARE_VALUES)
            )
        thresholds = [each.threshold for each in results.values() if each.threshold is not None]
        return Result(
            headings,
            columns[: len(headings)],
            max(thresholds, default=None),
            list(dict.fromkeys(warnings)),
        )


@dataclass
class _Run:
    inquiry: SplitQuery
    session: Session
    values: dict[Constant, Values] = field(default_factory=dict)
    results: dict[Release, Result] = field(default_factory=dict)
    noisy: dict[Release, NoisyResult] = field(default_factory=dict)
    kept: dict[str, tuple[float, bytes]] = field(default_factory=dict)

    def settle(self, constant: Constant) -> None:
        if constant not in self.values:
            self.values[constant] = values_of(constant, *self.columns(constant.query))

    def planned(self, release: Release) -> Aggregation:
        return self.inquiry.plan.aggregation(release, with_constants(release, self.values))

    def measure(
        self, release: Release, query: Aggregation, proposal: Proposal[Result], purse: Purse | None
    ) -> None:
        outcome = proposal.run(purse if proposal.strength else None)
        result = self.results[release] = outcome.answer
        self.kept = best_of([self.kept, outcome.kept])
        columns = result.columns
        if release.lists_values and not query.selects_keys:
            columns = _occurring(query, columns)
        running = result.running if isinstance(result, RunningResult) else {}
        is_independent = len(query.presentation.grouping_sets) == 1
        is_independent &= not (proposal.shared or running)
        spreads = [each.max_error if is_independent else None for each in result.headings]
        self.noisy[release] = NoisyResult(columns, spreads, running)

    def columns(self, query: Release | OuterQuery) -> Sequence[ResultColumn]:
        if isinstance(query, Release):
            return self.noisy[query].columns
        plan = self.inquiry.plan
        bound = plan.bound[query]
        if plan.split.is_probe:
            return bound.no_rows()
        public = {name: self.inquiry.read_public(name, own) for name, own in bound.tables.items()}
        return bound.run(self.session, self.noisy, public)


def _occurring(query: Aggregation, columns: Sequence[ResultColumn]) -> list[ResultColumn]:
    """Of the declared groups, those whose count, in the last column, stands out from the noise."""
    count, noise = columns[-1], Noise(query.mechanism, 1.0)
    confidence = 1 - _FALSE_VALUES / max(len(count.values), 1)
    reach = count.values - (-math.inf if count.low is None else count.low)
    rows = np.flatnonzero(count.values > reach * noise.half_width(confidence) / noise.half_width())
    return [
        replace(each, values=each.values[rows], nulls=each.nulls[rows], low=None, high=None)
        for each in columns[:-1]
    ]
