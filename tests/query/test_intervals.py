"""Intervals cover what they claim to, and means are as accurate as promised.

Noise comes from seeded bytes. Each margin is also over six standard errors, so another seed would
fail less than once in 10⁹.
"""

import numpy as np
import pytest

from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.pricing import Ask, quote
from accountant_server.kernel.noise.sampler import Noise, Sampler
from tests.query.support import Data, plan_of, schema_of, table_of

GROUPS, ROWS, TRIALS = 250, 400, 30_000
MECHANISMS = ["gaussian", "laplace"]
TIGHT = [
    "COUNT(*)",
    "COUNT(x)",
    "COUNT(DISTINCT id)",
    "COUNT(*) FILTER (WHERE n > 5)",
    "SUM(x)",
    "SUM(n)",
    "AVG(x)",
    "AVG(CAST(n > 2 AS INT))",
    "100 * SUM(n) / COUNT(*)",
    "SUM(x) - 3 * SUM(n)",
]
AT_LEAST = [
    "VARIANCE(x)",
    "STDDEV(x)",
    "VAR_POP(n)",
    "MEDIAN(n)",
    "QUANTILE_CONT(n, 0.9)",
    "AVG(x) - AVG(n)",
    "AVG(x) FILTER (WHERE n > 2) - AVG(n) FILTER (WHERE n <= 2)",
    "LN(AVG(x)) * COUNT(*)",
]


def seeded():
    return Sampler(np.random.default_rng(7).bytes)


@pytest.fixture(scope="module")
def alike():
    """Groups with the same rows, so that one answer holds many trials."""
    columns = {
        "id": 'type = "int"',
        "g": f'type = "int", min = 1, max = {GROUPS}, required = true',
        "half": 'type = "bool", required = true',
        "x": 'type = "float", min = 0, max = 100',
        "n": 'type = "int", min = 0, max = 40',
    }
    schema, chance = schema_of(columns, unit='["id"]', limit=2), np.random.default_rng(1)
    row = np.arange(GROUPS * ROWS)
    x, n = 100 * chance.beta(2, 4, ROWS), np.minimum(chance.geometric(0.12, ROWS), 40)
    values = {"x": np.tile(x, GROUPS), "n": np.tile(n, GROUPS), "half": row % 2 == 0}
    return Data(schema, {"t": table_of(schema, id=row // 2, g=row // ROWS + 1, **values)})


def coverage(data, aggregates, mechanism, trials=TRIALS, grouping="g", sampler=None):
    """Of the first aggregate."""
    truth = data.plain.execute(f"SELECT {aggregates} FROM t WHERE g = 1").fetchone()[0]
    subtotals = " HAVING GROUPING(half) = 1" * (grouping != "g")
    sql = f"SELECT {aggregates} FROM t GROUP BY {grouping}{subtotals}"
    plan = plan_of(data.schema, sql, mechanism=mechanism)
    batches, sampler = data.batches(plan), sampler or seeded()
    answers = [data.run(plan, 1.0, sampler, batches)[0] for _ in range(trials // GROUPS)]
    assert np.median([answer.high - answer.low for answer in answers]) < 2 * truth
    covered = np.mean([(answer.low <= truth) & (truth <= answer.high) for answer in answers])
    print(f"{aggregates}, {mechanism}: {covered:.2%}")
    return covered


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("aggregate", [*TIGHT, "SUM(x), AVG(x)", "COUNT(x), AVG(x)"])
def test_counts_sums_and_means(alike, aggregate, mechanism):
    assert 0.94 <= coverage(alike, aggregate, mechanism) <= 0.97


@pytest.mark.parametrize("aggregate", ["COUNT(*)", "AVG(x)"])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_subtotals(alike, aggregate, mechanism):
    assert 0.94 <= coverage(alike, aggregate, mechanism, grouping="g, ROLLUP (half)") <= 0.97


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("aggregate", AT_LEAST)
def test_other_aggregates(alike, aggregate, mechanism):
    assert coverage(alike, aggregate, mechanism, trials=5_000) >= 0.94


@pytest.mark.extended
@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("fraction", [0.1, 0.5])
def test_quantiles_of_floats(alike, fraction, mechanism):
    assert coverage(alike, f"QUANTILE_CONT(x, {fraction})", mechanism, trials=5_000) >= 0.94


class Scaled(Sampler):
    def __init__(self, factor):
        super().__init__(np.random.default_rng(7).bytes)
        self.factor = factor

    def add_noise(self, values, noise, sources=()):
        return super().add_noise(values, Noise(noise.kind, noise.scale * self.factor))


def test_noise_that_is_a_fifth_off_is_noticed(alike):
    assert coverage(alike, "SUM(x)", "gaussian", sampler=Scaled(1.2)) < 0.94
    assert coverage(alike, "SUM(x)", "gaussian", sampler=Scaled(0.8)) > 0.97


@pytest.mark.parametrize(("mechanism", "most"), [("gaussian", 0.32), ("laplace", 0.108)])
def test_the_error_of_a_mean_of_a_thousand_values(mechanism, most):
    """Priced as a request for ε = 1, δ = 1e-6. Each group gets the noise that one would."""
    groups = 200
    columns = {"g": f'type = "int", min = 1, max = {groups}, required = true'}
    schema = schema_of(columns | {"x": 'type = "float", min = 0, max = 100'})
    x = np.random.default_rng(2).normal(45, 12, 1000).clip(0, 100)
    rows = table_of(schema, g=np.arange(1, groups + 1).repeat(1000), x=np.tile(x, groups))

    plan = plan_of(schema, "SELECT AVG(x) FROM t GROUP BY g", mechanism=mechanism)
    whole = quote(Budget.create("gdp", 2, 1e-6), mechanism, Ask(epsilon=1)).scale
    each = whole * len(plan.measurements) ** (1 / plan.limits.power)
    data, sampler = Data(schema, {"t": rows}), seeded()
    batches = data.batches(plan)
    means = [data.run(plan, each, sampler, batches)[0].values for _ in range(200)]
    error = np.sqrt(np.mean((np.array(means) - x.mean()) ** 2))
    print(f"RMSE, {mechanism}: {error:.4f}")
    assert 0.9 * most < error <= most
