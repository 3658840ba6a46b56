"""From what a request asks for to what it costs and the noise that it gets. Public inputs only."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.amounts import (
    FREE,
    Cost,
    amount_below,
    as_allowance,
    as_typed,
    float_above,
    value_of,
)
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.certified import ball, upper_end
from accountant_server.kernel.accounting.costs import cost_of
from accountant_server.kernel.accounting.loss_distribution import require_credit_for_sampling
from accountant_server.kernel.accounting.mechanisms import (
    Gaussian,
    Laplace,
    Measurements,
    Mechanism,
    NoiseKind,
    TrainingRun,
    check_noise_kind,
)
from accountant_server.kernel.accounting.reserve import (
    DeltaUses,
    delta_to_draw,
    require_reserve,
    with_delta,
)
from accountant_server.kernel.noise.sampler import Noise

# A refinement stops short of its target by this much precision, so that with the rounding of the
# first draw it still costs no more than the better answer alone...
_REFINEMENT_SHORTFALL = Fraction(1, 10**12)
# ...and a stored scale this close to the one asked for counts as equal to it.
_SAME_SCALE = 1 + 1e-11


@dataclass(frozen=True, slots=True)
class Ask:
    """How much noise a request wants. `delta` is an upper bound, and may go with any other."""

    epsilon: float | None = None
    delta: float | None = None
    share: float | None = None
    scale: float | None = None  # σ, or the Laplace scale
    multiplier: float | None = None  # scale ÷ sensitivity, for a part that has all the weight

    def __post_init__(self) -> None:
        if (self.epsilon, self.share, self.scale, self.multiplier).count(None) != 3:
            raise InvalidRequest(
                "Say how much noise you want in exactly one way: epsilon, share, "
                "sigma (for a release) or max_error (for a query)."
            )
        if self.epsilon is not None:
            limits.check_epsilon(self.epsilon)
        if self.delta is not None:
            limits.check_delta(self.delta)
        if self.share is not None:
            limits.check_share(self.share)
        if self.scale is not None:
            limits.check_size("sigma", self.scale)
        if self.multiplier is not None:
            limits.check_size("the noise, as a multiple of the sensitivity,", self.multiplier)


@dataclass(frozen=True, slots=True)
class Part:
    """One measurement of a request."""

    sensitivity: float  # L2 for Gaussian noise, L1 for Laplace
    weight: Fraction = Fraction(1)  # its share of the request's μ² or ε
    held: float | None = None  # the scale of a stored measurement with the same kind of noise

    def __post_init__(self) -> None:
        limits.check_size("sensitivity", self.sensitivity)
        if self.held is not None:
            limits.check_size("the scale of a stored measurement", self.held)


@dataclass(frozen=True, slots=True)
class Quote:
    cost: Cost
    mechanism: Mechanism | None  # for the journal; None where everything is reused
    noises: tuple[Noise | None, ...] = ()  # what to draw for each part; None to reuse it
    scales: tuple[float, ...] = ()  # each part's noise scale in the end
    refines: tuple[bool, ...] = ()  # whether to `combine` the draw with the stored measurement
    selection_delta: float = 0.0  # for `key_threshold`


@functools.lru_cache(maxsize=4096)
def quote(
    budget: Budget, kind: NoiseKind, ask: Ask, parts: tuple[Part, ...], selects_keys: bool = False
) -> Quote:
    """Price noise that the service itself will add."""
    _check_request(budget, kind, ask, parts, selects_keys)
    uses = DeltaUses(curve=kind == "gaussian" and budget.rules.adds_epsilons, keys=selects_keys)
    allowance = _allowance(budget, kind, ask, uses)
    wanted = _wanted_scales(budget, kind, ask, parts, allowance, uses)

    may_refine = kind == "gaussian" and not (budget.rules.adds_epsilons or selects_keys)
    draws = [
        _draw_for(kind, part.held, scale, may_refine)
        for part, scale in zip(parts, wanted, strict=True)
    ]
    if selects_keys and any(noise for noise, _, _ in draws):  # a new draw selects other keys
        draws = [_draw_for(kind, None, scale, may_refine) for scale in wanted]
    noises, scales, refines = zip(*draws, strict=True)
    if not any(noises):
        return Quote(FREE, None, noises, scales, refines)

    def drawing(delta: int) -> Mechanism:
        return _describe(kind, parts, noises, *uses.split(delta))

    if allowance is not None and all(noises) and not any(refines):
        delta, cost = allowance.delta, allowance
    else:
        delta = delta_to_draw(budget, ask.delta, uses, drawing)
        if allowance is not None:
            delta = min(delta, allowance.delta)
        cost = cost_of(budget, drawing(delta))
    return Quote(cost, drawing(delta), noises, scales, refines, uses.split(delta)[1])


@functools.lru_cache(maxsize=4096)
def quote_external(budget: Budget, mechanism: Mechanism, delta: float | None = None) -> Quote:
    """Price a mechanism whose noise is settled. `delta` is what it may draw from the reserve."""
    if delta is not None:
        limits.check_delta(delta)
    mechanism = with_delta(budget, mechanism, delta)
    cost = cost_of(budget, mechanism)
    if cost.delta:
        require_reserve(budget, "This mechanism", "Only mechanisms with delta = 0 can be charged.")
    if isinstance(mechanism, TrainingRun) and cost.loss > budget.limit.loss:
        require_credit_for_sampling(mechanism)
    return Quote(cost, mechanism)


@functools.lru_cache(maxsize=4096)
def reprice(budget: Budget, mechanism: Mechanism) -> Cost:
    """What a journalled mechanism must have been charged, at least."""
    return cost_of(budget, mechanism)


def combine(
    held_values: NDArray[np.float64],
    held_scale: float,
    new_values: NDArray[np.float64],
    new_scale: float,
) -> NDArray[np.float64]:
    """Two Gaussian measurements of the same values, weighted by inverse variance."""
    new_weight = (held_scale / math.hypot(held_scale, new_scale)) ** 2
    return held_values + new_weight * (new_values - held_values)


def _check_request(
    budget: Budget, kind: NoiseKind, ask: Ask, parts: tuple[Part, ...], selects_keys: bool
) -> None:
    check_noise_kind(kind)
    if sum(part.weight for part in parts) != 1 or min(part.weight for part in parts) <= 0:
        raise InvalidRequest("The weights of a request's parts must be positive and add up to 1.")
    if ask.scale is not None and len(parts) > 1:
        raise InvalidRequest(
            "One sigma cannot describe several measurements. Give epsilon or share."
        )
    if kind == "gaussian" and budget.rules.adds_epsilons:
        require_reserve(budget, "Gaussian noise", 'Use mechanism="laplace".')
    if selects_keys:
        require_reserve(
            budget,
            "Grouping by a column without declared values",
            "Group by columns whose values are declared, or have this one's declared.",
        )
    if ask.delta == 0 and (kind == "gaussian" or selects_keys):
        raise InvalidRequest(
            "delta must be from 1e-30 to 0.1 here: Gaussian noise and private keys both need some."
        )


def _allowance(budget: Budget, kind: NoiseKind, ask: Ask, uses: DeltaUses) -> Cost | None:
    """The cost that the request names, if it names a cost and not a noise scale."""
    rules = budget.rules
    bound = as_allowance(budget.delta if ask.delta is None else min(ask.delta, budget.delta))
    if ask.share is not None:
        loss, delta = budget.portion(ask.share)
    elif ask.epsilon is None:
        return None
    elif rules.adds_epsilons or kind == "laplace":
        epsilon = _whole_epsilon(ask.epsilon)
        loss = rules.pure_loss(epsilon) if kind == "gaussian" else rules.laplace_loss(epsilon)
        chooses_delta = rules.adds_epsilons and ask.delta is not None
        delta = budget.limit.delta if chooses_delta else budget.delta_in_proportion(loss)
    else:
        # The request's own δ divides as the budget's does, so both parts together stay within it.
        for_keys = bound * as_typed(budget.reserve) if uses.keys else 0
        for_noise = min(bound - for_keys, budget.conversion_delta)
        loss = rules.loss_within(as_allowance(ask.epsilon), for_noise)
        if ask.epsilon <= budget.epsilon:
            loss = min(loss, budget.limit.loss)
        delta, bound = budget.delta_in_proportion(loss), bound - for_noise
    return Cost(loss, min(delta, amount_below(bound)) if uses.curve or uses.keys else 0)


def _whole_epsilon(epsilon: float) -> Fraction:
    """Rounded down to a whole amount, so that an exact fit passes. The noise follows from it."""
    return value_of(amount_below(as_allowance(epsilon)))


def _wanted_scales(
    budget: Budget,
    kind: NoiseKind,
    ask: Ask,
    parts: tuple[Part, ...],
    allowance: Cost | None,
    uses: DeltaUses,
) -> list[float]:
    """Each part's noise scale, rounded up. The request's strength, μ² or ε, divides by weight."""
    if ask.scale is not None:
        return [ask.scale]
    if allowance is None:
        strength = Fraction(ask.multiplier or 0) ** (-2 if kind == "gaussian" else -1)
    elif kind == "gaussian":
        delta = as_typed(uses.split(allowance.delta)[0])
        strength = budget.rules.gaussian_mu_squared(allowance.loss, delta)
    elif ask.epsilon is not None:
        strength = _whole_epsilon(ask.epsilon)
    else:
        strength = budget.rules.laplace_epsilon(allowance.loss)
    if kind == "laplace":
        return [float_above(Fraction(p.sensitivity) / (p.weight * strength)) for p in parts]
    return [_root_above(Fraction(p.sensitivity) ** 2 / (p.weight * strength)) for p in parts]


def _root_above(square: Fraction) -> float:
    root = float_above(upper_end(ball(square).sqrt()))
    lower = math.nextafter(root, 0)
    return lower if Fraction(lower) ** 2 >= square else root


def _draw_for(
    kind: NoiseKind, held: float | None, wanted: float, may_refine: bool
) -> tuple[Noise | None, float, bool]:
    """The noise to draw, the scale that the part ends with, and whether the draw refines it."""
    if held is not None and held <= wanted * _SAME_SCALE:
        return None, held, False
    if held is None or not may_refine:
        return Noise(kind, wanted), wanted, False
    precision = (1 - _REFINEMENT_SHORTFALL) / Fraction(wanted) ** 2
    missing = precision - 1 / Fraction(held) ** 2
    return Noise(kind, _root_above(1 / missing)), _root_above(1 / precision), True


def _describe(
    kind: NoiseKind,
    parts: tuple[Part, ...],
    noises: tuple[Noise | None, ...],
    delta: float,
    selection_delta: float,
) -> Mechanism:
    drawn = [(p.sensitivity, noise.scale) for p, noise in zip(parts, noises, strict=True) if noise]
    if len(drawn) == 1 and not selection_delta:
        return Gaussian(*drawn[0], delta) if kind == "gaussian" else Laplace(*drawn[0])
    sensitivities, scales = zip(*drawn, strict=True)
    return Measurements(kind, sensitivities, scales, delta, selection_delta)
