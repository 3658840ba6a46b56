"""What a fully described mechanism costs. The one place where mechanisms meet policies."""

from fractions import Fraction

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import Cost, amount_above, as_typed
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import (
    EpsilonDelta,
    Gaussian,
    Laplace,
    Measurements,
    Mechanism,
    PureEpsilon,
    TrainingRun,
    Zcdp,
)

# No budget can pay for a sensitivity this many times the noise, so larger ratios need not be told
# apart, and the arithmetic stays in range.
_UNAFFORDABLE_RATIO = Fraction(10**8)


def cost_of(budget: Budget, mechanism: Mechanism) -> Cost:
    rules = budget.rules
    match mechanism:
        case Gaussian(sensitivity, sigma, delta):
            return cost_of(budget, Measurements("gaussian", (sensitivity,), (sigma,), delta))
        case Laplace(sensitivity, scale):
            return cost_of(budget, Measurements("laplace", (sensitivity,), (scale,)))
        case Measurements():
            return _cost_of_measurements(budget, mechanism)
        case PureEpsilon(epsilon):
            return Cost(rules.pure_loss(as_typed(epsilon)), 0)
        case EpsilonDelta(epsilon, delta):
            # (ε, δ) is pure ε except with probability δ (Kairouz, Oh & Viswanath 2015).
            loss = rules.pure_loss(as_typed(epsilon))
        case Zcdp(rho, delta):
            loss = rules.zcdp_loss(as_typed(rho), _curve_delta(budget, delta))
        case TrainingRun(delta=delta):
            loss = rules.training_loss(mechanism, _curve_delta(budget, delta))
    return Cost(loss, amount_above(as_typed(delta)))


def _cost_of_measurements(budget: Budget, drawn: Measurements) -> Cost:
    ratios = [
        min(Fraction(sensitivity) / Fraction(scale), _UNAFFORDABLE_RATIO)
        for sensitivity, scale in zip(drawn.sensitivities, drawn.scales, strict=True)
    ]
    if drawn.noise == "gaussian":
        # Independent Gaussians are one Gaussian whose μ² is the sum.
        mu_squared = sum((ratio**2 for ratio in ratios), Fraction(0))
        loss = budget.rules.gaussian_loss(mu_squared, _curve_delta(budget, drawn.delta))
    else:
        # Shifting one coordinate at a time chains Laplace trade-off curves, and such a chain is
        # the curve of one Laplace with the summed ε. The same holds within a vector.
        loss = budget.rules.laplace_loss(sum(ratios, Fraction(0)))
    return Cost(loss, amount_above(as_typed(drawn.delta) + as_typed(drawn.selection_delta)))


def _curve_delta(budget: Budget, delta: float) -> Fraction:
    if delta == 0 and budget.rules.adds_epsilons:
        raise InvalidRequest("This mechanism has no finite epsilon at delta = 0. Give it a delta.")
    return as_typed(delta)
