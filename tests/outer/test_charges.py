"""What a split statement costs."""

import pyarrow as pa
import pytest

from privacy_accountant import InvalidRequest
from tests.conftest import connect
from tests.outer.conftest import publish
from tests.query.corpus import HIE

ABOVE_MEAN = "SELECT COUNT(*) FROM visits WHERE age > (SELECT AVG(age) FROM visits)"


@pytest.fixture(scope="module")
def analyst(server, admin, noisy):
    token = admin.create_token(f"{noisy}-analyst", role="analyst", datasets=[noisy])
    with connect(server, token) as client:
        yield client


@pytest.mark.parametrize(
    ("sql", "columns", "rows"),
    [
        ("SELECT 1", ["1"], [(1,)]),
        ("SELECT MAX(city) AS city FROM sites", ["city"], [("Seattle",)]),
        ("SELECT person, age FROM visits WHERE 1 = 0", ["person", "age"], []),
        ("SELECT * FROM (SELECT COUNT(*) AS n FROM visits) t LIMIT 0", ["n"], []),
    ],
)
def test_what_reads_no_private_row_needs_no_cost(analyst, noisy, sql, columns, rows):
    answer = analyst.query(noisy, sql)
    assert (answer.columns, answer.rows, answer.receipt.share) == (columns, rows, 0)


def test_aggregates_share_one_charge(analyst, noisy):
    count = "SELECT COUNT(*) FROM visits WHERE year = {}"
    alone = analyst.query(noisy, count.format(1), share=0.002, dry_run=True)
    sql = " UNION ALL ".join(count.format(year) for year in (1, 2, 3, 4))
    answer = analyst.query(noisy, sql, share=0.002, fresh=True)
    assert answer.receipt.share == pytest.approx(0.002)
    for [(low, high)] in answer.intervals:
        assert (high - low) / 2 == pytest.approx(2 * alone.max_errors[0], rel=0.05)


def test_a_wrapper_reuses_what_is_stored(analyst, noisy):
    sql = "SELECT health, SUM(admissions) AS n FROM visits WHERE year = 2 GROUP BY health"
    first = analyst.query(noisy, sql, share=0.002)
    again = analyst.query(noisy, f"SELECT * FROM ({sql}) AS t LIMIT 1000", share=0.002)
    assert (again.rows, again.intervals, again.receipt.share) == (first.rows, first.intervals, 0)


def test_a_subquery_is_paid_from_the_same_charge_and_drawn_once(analyst, noisy):
    first = analyst.query(noisy, ABOVE_MEAN, share=0.002, fresh=True, request_id=noisy)
    again = analyst.query(noisy, ABOVE_MEAN, share=0.002, fresh=True, request_id=noisy)
    assert first.receipt.share == pytest.approx(0.002)
    assert again.rows == first.rows


@pytest.mark.extended
@pytest.mark.parametrize(
    ("site", "cells"),
    [
        ("SELECT site FROM sites WHERE city = 'Seattle'", 1),
        ("SELECT site FROM visits GROUP BY site ORDER BY COUNT(*) DESC LIMIT 1", 6),
        ("SELECT ROUND(AVG(site)) FROM visits WHERE site < 3", 3),
    ],
)
def test_a_noisy_constant_may_name_any_cell(silent, plain, tmp_path, site, cells):
    text = HIE.dataset_file.replace("delta = 1e-6", 'delta = 1e-6\npartition_by = ["site"]')
    name = publish(silent, tmp_path, dataset_file=text)
    sql = f"SELECT COUNT(*) FROM visits WHERE site < 4 AND site = ({site})"
    answer = silent.query(name, sql, share=0.01)
    assert answer.rows[0][0] == pytest.approx(plain.execute(sql).fetchall()[0][0])
    assert answer.receipt.cells == cells


@pytest.mark.extended
def test_distinct_values_that_are_rare_are_not_shown_and_the_answer_says_so(silent, tmp_path):
    visits = HIE.tables()["visits"]
    plans = [777, *visits["plan"].to_pylist()[1:]]
    visits = visits.set_column(visits.column_names.index("plan"), "plan", pa.array(plans))
    name = publish(silent, tmp_path, tables={"visits": visits})
    listed = silent.query(name, "SELECT DISTINCT plan FROM visits", share=0.01)
    counted = silent.query(name, "SELECT COUNT(DISTINCT plan) FROM visits", share=0.01)
    assert {plan for (plan,) in listed.rows} == set(plans) - {777}
    assert (counted.rows, counted.receipt.share) == ([(len(listed.rows),)], 0)
    assert "rare_values" in {w.code for w in listed.warnings} & {w.code for w in counted.warnings}


@pytest.mark.extended
def test_a_sandbox_reads_made_up_public_rows(analyst, noisy):
    sql = "SELECT city, n FROM sites NATURAL JOIN (SELECT site, COUNT(*) n FROM visits GROUP BY 1)"
    answer = analyst.query(noisy, sql, share=0.01, sandbox=True)
    assert answer.rows
    assert all(city.startswith("made-up") for city, _ in answer.rows)


def test_a_subquery_of_many_rows_is_refused_after_its_charge(analyst, noisy):
    with pytest.raises(InvalidRequest, match=r"has 2 values.*was charged"):
        analyst.query(noisy, ABOVE_MEAN[:-1] + " GROUP BY site LIMIT 2)", share=0.002)


@pytest.mark.extended
def test_a_key_of_a_private_table_is_counted_in_full(silent, plain, tmp_path):
    visits = HIE.tables()["visits"]
    visits = visits.append_column("visit", pa.array(range(len(visits))))
    text = HIE.dataset_file.replace("[tables.visits]", '[tables.visits]\nkey = ["visit"]')
    text = text.replace(
        "[tables.visits.columns]", '[tables.visits.columns]\nvisit = { type = "int" }'
    )
    name = publish(silent, tmp_path, dataset_file=text, tables={"visits": visits})
    sql = "SELECT site, COUNT({}) FROM visits GROUP BY site ORDER BY site"
    answer = silent.query(name, sql.format("DISTINCT visit"), share=0.01)
    assert [(site, round(n)) for site, n in answer.rows] == plain.sql(sql.format("*")).fetchall()
    assert all(interval for _, interval in answer.intervals)
    assert "rare_values" not in [warning.code for warning in answer.warnings]
    with pytest.raises(InvalidRequest, match="lists individuals"):
        silent.query(name, "SELECT visit, SUM(age) FROM visits GROUP BY visit", share=0.01)
