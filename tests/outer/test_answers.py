"""With no noise, outer queries give what DuckDB gives on the rows themselves."""

from datetime import date
from decimal import Decimal

import pytest

from tests.outer.corpus import QUERIES

COST = {"share": 0.004}


def approximately(rows):
    return [
        tuple(pytest.approx(float(v), abs=1e-4) if isinstance(v, float | Decimal) else v for v in r)
        for r in rows
    ]


@pytest.mark.parametrize(
    ("sql", "kinds"),
    [pytest.param(*q, marks=[pytest.mark.extended] * (at % 6 > 0)) for at, q in enumerate(QUERIES)],
)
def test_agrees_with_duckdb(silent, plain, sql, kinds):
    answer, expected = silent.query("hie", sql, **COST), plain.execute(sql).fetchall()
    is_ordered = "ORDER BY" in sql.rpartition(")")[2]
    assert len(answer.rows) == len(expected) > 0
    if is_ordered:
        assert answer.rows == approximately(expected)
    assert all(row in approximately(expected) for row in answer.rows)
    found = zip(answer.is_key, answer.intervals[0], strict=True)
    assert "".join("k" if key else "i" if interval else "n" for key, interval in found) == kinds


def test_columns_are_named_as_in_a_plain_query(silent):
    inner = "SELECT site, count(*), AVG(age) AS a FROM visits GROUP BY site"
    names = silent.query("hie", inner, **COST).columns
    assert silent.query("hie", f"SELECT * FROM ({inner}) LIMIT 9", **COST).columns == names
    lifted = silent.query(
        "hie", f"{inner} QUALIFY RANK() OVER (ORDER BY a) = 1", dry_run=True, **COST
    )
    assert (lifted.columns, lifted.types) == (names, ["int", "float", "float"])


def test_parameters_reach_every_part(silent, plain):
    sql = """SELECT $day AS day, city, n FROM sites JOIN (
        SELECT site, COUNT(*) n FROM visits WHERE age > (SELECT AVG(age) * $part FROM visits)
        GROUP BY site) USING (site) WHERE city <> $city ORDER BY city LIMIT $rows"""
    parameters = {"day": date(2027, 1, 31), "part": 0.5, "city": "x' OR '1", "rows": 2}
    rows = silent.query("hie", sql, parameters=parameters, **COST).rows
    assert rows == approximately(plain.execute(sql, parameters).fetchall())


def test_no_noisy_value_makes_a_query_fail(silent):
    sql = """SELECT 1 / n, 7 % n, SQRT(n - 1), LN(n), CAST(n + 1e30 AS INT), CAST(health AS INT)
        FROM (SELECT health, COUNT_IF(age > 64.99) n FROM visits GROUP BY 1)"""
    assert set(silent.query("hie", sql, **COST).rows) == {(None,) * 6}


@pytest.mark.parametrize(
    ("dialect", "sql", "duckdb"),
    [
        (
            "postgres",
            "SELECT doctor_visits / 10, COUNT(*) / 100, -7 / 2, 7::numeric / 2 FROM public.visits"
            " WHERE doctor_visits IS NOT NULL GROUP BY 1 ORDER BY 1",
            "SELECT doctor_visits // 10, COUNT(*) // 100, -3, 3.5 FROM visits"
            " GROUP BY 1 ORDER BY 1",
        ),
        (
            "postgres",
            "SELECT n / 1000, EXTRACT(YEAR FROM DATE '2021-01-01') / 2"
            " FROM (SELECT COUNT(*) n FROM visits WHERE age / 2 > 10) t",
            "SELECT COUNT(*) // 1000, 1010.5 FROM visits WHERE age > 20",
        ),
        (
            "tsql",
            "SELECT TOP 2 [site], n = COUNT_BIG(*), AVG(doctor_visits) FROM hie.dbo.visits"
            " WHERE health = N'good' AND CAST(age AS INT) = 30 GROUP BY site ORDER BY n DESC",
            "SELECT site, COUNT(*) n, TRUNC(AVG(doctor_visits)) FROM visits"
            " WHERE health = 'good' AND FLOOR(age) = 30 GROUP BY site ORDER BY n DESC LIMIT 2",
        ),
        (
            "tsql",
            "SELECT CONVERT(INT, -2.7), 'a' + 'b', DATEDIFF(dd, '2020-01-01', '2020-02-01'),"
            " DATEPART(weekday, '2027-01-03'), ISNULL(NULL, 1), CAST('abc' AS VARCHAR(2))",
            "SELECT -2, 'ab', 31, 1, 1, 'ab'",
        ),
        (
            "bigquery",
            "SELECT SAFE_DIVIDE(COUNTIF(female), COUNT(*)), 7 / 2 FROM `project.hie.visits` WHERE"
            " DATE_DIFF(DATE_ADD(DATE '2020-01-01', INTERVAL year DAY), '2020-01-01', DAY) > 3",
            "SELECT AVG(female::INT), 3.5 FROM visits WHERE year > 3",
        ),
        (
            "bigquery",
            'SELECT GREATEST(1, NULL), CONCAT("a", NULL),'
            ' 2 * EXTRACT(DAYOFWEEK FROM DATE "2027-01-03")',
            "SELECT NULL, NULL, 2",
        ),
        (
            "snowflake",
            "SELECT IFF(female, 'f', 'm') s, DIV0(SUM(admissions), COUNT(*)) FROM HIE.VISITS"
            " GROUP BY s ORDER BY s",
            "SELECT IF(female, 'f', 'm') s, AVG(admissions) FROM visits GROUP BY s ORDER BY s",
        ),
        (
            "spark",
            "SELECT COUNT(1) / 2, DATEDIFF('2020-02-01', '2020-01-01') FROM `visits`"
            " WHERE CAST(age / 10 AS INT) = 2",
            "SELECT COUNT(*) / 2, 31 FROM visits WHERE age >= 20 AND age < 30",
        ),
    ],
)
def test_a_dialect_means_what_it_means_at_home(silent, plain, dialect, sql, duckdb):
    rows = silent.query("hie", sql, dialect=dialect, **COST).rows
    assert rows == approximately(plain.execute(duckdb).fetchall())
