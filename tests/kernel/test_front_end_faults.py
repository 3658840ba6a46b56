"""A bug outside the kernel gives a refusal or a wrong answer, and never a leak."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from accountant_server.kernel.ranges import ValueRange
from accountant_server.sql import aggregates, dates, domains, subqueries
from tests.query.conftest import publish  # noqa: F401
from tests.query.support import Data, dataset_file, plan_of, schema_of, table_of

COLUMNS = {"u": 'type = "int"', "f": 'type = "bool"', "x": 'type = "float", min = -100, max = 1'}
SCHEMA = schema_of(COLUMNS, unit='["u"]', limit=200)


def moved(schema, sql, rows, unit):
    """How far the unit moves each measurement, in sensitivities."""
    plan = plan_of(schema, sql)
    both = {name: [*values, *unit[name]] for name, values in rows.items()}
    before, after = (
        Data(schema, {"t": table_of(schema, **columns)}).exact(plan) for columns in (rows, both)
    )
    return [
        np.linalg.norm((new - old).astype(float)) / each.sensitivity
        for each, old, new in zip(plan.measurements, before, after, strict=True)
    ]


def test_a_range_that_ignores_the_lower_bound(monkeypatch):
    monkeypatch.setattr(ValueRange, "magnitude", property(lambda own: abs(own.high)))
    term = aggregates.term
    monkeypatch.setattr(aggregates, "term", lambda value, origin, _: term(value, origin, 1.0))
    unit = {"u": [9] * 200, "x": [-100.0] * 200}
    assert 0.9 < max(moved(SCHEMA, "SELECT SUM(x) FROM t", {"u": [1], "x": [0.0]}, unit)) <= 1


def test_a_subquery_that_is_wrongly_taken_to_have_one_row_a_unit(monkeypatch):
    grouped = subqueries.Projection.input

    def believed_single(*arguments):
        found = grouped(*arguments)
        found.limit, found.single = 1, True
        return found

    monkeypatch.setattr(subqueries.Projection, "input", believed_single)
    sql = "SELECT COUNT(*) FROM (SELECT u, x FROM t GROUP BY u, x)"
    assert plan_of(SCHEMA, sql).measurements[0].sensitivity == 1
    unit = {"u": [9] * 100, "x": [-float(at) for at in range(100)]}
    assert max(moved(SCHEMA, sql, {"u": [1], "x": [0.0]}, unit)) <= 1


def test_a_month_that_is_off_by_one_reads_no_cell_uncharged(monkeypatch):
    month = 'type = "date", min = 2027-01-01, max = 2027-12-31, period = "month", required = true'
    budget = 'partition_by = ["m"]\nloaded_through = 2027-12-31'
    schema = schema_of({"u": 'type = "int"', "m": month}, unit='["u", "m"]', limit=1, budget=budget)
    shift = dates._shift_months
    monkeypatch.setattr(dates, "_shift_months", lambda day, n: shift(shift(day, n), n))
    monkeypatch.setattr("accountant_server.sql.planner.reached_cells", lambda *_: 0b1)
    sql = "SELECT COUNT(*) FROM t WHERE m < DATE '2027-01-01' + INTERVAL 1 MONTH"
    rows = {"u": [1], "m": [date(2027, 1, 31)]}
    assert moved(schema, sql, rows, {"u": [2], "m": [date(2027, 1, 31)]}) == [1]
    assert moved(schema, sql, rows, {"u": [2], "m": [date(2027, 2, 1)]}) == [0]


def test_a_key_list_that_is_cut_short(monkeypatch):
    values = domains.Domains.values
    monkeypatch.setattr(domains.Domains, "values", lambda *given: values(*given)[:1])
    rows = {"u": [*range(100)] * 2, "f": [True] * 100 + [False] * 100}
    sql = "SELECT f, COUNT(DISTINCT u) FROM t GROUP BY f"
    assert max(moved(SCHEMA, sql, rows, {"u": [900] * 300, "f": [False] * 300})) <= 1


def test_a_number_just_under_a_half_rounds_down_whoever_is_present(admin, publish, tmp_path):  # noqa: F811
    rows = pa.table({"u": [*range(10_000)] * 2 + [-1] * 6, "f": [True] * 10_000 + [False] * 10_006})
    columns = {"u": 'type = "int"', "f": 'type = "bool"'}
    name = publish(dataset_file(columns, unit='["u"]', limit=5, epsilon=1e6), t=rows)
    key = "ROUND(CASE WHEN f THEN 0.49999999999999994 ELSE 0.0 END)"
    answer = admin.query(name, f"SELECT {key}, COUNT(DISTINCT u) FROM t GROUP BY 1", share=0.5)
    assert answer.rows == [(0, pytest.approx(10_001, abs=0.1))]


def test_columns_whose_digests_collide_leak_nothing(monkeypatch):
    """Only the front end names a column by its digest."""
    monkeypatch.setattr("accountant_server.sql.expression.digest_of", weak_digest)
    sql = "SELECT COUNT(*), SUM(n) FROM (SELECT u, COUNT(*) AS n, COUNT(f) AS m FROM t GROUP BY u)"
    unit = {"u": [9] * 3000, "f": [True] * 3000}
    assert max(moved(SCHEMA, sql + " WHERE m > 0", {"u": [1], "f": [None]}, unit)) <= 1


def weak_digest(operation, type, setting, arguments):
    return repr((operation, type, setting, [] if operation == "count" else arguments))
