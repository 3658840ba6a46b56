"""Several proposals under one charge."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import TypeVar

from accountant_server.kernel.purse import Purse
from accountant_server.strategies.proposal import Offer, Outcome, Proposal, Stored, Work

Answer = TypeVar("Answer")


def divided(
    offer: Offer, selects_keys: Sequence[bool], weights: Sequence[Fraction] = ()
) -> list[Offer]:
    """A part of the strength for each, by weight or else evenly, and of δ for each that selects."""
    weights = weights or [Fraction(1)] * len(selects_keys)
    selecting = sum(selects_keys)
    delta = math.nextafter(offer.delta / selecting, 0) if selecting > 1 else offer.delta
    whole = sum(weights)
    return [
        offer._replace(strength=offer.strength * weight / whole, delta=delta * selects)
        for selects, weight in zip(selects_keys, weights, strict=True)
    ]


def together(proposals: Sequence[Proposal[Answer]]) -> Proposal[list[Answer]]:
    """They run in order, so each may rest on the noisy answers of those before it."""

    def run(purse: Purse | None) -> Outcome[list[Answer]]:
        outcomes = [each.run(purse if each.strength else None) for each in proposals]
        return Outcome([each.answer for each in outcomes], best_of(o.kept for o in outcomes))

    return Proposal(
        sum((each.strength for each in proposals), Fraction(0)),
        any(each.selects_keys for each in proposals),
        reduce(Work.plus, (each.work for each in proposals), Work()),
        {key: scale for each in proposals for key, scale in each.scales_seen.items()},
        repr([each.pin for each in proposals]).encode(),
        lambda: [each.preview() for each in proposals],
        run,
        any(each.shared for each in proposals),
    )


def best_of(kept: Iterable[Mapping[str, Stored]]) -> dict[str, Stored]:
    """Of a measurement that was made twice, the one with less noise."""
    pairs = [pair for each in kept for pair in each.items()]
    return dict(sorted(pairs, key=lambda pair: -pair[1][0]))
