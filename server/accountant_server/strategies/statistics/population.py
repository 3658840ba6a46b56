"""Intervals that allow for sampling error: the query as usual, then one more round.

That round is a release from the same purse. The rest is post-processing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from accountant_server.answers.estimates import CONFIDENCE
from accountant_server.answers.result import Result, ResultColumn
from accountant_server.kernel.accounting.pricing import strength_at
from accountant_server.kernel.maps import sensitivity
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.purse import Purse
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.expression import Expression, digest_of, grouping_of
from accountant_server.strategies.choice import OneQuery, propose
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal, Stored, Work
from accountant_server.strategies.statistics.products import Group, ProductsPlan
from accountant_server.strategies.statistics.sampling import Inputs, Products, Sampling, constants
from accountant_server.strategies.statistics.vectors import noise_for
from accountant_server.strategies.stored import Known, combine, decode, draw_for, encode

_FOR_SAMPLING = Fraction(1, 10)
# An interval with one of these warnings allows for a bias, which sampling error cannot offset.
_BIASES = frozenset(["past_limit", "clamped", "clipped"])


@dataclass(frozen=True)
class PopulationQuery:
    """An `Inquiry`."""

    query: Aggregation

    @property
    def tables(self) -> frozenset[str]:
        return self.query.tables

    @property
    def selects_keys(self) -> bool:
        return self.query.selects_keys

    def multiplier_for_error(self, max_error: float) -> float:
        """The error is that of the noise alone."""
        part = float(1 - _FOR_SAMPLING) ** (1 / self.query.limits.power)
        return float(OneQuery(self.query).multiplier_for_error(max_error) * part)

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        return propose_population(self.query, context, offer).then(lambda result: [result])


def propose_population(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    if Sampling not in query.derived:
        sampling = Sampling(query)
        sets = query.presentation.grouping_sets if sampling.pairs else ()
        query.derived[Sampling] = (
            sampling,
            [ProductsPlan(query, sampling.pairs, sorted(keys)) for keys in sets],
        )
    sampling, plans = query.derived[Sampling]
    spare = offer.strength * _FOR_SAMPLING * bool(plans)
    main = propose(sampling.query, context, offer._replace(strength=offer.strength - spare))
    each = offer._replace(strength=spare / max(len(plans), 1))
    rounds = [_Round(query, plan, context, each) for plan in plans]
    drawn = [one for one in rounds if one.draw.scale]

    def run(purse: Purse | None) -> Outcome[Result]:
        outcome = main.run(purse if main.strength else None)
        result, kept = outcome.answer, dict(outcome.kept)
        inputs = dict(zip(sampling.inputs, result.columns[len(query.columns) :], strict=True))
        sums = np.zeros((len(result.columns[0].values), len(sampling.pairs)))
        deviations = sums.copy()
        for one in rounds:
            rows, groups = _groups(query, inputs, one.plan.keys)
            sums[rows] = one.measure(purse, groups, kept) * one.plan.steps
            deviations[rows] = one.noise.standard_deviation * one.plan.steps
        products = dict(zip(sampling.pairs, zip(sums.T, deviations.T, strict=True), strict=True))
        columns = _widened(query, sampling, result, inputs, products)
        return Outcome(replace(_trimmed(query, result), columns=columns), kept)

    return replace(
        main,
        strength=main.strength + sum(one.strength for one in drawn),
        work=main.work.plus(Work.of([one.checked for one in drawn])),
        scales_seen={**main.scales_seen, **{k: one.seen for one in drawn for k in one.keys}},
        pin=main.pin + repr([(one.plan.fingerprint, one.draw) for one in rounds]).encode(),
        preview=lambda: _trimmed(query, main.preview()),
        run=run,
    )


class _Round:
    """For one grouping set. It is stored unless its keys are private, or its tables live."""

    def __init__(
        self, query: Aggregation, plan: ProductsPlan, context: Context, offer: Offer
    ) -> None:
        self.plan, self.checked, self._context = plan, context.check(plan.plan), context
        versions = [(table, context.versions.get(table)) for table in sorted(query.tables)]
        key = digest_of("products", versions, offer.kind, plan.fingerprint)
        self.keys = [key] if plan.is_listed and query.tables <= context.versions.keys() else []
        stored = context.find(self.keys).get(key)
        self._held: Known | None = decode(stored)[0] if stored else None
        self.seen = stored[0] if stored else math.inf
        [tally] = plan.plan.tallies
        wanted = noise_for(tally, offer.kind, offer.strength).scale
        self.draw = draw_for(stored[0] if stored else None, wanted, context.may_refine)
        self.noise = Noise(offer.kind, self.draw.final_scale)
        scale = self.draw.scale or wanted
        self.strength = strength_at(offer.kind, sensitivity(tally, offer.kind), scale)

    def measure(
        self, purse: Purse | None, groups: Sequence[Group], kept: dict[str, Stored]
    ) -> Floats:
        """A row for each of those groups. What is worth storing is added to `kept`."""
        held, (scale, final_scale, refines) = self._held, self.draw
        if held and not scale:
            return self.plan.rows_for(groups, held.values)
        if not (purse and scale):
            raise ValueError("a round that is not stored has not been paid for")
        if not self.plan.is_listed:
            keys = tuple([group[at] for group in groups] for at in range(len(self.plan.keys)))
            return purse.release(purse.tabulate(self.checked, keys), 0, scale)
        sums = purse.release(purse.tabulate(self.checked), 0, scale).ravel()
        if held and refines:
            sums = combine(held.values, held.scale, sums, scale)
        if sums.nbytes <= self._context.most_bytes:
            kept |= dict.fromkeys(self.keys, encode([Known(sums, final_scale)]))
        return self.plan.rows_for(groups, sums)


def _groups(
    query: Aggregation, inputs: Inputs, keys: Sequence[int]
) -> tuple[list[int], list[Group]]:
    """The answer's rows that are grouped by just those keys, and their values of them."""
    leaves: Mapping[int, Expression] = {at: leaf for leaf, at in query.presentation.keys.items()}
    is_own = np.ones(len(next(iter(inputs.values())).values), bool)
    for at, leaf in leaves.items():
        is_own &= inputs[grouping_of(leaf)].values == (at not in keys)
    rows, columns = np.flatnonzero(is_own).tolist(), [constants(inputs[leaves[at]]) for at in keys]
    return rows, [tuple(column[row] for column in columns) for row in rows]


def _trimmed(query: Aggregation, result: Result) -> Result:
    """No half-width is known beforehand any more."""
    headings = [each._replace(max_error=None) for each in result.headings[: len(query.columns)]]
    return replace(result, headings=headings, population=True)


def _widened(
    query: Aggregation, sampling: Sampling, result: Result, inputs: Inputs, products: Products
) -> list[ResultColumn]:
    """Noise and sampling error are independent, so their half-widths add in squares."""
    biased = {name for w in result.warnings if w.code in _BIASES for name in w.columns}
    columns = []
    for column, output in zip(result.columns, query.presentation.outputs, strict=False):
        if column.low is not None and column.high is not None:
            with np.errstate(all="ignore"):
                deviation = sampling.deviation(output, inputs, products)
            extra = Noise("gaussian", 1.0).half_width(CONFIDENCE) * deviation
            add, (least, most) = (
                np.add if column.name in biased else np.hypot,
                sampling.limits(output),
            )
            low = np.maximum(column.values - add(column.values - column.low, extra), least)
            high = np.minimum(column.values + add(column.high - column.values, extra), most)
            column = replace(column, low=np.fmin(low, column.low), high=np.fmax(high, column.high))
        columns.append(column)
    return columns
