import mpmath

from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.pricing import Ask, quote

POLICIES = ("gdp", "zcdp", "basic")
NOT_POSITIVE = (float("nan"), float("inf"), -float("inf"), 0.0, -1.0)

exact = mpmath.mp.clone()
exact.dps = 120


def budget_of(policy="gdp", **changes):
    return Budget.create(policy, **{"epsilon": 1.0, "delta": 1e-6, **changes})


def quote_one(budget, kind="gaussian", *, selects_keys=False, **ask):
    return quote(budget, kind, Ask(**ask), 1.0, selects_keys)


def approvals(budget, costs):
    """Run an account over the costs: whether each is approved."""
    spent, outcomes = FREE, []
    for cost in costs:
        outcomes.append(spent.plus(cost).fits_within(budget.limit))
        spent = spent.plus(cost) if outcomes[-1] else spent
    return outcomes


def true_gaussian_delta(sigma, epsilon):
    mu, epsilon = 1 / exact.mpf(sigma), exact.mpf(repr(epsilon))
    return exact.ncdf(mu / 2 - epsilon / mu) - exact.exp(epsilon) * exact.ncdf(
        -mu / 2 - epsilon / mu
    )
