import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE, SCALE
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
    Part,
    combine,
    quote,
    quote_external,
    reprice,
)
from tests.privacy.support import (
    NOT_POSITIVE,
    POLICIES,
    approvals,
    budget_of,
    quote_one,
    true_gaussian_delta,
)

KINDS = ("gaussian", "laplace")
HALF = Fraction(1, 2)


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
        Part,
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
        (lambda: quote(budget_of(), "gaussian", Ask(share=1), (Part(1, HALF),)), "add up"),
        (lambda: quote(budget_of(), "gaussian", Ask(scale=1), (Part(1, HALF),) * 2), "One sigma"),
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
    shapes=st.lists(st.tuples(powers_of_ten(-20, 20), st.integers(1, 9)), min_size=1, max_size=3),
    selects_keys=st.booleans(),
)
def test_any_quote_covers_its_noise_and_is_free_the_second_time(
    budget, kind, ask, shapes, selects_keys
):
    total = sum(weight for _, weight in shapes)
    parts = tuple(Part(sensitivity, Fraction(weight, total)) for sensitivity, weight in shapes)
    offer = quote(budget, kind, ask, parts, selects_keys)
    check_against_journal(budget, offer)
    assert (offer.selection_delta > 0) == selects_keys
    assert offer.scales == tuple(noise.scale for noise in offer.noises)
    if ask.share:
        assert offer.cost.fits_within(budget.portion(ask.share))
    if ask.delta:
        assert offer.cost.delta / SCALE <= ask.delta

    held = tuple(Part(p.sensitivity, p.weight, s) for p, s in zip(parts, offer.scales, strict=True))
    again = quote(budget, kind, ask, held, selects_keys)
    assert (again.cost, again.mechanism, again.scales) == (FREE, None, offer.scales)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("delta", [None, 1e-9, 0.01])
def test_epsilon_and_delta_bound_the_whole_request_with_its_key_selection(policy, delta):
    parts = (Part(3.0, Fraction(1, 4)), Part(50.0, Fraction(3, 4)))
    offer = quote(budget_of(policy), "gaussian", Ask(epsilon=0.3, delta=delta), parts, True)
    sigma = 1 / np.hypot(3 / offer.scales[0], 50 / offer.scales[1])
    total = true_gaussian_delta(sigma, 0.3) + offer.selection_delta
    assert total <= min(delta or 1, 1e-6) * (1 + 1e-12)


def test_a_multiplier_divides_by_weight():
    parts = (Part(2.0, Fraction(1, 4)), Part(3.0, Fraction(3, 4)))
    gaussian, laplace = (quote(budget_of(), kind, Ask(multiplier=10), parts) for kind in KINDS)
    assert gaussian.scales == (40, pytest.approx(30 / 0.75**0.5))
    assert gaussian.cost.loss / SCALE == pytest.approx(0.01)
    assert laplace.scales == (80, 40)


@pytest.mark.parametrize("policy", ["gdp", "zcdp"])
@pytest.mark.parametrize("shares", [[0.1, 0.4], [0.01, 0.1, 0.2, 0.399999, 0.4]])
def test_refining_pays_only_the_difference(policy, shares):
    budget, spent, held, precision = budget_of(policy), FREE, None, 0
    for share in shares:
        offer = quote_one(budget, share=share, held=held)
        check_against_journal(budget, offer)
        assert offer.refines == (held is not None,)
        spent, held = spent.plus(offer.cost), offer.scales[0]
        precision += offer.noises[0].scale ** -2
    assert budget.share_of(spent) == pytest.approx(0.4, rel=1e-9)
    assert spent.plus(quote_one(budget, share=0.6).cost).fits_within(budget.limit)
    assert precision**-0.5 == pytest.approx(held, rel=1e-12)
    assert held == pytest.approx(quote_one(budget, share=0.4).scales[0], rel=1e-9)
    assert quote_one(budget, share=0.4, held=held).cost == FREE
    assert quote_one(budget, share=0.1, held=held).scales == (held,)


def test_combine_weights_by_inverse_variance():
    assert combine(np.array([10.0]), 2.0, np.array([20.0]), 1.0) == pytest.approx([18])


@pytest.mark.parametrize(
    ("policy", "kind", "selects_keys"),
    [("basic", "gaussian", False), ("gdp", "laplace", False), ("gdp", "gaussian", True)],
)
def test_what_cannot_be_refined_is_replaced_at_full_price(policy, kind, selects_keys):
    options = {"share": 0.4, "selects_keys": selects_keys}
    budget = budget_of(policy)
    assert quote_one(budget, kind, held=1e3, **options) == quote_one(budget, kind, **options)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", KINDS)
def test_only_missing_parts_are_paid_for_unless_keys_are_selected(policy, kind):
    budget, parts = budget_of(policy), (Part(1.0, HALF, held=1e-3), Part(1.0, HALF))
    offer = quote(budget, kind, Ask(share=0.4), parts)
    check_against_journal(budget, offer)
    assert (offer.noises[0], offer.scales[0]) == (None, 1e-3)
    assert 0.05 < budget.share_of(offer.cost) < 0.3
    with_keys = quote(budget, kind, Ask(share=0.4), parts, True)
    assert all(with_keys.noises)
    assert with_keys.cost == budget.portion(0.4)


@pytest.mark.parametrize("first", POLICIES)
@pytest.mark.parametrize("second", POLICIES)
@pytest.mark.parametrize("kind", KINDS)
def test_one_release_can_be_priced_on_a_second_dataset(first, second, kind):
    offer = quote_one(budget_of(first), kind, share=0.1)
    other = quote_external(budget_of(second), offer.mechanism)
    check_against_journal(budget_of(second), other)
    assert other.cost == quote_one(budget_of(second), kind, scale=offer.scales[0]).cost
    assert first != second or other.cost.fits_within(offer.cost)


def test_external_mechanisms_cost_what_the_theorems_say():
    zcdp, basic = budget_of("zcdp"), budget_of("basic")
    assert quote_external(zcdp, Zcdp(0.01)).cost == (SCALE // 100, 0)
    assert quote_external(zcdp, EpsilonDelta(0.1, 1e-8)).cost == (SCALE // 200, SCALE // 10**8)
    assert quote_external(basic, EpsilonDelta(0.1, 1e-8)).cost == (SCALE // 10, SCALE // 10**8)
    census = quote_external(basic, Zcdp(2.56), delta=1e-10).cost
    assert (census.loss / SCALE, census.delta / SCALE) == (pytest.approx(17.1583087121), 1e-10)
