"""What joins and subqueries do to a unit's limit, and what is refused."""

from datetime import date, datetime, timedelta

import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.sql.parsing import parse
from accountant_server.sql.selects import read_query
from tests.query.support import Data, plan_of, schema_of, table_of
from tests.suites.health import HEALTH

SCHEMA = HEALTH.schema
NUMBER = "ROW_NUMBER() OVER (PARTITION BY patient ORDER BY admitted)"
LIMITS = {
    "persons JOIN visits ON person_id = patient JOIN diagnoses ON visit = visit_id": 24,
    "visits LEFT JOIN diagnoses ON visit = visit_id": 32,
    "visits JOIN diagnoses ON visit = visit_id AND position = 1": 8,
    "visits a JOIN visits b USING (patient)": 64,
    "visits a JOIN visits b USING (visit_id)": 8,
    "(SELECT visit FROM diagnoses GROUP BY visit)": 8,
    f"(SELECT * FROM visits QUALIFY {NUMBER} = 1)": 1,
    f"(SELECT {NUMBER} AS n FROM visits) WHERE n < 4": 3,
    f"(SELECT {NUMBER} AS n FROM visits) WHERE n = 1 OR n > 5": 8,
    f"(SELECT * FROM visits QUALIFY {NUMBER.replace('ROW_NUMBER', 'RANK')} = 1)": 8,
    f"(SELECT * FROM visits QUALIFY {NUMBER.replace('patient', 'patient, kind')} = 1)": 8,
    "(SELECT DISTINCT ON (patient) * FROM visits) JOIN visits USING (patient)": 8,
    "(SELECT ARG_MIN(cost, admitted) FROM visits GROUP BY patient)": 1,
    "persons WHERE EXISTS (SELECT 1 FROM visits WHERE patient = person_id AND admitted < died)": 1,
    "(SELECT 1 FROM visits UNION ALL SELECT 1 FROM persons)": 9,
    "visits JOIN (VALUES (1), (2)) listed (n) ON n = systolic": 8,
    "visits JOIN (VALUES (1), (1)) listed (n) ON n = systolic": 16,
    "(SELECT patient FROM visits UNION SELECT person_id FROM persons)": 1,
}


@pytest.mark.parametrize(("tables", "limit"), LIMITS.items())
def test_the_rows_of_a_unit(tables, limit):
    assert read_query(SCHEMA, parse(f"SELECT COUNT(*) FROM {tables}"), {}).rows.limit == limit


# A query with a gap, what its refusal quotes, its advice, and what that puts in the gap.
ADVICE = [
    (
        "persons p JOIN visits v ON p.died = v.admitted {}",
        "JOIN visits v ON p.died = v.admitted",
        "Add p.person_id = v.patient",
        "AND p.person_id = v.patient",
    ),
    (
        "visits v, diagnoses d {}",
        "diagnoses d",
        "Add v.visit_id = d.visit",
        "WHERE v.visit_id = d.visit",
    ),
    (
        "persons p WHERE exists (select 1 from visits v where admitted = died {})",
        "exists (select 1 from visits v where admitted = died )",
        "Add v.patient = p.person_id to its WHERE",
        "AND v.patient = p.person_id",
    ),
    (
        "(SELECT lag(code) over ({} order by position) FROM diagnoses)",
        "lag(code) over ( order by position)",
        "Use PARTITION BY visit",
        "PARTITION BY visit",
    ),
    (
        "(SELECT distinct on (kind {}) cost FROM visits)",
        "distinct on (kind )",
        "Add patient to DISTINCT ON",
        ", patient",
    ),
    (
        "(SELECT kind FROM visits union {} SELECT sex FROM persons)",
        "SELECT kind FROM visits union SELECT sex FROM persons",
        "UNION ALL",
        "ALL",
    ),
    ("visits WHERE year(cost{}) > 1", "year(cost)", "type date or timestamp", "::INT + admitted"),
]


@pytest.mark.parametrize(("form", "quoted", "advice", "mended"), ADVICE)
def test_a_refusal_quotes_what_was_typed_and_its_advice_works(form, quoted, advice, mended):
    with pytest.raises(InvalidRequest) as refusal:
        plan_of(SCHEMA, f"SELECT COUNT(*) FROM {form.format('')}")
    assert quoted in str(refusal.value)
    assert advice in str(refusal.value)
    assert plan_of(SCHEMA, f"SELECT COUNT(*) FROM {form.format(mended)}").measurements


@pytest.mark.parametrize(
    "tables",
    [
        "persons p, visits a LEFT JOIN visits b ON b.patient = a.patient AND b.patient = person_id",
        "visits JOIN diagnoses ON visit = visit_id OR position = 1",
        "visits JOIN diagnoses ON visit = patient",
        "(SELECT visit_id FROM persons LEFT JOIN visits ON patient = person_id GROUP BY visit_id)",
        "(SELECT patient FROM visits UNION SELECT visit_id FROM visits)",
        "(SELECT code FROM diagnoses UNION ALL SELECT code FROM concepts)",
        "visits v WHERE cost > (SELECT AVG(cost) FROM visits WHERE kind = v.kind)",
        "visits v WHERE cost > (SELECT AVG(cost) FROM visits WHERE admitted < v.admitted)",
        "visits v WHERE EXISTS (SELECT 1 FROM persons)",
        "diagnoses JOIN concepts c USING (code) WHERE EXISTS (FROM visits WHERE cost + weight > 9)",
    ],
)
def test_rows_of_different_units_never_meet(tables):
    with pytest.raises(InvalidRequest, match=r"different units|mix|many units"):
        plan_of(SCHEMA, f"SELECT COUNT(*) FROM {tables}")


def values_of(expression, **columns):
    """For each row in turn. Each is there twice, so that its key is selected."""
    [(name, (type, values))] = columns.items()
    schema = schema_of({"n": 'type = "int"', name: f'type = "{type}"'})
    rows = table_of(schema, n=[*range(len(values))] * 2, **{name: values * 2})
    found = Data(schema, {"t": rows}).answer(
        f"SELECT n, {expression}, COUNT(*) FROM t GROUP BY ALL"
    )
    return [row[1] for row in sorted(found)]


def test_buckets():
    numbers = "float", [-0.1, 0, 2.4, 2.5, 9.9, 10, 1e90, None]
    assert values_of("WIDTH_BUCKET(x, 0, 10, 4)", x=numbers) == [0, 1, 1, 2, 4, 5, 5, None]
    assert values_of("WIDTH_BUCKET(x, 10, 0, 4)", x=numbers) == [5, 5, 4, 4, 1, 1, 0, None]


def test_codes_are_compared_as_numbers():
    codes = "text", ["250", "0250.00", "251", "V10", None]
    assert values_of("c = 250", c=codes) == [True, True, False, False, None]
    assert values_of("c NOT IN (250, 9)", c=codes) == [False, False, True, True, None]
    assert values_of("c > 250", c=codes) == [False, False, True, None, None]


def test_dates_are_made_and_moved_as_the_calendar_has_them():
    years = [1, 4, 1900, 2000, 2023, 9999]
    starts = [date(year, month, 1) for year in years for month in range(1, 13)]
    days = [*starts, *(day - timedelta(1) for day in starts[1:]), date.max]
    packed = "int", [int(f"{day.year}{day:%m%d}") for day in days] + [20230229, 20231301, 101]
    made = values_of("CAST(MAKE_DATE(x // 10000, x // 100 % 100, x % 100) AS TEXT)", x=packed)
    assert made == [*map(str, days), None, None, None]
    plain = Data(SCHEMA, {}).plain
    for months in (-25, -1, 1, 12, 1201):
        moved = f"CAST(d + INTERVAL ({months}) MONTH AS DATE)"
        inside = f"CASE WHEN YEAR({moved}) BETWEEN 1 AND 9999 THEN CAST({moved} AS TEXT) END"
        right = plain.execute(f"SELECT {inside} FROM UNNEST(?) t (d)", [days]).fetchall()
        assert values_of(f"CAST({moved} AS TEXT)", d=("date", days)) == [day for (day,) in right]


def test_a_timestamp_keeps_its_time_of_day_in_another_month():
    moments = "timestamp", [datetime(1960, 1, 31, 23, 59, 59), datetime(2020, 1, 29, 1), None]
    test = "s + INTERVAL 1 MONTH IN ('1960-02-29 23:59:59', '2020-02-29 01:00:00')"
    assert values_of(test, s=moments) == [True, True, None]
