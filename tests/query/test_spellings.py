"""SQL as people and dashboards write it gets the right answer, or advice. Nothing is ignored."""

import pytest

from accountant_server.errors import InvalidRequest
from tests.query.corpus import HIE, TPCH
from tests.query.support import plan_of

BY_SITE = "SELECT site, COUNT(*) n FROM visits GROUP BY site "
COUNT = "SELECT COUNT(*) FROM visits "
ON_VISITS = [
    '-- note\nselect /* x */ Count( * ) "N" from "visits" AS "V" where "V"."Age" > 3 ;; -- end',
    "FROM visits SELECT site, count(), GROUP BY site",
    "(SELECT 'all' AS label, -1, site, COUNT(*) n, n * 2 FROM visits GROUP BY ALL)",
    BY_SITE + "ORDER BY n DESC NULLS LAST OFFSET 1 ROWS FETCH FIRST 3 ROWS ONLY",
    BY_SITE + "ORDER BY COUNT(*), visits.site LIMIT ALL",
    "SELECT site, COUNT(*) n, SUM(age) s, s / n r FROM visits GROUP BY 1 HAVING r > 25 ORDER BY r",
    "SELECT site, AVG(age) AS age FROM visits GROUP BY site HAVING AVG(age) > 25 ORDER BY age",
    "SELECT COALESCE(site::TEXT, 'Total'), COUNT(*) FROM visits GROUP BY ROLLUP (site)",
    "SELECT female, GROUPING(female, year > 3), COUNT(*) FROM visits GROUP BY CUBE (1, year > 3)",
    "SELECT ROUND(AVG(age)::numeric, 2), SUM(year)::DECIMAL(12, 2), COUNT(*)::INT FROM visits",
    "SELECT SUM(admissions) * 1.0 / COUNT(DISTINCT(person)), COALESCE(SUM(age), 0) FROM visits",
    "SELECT COUNT(DISTINCT CASE WHEN female THEN person END), COUNT(NULLIF(year, 1)) FROM visits",
    "SELECT STDDEV(age) / SQRT(COUNT(*)), EXP(AVG(LN(spending + 1))), LOG2(COUNT(*)) FROM visits",
    "SELECT AVG(age ^ 2), AVG(POW(age, 2.0)), AVG(MOD(year, 2)), AVG(LOG(2, year)) FROM visits",
    "SELECT site, CASE WHEN AVG(age) > 25 THEN 'old' ELSE 'young' END FROM visits GROUP BY site",
    "SELECT TRUNC(age / 10 - 3), SIGN(age - 30), ROUND(income, -4), COUNT(*) FROM visits"
    " GROUP BY ALL",
    "SELECT CONCAT(health, '-', site, NULL), IF(female, 'F', 'M'), COUNT(*) FROM visits"
    " GROUP BY 1, 2",
    "SELECT FLOOR(age / 10)::INT || '0s', LEFT(health, 1), COUNT(*) FROM visits GROUP BY 1, 2",
    COUNT + "WHERE female = 't' AND site = '1' AND 1 = 1 AND year != 2 AND spending < 1_000",
    COUNT + "WHERE education IS NOT NULL AND female IS NOT TRUE AND age NOT BETWEEN 3 AND .5e2",
    COUNT + "WHERE (site, year) IN ((1, 2), (2, 3)) OR site IN (4, 5.0, NULL)",
    COUNT + "WHERE STARTS_WITH(health, 'g') OR ENDS_WITH(health, 'or') OR CONTAINS(health, '%')",
    COUNT + "WHERE health NOT LIKE 'g!%' ESCAPE '!' AND health LIKE '%' || 'oo' || '%'",
    COUNT + "WHERE site NOT IN (SELECT NULLIF(site, 2) s FROM sites WHERE s IS NOT NULL)",
    "SELECT AVG(n) FROM (SELECT b.person, COUNT(*) n FROM visits a JOIN visits b"
    " ON (a.person = b.person) GROUP BY b.person)",
    "SELECT person, COUNT(*) FROM (SELECT person FROM visits GROUP BY 1) WHERE person IN (125024)"
    " GROUP BY 1",
]
ORDERS = "SELECT COUNT(*) FROM orders WHERE o_orderdate > "
ON_DATES = [
    "SELECT STRFTIME(l_scanned, '%a %d %b %Y-%m'), COUNT(*) FROM lineitem GROUP BY 1",
    "SELECT MONTHNAME(o_orderdate), DAYNAME(o_orderdate), COUNT(*) FROM orders GROUP BY ALL",
    "SELECT WEEKOFYEAR(o_orderdate), ISODOW(o_orderdate), COUNT(*) FROM orders GROUP BY ALL",
    "SELECT DAYOFYEAR(o_orderdate), EXTRACT('day' FROM o_orderdate), COUNT(*) FROM orders"
    " GROUP BY ALL",
    "SELECT DATE_TRUNC('hour', l_scanned), COUNT(*) FROM lineitem"
    " WHERE l_scanned >= '1995-01-01T00:00:00Z' AND DATE(l_scanned) < '1995-01-03' GROUP BY 1",
    "SELECT AVG(DATEDIFF('week', l_shipdate, l_receiptdate)),"
    " AVG(DATE_DIFF('quarter', l_shipdate, '2000-01-01')) FROM lineitem",
    ORDERS + "DATE '1998-01-01' - INTERVAL '30 days' AND o_orderdate < '1998-03-01'::date + 5",
    ORDERS + "DATE_ADD(DATE '1998-01-31', INTERVAL 1 month)",
]


@pytest.mark.parametrize("sql", ON_VISITS)
def test_accepted(hie, sql):
    hie.check_against_plain_duckdb(sql)


@pytest.mark.extended
@pytest.mark.parametrize("sql", ON_DATES)
def test_accepted_on_dates(tpch, sql):
    tpch.check_against_plain_duckdb(sql)


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        (BY_SITE + "LIMIT 10%", "number of rows"),
        (BY_SITE + "FETCH FIRST 2 ROWS WITH TIES", "number of rows"),
        (BY_SITE + "WITH ROLLUP", "inside ROLLUP"),
        (BY_SITE + "ORDER BY 3", "no output column number 3"),
        (COUNT + "GROUP BY", "at least one key"),
        (COUNT + "USING SAMPLE 10%", "remove it"),
        (COUNT + "TABLESAMPLE (10 PERCENT)", "remove it"),
        (COUNT + "FOR UPDATE", "remove it"),
        (COUNT + "NATURAL JOIN sites", "ON or USING"),
        (COUNT + "v ANTI JOIN sites s ON v.site = s.site", "ON or USING"),
        (COUNT + "CROSS JOIN sites", "needs an equality"),
        (COUNT + "a JOIN visits b ON a.person = b.person OR a.year = 1", "not under OR"),
        (COUNT + "a JOIN visits b ON a.person::DOUBLE = b.person", "no cast"),
        (COUNT + "JOIN sites ON visits.site = sites.site WHERE site = 1", "table's name before"),
        (COUNT + "WHERE plan IN (SELECT plan FROM visits)", "whole unit key"),
        (COUNT + "WHERE site NOT IN (SELECT NULLIF(site, 2) FROM sites)", "IS NOT NULL"),
        (COUNT + 'WHERE health = "good"', "single quotes"),
        (COUNT + "WHERE helth = 'good'", 'Did you mean "health"'),
        (COUNT + "WHERE health ~ 'g.*'", "use LIKE"),
        (COUNT + "WHERE age BETWEEN SYMMETRIC 5 AND 3", "Remove it"),
        (COUNT + "WHERE site = %s", r"\$name or \?"),
        (COUNT + "WHERE site = $site", "no value"),
        (COUNT + "WHERE COUNT(*) > 1", "Use HAVING"),
        (COUNT + "GROUP BY age % 10", "FLOOR"),
        (COUNT + "GROUP BY FLOOR(age) || 's'", "Cast it to INT first"),
        (COUNT + "GROUP BY TRIM(health, 'g')", "Remove it"),
        ("SELECT COUNT(*) INTO copy FROM visits", "remove it"),
        ("SELECT COUNT(*) FROM read_csv('visits.csv')", "not supported"),
        ("SELECT COUNT(*) FROM main.visits", "table's name in the dataset"),
        ("SELECT COUNT(*) FROM sites", "only public tables"),
        ("SELECT COUNT(*) FROM (SELECT * EXCLUDE (age) FROM visits)", "Remove it"),
        ("WITH RECURSIVE v AS (SELECT * FROM visits) SELECT COUNT(*) FROM v", "not supported"),
        ("SELECT DISTINCT ON (plan) plan FROM visits", "Remove it"),
        ("SELECT SUM(DISTINCT age) FROM visits", "no DISTINCT"),
        ("SELECT AVG(age, year) FROM visits", "too many arguments"),
        ("SELECT APPROX_QUANTILE(age, 0.5) FROM visits", "QUANTILE_CONT"),
        ("SELECT APPROX_COUNT_DISTINCT(person) FROM visits", r"COUNT\(DISTINCT"),
        ("SELECT BOOL_OR(female) FROM visits", "COUNT_IF"),
        ("SELECT MIN(age) FROM visits", "QUANTILE_CONT"),
        ("SELECT STRING_AGG(health, ',') FROM visits", "GROUP BY"),
        ("SELECT COUNT(*) FROM lineitem GROUP BY DATE_TRUNC('day', l_scanned, 'CET')", "too many"),
        ("SELECT COUNT(*) FROM orders GROUP BY TO_CHAR(o_orderdate, 'YYYY')", "STRFTIME"),
        ("SELECT AVG(l_scanned - l_shipdate) FROM lineitem", "DATE_DIFF"),
        (ORDERS + "NOW() - INTERVAL '30 days'", "as a parameter"),
        (ORDERS + "DATE '1998-01-01' - INTERVAL '1 year 2 months'", "one interval at a time"),
        (ORDERS + "'01/05/1998'", "2027-01-31"),
    ],
)
def test_refused_with_advice(sql, advice):
    with pytest.raises(InvalidRequest, match=advice):
        plan_of((TPCH if "orders" in sql or "lineitem" in sql else HIE).schema, sql)
