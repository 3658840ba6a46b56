"""Measures each of a query's measurements as it stands, unless it is stored already."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from accountant_server.answers.estimates import Mean
from accountant_server.answers.finish import Noisy, conclude, headings
from accountant_server.answers.result import Result
from accountant_server.kernel.accounting.pricing import scale_for, strength_at
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.noise.selection import key_threshold
from accountant_server.kernel.purse import Purse
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.possible import possible_groups
from accountant_server.strategies.bisection import bisectable, with_bisection
from accountant_server.strategies.checks import CheckRound
from accountant_server.strategies.measuring import Measuring
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal
from accountant_server.strategies.stored import Draw, Known, decode, draw_for, encode, storage_keys

_UNDER_A_ROW = 0.1  # with less noise than this, a tree can interpolate between neighbouring rows
_STANDS_OUT = 3  # deviations


def propose_direct(query: Aggregation, context: Context, offer: Offer) -> Proposal[Result]:
    query = _with_quantiles_settled(query, context, offer)
    keys, held = _held(query, context)
    draws = _draws(query, offer, held, context.may_refine)
    drawn = {index: draw.scale for index, draw in enumerate(draws) if draw.scale}
    checks = CheckRound(query, context, offer)
    if not drawn:  # an answer that is stored stays free
        checks.skip()
    noises = [Noise(offer.kind, draw.final_scale) for draw in draws]
    threshold = held[0].threshold if 0 in held else None
    if query.selects_keys and drawn:
        selection = query.measurements[0]
        threshold = key_threshold(
            noises[0], selection.sensitivity, offer.delta, query.limits.groups
        )
        threshold /= selection.scale
    measuring = Measuring(query, context, draws, held, checks)

    def run(purse: Purse | None) -> Outcome[Result]:
        measured, checked = measuring.run(purse, offer.delta, threshold) if purse else ({}, {})
        known = [{**held, **measured}[index] for index in range(len(draws))]
        clips = {index: each.clip for index, each in enumerate(known) if each.clip}
        final = [
            Noise(offer.kind, noise.scale * (each.clip.of_ceiling if each.clip else 1))
            for noise, each in zip(noises, known, strict=True)
        ]
        possible = possible_groups(query, context.read_public)
        noisy = Noisy(
            [each.values for each in known], known[0].keys, clips=clips, possible=possible
        )
        kept = {
            key: encode([known[index] for index in together])
            for key, together in keys.items()
            if together[0] in drawn
            and sum(known[index].values.nbytes for index in together) <= context.most_bytes
        }
        result = conclude(query, noisy, final, checks.findings(checked))
        return Outcome(replace(result, threshold=threshold), kept | checks.kept(checked))

    def preview() -> Result:
        return Result(headings(query, noises, paid_sizes(query, context)), threshold=threshold)

    strength = checks.strength
    for index, scale in drawn.items():
        each = query.measurements[index]
        strength += (
            strength_at(offer.kind, each.sensitivity, scale) * each.weight / each.noise_weight
        )
    seen = {
        key: held[together[0]].scale if together[0] in held else math.inf
        for key, together in keys.items()
        if together[0] in drawn
    }
    return Proposal(
        strength,
        query.selects_keys and bool(drawn),
        measuring.work,
        seen | checks.scales_seen,
        repr((list(keys), draws)).encode() + checks.pin,
        preview,
        run,
    )


def _held(
    query: Aggregation, context: Context
) -> tuple[dict[str, Sequence[int]], dict[int, Known]]:
    keys = storage_keys(query, context.versions)
    return keys, {
        index: known
        for key, found in context.find(keys).items()
        for index, known in zip(keys[key], decode(found), strict=True)
    }


def _with_quantiles_settled(query: Aggregation, context: Context, offer: Offer) -> Aggregation:
    """Bisection has less error than a tree, but a stored tree that will do is free."""
    if not (trees := bisectable(query)):
        return query
    draws = _draws(query, offer, _held(query, context)[1], may_refine=False)
    scales = {at: (draws[at].scale or 0) / query.measurements[at].scale for at in trees}
    return with_bisection(query, [at for at in trees if scales[at] > _UNDER_A_ROW])


def _draws(
    query: Aggregation, offer: Offer, held: Mapping[int, Known], may_refine: bool
) -> list[Draw]:
    strength = offer.strength * query.main_share
    wanted = [
        scale_for(offer.kind, each.sensitivity, each.noise_weight * strength)
        for each in query.measurements
    ]
    draws = [
        # More precision calls for another clip, so a clipped measurement is not refined.
        draw_for(held[at].scale if at in held else None, scale, may_refine and not each.finds_clip)
        for at, (each, scale) in enumerate(zip(query.measurements, wanted, strict=True))
    ]
    if query.selects_keys and any(draw.scale for draw in draws):  # a new draw selects other keys
        return [Draw(scale, scale) for scale in wanted]
    return draws


def paid_sizes(query: Aggregation, context: Context) -> dict[int, float]:
    """For each mean, the least stored count of a group's rows that stands out from its noise."""
    sizes: dict[int, float] = {}
    for index, mean in enumerate(query.presentation.estimates):
        if not isinstance(mean, Mean) or query.selects_keys or not query.row_count:
            continue
        own = [query.measurements[at] for at, _ in mean.offset.denominator.terms]
        counts = (*(each for each in own if each.kind == "count"), query.row_count)
        held = _held(replace(query, measurements=counts), context)[1]
        if held:
            known = held[at := min(held)]
            deviation = Noise(query.mechanism, known.scale).standard_deviation
            deviation *= known.clip.of_ceiling if known.clip else 1
            if len(seen := known.values[known.values > _STANDS_OUT * deviation]):
                sizes[index] = seen.min() / counts[at].scale
    return sizes
