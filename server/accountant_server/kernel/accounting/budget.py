"""A dataset's promise, the limits that keep it, and what they mean."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.amounts import (
    SCALE,
    Cost,
    amount_below,
    as_allowance,
    as_typed,
    typed_below,
    value_of,
)
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.policies import Policy, policy_named

DEFAULT_RESERVE = 0.1


@dataclass(frozen=True)
class Budget:
    """While spend stays within `limit`, all answers together are (epsilon, delta)-private.

    `reserve` is the fraction of δ that limits the sum of `Cost.delta`. The rest of δ converts
    the limit of `Cost.loss` to ε. docs/privacy.md proves that the two add up.
    """

    policy: str
    epsilon: float
    delta: float
    reserve: float
    limit: Cost

    @classmethod
    def create(
        cls,
        policy: str = "gdp",
        epsilon: float | None = None,
        delta: float = 0.0,
        rho: float | None = None,
        reserve: float | None = None,
    ) -> "Budget":
        rules = policy_named(policy)
        limits.check_delta(delta)
        if delta == 0 and not rules.adds_epsilons:
            raise InvalidRequest(
                f'The "{policy}" policy needs a delta from 1e-30 to 0.1. '
                'Give one, or choose the "basic" policy, which allows delta = 0.'
            )
        reserve = _checked_reserve(rules, reserve, given_as_rho=rho is not None)
        reserved = amount_below(as_typed(delta) * as_typed(reserve))
        conversion_delta = as_typed(delta) - value_of(reserved)
        if epsilon is not None and rho is None:
            limits.check_epsilon(epsilon)
            loss = rules.loss_within(as_typed(epsilon), conversion_delta)
        elif rho is not None and epsilon is None:
            if not rules.takes_rho:
                raise InvalidRequest(f'rho needs the "zcdp" policy. Give "{policy}" an epsilon.')
            limits.check_rho(rho)
            loss = amount_below(as_typed(rho))
            epsilon = max(rules.epsilon_of(loss, conversion_delta), limits.LEAST_EPSILON)
            limits.check_epsilon(epsilon)
        else:
            raise InvalidRequest('A budget needs either epsilon or, under "zcdp", rho; not both.')
        return cls(policy, float(epsilon), float(delta), float(reserve), Cost(loss, reserved))

    def to_record(self) -> dict[str, Any]:
        """Amounts are strings, because JSON readers round long numbers."""
        return {
            "policy": self.policy,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "reserve": self.reserve,
            "limit": [str(amount) for amount in self.limit],
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Budget":
        limit = Cost(*map(int, record["limit"]))
        return cls(record["policy"], record["epsilon"], record["delta"], record["reserve"], limit)

    def raised(
        self, epsilon: float | None = None, delta: float | None = None, rho: float | None = None
    ) -> "Budget":
        if epsilon is None and rho is None:
            if delta is None:
                raise InvalidRequest("Give the new epsilon, delta or rho to raise the budget to.")
            epsilon = self.epsilon
        delta = self.delta if delta is None else delta
        higher = Budget.create(self.policy, epsilon, delta, rho, self.reserve)
        if not self.limit.fits_within(higher.limit):
            raise InvalidRequest(
                f"A budget can only go up, and this would lower a limit of the present one "
                f"(epsilon={self.epsilon:g}, delta={self.delta:g}). Nothing was changed."
            )
        return higher

    @property
    def rules(self) -> Policy:
        return policy_named(self.policy)

    @property
    def rho(self) -> float | None:
        return self.limit.loss / SCALE if self.rules.takes_rho else None

    @property
    def default_noise(self) -> NoiseKind:
        return "gaussian" if self.delta else "laplace"

    @functools.cached_property
    def conversion_delta(self) -> Fraction:
        """The part of δ outside the reserve."""
        return as_typed(self.delta) - value_of(self.limit.delta)

    def portion(self, share: float) -> Cost:
        """That share of both limits, rounded down."""
        limits.check_share(share)
        exact = as_allowance(share)
        return Cost(*(amount * exact.numerator // exact.denominator for amount in self.limit))

    def delta_in_proportion(self, loss: int) -> int:
        """As large a share of the reserve as `loss` is of its limit, and at most all of it."""
        return self.limit.delta * min(loss, self.limit.loss) // self.limit.loss

    def share_of(self, cost: Cost) -> float:
        """The least share whose `portion` covers a cost. For what remains, see `share_left`."""
        of_loss = cost.loss / self.limit.loss
        return max(of_loss, cost.delta / self.limit.delta) if self.limit.delta else of_loss

    def share_left(self, left: Cost) -> float:
        """The largest share that one more request, with the default noise, could have."""
        share = self._usable_loss(left) / self.limit.loss
        return share if share >= limits.LEAST_SHARE else 0.0

    def epsilon_spent(self, spent: Cost) -> float:
        """A reading of the ledger, at the budget's δ. The guarantee is the limit."""
        if spent.loss == 0:
            return 0.0
        if spent.loss == self.limit.loss:
            return self.epsilon
        epsilon = self.rules.epsilon_of(spent.loss, self.conversion_delta)
        return min(epsilon, self.epsilon) if spent.loss < self.limit.loss else epsilon

    def largest_epsilon(self, left: Cost, kind: NoiseKind | None = None) -> float:
        """The largest ε that one more request could have, at its default δ; or 0 if none."""
        loss = self._usable_loss(left)
        if kind == "laplace":
            epsilon = typed_below(amount_below(self.rules.laplace_epsilon(left.loss)))
        elif loss >= self.limit.loss:
            epsilon = self.epsilon
        elif self.rules.adds_epsilons:
            epsilon = typed_below(loss)
        else:
            epsilon = self.epsilon_spent(Cost(loss, 0)) * (1 - 1e-10)
        return min(epsilon, limits.MOST_EPSILON) if epsilon >= limits.LEAST_EPSILON else 0.0

    def group_guarantee(self, size: int) -> tuple[float, float]:
        """(ε, δ) for `size` units together: the promise, applied once for each of them."""
        limits.check_range("the size of a group", size, 1, 1e9)
        epsilon = size * self.epsilon
        # δ·(1 + e^ε + … + e^((size−1)·ε)). Past e^100 every δ but zero has reached one.
        growth = math.exp(min(epsilon - self.epsilon, 100))
        terms = math.expm1(-epsilon) / math.expm1(-self.epsilon)
        return epsilon, min(self.delta * growth * terms, 1.0)

    def true_positive_rate(self, false_positive_rate: float) -> float:
        """How often the best attacker detects a unit, once the whole budget is spent."""
        limits.check_range("the false-positive rate", false_positive_rate, 0, 1)
        reserved = self.limit.delta / SCALE
        rate = min(false_positive_rate / (1 - reserved), 1.0)
        power = reserved + (1 - reserved) * self.rules.true_positive_rate(self.limit.loss, rate)
        return min(power, self.delta + math.exp(min(self.epsilon, 700)) * false_positive_rate)

    def _usable_loss(self, left: Cost) -> int:
        if self.rules.adds_epsilons and self.limit.delta:  # the default noise needs δ as well
            return min(left.loss, left.delta * self.limit.loss // self.limit.delta)
        return left.loss


def _checked_reserve(rules: Policy, reserve: float | None, *, given_as_rho: bool) -> float:
    if rules.adds_epsilons:
        if reserve not in (None, 1):
            raise InvalidRequest("Under this policy all of delta is the reserve. Leave it out.")
        return 1.0
    if reserve is None:
        # Whoever states ρ promises ρ-zCDP outright, with no exception of probability δ.
        return 0.0 if given_as_rho else DEFAULT_RESERVE
    if reserve != 0:
        limits.check_range("reserve, unless it is 0,", reserve, 1e-6, 0.99)
    return reserve
