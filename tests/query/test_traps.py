"""Mistakes that other privacy tools have made. Unless a test says otherwise, x lies in [0, 10]."""

import math
from datetime import date, datetime

import numpy as np
import pytest

import privacy_accountant
from accountant_server.answers.finish import Noisy, conclude
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Noise, Sampler
from tests.harness import ServerProcess
from tests.query.support import Data, dataset_file, plan_of, rows_of, schema_of, table_of

COLUMNS = {
    "id": 'type = "int"',
    "x": 'type = "float", min = 0, max = 10',
    "y": 'type = "float"',
    "g": 'type = "text", values = ["a", "b"]',
    "k": 'type = "int", min = 1, max = 1000, required = true',
    "secret": 'type = "int"',
}
SITES = '[tables.p]\npublic = true\n[tables.p.columns]\nk = { type = "int" }'
BY_ROW = schema_of(COLUMNS)
BY_ID = schema_of(COLUMNS, unit='["id"]', limit=4, more=SITES)


def data(schema=BY_ROW, **columns):
    columns = {"k": [1] * len(next(iter(columns.values())))} | columns
    return Data(schema, {"t": table_of(schema, **columns)})


def test_a_query_with_private_keys_costs_what_was_asked_and_what_the_dry_run_said(admin, publish):
    rows = table_of(BY_ROW, secret=[7] * 2000 + [8], x=[1.0] * 2001, k=[1] * 2001)
    name = publish(dataset_file(COLUMNS), t=rows)
    sql = "SELECT secret, AVG(x), COUNT(*), SUM(x) FROM t GROUP BY secret"
    planned = admin.query(name, sql, epsilon=0.5, dry_run=True)
    answer = admin.query(name, sql, epsilon=0.5)
    assert (answer.receipt.share, answer.threshold) == (planned.receipt.share, planned.threshold)
    assert 0.49 < admin.budget(name).epsilon_spent <= 0.5
    assert answer.rows[0][0] == 7 and 1 < answer.threshold < 500


@pytest.mark.parametrize("type", ["int", "float"])
@pytest.mark.parametrize(("low", "high", "reach"), [(-100, 5, 100), (-9, -2, 9)])
def test_lopsided_bounds(type, low, high, reach):
    schema = schema_of({"x": f'type = "{type}", min = {low}, max = {high}'})
    plan = plan_of(schema, "SELECT SUM(x) FROM t")
    (step,) = plan.presentation.estimates[0].terms.values()
    assert plan.measurements[0].sensitivity * step == reach


def test_a_sum_needs_bounds_and_a_count_does_not():
    with pytest.raises(InvalidRequest, match=r"LEAST\(GREATEST"):
        plan_of(BY_ROW, "SELECT SUM(y) FROM t")
    assert data(y=[1e300, None]).answer("SELECT COUNT(y) FROM t") == [(1,)]


def test_special_values():
    values = [1, math.nan, None, math.inf, -math.inf]
    special = data(x=values, y=values)
    assert special.answer("SELECT SUM(x), COUNT(x), COUNT(*) FROM t") == [(11, 3, 5)]
    assert special.answer("SELECT SUM(LEAST(GREATEST(y, 2), 3)), COUNT(y) FROM t") == [(11, 3)]
    assert special.answer("SELECT COUNT(*) FROM t WHERE x > 5 OR y > 5") == [(1,)]


def test_the_order_of_the_rows_changes_no_bit_of_a_sum():
    x = 10 * np.random.default_rng(0).random(300_000) ** 9
    ids = np.arange(len(x)) % 50_000
    for sql in ["t", "(SELECT SUM(x) AS x FROM t GROUP BY id)"]:
        plan = plan_of(BY_ID, f"SELECT SUM(x) FROM {sql}")
        sums = [
            data(BY_ID, id=ids[at], x=x[at]).exact(plan)[0] for at in (x.argsort(), ids.argsort())
        ]
        assert sums[0] == sums[1] > 0


def test_an_undeclared_key_is_never_shown():
    answer = data(g=["a", "z", "z"]).answer("SELECT g, COUNT(*) FROM t GROUP BY g")
    assert answer == [("a", 1), ("b", 0), (None, 2)]


def test_keys_are_canonical_and_sorted():
    answer = data(y=[2, 2, -0.0, -0.0, None, math.nan]).answer("SELECT DISTINCT y FROM t")
    assert repr(answer) == "[(0.0,), (2.0,), (None,)]"


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_keys_of_one_unit_pass_no_more_often_than_delta(mechanism):
    def released(rows, draws):
        plan = plan_of(BY_ID, "SELECT DISTINCT secret FROM t", mechanism=mechanism)
        batches = rows.batches(plan)
        return [len(rows.run(plan, 2, sampler, batches, 0.05)[0].values) for _ in range(draws)]

    sampler, many = Sampler(np.random.default_rng(3).bytes), np.arange(10_000)
    assert 0 < released(data(BY_ID, id=many, secret=many), 1)[0] <= 0.05 * len(many)
    # The threshold is tight here, so this allows six standard errors above δ.
    passes = np.array(released(data(BY_ID, id=many * 0, secret=many), 2000)) > 0
    assert 0.02 < passes.mean() < 0.08


@pytest.mark.parametrize(("mechanism", "power"), [("gaussian", 2), ("laplace", 1)])
@pytest.mark.parametrize(("rows", "groups"), [(10**6, 1), (50, 50)])
def test_a_heavy_unit_moves_the_sums_by_no_more_than_the_sensitivity(
    mechanism, power, rows, groups
):
    heavy = data(
        BY_ID, id=np.ones(rows, int), x=np.full(rows, 99.0), k=np.arange(rows) % groups + 1
    )
    sql = "SELECT COUNT(*), SUM(x), COUNT(DISTINCT id) FROM t GROUP BY k"
    plan = plan_of(BY_ID, sql, mechanism=mechanism)
    for sums, measurement in zip(heavy.exact(plan), plan.measurements, strict=True):
        assert 0.2 < np.linalg.norm(sums.astype(float), power) / measurement.sensitivity <= 1


@pytest.mark.parametrize(
    "source",
    [
        "(SELECT id FROM t GROUP BY id) a FULL JOIN (SELECT id FROM u GROUP BY id) b"
        " ON a.id = b.id AND a.id < 0",
        "t FULL JOIN u ON t.id = u.id AND t.id < 0",
        "(SELECT id FROM t FULL JOIN u USING (id) GROUP BY id)",
        "(SELECT DISTINCT t.id, b.id FROM t JOIN t b USING (id))",
        "t JOIN p USING (k)",
    ],
)
def test_a_join_cannot_give_a_unit_more_rows_than_the_plan_allows_for(source):
    more = (
        SITES
        + '\n[tables.u]\nmax_rows_per_unit = 1\ncolumns.id = { type = "int", min = 0, max = 9 }'
    )
    schema = schema_of(COLUMNS, unit='["id"]', limit=1, more=more)
    tables = {"t": table_of(schema, id=[50], k=[1]), "u": table_of(schema, "u", id=[50])}
    one_unit = Data(schema, tables | {"p": table_of(schema, "p", k=[1, 1, 1])})
    plan = plan_of(schema, f"SELECT COUNT(*) FROM {source}")
    assert 0 < one_unit.exact(plan)[0][0] <= plan.measurements[0].sensitivity


@pytest.mark.parametrize("condition", ["x > 5", "FALSE"])
def test_a_filter_that_matches_nothing_gives_noisy_zeros_at_the_usual_charge(
    admin, publish, condition
):
    name = publish(dataset_file(COLUMNS), t=table_of(BY_ROW, x=[1.0], k=[1]))
    answer = admin.query(
        name, f"SELECT COUNT(*), COUNT(y), SUM(x) FROM t WHERE {condition}", share=0.25
    )
    (row,) = answer.rows
    assert any(row) and all(
        abs(v) < 4 * error for v, error in zip(row, answer.max_errors, strict=True)
    )
    assert answer.receipt.share == pytest.approx(0.25)


def test_counts_are_not_floored_and_whole_counts_add_up():
    empty = data(k=[1] * 500)
    sql = "SELECT k, COUNT(*) FROM t GROUP BY ROLLUP (k)"
    for whole in (False, True):
        counts = empty.run(plan_of(BY_ROW, sql, whole_counts=whole), multiplier=2)[1].values
        assert counts[:-1].sum() == pytest.approx(counts[-1])
        assert abs(counts[-1] - 500) < 6.2 * 2 * math.sqrt(1000)  # flooring would add 800
        assert (counts.min() == 0 and counts.dtype == np.int64) if whole else counts.min() < 0


@pytest.mark.parametrize("clause", ["HAVING COUNT(*) > 10", "ORDER BY COUNT(*) DESC LIMIT 1"])
def test_clauses_see_noisy_values(clause):
    plan = plan_of(BY_ROW, f"SELECT g, COUNT(*) FROM t GROUP BY g {clause}")
    assert data(g=["a"] * 11 + ["b"] * 8).exact(plan)[0].tolist() == [11, 8, 0]
    noisy = Noisy((np.array([9.0, 12.0, 0.0]),))
    assert rows_of(conclude(plan, noisy, [Noise("gaussian", 2)]).columns) == [("b", 12)]


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("x > 0 AND LN(x) > 1", 1),
        ("1 / x > 0", 1),
        ("SQRT(x - 1) > 0", 1),
        ("10 % secret = 0", 1),
        ("ABS(secret) * secret > 0", 1),
        ("CAST(y AS INT) > 0", 1),
        ("CAST(g AS INT) > 0", 0),
        ("EXP(y) * y * y * y * y > 0", 1),
        ("g LIKE 'a\\'", 0),
    ],
)
def test_no_row_can_make_a_query_fail(condition, count):
    rows = data(x=[5, 0, 0], secret=[2, 0, -(2**63)], y=[1, 1e300, None], g=["a", "b", None])
    assert rows.answer(f"SELECT COUNT(*) FROM t WHERE {condition}") == [(count,)]


@pytest.mark.parametrize("join", ["p LEFT JOIN t", "t RIGHT JOIN p", "t FULL JOIN p"])
def test_a_public_table_is_never_the_preserved_side(join):
    with pytest.raises(InvalidRequest, match="Put the private table first"):
        plan_of(BY_ID, f"SELECT COUNT(*) FROM {join} USING (k) WHERE id IS NULL")


def test_names_resolve_in_any_case_and_keep_the_callers_spelling(admin, publish):
    columns = {"Money spent (euros)": COLUMNS["x"], "Region": COLUMNS["g"]}
    rows = table_of(
        schema_of(columns), **{"Money spent (euros)": [5.0] * 1000, "Region": ["b"] * 1000}
    )
    name = publish(dataset_file(columns), t=rows)
    sql = 'SELECT REGION, SUM("money SPENT (euros)") AS "Σ €" FROM T GROUP BY region'
    answer = admin.query(name, sql, share=1)
    assert answer.columns == ["REGION", "Σ €"]
    assert answer.rows[1] == ("b", pytest.approx(5000, abs=400))


@pytest.mark.extended
def test_a_server_outside_utc_has_the_same_groups(tmp_path):
    (tmp_path / "t.csv").write_text("at\n" + "2020-02-29 23:30:00\n" * 100)
    columns = {"at": 'type = "timestamp"'}
    sql = 'SELECT "at"::DATE, HOUR("at"), COUNT(*) FROM t WHERE "at" > ? GROUP BY ALL'
    with (
        ServerProcess(tmp_path / "home", TZ="Pacific/Auckland") as server,
        server.client() as admin,
    ):
        admin.create_dataset(dataset_file(columns, epsilon=100.0))
        admin.load("d", tmp_path / "t.csv")
        answer = admin.query("d", sql, share=1, parameters=[datetime(2020, 2, 29, 23)])
    assert [row[:2] for row in answer.rows] == [(date(2020, 2, 29), 23)]


def test_a_refused_query_costs_nothing(admin, publish):
    name = publish(dataset_file(COLUMNS), t=table_of(BY_ROW, k=[1]))
    for sql in ["SELECT x FROM t", "SELECT COUNT(*) FROM t; DROP TABLE t", "", "SELECT '\0"]:
        with pytest.raises(privacy_accountant.InvalidRequest):
            admin.query(name, sql, share=0.5)
    assert admin.budget(name).fraction_remaining == 1
