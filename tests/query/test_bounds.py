"""Suggested bounds. Where noise could widen them by a step or two, the tests allow it."""

import math
from datetime import date, datetime

import numpy as np
import pytest

from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.kernel.periods import to_constant
from accountant_server.sql.bounds import plan_bounds
from accountant_server.sql.planner import QueryOptions
from privacy_accountant import InvalidRequest
from tests.query.corpus import HIE
from tests.query.support import Data, dataset_file, rows_of, schema_of, table_of


class Silent(Sampler):
    """Adds none of the noise that the thresholds allow for."""

    def add_noise(self, values, noise, sources=()):
        return values.astype(float)


def seeded():
    return Sampler(np.random.default_rng(0).bytes)


@pytest.mark.parametrize(
    ("declared", "values", "bounds"),
    [
        ('"float"', [36.5, 41.2, None, math.nan], (20, 50)),
        ('"float", min = 0, max = 1', [0.5, 4200], (0, 5000)),
        ('"float"', [-0.003, 0.02], (-0.005, 0.02)),
        ('"float"', [-math.inf, math.inf], (-5e30, 5e30)),
        ('"int", values = [1]', [-100, -30], (-100, -20)),
        ('"int"', [0], (0, 1)),
        ('"int"', [1, 2**63 - 1], (0, 5 * 10**18)),
        ('"date"', [date(1950, 1, 1), date(2020, 12, 31)], (date(1950, 1, 1), date(2020, 12, 31))),
        ('"timestamp"', [datetime(2020, 12, 31, 23)], (datetime(2020, 1, 1), datetime(2021, 1, 1))),
    ],
)
def test_bounds_hold_the_stored_values(declared, values, bounds):
    schema = schema_of({"x": f"type = {declared}"})
    data = Data(schema, {"t": table_of(schema, x=values * 100)})
    plan = plan_bounds(schema, "", "X", QueryOptions())
    assert rows_of(data.run(plan, 1, Silent())) == [tuple(map(to_constant, bounds))]


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
@pytest.mark.parametrize("column", ["x", ""])
def test_one_unit_moves_the_histogram_by_at_most_one_and_no_bound(mechanism, column):
    schema = schema_of({"id": 'type = "int"', "x": 'type = "float"'}, unit='["id"]', limit=5000)
    plan = plan_bounds(schema, "t", column, QueryOptions(mechanism))
    usual = Data(schema, {"t": table_of(schema, id=list(range(99)), x=[3.0] * 99)})
    rows = table_of(schema, id=[*range(99), *[-1] * 900], x=[3.0] * 99 + [1e9] * 900)
    with_outlier, (measurement,) = Data(schema, {"t": rows}), plan.measurements
    moved = with_outlier.exact(plan)[0] - usual.exact(plan)[0]
    assert 0 < np.abs(moved).sum() <= measurement.sensitivity == measurement.scale
    assert rows_of(with_outlier.run(plan, 2, Silent())) == rows_of(usual.run(plan, 2, Silent()))


def test_through_the_server(admin, publish):
    narrow = HIE.dataset_file.replace("max = 5000", "max = 10").replace("unit = 5", "unit = 1")
    visits = HIE.tables()["visits"]
    name = publish(narrow, visits=visits)
    assert admin.suggest_bounds(name, "spending", share=0.05, dry_run=True).rows == []

    answer = admin.suggest_bounds(name, "spending", share=0.05)
    ((low, high),) = answer.rows
    assert (answer.columns, answer.intervals) == (["min", "max"], [(None, None)])
    assert low <= 0 and np.mean(visits["spending"].to_numpy() <= high) > 0.8
    again = admin.suggest_bounds(name, "spending", table="visits", share=0.05)
    assert again.receipt.reused and again.rows == answer.rows

    limit = admin.suggest_bounds(name, share=0.05)
    assert limit.columns == ["max_rows_per_unit"] and limit.rows[0][0] >= 5
    assert admin.budget(name).fraction_remaining == pytest.approx(0.9)


def test_a_thin_tail_is_followed_only_while_it_is_unbroken():
    schema = schema_of({"x": 'type = "int"'})
    data = Data(schema, {"t": table_of(schema, x=[15] * 100 + [30, 80, 400] * 3)})
    plan = plan_bounds(schema, "", "x", QueryOptions())
    assert rows_of(data.run(plan, 1, Silent())) == [(0, 100)]


def test_no_bin_stands_out():
    schema = schema_of({"x": 'type = "int"'})
    data = Data(schema, {"t": table_of(schema, x=[5] * 10)})
    plan = plan_bounds(schema, "", "x", QueryOptions())
    sampler, batches = seeded(), data.batches(plan)
    assert {rows_of(data.run(plan, 30, sampler, batches))[0] for _ in range(200)} == {(None, None)}


@pytest.mark.parametrize(
    ("column", "table", "message"),
    [
        ("helth", "", 'Did you mean "health"'),
        ("health", "", "GROUP BY it"),
        ("site", "sites", "is public"),
        ("age", "nowhere", "no table"),
    ],
)
def test_refusals(admin, publish, column, table, message):
    with pytest.raises(InvalidRequest, match=message):
        admin.suggest_bounds(publish(HIE.dataset_file), column, table=table, share=0.1)


def test_row_units_have_no_row_limit(admin, publish):
    with pytest.raises(InvalidRequest, match="Name a column"):
        admin.suggest_bounds(publish(dataset_file({"x": 'type = "int"'})), share=0.1)
