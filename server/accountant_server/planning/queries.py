"""Planning a budget for a number of like queries.

A query returns `dimensions` numbers, and one unit moves each by at most `sensitivity`.
"""

import math
from dataclasses import dataclass

from flint import arb
from scipy.optimize import brentq

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import gaussian_curve, limits
from accountant_server.kernel.accounting.amounts import as_typed
from accountant_server.kernel.accounting.mechanisms import NOISE_KINDS, NoiseKind
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.planning.figures import figure
from accountant_server.planning.methods import BASIC, METHODS, Method, Recommendation

MOST_QUERIES = 10**9
# A hair more noise, so that it is approved for all the queries despite rounding.
SLACK = 1 + 2e-12
_MOST_EXTRAPOLATIONS = 8
_COMPARED_DIMENSIONS = (1, 10, 100, 1000)


@dataclass(frozen=True)
class NoiseRow:
    """The noise on each number, if the queries share the whole budget equally."""

    method: str
    policy: str | None  # None where the service does not enforce the method
    mechanism: NoiseKind
    scale: float  # σ, or the Laplace scale
    standard_deviation: float
    half_width: float  # at 95%


@dataclass(frozen=True)
class CapacityRow:
    """What a method makes of queries with the plan's `capacity_noise`."""

    method: str
    policy: str | None
    approved: int  # how many fit in the budget, counted up to MOST_QUERIES
    epsilon: float  # what the planned number of them amounts to


@dataclass(frozen=True)
class Calibration:
    """Gaussian noise for one query that takes the whole (ε, δ)."""

    exact_sigma: float
    textbook_sigma: float  # Δ·√(2 ln(1.25/δ)) / ε
    textbook_is_proved: bool  # only for ε < 1
    textbook_true_delta: float  # above the budget's δ where the formula gives too little noise


@dataclass(frozen=True)
class MechanismRow:
    """Each mechanism's standard deviation under the policy that suits it best."""

    dimensions: int
    gaussian: float | None  # None at δ = 0
    laplace: float
    better: NoiseKind


@dataclass(frozen=True)
class QueryPlan:
    epsilon: float
    delta: float
    queries: int
    dimensions: int
    sensitivity: float
    sigma: float | None  # as it was given
    noise: tuple[NoiseRow, ...]
    capacity_noise: Noise
    capacity: tuple[CapacityRow, ...]
    calibration: Calibration | None  # None at δ = 0
    mechanisms: tuple[MechanismRow, ...]
    recommendation: Recommendation


def plan_queries(
    epsilon: float,
    delta: float,
    queries: int,
    dimensions: int = 1,
    sensitivity: float = 1.0,
    sigma: float | None = None,
) -> QueryPlan:
    """`sigma` is the Gaussian noise whose queries are counted; by default, the best noise."""
    limits.check_epsilon(epsilon)
    limits.check_delta(delta)
    limits.check_range("queries", queries, 1, MOST_QUERIES)
    limits.check_range("dimensions", dimensions, 1, 1e9)
    limits.check_size("sensitivity", sensitivity)
    methods, kinds = possible_at(delta)
    multipliers = {
        (method, kind): _least_multiplier(method, kind, queries, epsilon, delta)
        for kind in kinds
        for method in methods
    }

    def rows_for(length: int) -> tuple[NoiseRow, ...]:
        return tuple(
            noise_row(method, Noise(kind, multiplier * norm(kind, length, sensitivity)))
            for (method, kind), multiplier in multipliers.items()
        )

    rows = rows_for(dimensions)
    best = quietest(rows, kinds)
    counted = Noise(best.mechanism, best.scale) if sigma is None else Noise("gaussian", sigma)
    if counted.kind not in kinds:
        raise InvalidRequest("Gaussian noise needs some delta. Give one, or leave sigma out.")
    multiplier = counted.scale / norm(counted.kind, dimensions, sensitivity)
    limits.check_range("sigma, as a multiple of the sensitivity,", multiplier, 1e-7, 1e30)
    return QueryPlan(
        epsilon,
        delta,
        queries,
        dimensions,
        sensitivity,
        sigma,
        noise=rows,
        capacity_noise=counted,
        capacity=tuple(
            _capacity(method, counted.kind, multiplier, queries, epsilon, delta)
            for method in methods
        ),
        calibration=calibrate(epsilon, delta, norm("gaussian", dimensions, sensitivity))
        if delta
        else None,
        mechanisms=tuple(
            _compare_mechanisms(length, rows_for(length), kinds)
            for length in sorted({*_COMPARED_DIMENSIONS, dimensions})
        ),
        recommendation=recommend(rows, kinds),
    )


def possible_at(delta: float) -> tuple[tuple[Method, ...], tuple[NoiseKind, ...]]:
    return (METHODS, NOISE_KINDS) if delta else ((BASIC,), ("laplace",))


def calibrate(epsilon: float, delta: float, sensitivity: float = 1.0) -> Calibration:
    limits.check_epsilon(epsilon)
    limits.check_range("delta", delta, limits.LEAST_DELTA, limits.MOST_DELTA)
    textbook = math.sqrt(2 * math.log(1.25 / delta)) / epsilon
    return Calibration(
        exact_sigma=sensitivity / gaussian_curve.mu_below(epsilon, as_typed(delta)),
        textbook_sigma=sensitivity * textbook,
        textbook_is_proved=epsilon < 1,
        textbook_true_delta=float(gaussian_curve.delta_at(1 / arb(textbook), arb(epsilon))),
    )


def norm(kind: NoiseKind, dimensions: int, sensitivity: float) -> float:
    """A whole query's sensitivity: L2 for Gaussian noise and L1 for Laplace."""
    return sensitivity * (math.sqrt(dimensions) if kind == "gaussian" else dimensions)


def _least_multiplier(
    method: Method, kind: NoiseKind, queries: int, epsilon: float, delta: float
) -> float:
    def excess(log_multiplier: float) -> float:
        spent = method.epsilon_of(kind, math.exp(log_multiplier), queries, delta)
        return math.log((spent + epsilon) / (2 * epsilon))  # finite where the spend reads 0

    return math.exp(brentq(excess, math.log(1e-7), math.log(1e18), xtol=1e-13)) * SLACK


def noise_row(method: Method, noise: Noise) -> NoiseRow:
    return NoiseRow(
        method.name,
        method.policy,
        noise.kind,
        noise.scale,
        noise.standard_deviation,
        noise.half_width(),
    )


def _capacity(
    method: Method, kind: NoiseKind, multiplier: float, queries: int, epsilon: float, delta: float
) -> CapacityRow:
    approved = count_approved(method, kind, multiplier, epsilon, delta, near=queries)
    spent = method.epsilon_of(kind, multiplier, queries, delta)
    return CapacityRow(method.name, method.policy, approved, spent)


def count_approved(
    method: Method, kind: NoiseKind, multiplier: float, epsilon: float, delta: float, near: int
) -> int:
    """How many queries fit in a budget, searched from `near`.

    ε grows almost as a power of the count, so extrapolating finds it in about four steps where
    bisection takes thirty. The planner's page asks some 3,000 times.
    """
    fits, too_many = 0, MOST_QUERIES + 1
    count, power = near, 0.5
    tried: list[tuple[int, float]] = []
    while too_many - fits > 1:
        count = min(max(count, fits + 1), too_many - 1)
        spent = method.epsilon_of(kind, multiplier, count, delta)
        fits, too_many = (count, too_many) if spent <= epsilon else (fits, count)
        if len(tried) >= _MOST_EXTRAPOLATIONS or not 0 < spent < math.inf:
            count = (fits + too_many) // 2
            continue
        if tried:
            last_count, last_spent = tried[-1]
            power = max(math.log(spent / last_spent) / math.log(count / last_count), 0.25)
        tried.append((count, spent))
        count = int(min(count * (epsilon / spent) ** (1 / power), MOST_QUERIES))
    return fits


def quietest(rows: tuple[NoiseRow, ...], kinds: tuple[NoiseKind, ...]) -> NoiseRow:
    enforced = (row for row in rows if row.policy and row.mechanism in kinds)
    return min(enforced, key=lambda row: row.standard_deviation)


def _compare_mechanisms(
    dimensions: int, rows: tuple[NoiseRow, ...], kinds: tuple[NoiseKind, ...]
) -> MechanismRow:
    best = {kind: quietest(rows, (kind,)).standard_deviation for kind in kinds}
    better = quietest(rows, kinds).mechanism
    return MechanismRow(dimensions, best.get("gaussian"), best["laplace"], better)


def recommend(rows: tuple[NoiseRow, ...], kinds: tuple[NoiseKind, ...]) -> Recommendation:
    best = quietest(rows, kinds)
    if "gaussian" not in kinds:
        reason = "With delta = 0, only Laplace noise under basic composition is possible."
        return Recommendation("basic", "laplace", reason)
    other: NoiseKind = "laplace" if best.mechanism == "gaussian" else "gaussian"
    if best.mechanism == "laplace":
        why = "With this few values for the budget, adding up epsilons loses little"
    elif best.policy == "basic":
        why = "So few queries gain nothing from composition, and basic keeps none of delta aside"
    else:
        why = "Gaussian noise grows only with the square root of the number of values released"
    return Recommendation(
        str(best.policy),
        best.mechanism,
        f"{why}: the standard deviation is {figure(best.standard_deviation)}, against "
        f"{figure(quietest(rows, (other,)).standard_deviation)} for the best "
        f"{other.title()} noise.",
    )
