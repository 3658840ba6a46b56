import json
import math
import pickle

import numpy as np
import pytest
from scipy.stats import norm

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE, SCALE, Cost
from accountant_server.kernel.accounting.budget import Budget
from tests.privacy.support import NOT_POSITIVE, POLICIES, budget_of, quote_one

EDGES = [(epsilon, delta) for epsilon in (1e-6, 1.0, 710.0, 1e6) for delta in (1e-30, 1e-6, 0.1)]


def test_cost_arithmetic():
    assert Cost(5, 1).plus(Cost(1, 2)) == Cost(6, 3)
    assert Cost(5, 1).minus(Cost(1, 2)) == Cost(4, 0)
    assert not Cost(1, 3).fits_within(Cost(5, 2))


@pytest.mark.parametrize("bad", [*NOT_POSITIVE, 1e7])
@pytest.mark.parametrize("name", ["epsilon", "delta", "rho"])
def test_bad_amounts_are_refused_by_name(name, bad):
    with pytest.raises(InvalidRequest, match=name):
        budget_of("zcdp", **({"epsilon": None} if name == "rho" else {}) | {name: bad})


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"policy": "renyi"}, "basic, gdp, zcdp"),
        ({"epsilon": None}, "either epsilon"),
        ({"policy": "zcdp", "rho": 1.0}, "not both"),
        ({"epsilon": None, "rho": 1.0}, "zcdp"),
        ({"reserve": 1.0}, "reserve"),
        ({"policy": "basic", "reserve": 0.5}, "all of delta"),
    ],
)
def test_contradictory_budgets_are_refused(arguments, reason):
    with pytest.raises(InvalidRequest, match=reason):
        budget_of(**arguments)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_budget_survives_storage_with_its_stored_limit(policy):
    budget = budget_of(policy)
    record = json.loads(json.dumps(budget.to_record()))
    assert Budget.from_record(record) == budget == pickle.loads(pickle.dumps(budget))
    assert Budget.from_record(record | {"limit": ["7", "3"]}).limit == Cost(7, 3)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_raise_lowers_neither_limit(policy):
    budget = budget_of(policy)
    assert budget.raised(epsilon=2) == budget_of(policy, epsilon=2)
    assert budget.raised(delta=1e-5) == budget_of(policy, delta=1e-5)
    for change in ({"epsilon": 0.9}, {"epsilon": 5, "delta": 1e-7}, {}):
        with pytest.raises(InvalidRequest):
            budget.raised(**change)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("epsilon", "delta"), EDGES)
def test_the_largest_epsilon_is_approved_and_a_little_more_is_not(policy, epsilon, delta):
    budget = Budget.create(policy, epsilon, delta)
    assert budget.largest_epsilon(budget.limit) == epsilon == budget.epsilon_spent(budget.limit)
    assert budget.largest_epsilon(FREE) == 0 == budget.epsilon_spent(FREE)
    for share in (1, 0.999, 1 / 3, 1e-3):
        left = budget.portion(share)
        for kind in ("gaussian", "laplace"):
            largest = budget.largest_epsilon(left, kind)
            if largest:
                assert quote_one(budget, kind, epsilon=largest).cost.fits_within(left)
            more = max(largest * (1 + 1e-8), 1.0001e-6)
            if more < 1e6:
                assert not quote_one(budget, kind, epsilon=more).cost.fits_within(left)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_request_reads_back_as_its_own_epsilon(policy):
    budget = budget_of(policy)
    assert budget.epsilon_spent(quote_one(budget, epsilon=0.1).cost) == pytest.approx(0.1, 1e-12)


def test_the_scarcer_limit_governs_shares():
    basic, gdp = budget_of("basic"), budget_of()
    cost = quote_one(basic, epsilon=0.1, delta=5e-7).cost
    left = basic.limit.minus(cost)
    assert (basic.share_of(cost), basic.share_left(left)) == (0.5, 0.5)
    assert (basic.largest_epsilon(left), basic.largest_epsilon(left, "laplace")) == (0.5, 0.9)
    assert gdp.share_left(Cost(gdp.limit.loss, 0)) == 1  # Gaussian noise needs no reserve


def test_group_guarantee():
    assert budget_of().group_guarantee(1) == (1, 1e-6)
    assert budget_of().group_guarantee(3) == pytest.approx((3, 1e-6 * (1 + math.e + math.e**2)))
    assert budget_of().group_guarantee(10**6) == (1e6, 1)
    assert budget_of("basic", delta=0).group_guarantee(10**6) == (1e6, 0)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("epsilon", "delta"), EDGES)
def test_the_best_attacker_lies_between_a_real_one_and_the_promise(policy, epsilon, delta):
    budget = Budget.create(policy, epsilon, delta)
    rates = np.array([0, 1e-6, 0.01, 0.3, 0.9, 1])
    powers = np.array([budget.true_positive_rate(rate) for rate in rates])
    real = norm.cdf(norm.ppf(rates) + 1 / quote_one(budget, share=1).scale)
    promised = np.minimum(math.exp(min(epsilon, 700)) * rates + delta, 1)
    assert np.all(real <= powers + 1e-12)
    assert np.all(powers <= promised * (1 + 1e-3))


def test_true_positive_rate_at_one_percent():
    assert budget_of("basic", delta=0).true_positive_rate(0.01) == pytest.approx(0.01 * math.e)
    mu = math.sqrt(budget_of().limit.loss / SCALE)
    assert budget_of().true_positive_rate(0.01) == pytest.approx(norm.cdf(mu - 2.326348), 1e-4)
