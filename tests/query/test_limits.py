"""Each limit is tried from both sides, and no legal query makes planning run away."""

import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.sql import aggregation
from privacy_accountant import InvalidRequest as Refused
from tests.query.support import Data, dataset_file, plan_of, schema_of, table_of

COLUMNS = {
    "id": 'type = "int"',
    "x": 'type = "float", min = 0, max = 10',
    "y": 'type = "int"',
    "k": 'type = "int", min = 1, max = 1000, required = true',
    "m": 'type = "int", min = 1, max = 1001, required = true',
    "wide": 'type = "int", min = 1, max = 1000000, required = true',
}
SCHEMA = schema_of(COLUMNS, unit='["id"]', limit=2)
COUNT = "SELECT COUNT(*) FROM t"


def listed(form, count, between=", "):
    return between.join(form.format(n) for n in range(count))


def chained(count):
    return "SELECT COUNT(*) FROM " + "(SELECT * FROM " * (count - 1) + "t" + ")" * (count - 1)


LIMITS = {
    "64 KiB": (lambda n: f"{COUNT} --é".ljust(n - 1, "x"), 65_536),
    "64 levels": (lambda n: f"{COUNT} WHERE {'(' * n}x > 1{')' * n}", 64),
    "limit of 64 levels": (lambda n: f"{COUNT} WHERE {'ABS(' * n}x{')' * n} > 1", 64),
    "of 64 levels": (lambda n: f"{COUNT} WHERE {'CASE WHEN x > 1 THEN ' * n}TRUE{' END' * n}", 64),
    "16 keys": (lambda n: f"{COUNT} GROUP BY {listed('y + {}', n)}", 16),
    "256 sets": (lambda n: f"{COUNT} GROUP BY CUBE ({listed('x > {}', n)})", 8),
    "64 measurements": (lambda n: f"SELECT {listed('COUNT_IF(y = {})', n)} FROM t", 64),
    "200 aggregates": (lambda n: f"SELECT {listed('QUANTILE_CONT(x, {} / 999)', n)} FROM t", 200),
    "1,000 columns": (lambda n: f"SELECT {listed('COUNT(*) AS c{}', n)} FROM t", 1000),
    "256 conditions": (lambda n: f"{COUNT} WHERE {listed('y > {}', n, ' OR ')}", 256),
    "of 256 conditions": (
        lambda n: f"SELECT COUNT(*) FROM (FROM t WHERE x > 1) WHERE {listed('y > {}', n, ' AND ')}",
        255,
    ),
    "48 SELECTs": (chained, 48),
    "32 tables": (lambda n: f"{COUNT} {listed('JOIN t t{} USING (id)', n - 1, ' ')}", 32),
    "32 private": (lambda n: f"SELECT COUNT(*) FROM ({listed('FROM t', n, ' UNION ALL ')})", 32),
    "32 windows": (
        lambda n: (
            f"SELECT COUNT(*) FROM (SELECT {listed('LAG(x, {}) OVER (PARTITION BY id)', n)} FROM t)"
        ),
        32,
    ),
    "1,000 characters": (lambda n: f"{COUNT} WHERE CAST(y AS TEXT) = '{'a' * n}'", 1000),
    "at most 4 of": (lambda n: f"{COUNT} WHERE CAST(y AS TEXT) LIKE '{'%1' * n}'", 4),
}


@pytest.mark.parametrize("named", LIMITS)
def test_both_sides_of_a_limit(named):
    query, most = LIMITS[named]
    assert plan_of(SCHEMA, query(most)).measurements
    with pytest.raises(InvalidRequest, match=named):
        plan_of(SCHEMA, query(most + 1))


@pytest.mark.parametrize(
    ("query", "most"),
    [
        (lambda n: f"{COUNT} WHERE m <= {n} GROUP BY k, m", 1000),
        (lambda n: f"{COUNT} WHERE m <= {n} GROUP BY k, ROLLUP (m)", 999),
        (lambda n: f"SELECT {listed('COUNT(*) + {}', n)} FROM t GROUP BY wide", 4),
    ],
)
def test_declared_keys_that_leave_no_room_are_selected(query, most):
    assert not plan_of(SCHEMA, query(most)).selects_keys
    assert plan_of(SCHEMA, query(most + 1)).selects_keys


def test_selected_keys_are_limited_after_selection(monkeypatch):
    monkeypatch.setattr(aggregation, "MAX_GROUPS", 3)
    keys = [1, 1, 2, 2, 3, 3, 4, 4, 5]
    data = Data(SCHEMA, {"t": table_of(SCHEMA, id=list(range(9)), y=keys)})
    assert data.answer("SELECT DISTINCT y FROM t WHERE y > 1") == [(2,), (3,), (4,)]
    with pytest.raises(InvalidRequest, match="More keys passed"):
        data.answer("SELECT DISTINCT y FROM t")


def test_stored_keys_are_held_to_the_limit_too(admin, publish, monkeypatch):
    rows = table_of(schema_of({"y": COLUMNS["y"]}), y=[1, 2, 3] * 1000)
    name = publish(dataset_file({"y": COLUMNS["y"]}), t=rows)
    monkeypatch.setattr(aggregation.Aggregation, "_bytes", lambda *_: aggregation.ANSWER_BYTES // 4)
    assert len(admin.query(name, f"{COUNT} GROUP BY y", share=0.5).rows) == 3
    with pytest.raises(Refused, match=r"More keys passed.*filter the rows\.$"):
        admin.query(name, "SELECT COUNT(*), COUNT(*) + 1 FROM t GROUP BY y", share=0.5)
    assert admin.budget(name).fraction_remaining == pytest.approx(0.5)


def doubling(count):
    return "x AS a0, " + ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(count))


_LARGE = f"GREATEST({listed('x + {}', 200)}) AS z"
NASTY = {
    "a long sum": f"{COUNT} WHERE x > {'1+' * 30_000}1",
    "many signs": f"{COUNT} WHERE {'NOT ' * 15_000}x > 1",
    "many casts": f"{COUNT} WHERE x{'::INT' * 12_000} > 1",
    "backtracking": f"{COUNT} WHERE {'x IN (DATE(ARRAY[' * 20}1{']))' * 20}",
    "a long list": f"SELECT y, COUNT(*) FROM t WHERE y IN ({listed('{}', 10_000)}) GROUP BY y",
    "many conditions": f"{COUNT} WHERE {listed('y<>{}', 4_000, ' AND ')}",
    "many branches": f"{COUNT} GROUP BY CASE {listed('WHEN wide>{0} THEN {0}', 2_000, ' ')} END",
    "aliases that double": f"SELECT SUM(a60) FROM (SELECT {doubling(60)} FROM t)",
    "text that doubles": f"SELECT COUNT(*) FROM (SELECT '{'a' * 999}' || y AS a0,"
    + ", ".join(f"a{n} || a{n} AS a{n + 1}" for n in range(40))
    + " FROM t)",
    "long keys": f"{COUNT} GROUP BY wide || '{'a' * 999}'",
    "many wide keys": f"{COUNT} GROUP BY {listed('wide + {}', 16)}",
    "many wide ranges": f"{COUNT} GROUP BY {listed('LEAST(GREATEST(y+{},0),999999)', 100, '+')}",
    "a large alias, summed often": f"SELECT COUNT(*) FROM (SELECT {_LARGE},"
    f" {listed('SUM(z) c{}', 990)} FROM t GROUP BY id, z)",
    "a large alias, filtered often": f"SELECT {_LARGE},"
    f" {listed('SUM(z) FILTER (x > 1) c{}', 990)} FROM t GROUP BY z",
    "a large alias, in a join's cut": f"WITH w AS (SELECT id, {_LARGE}, {listed('z + {}', 990)}"
    " FROM t) SELECT COUNT(*) FROM w JOIN w v USING (id)",
    "subqueries in subqueries": f"{COUNT} t0 WHERE "
    + "".join(
        f"EXISTS (SELECT 1 FROM t t{n + 1} WHERE id = t{n}.id AND y + t{n}.y > t0.y AND "
        for n in range(25)
    )
    + f"TRUE{')' * 25}",
    "windows on windows": "SELECT SUM(a30) FROM (SELECT x AS a0,"
    + ", ".join(f"MAX(a{n}) OVER (PARTITION BY id ORDER BY a{n}) AS a{n + 1}" for n in range(30))
    + " FROM t)",
    "queries that double": "WITH w0 AS (SELECT id FROM t), "
    + ", ".join(f"w{n + 1} AS (SELECT id FROM w{n} JOIN w{n} v USING (id))" for n in range(14))
    + " SELECT COUNT(*) FROM w14",
}


@pytest.mark.extended
@pytest.mark.timeout(120)
@pytest.mark.parametrize("kind", NASTY)
def test_nasty_sql_is_answered_or_refused(admin, publish, kind):
    file = dataset_file(COLUMNS, unit='["id"]', limit=2)
    name = publish(file, t=table_of(SCHEMA, id=[1], k=[1], m=[1], wide=[1]))
    assert len(NASTY[kind]) <= 65_536
    try:
        assert admin.query(name, NASTY[kind], share=0.5).columns
    except Refused:
        assert admin.budget(name).fraction_remaining == 1


def test_the_work_of_planning_has_a_limit():
    with pytest.raises(InvalidRequest, match="too much work"):
        plan_of(SCHEMA, NASTY["a large alias, filtered often"])
