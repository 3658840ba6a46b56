import bisect
import random

import pytest

from accountant_server.planning import grid
from accountant_server.planning.methods import METHODS
from accountant_server.planning.queries import MOST_QUERIES, count_approved, plan_queries


@pytest.mark.parametrize(
    "workload",
    [{"sensitivity": 5000}, {"dimensions": 20, "sensitivity": 1e-3}, {"sigma": 100}],
)
def test_each_position_of_the_sliders_has_the_figures_of_the_command(monkeypatch, workload):
    for axis, values in {"_EPSILONS": [], "_DELTAS": [0.0], "_QUERIES": [1, 1000]}.items():
        monkeypatch.setattr(grid, axis, values)
    found = grid.grid_around(plan_queries(0.5, 1e-6, 5, **workload))
    for delta, [choices] in zip(found.deltas, found.choices, strict=True):
        for queries, choice in zip(found.queries, choices, strict=True):
            plan = plan_queries(
                0.5, delta, queries, **workload | ({} if delta else {"sigma": None})
            )
            counts = [row.approved for row in plan.capacity]
            assert choice.approved[: len(counts)] == counts
            assert choice.recommendation == plan.recommendation
            assert choice.counted_deviation == pytest.approx(plan.capacity_noise.standard_deviation)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_the_search_for_a_count_agrees_with_bisection(method):
    chance = random.Random(3)
    for kind in ("gaussian", "laplace") * 5:
        multiplier, near = 10 ** chance.uniform(-1, 7), int(10 ** chance.uniform(0, 9))
        expected = bisect.bisect_right(
            range(1, MOST_QUERIES + 1),
            1,
            key=lambda count: method.epsilon_of(kind, multiplier, count, 1e-6),
        )
        assert count_approved(method, kind, multiplier, 1, 1e-6, near) == expected
