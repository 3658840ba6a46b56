import json
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import SCALE
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import (
    EpsilonDelta,
    Gaussian,
    Laplace,
    PureEpsilon,
    TrainingRun,
    Zcdp,
    from_record,
    to_record,
)
from accountant_server.kernel.accounting.pricing import (
    Ask,
    quote,
    quote_external,
    reprice,
)
from accountant_server.kernel.purse import strength_of
from tests.privacy.support import (
    NOT_POSITIVE,
    POLICIES,
    approvals,
    budget_of,
    quote_one,
    true_gaussian_delta,
)

KINDS = ("gaussian", "laplace")


def powers_of_ten(least, most):
    return st.floats(least, most).map(lambda exponent: float(f"{10**exponent:.6g}"))


def check_against_journal(budget, offer):
    stored = from_record(json.loads(json.dumps(to_record(offer.mechanism))))
    assert stored == offer.mechanism
    audited = reprice(budget, stored)
    assert audited.loss > 0
    assert audited.fits_within(offer.cost)
    assert all(10**9 * (paid - due) <= paid for paid, due in zip(offer.cost, audited, strict=True))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("total", "spends"), [(1, [0.1, 0.9]), (0.3, [0.1] * 3), (1, [1 / 3] * 3)])
def test_epsilons_that_add_up_to_the_limit_fit(kind, total, spends):
    budget = budget_of("basic", epsilon=total)
    costs = [quote_one(budget, kind, epsilon=epsilon).cost for epsilon in [*spends, 0.001]]
    assert approvals(budget, costs) == [True] * len(spends) + [False]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("count", [3, 10, 11])
@pytest.mark.parametrize("selects_keys", [False, True])
def test_equal_shares_fit_exactly(policy, count, selects_keys):
    budget = budget_of(policy)
    each = quote_one(budget, share=1 / count, selects_keys=selects_keys).cost
    costs = [each] * count + [quote_one(budget, epsilon=0.001).cost]
    assert approvals(budget, costs) == [True] * count + [False]
    assert not selects_keys or each == budget.portion(1 / count)


@pytest.mark.parametrize("bad", NOT_POSITIVE)
@pytest.mark.parametrize(
    "attempt",
    [
        lambda bad: Ask(epsilon=bad),
        lambda bad: Ask(share=bad),
        lambda bad: Ask(scale=bad),
        lambda bad: Ask(multiplier=bad),
        lambda bad: quote_one(budget_of(), epsilon=0.1, delta=bad),
        lambda bad: quote(budget_of(), "gaussian", Ask(share=1), bad),
        lambda bad: Gaussian(bad, 1),
        lambda bad: Gaussian(1, bad),
        lambda bad: Laplace(1, bad),
        PureEpsilon,
        lambda bad: EpsilonDelta(bad, 1e-9),
        Zcdp,
        lambda bad: TrainingRun(bad, 1, 1),
        lambda bad: TrainingRun(0.1, bad, 1),
        lambda bad: TrainingRun(0.1, 1, bad),
    ],
)
def test_bad_amounts_are_refused(attempt, bad):
    with pytest.raises(InvalidRequest, match="must be"):
        attempt(bad)


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (Ask, "exactly one way"),
        (lambda: Ask(epsilon=1, share=0.5), "exactly one way"),
        (lambda: Ask(share=1.5), "1e-12 to 1,"),
        (lambda: quote_one(budget_of(), "cauchy", share=0.1), "laplace"),
        (lambda: quote_one(budget_of("basic", delta=0), share=0.1), "laplace"),
        (lambda: quote_one(budget_of(reserve=0), share=0.1, selects_keys=True), "no reserve"),
        (lambda: quote_external(budget_of("basic", delta=0), Gaussian(1, 9)), "delta = 0"),
        (lambda: quote_external(budget_of("basic", delta=0), EpsilonDelta(1, 1e-9)), "delta = 0"),
        (lambda: quote_external(budget_of("basic"), Gaussian(1, 9), 0.0), "delta = 0"),
        (lambda: quote_external(budget_of(), Zcdp(0.001)), "cannot price a zCDP"),
        (lambda: from_record({"kind": "gaussian", "sigma": 1}), "not the record"),
    ],
)
def test_refusals_give_the_reason(attempt, reason):
    with pytest.raises(InvalidRequest, match=reason):
        attempt()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("mechanism", [Gaussian, Laplace])
def test_extreme_noise_is_unaffordable_or_cheap_but_never_free(policy, mechanism):
    budget = Budget.create(policy, 1e6, 1e-30)
    assert 1 < budget.share_of(quote_external(budget, mechanism(9e99, 2e-100)).cost) < 1e30
    assert 0 < budget.share_of(quote_external(budget, mechanism(2e-100, 9e99)).cost) <= 1e-12


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    budget=st.builds(
        Budget.create, st.sampled_from(POLICIES), powers_of_ten(-6, 6), powers_of_ten(-30, -1)
    ),
    kind=st.sampled_from(KINDS),
    ask=st.one_of(
        st.builds(Ask, **{name: amounts}, delta=st.none() | powers_of_ten(-30, -1))
        for name, amounts in {
            "epsilon": powers_of_ten(-6, 6),
            "share": powers_of_ten(-12, 0),
            "multiplier": powers_of_ten(-5, 20),
        }.items()
    ),
    sensitivity=powers_of_ten(-20, 20),
    part=st.fractions(Fraction(1, 1000), Fraction(999, 1000)),
    selects_keys=st.booleans(),
)
def test_any_quote_covers_its_noise_and_a_part_of_it_costs_no_more(
    budget, kind, ask, sensitivity, part, selects_keys
):
    offer = quote(budget, kind, ask, sensitivity, selects_keys)
    check_against_journal(budget, offer)
    assert (offer.selection_delta > 0) == selects_keys
    if ask.share:
        assert offer.cost.fits_within(budget.portion(ask.share))
    if ask.delta:
        assert offer.cost.delta / SCALE <= ask.delta

    needed = strength_of(offer.mechanism) * part
    less = quote(budget, kind, ask, sensitivity, selects_keys, needed, offer.selection_delta)
    check_against_journal(budget, less)
    assert needed <= strength_of(less.mechanism) <= needed * (1 + Fraction(1, 10**12))
    assert less.selection_delta == offer.selection_delta
    assert ask.multiplier or less.cost.fits_within(offer.cost)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("delta", [None, 1e-9, 0.01])
def test_epsilon_and_delta_bound_the_whole_request_with_its_key_selection(policy, delta):
    offer = quote(budget_of(policy), "gaussian", Ask(epsilon=0.3, delta=delta), 50.0, True)
    sigma = offer.scale / 50
    total = true_gaussian_delta(sigma, 0.3) + offer.selection_delta
    assert total <= min(delta or 1, 1e-6) * (1 + 1e-12)


@pytest.mark.parametrize("first", POLICIES)
@pytest.mark.parametrize("second", POLICIES)
@pytest.mark.parametrize("kind", KINDS)
def test_one_release_can_be_priced_on_a_second_dataset(first, second, kind):
    offer = quote_one(budget_of(first), kind, share=0.1)
    other = quote_external(budget_of(second), offer.mechanism)
    check_against_journal(budget_of(second), other)
    assert other.cost == quote_one(budget_of(second), kind, scale=offer.scale).cost
    assert first != second or other.cost.fits_within(offer.cost)


def test_external_mechanisms_cost_what_the_theorems_say():
    zcdp, basic = budget_of("zcdp"), budget_of("basic")
    assert quote_external(zcdp, Zcdp(0.01)).cost == (SCALE // 100, 0)
    assert quote_external(zcdp, EpsilonDelta(0.1, 1e-8)).cost == (SCALE // 200, SCALE // 10**8)
    assert quote_external(basic, EpsilonDelta(0.1, 1e-8)).cost == (SCALE // 10, SCALE // 10**8)
    census = quote_external(basic, Zcdp(2.56), delta=1e-10).cost
    assert (census.loss / SCALE, census.delta / SCALE) == (pytest.approx(17.1583087121), 1e-10)
