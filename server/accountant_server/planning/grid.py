"""A plan repeated over nearby budgets and workloads, so that a page can move between them."""

from dataclasses import dataclass
from itertools import product

from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import NOISE_KINDS, NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Part, quote
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.planning.methods import METHODS, Recommendation
from accountant_server.planning.queries import (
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
    """For one number of queries. Each mechanism's noise is under the policy that suits it best."""

    noise: dict[NoiseKind, NoiseRow]
    recommendation: Recommendation


@dataclass(frozen=True)
class GridBudget:
    choices: list[Choice]  # along `Grid.queries`
    # Along `Grid.methods`: how many queries with the plan's standard deviation each approves.
    approved: dict[NoiseKind, list[int]]


@dataclass(frozen=True)
class Grid:
    epsilons: list[float]
    deltas: list[float]
    queries: list[int]
    methods: list[str]
    budgets: list[list[GridBudget]]  # by δ, then by ε


def grid_around(plan: QueryPlan, sensitivity: float) -> Grid:
    """Each axis includes the plan's own value. `sensitivity` is that of the choices' queries."""
    epsilons = sorted({*_EPSILONS, plan.epsilon})
    deltas = sorted({*_DELTAS, plan.delta})
    queries = sorted({*_QUERIES, plan.queries})
    budgets = [
        [
            GridBudget(_choices(epsilon, delta, queries, plan.dimensions, sensitivity), approved)
            for epsilon, approved in zip(epsilons, _approved(plan, epsilons, delta), strict=True)
        ]
        for delta in deltas
    ]
    return Grid(epsilons, deltas, queries, [method.name for method in METHODS], budgets)


def _choices(
    epsilon: float, delta: float, counts: list[int], dimensions: int, sensitivity: float
) -> list[Choice]:
    """The service's own quotes for an equal share, which need no search."""
    methods, kinds = possible_at(delta)
    budgets = {m: Budget.create(m.policy, epsilon, delta) for m in methods if m.policy}

    def noise(budget: Budget, kind: NoiseKind, count: int) -> Noise:
        part = Part(norm(kind, dimensions, sensitivity))
        return Noise(kind, quote(budget, kind, Ask(share=1 / count), (part,)).scales[0])

    def choice(count: int) -> Choice:
        rows = tuple(
            noise_row(method, noise(budgets[method], kind, count))
            for kind, method in product(kinds, budgets)
        )
        return Choice({kind: quietest(rows, (kind,)) for kind in kinds}, recommend(rows, kinds))

    return [choice(count) for count in counts]


def _approved(
    plan: QueryPlan, epsilons: list[float], delta: float
) -> list[dict[NoiseKind, list[int]]]:
    methods, kinds = possible_at(delta)
    approved = [{kind: [0] * len(METHODS) for kind in NOISE_KINDS} for _ in epsilons]
    for kind, method in product(kinds, methods):
        scale = plan.capacity_noise.standard_deviation / Noise(kind, 1.0).standard_deviation
        multiplier = scale / norm(kind, plan.dimensions, plan.sensitivity)
        counts = count_approved(method, kind, multiplier, epsilons, delta)
        for of_budget, count in zip(approved, counts, strict=True):
            of_budget[kind][METHODS.index(method)] = count
    return approved
