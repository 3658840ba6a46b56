import math

import pytest
from dp_accounting.pld import privacy_loss_distribution as pld

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import TrainingRun
from accountant_server.kernel.accounting.pricing import quote_external
from accountant_server.planning.queries import calibrate, plan_queries
from accountant_server.planning.training import plan_training
from tests.privacy.support import NOT_POSITIVE, approvals, budget_of, quote_one


@pytest.fixture(scope="module")
def hundred_queries():
    return plan_queries(1.0, 1e-6, 100, sigma=100)


def test_the_planned_noise_is_what_the_service_gives_and_approves(hundred_queries):
    enforced = [row for row in hundred_queries.noise if row.policy]
    assert len(enforced) == 6
    for row in enforced:
        budget = budget_of(row.policy)
        assert row.scale == pytest.approx(quote_one(budget, row.mechanism, share=0.01).scale)
        cost = quote_one(budget, row.mechanism, scale=row.scale, delta=1e-8).cost
        assert all(approvals(budget, [cost] * 100))


def test_no_method_promises_more_than_is_true(hundred_queries):
    for row in hundred_queries.noise:
        make = (
            pld.from_gaussian_mechanism
            if row.mechanism == "gaussian"
            else pld.from_laplace_mechanism
        )
        assert make(row.scale).self_compose(100).get_epsilon_for_delta(1e-6) <= 1


def test_how_many_queries_each_method_approves(hundred_queries):
    approved = {row.method: row.approved for row in hundred_queries.capacity}
    rho = (math.sqrt(math.log(1e6) + 1) - math.sqrt(math.log(1e6))) ** 2
    basic = budget_of("basic")
    assert (approved["GDP"], approved["zCDP"]) == (554, 482)
    assert approved["moments accountant"] == int(rho * 2 * 100**2)
    assert (
        approved["basic composition"] == basic.limit.loss // quote_one(basic, scale=100).cost.loss
    )


@pytest.mark.parametrize(
    ("delta", "queries", "dimensions", "choice"),
    [
        (1e-6, 5, 1, ("basic", "laplace")),
        (1e-6, 100, 1, ("gdp", "gaussian")),
        (1e-6, 5, 100, ("gdp", "gaussian")),
        (0.0, 100, 1, ("basic", "laplace")),
    ],
)
def test_the_recommendation(delta, queries, dimensions, choice):
    plan = plan_queries(1.0, delta, queries, dimensions)
    assert (plan.recommendation.policy, plan.recommendation.mechanism) == choice
    assert [row.approved for row in plan.capacity if row.policy == choice[0]] == [queries]
    assert [row.better for row in plan.mechanisms if row.dimensions == dimensions] == [choice[1]]


def test_gaussian_noise_grows_with_the_root_of_the_dimensions(hundred_queries):
    scalar, _, hundred, _ = hundred_queries.mechanisms
    assert hundred.gaussian == pytest.approx(10 * scalar.gaussian)
    assert hundred.laplace == pytest.approx(100 * scalar.laplace)


@pytest.mark.extended
@pytest.mark.parametrize("budget", [(1e-6, 1e-30), (1e-6, 0.1), (1e6, 1e-30), (1e6, 0.1)])
@pytest.mark.parametrize("queries", [1, 10**9])
def test_plans_at_the_edges_of_the_ranges(budget, queries):
    plan = plan_queries(*budget, queries)
    assert max(row.approved for row in plan.capacity) >= queries


def test_textbook_calibration():
    assert calibrate(0.9, 1e-5).textbook_sigma == pytest.approx(5.38311695845, rel=1e-10)
    beyond = calibrate(10, 1e-5)
    assert beyond.textbook_true_delta == pytest.approx(2.26537436479e-05, rel=1e-10)
    assert beyond.exact_sigma > beyond.textbook_sigma
    assert not beyond.textbook_is_proved


@pytest.mark.parametrize(
    ("steps", "moments", "distribution"), [(10_000, 1.2586, 0.947), (40_000, 2.5759, 2.0334)]
)
def test_abadis_runs(steps, moments, distribution):
    plan = plan_training(3.0, 1e-5, 0.01, steps, 4.0)
    epsilons = [row.epsilon for row in plan.rows]
    assert epsilons == sorted(epsilons, reverse=True)
    assert (plan.rows[2].method, epsilons[2]) == (
        "moments accountant",
        pytest.approx(moments, 1e-4),
    )
    assert epsilons[-2:] == [pytest.approx(distribution, 0.01), pytest.approx(distribution, 5e-4)]
    assert plan.recommendation.policy == "gdp"


def test_a_short_run_with_little_noise_is_better_under_basic():
    assert plan_training(10.0, 1e-5, 0.002, 500, 0.8).recommendation.policy == "basic"


def test_without_a_multiplier_the_plan_finds_the_least():
    run = TrainingRun(0.02, plan_training(1.0, 1e-6, 0.02, 200).noise_multiplier, 200)
    assert 0.98 < budget_of().share_of(quote_external(budget_of(), run).cost) <= 1


@pytest.mark.parametrize("bad", NOT_POSITIVE)
@pytest.mark.parametrize("name", ["epsilon", "queries", "dimensions", "sensitivity", "sigma"])
def test_bad_workloads_are_refused(name, bad):
    with pytest.raises(InvalidRequest, match=name):
        plan_queries(**{"epsilon": 1.0, "delta": 0.0, "queries": 3, name: bad})
