"""From what a request asks for to what it costs and the noise that it gets. Public inputs only."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.amounts import (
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


@dataclass(frozen=True, slots=True)
class Ask:
    """How much noise a request wants. `delta` is an upper bound, and may go with any other."""

    epsilon: float | None = None
    delta: float | None = None
    share: float | None = None
    scale: float | None = None  # σ, or the Laplace scale
    multiplier: float | None = None  # scale ÷ sensitivity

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
class Quote:
    cost: Cost
    mechanism: Mechanism | None  # for the journal; None where nothing is drawn
    scale: float = 0.0  # of the noise, where the service adds it
    selection_delta: float = 0.0  # for `key_threshold`


@functools.lru_cache(maxsize=4096)
def quote(
    budget: Budget,
    kind: NoiseKind,
    ask: Ask,
    sensitivity: float = 1.0,
    selects_keys: bool = False,
    strength: Fraction | None = None,
    selection_delta: float | None = None,
) -> Quote:
    """Price noise that the service itself will add. `sensitivity` is in L2, or in L1 for Laplace.

    With `strength` (μ² or ε), it prices that much in place of all that the ask would buy, and
    `selection_delta` is then what selecting keys has been promised.
    """
    limits.check_size("sensitivity", sensitivity)
    _check_request(budget, kind, ask, selects_keys)
    uses = DeltaUses(curve=kind == "gaussian" and budget.rules.adds_epsilons, keys=selects_keys)
    allowance = _allowance(budget, kind, ask, uses)
    if strength is None:
        scale = ask.scale or scale_for(
            kind, sensitivity, _strength(budget, kind, ask, allowance, uses)
        )
    else:  # rounded toward less noise, so that it has all of that strength
        scale = scale_for(kind, sensitivity, strength)
        scale = (
            scale if strength_at(kind, sensitivity, scale) == strength else math.nextafter(scale, 0)
        )

    def drawing(delta: int) -> Mechanism:
        curve, keys = uses.split(delta)
        if keys := (selects_keys and selection_delta) or keys:
            return Measurements(kind, (sensitivity,), (scale,), curve, keys)
        return (
            Gaussian(sensitivity, scale, curve)
            if kind == "gaussian"
            else Laplace(sensitivity, scale)
        )

    if allowance is not None and strength is None:
        mechanism, cost = drawing(allowance.delta), allowance
    else:
        delta = delta_to_draw(budget, ask.delta, uses, drawing)
        mechanism = drawing(delta if allowance is None else min(delta, allowance.delta))
        cost = cost_of(budget, mechanism)
    keys = mechanism.selection_delta if isinstance(mechanism, Measurements) else 0.0
    return Quote(cost, mechanism, scale, keys)


def strength_at(kind: NoiseKind, sensitivity: float, scale: float) -> Fraction:
    """μ² for Gaussian noise, and ε for Laplace."""
    return (Fraction(sensitivity) / Fraction(scale)) ** (2 if kind == "gaussian" else 1)


@functools.lru_cache(maxsize=4096)
def scale_for(kind: NoiseKind, sensitivity: float, strength: Fraction) -> float:
    """The least scale that takes no more than that strength."""
    exact = Fraction(sensitivity)
    return root_above(exact**2 / strength) if kind == "gaussian" else float_above(exact / strength)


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


def _check_request(budget: Budget, kind: NoiseKind, ask: Ask, selects_keys: bool) -> None:
    check_noise_kind(kind)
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


def _strength(
    budget: Budget, kind: NoiseKind, ask: Ask, allowance: Cost | None, uses: DeltaUses
) -> Fraction:
    if allowance is None:
        return Fraction(ask.multiplier or 0) ** (-2 if kind == "gaussian" else -1)
    if kind == "gaussian":
        delta = as_typed(uses.split(allowance.delta)[0])
        return budget.rules.gaussian_mu_squared(allowance.loss, delta)
    if ask.epsilon is not None:
        return _whole_epsilon(ask.epsilon)
    return budget.rules.laplace_epsilon(allowance.loss)


def root_above(square: Fraction) -> float:
    root = float_above(upper_end(ball(square).sqrt()))
    lower = math.nextafter(root, 0)
    return lower if Fraction(lower) ** 2 >= square else root
