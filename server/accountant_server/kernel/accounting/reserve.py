"""How much δ a request draws from the reserve: by default, the same share as it takes of loss."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from scipy.optimize import brentq

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.amounts import amount_below, as_allowance, typed_below
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.costs import cost_of
from accountant_server.kernel.accounting.mechanisms import (
    EpsilonDelta,
    Laplace,
    Measurements,
    Mechanism,
    PureEpsilon,
    TrainingRun,
)


@dataclass(frozen=True, slots=True)
class DeltaUses:
    """Why a request draws on the reserve. With both reasons, each gets half."""

    curve: bool  # to pick one point on the mechanism's curve of (ε, δ) guarantees
    keys: bool  # to select keys

    def split(self, delta: int) -> tuple[float, float]:
        each = typed_below(delta // 2 if self.curve and self.keys else delta)
        return each if self.curve else 0.0, each if self.keys else 0.0


def require_reserve(budget: Budget, purpose: str, remedy: str) -> None:
    if budget.limit.delta == 0:
        lack = "keeps no reserve of it" if budget.delta else "has delta = 0"
        raise InvalidRequest(f"{purpose} needs some delta, and this dataset {lack}. {remedy}")


def with_delta(budget: Budget, mechanism: Mechanism, asked: float | None) -> Mechanism:
    """The mechanism with its `delta` chosen for this budget, whatever another budget chose."""
    if isinstance(mechanism, Laplace | PureEpsilon | EpsilonDelta):
        return mechanism
    if isinstance(mechanism, Measurements) and mechanism.noise == "laplace":
        return mechanism
    if budget.rules.adds_epsilons:
        require_reserve(budget, "This mechanism", "Only Laplace and pure epsilon need none.")
    is_sampled = isinstance(mechanism, TrainingRun) and mechanism.sampling_rate < 1

    def drawing(delta: int) -> Mechanism:
        return replace(mechanism, delta=typed_below(delta))

    uses = DeltaUses(curve=budget.rules.adds_epsilons or is_sampled, keys=False)
    return drawing(delta_to_draw(budget, asked, uses, drawing))


def delta_to_draw(
    budget: Budget, asked: float | None, uses: DeltaUses, drawing: Callable[[int], Mechanism]
) -> int:
    """For noise that is already settled. `drawing(δ)` describes the mechanism if it draws δ."""
    most = budget.limit.delta
    if asked is not None:
        most = min(most, amount_below(as_allowance(asked)))
    if most == 0 or not (uses.curve or uses.keys):
        return 0
    if asked is not None and (uses.curve or budget.rules.adds_epsilons):
        return most
    if uses.curve:
        return _balanced_delta(budget, drawing)
    return min(max(budget.delta_in_proportion(cost_of(budget, drawing(0)).loss), 1), most)


def _balanced_delta(budget: Budget, drawing: Callable[[int], Mechanism]) -> int:
    """The loss falls as δ rises. Find where the two are the same share of their limits."""

    def share_at(log_share: float) -> float:
        # Ten digits, so that a mechanism made for a round share gets exactly that share's δ.
        return float(f"{math.exp(min(log_share, 0)):.9e}")

    @functools.cache
    def excess(share: float) -> float:
        cost = cost_of(budget, drawing(budget.portion(share).delta))
        return math.log(cost.loss / budget.limit.loss / share)

    if excess(1.0) >= 0:
        return budget.limit.delta
    if excess(limits.LEAST_SHARE) <= 0:
        return budget.portion(limits.LEAST_SHARE).delta
    least = math.log(limits.LEAST_SHARE)
    root = brentq(lambda log_share: excess(share_at(log_share)), least, 0, xtol=1e-11, disp=False)
    # Of the shares around the root, take the least that covers the loss.
    near = [share_at(root + shift) for shift in (-1e-9, -1e-10, 0, 1e-10, 1e-9)]
    covering = (share for share in near if share >= limits.LEAST_SHARE and excess(share) <= 0)
    return budget.portion(next(covering, near[-1])).delta
