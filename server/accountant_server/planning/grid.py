"""A plan repeated over nearby budgets and workloads, so that a page can move between them."""

from dataclasses import dataclass
from functools import cache
from itertools import product

from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, quote
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.planning.methods import METHODS, Recommendation
from accountant_server.planning.queries import (
    SLACK,
    NoiseRow,
    QueryPlan,
    count_approved,
    noise_row,
    norm,
    possible_at,
    quietest,
    recommend,
)

_EPSILONS = (0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0)
_DELTAS = (0.0, 1e-12, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4)
_QUERIES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000)


@dataclass(frozen=True)
class Choice:
    """What `accountant plan` prints for one budget and one number of queries."""

    noise: dict[NoiseKind, NoiseRow]  # each under the policy that suits it best
    recommendation: Recommendation
    counted_kind: NoiseKind
    counted_deviation: float
    approved: list[int]  # along `Grid.methods`: how many queries with the counted noise fit


@dataclass(frozen=True)
class Grid:
    epsilons: list[float]
    deltas: list[float]
    queries: list[int]
    methods: list[str]
    choices: list[list[list[Choice]]]  # by δ, then by ε, then by the number of queries


def grid_around(plan: QueryPlan) -> Grid:
    """Each axis includes the plan's own value."""
    epsilons = sorted({*_EPSILONS, plan.epsilon})
    deltas = sorted({*_DELTAS, plan.delta})
    queries = sorted({*_QUERIES, plan.queries})
    choices = [
        [_choices(plan, epsilon, delta, queries) for epsilon in epsilons] for delta in deltas
    ]
    return Grid(epsilons, deltas, queries, [method.name for method in METHODS], choices)


def _choices(plan: QueryPlan, epsilon: float, delta: float, counts: list[int]) -> list[Choice]:
    """The noise is the service's own quote for an equal share, which needs no search."""
    methods, kinds = possible_at(delta)
    budgets = {m: Budget.create(m.policy, epsilon, delta) for m in methods if m.policy}
    norms = {kind: norm(kind, plan.dimensions, plan.sensitivity) for kind in kinds}

    def quoted(budget: Budget, kind: NoiseKind, count: int) -> Noise:
        return Noise(kind, quote(budget, kind, Ask(share=1 / count)).scale * norms[kind] * SLACK)

    @cache
    def approved(noise: Noise, near: int) -> list[int]:
        multiplier = noise.scale / norms[noise.kind]
        return [
            count_approved(method, noise.kind, multiplier, epsilon, delta, near)
            if method in methods
            else 0
            for method in METHODS
        ]

    def choice(count: int) -> Choice:
        rows = tuple(
            noise_row(method, quoted(budgets[method], kind, count))
            for kind, method in product(kinds, budgets)
        )
        best = quietest(rows, kinds)
        counted, near = Noise(best.mechanism, best.scale), count
        if plan.sigma is not None and delta:
            counted, near = plan.capacity_noise, plan.queries
        return Choice(
            {kind: quietest(rows, (kind,)) for kind in kinds},
            recommend(rows, kinds),
            counted.kind,
            counted.standard_deviation,
            approved(counted, near),
        )

    return [choice(count) for count in counts]
