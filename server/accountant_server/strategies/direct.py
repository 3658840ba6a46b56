"""Measures each of a query's measurements as it stands, unless it is stored already."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial

from accountant_server.answers.finish import Noisy, finish, headings
from accountant_server.answers.result import Result
from accountant_server.kernel.accounting.pricing import scale_for, strength_at
from accountant_server.kernel.check import Checked
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.noise.selection import key_threshold
from accountant_server.kernel.purse import Purse
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.plans import plans_for
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal, Work
from accountant_server.strategies.stored import (
    Draw,
    Known,
    combine,
    decode,
    draw_for,
    encode,
    storage_keys,
)


def propose_direct(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    keys = storage_keys(query, context.versions)
    stored = context.find(keys)
    held = {
        index: known
        for key, found in stored.items()
        for index, known in zip(keys[key], decode(found), strict=True)
    }
    draws = _draws(query, offer, held, context.may_refine)
    drawn = {index: draw.scale for index, draw in enumerate(draws) if draw.scale}
    plans = [(own, context.check(plan)) for own, plan in plans_for(query, list(drawn))]
    noises = [Noise(offer.kind, draw.final_scale) for draw in draws]
    threshold = held[0].threshold if 0 in held else None
    if query.selects_keys and drawn:
        selection = query.measurements[0]
        threshold = key_threshold(
            noises[0], selection.sensitivity, offer.delta, query.limits.groups
        )
        threshold /= selection.scale

    def run(purse: Purse | None) -> Outcome[Result]:
        known = dict(held)
        if purse:
            known |= _measure(query, purse, offer.delta, plans, draws, held, threshold)
        noisy = Noisy([known[index].values for index in range(len(draws))], known[0].keys)
        kept = {
            key: encode([known[index] for index in together])
            for key, together in keys.items()
            if together[0] in drawn
            and sum(known[index].values.nbytes for index in together) <= context.most_bytes
        }
        return Outcome(
            Result(headings(query, noises), finish(query, noisy, noises), threshold), kept
        )

    sensitivities = [measurement.sensitivity for measurement in query.measurements]
    return Proposal(
        sum((strength_at(offer.kind, sensitivities[i], s) for i, s in drawn.items()), Fraction(0)),
        query.selects_keys and bool(drawn),
        Work(query.cells).plus(Work.of([checked for _, checked in plans])),
        {
            key: stored[key][0] if key in stored else math.inf
            for key, together in keys.items()
            if together[0] in drawn
        },
        repr((list(keys), draws)).encode(),
        partial(Result, headings(query, noises), threshold=threshold),
        run,
    )


def _draws(
    query: Aggregation, offer: Offer, held: Mapping[int, Known], may_refine: bool
) -> list[Draw]:
    wanted = [
        scale_for(offer.kind, each.sensitivity, each.weight * offer.strength)
        for each in query.measurements
    ]
    draws = [
        draw_for(held[index].scale if index in held else None, scale, may_refine)
        for index, scale in enumerate(wanted)
    ]
    if query.selects_keys and any(draw.scale for draw in draws):  # a new draw selects other keys
        return [Draw(scale, scale) for scale in wanted]
    return draws


def _measure(
    query: Aggregation,
    purse: Purse,
    delta: float,
    plans: Sequence[tuple[Sequence[int], Checked]],
    draws: Sequence[Draw],
    held: Mapping[int, Known],
    threshold: float | None,
) -> dict[int, Known]:
    known, keys = {}, None
    for together, checked in plans:
        tallies = dict(enumerate(together))
        if query.selects_keys and keys is None:
            scale = draws[tallies.pop(0)].final_scale
            table, keys, counts = purse.select(checked, scale, delta, query.most_groups)
            known[0] = Known(counts, scale, keys, threshold)
        else:
            table = purse.tabulate(checked, keys)
        for tally, index in tallies.items():
            scale_drawn, final_scale, refines = draws[index]
            scale = scale_drawn or final_scale
            values = purse.release(table, tally, scale, query.measurements[index].map).ravel()
            if refines:
                values = combine(held[index].values, held[index].scale, values, scale)
            known[index] = Known(values, final_scale, keys, threshold)
    return known
