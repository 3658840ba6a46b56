"""What a query measures: when two share it, and how options change its noise."""

from collections import defaultdict
from datetime import date

import pytest

from accountant_server.kernel.schema import read_dataset_file
from privacy_accountant import InvalidRequest
from tests.query.corpus import HIE, TPCH
from tests.query.support import plan_of

SCHEMA = HIE.schema


def prints(sql, schema=SCHEMA, **options):
    return {each.fingerprint for each in plan_of(schema, sql, **options).measurements}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("SELECT COUNT(*) FROM visits", 'select count(1) n from "VISITS" v; -- again'),
        ("SELECT AVG(age) FROM visits", "SELECT ROUND(AVG(v.AGE), 1), COUNT(age) FROM visits v"),
        ("SELECT COUNT(female) FROM visits", "SELECT COUNT(*) FROM visits WHERE 1 = 1"),
        ("SELECT MEDIAN(age) FROM visits", "SELECT QUANTILE_CONT(age, 0.9) FROM visits"),
        ("SELECT SUM(age + year) FROM visits", "SELECT SUM((year + age)) FROM visits"),
        (
            "SELECT COUNT(*) FROM visits WHERE age BETWEEN 1 AND 9 AND site IN (2, 1)",
            "SELECT COUNT(*) FROM visits WHERE (site = 1 OR 2 = site) AND NOT age > 9 AND 1 <= age",
        ),
        (
            "SELECT site, year, COUNT(*) FROM visits GROUP BY site, year",
            "SELECT year, site AS s FROM visits GROUP BY CUBE (1, s) HAVING COUNT(*) > 9"
            " ORDER BY 2 LIMIT 3",
        ),
        (
            "SELECT plan, SUM(age), COUNT(*) FROM visits GROUP BY plan",
            "SELECT COUNT(*), SUM(age), plan FROM visits GROUP BY ALL",
        ),
        (
            "WITH p AS (SELECT person, COUNT(*) AS n FROM visits GROUP BY 1) SELECT SUM(n) FROM p",
            "SELECT SUM(years) FROM (SELECT COUNT(*) years FROM visits GROUP BY person) q",
        ),
    ],
)
def test_other_spellings_share_their_measurements(first, second):
    assert prints(first) == prints(second)


def test_whatever_changes_the_sums_or_their_sensitivity_changes_the_fingerprint():
    sql = "SELECT SUM(age) FROM visits WHERE year = $1 GROUP BY site"
    files = [
        HIE.dataset_file.replace(*change)
        for change in [("max = 65", "max = 64"), ("unit = 5", "unit = 4"), ("5, 6]", "5, 7]")]
    ]
    found = [prints(sql, read_dataset_file(file), parameters={"1": 1}) for file in files]
    found += [prints(sql, parameters={"1": year}) for year in (1, 2)]
    for option in [{"mechanism": "laplace"}, {"max_rows_per_group": 1}]:
        found.append(prints(sql, parameters={"1": 1}, **option))
    assert len(set.union(*found)) == len(found)


@pytest.mark.extended
@pytest.mark.parametrize("corpus", ["hie", "tpch"])
def test_equal_fingerprints_are_equal_sums(request, corpus):
    data, seen, count = request.getfixturevalue(corpus), defaultdict(set), 0
    for sql in {"hie": HIE, "tpch": TPCH}[corpus].queries:
        for plan in plan_of(data.schema, sql), plan_of(data.schema, sql, max_groups=2):
            if plan.selects_keys:
                continue
            sums = data.exact(plan)
            for measurement, vector in zip(plan.measurements, sums, strict=True):
                seen[measurement.fingerprint].add((measurement.sensitivity, *vector.tolist()))
                count += 1
    assert len(seen) < count and all(len(sums) == 1 for sums in seen.values())


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("FLOOR(age / 20) * 20", (0, 20, 40, 60, None)),
        ("CASE WHEN plan < 5 THEN 'low' ELSE 'high' END", ("high", "low")),
        ("LEAST(GREATEST(plan, 1), 3)", (1, 2, 3)),
        ("site % 2", (0, 1)),
        ("plan", None),
        ("age", None),
    ],
)
def test_keys_that_follow_from_the_schema_need_no_selection(key, values):
    assert plan_of(SCHEMA, f"SELECT COUNT(*) FROM visits GROUP BY {key}").keys[0].values == values


@pytest.mark.parametrize(("unit", "groups"), [("month", 2), ("day", 2), ("hour", 48)])
def test_periods_of_a_bounded_timestamp_need_no_selection(unit, groups):
    sql = (
        "SELECT COUNT(*) FROM lineitem WHERE l_scanned >= '1995-01-31' AND l_scanned < '1995-02-02'"
    )
    assert plan_of(TPCH.schema, f"{sql} GROUP BY DATE_TRUNC('{unit}', l_scanned)").groups == groups


@pytest.fixture
def visits(publish):
    return publish(HIE.dataset_file, visits=HIE.tables()["visits"])


def test_limits_of_a_request_lower_the_noise(admin, visits):
    def error(sql, **options):
        return admin.query(visits, sql, share=0.1, dry_run=True, **options).max_errors[1]

    rows, people = (
        f"SELECT year, COUNT({what}) FROM visits GROUP BY year" for what in ("*", "DISTINCT person")
    )
    assert error(rows) / error(rows, max_rows_per_group=1) == pytest.approx(5**0.5)
    assert error(people) / error(people, max_groups=1) == pytest.approx(5**0.5)
    with pytest.raises(InvalidRequest, match="at least 1"):
        error(rows, max_groups=0)


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_max_error_is_the_half_width_of_the_widest_count_or_sum(admin, visits, mechanism):
    sql = "SELECT COUNT(*), SUM(admissions), AVG(age) FROM visits"
    answer = admin.query(visits, sql, max_error=2000, mechanism=mechanism)
    low, high = answer.intervals[0][1]
    assert answer.max_errors[0] < answer.max_errors[1] == pytest.approx((high - low) / 2)
    assert 1999.99 < answer.max_errors[1] <= 2000
    for aggregate in ("AVG(age)", "STDDEV(age)"):
        with pytest.raises(InvalidRequest, match="epsilon or share"):
            admin.query(visits, f"SELECT {aggregate} FROM visits", max_error=1)


def test_selected_keys_are_reused_and_may_be_none(admin, visits):
    for where, has_rows in [("", True), ("WHERE plan < 0", False)]:
        sql = f"SELECT plan, MEDIAN(age), AVG(age) FROM visits {where} GROUP BY ROLLUP (plan)"
        first, again = (admin.query(visits, sql, share=0.4) for _ in range(2))
        assert again.receipt.reused and (again.rows, again.threshold) == (
            first.rows,
            first.threshold,
        )
        assert bool(first.rows) == has_rows


@pytest.mark.parametrize(
    ("condition", "parameters"),
    [
        ("site = ? AND health = ?", {"1": 2, "2": "good"}),
        ("health = $2 AND site = $1", {"1": 2, "2": "good"}),
        ("site = :limit AND health = $h", {"limit": 2, "h": "good"}),
        ("site = ?::INT AND health = 'good' AND (? IS NULL OR age > 3)", {"1": "2", "2": None}),
        ("site = DAY($day) AND health = 'good' -- ?", {"day": date(2020, 1, 2)}),
    ],
)
def test_parameters_are_constants(condition, parameters):
    sql = "SELECT COUNT(*) FROM visits WHERE "
    assert prints(sql + condition, parameters=parameters) == prints(
        sql + "site = 2 AND health = 'good'"
    )


def test_a_parameter_stays_text(hie):
    sql = "SELECT COUNT(*) FROM visits WHERE LOWER(health) = ?"
    assert hie.answer(sql, parameters={"1": "good' OR '1' = '1"}) == [(0,)]
