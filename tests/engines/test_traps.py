"""Known faults of privacy libraries and of engines, on every engine."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import pyarrow as pa
import pytest

from accountant_server.kernel.periods import to_constant
from tests.engines.stores import batches_of, counts, plan_of, schema_of, vectors

X = {"x": {"type": "float", "min": 0, "max": 10}}
STEP = 2**-26  # of the grid for [0, 10]
PER_UNIT = {"u": {"type": "int"}, "g": {"type": "int", "min": 0, "max": 49}}


def put(store, schema, **columns):
    return store.put(schema, {"t": pa.table(columns)})


def test_special_values(store):
    schema = schema_of(X)
    engine = put(store, schema, x=[1, math.nan, None, math.inf, -math.inf])

    def total(aggregate):
        return counts(engine, schema, f"SELECT {aggregate} FROM t")[()]

    assert total("SUM(x)") * STEP == 11
    assert total("COUNT(x)") == 3
    assert total("COUNT(*)") == 5
    assert total("COUNT_IF(x > 5)") == 1
    assert total("SUM(GREATEST(x, 2))") * STEP == 2 + 2 + 2 + 10 + 2


def test_no_rows_sum_to_zero(store):
    schema = schema_of(X)
    assert counts(put(store, schema, x=[1.0]), schema, "SELECT SUM(x) FROM t WHERE x > 5") == {
        (): 0
    }


def test_the_order_of_rows_changes_no_bit(store):
    schema, draw = schema_of(X | PER_UNIT, ["u"], 3), random.Random(0)
    rows = [
        {"u": draw.randrange(500), "g": draw.randrange(3), "x": 10 ** draw.uniform(-8, 1)}
        for _ in range(3000)
    ]
    plan = plan_of(schema, "SELECT g, SUM(x), STDDEV(x) FROM t GROUP BY g")
    orders = [pa.Table.from_pylist(each) for each in (rows, draw.sample(rows, len(rows)))]
    first, second = vectors(plan, *(batches_of(store.put(schema, {"t": t}), plan) for t in orders))
    assert first == second


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
@pytest.mark.parametrize(
    ("rows", "groups"), [(5000, 50), pytest.param(10**6, 1, marks=pytest.mark.extended)]
)
def test_a_heavy_unit_is_scaled_to_its_limit(store, mechanism, rows, groups):
    schema = schema_of(PER_UNIT, ["u"], 5)
    engine = put(store, schema, u=[1] * rows, g=[row % groups for row in range(rows)])
    found = counts(engine, schema, "SELECT g, COUNT(*) FROM t GROUP BY g", mechanism=mechanism)
    norm = math.hypot(*found.values()) if mechanism == "gaussian" else sum(found.values())
    assert 4.999 < norm <= 5


def test_a_unit_keeps_only_its_fullest_private_keys(store):
    schema = schema_of({"u": {"type": "int"}, "k": {"type": "int"}}, ["u"], 3)
    keys = [*range(44), 77, 77, 9000, 9000]
    engine = put(store, schema, u=[1] * len(keys), k=keys)
    assert set(counts(engine, schema, "SELECT k, COUNT(*) FROM t GROUP BY k")) == {
        (0,),
        (77,),
        (9000,),
    }


def test_rows_without_a_unit_are_dropped(store):
    schema = schema_of({"u": {"type": "float"}}, ["u"], 1)
    engine = put(store, schema, u=[None, math.nan, 0.0, -0.0, math.inf])
    assert counts(engine, schema, "SELECT COUNT(DISTINCT u) FROM t") == {(): 2}


def test_an_undeclared_key_never_leaves_the_engine(store):
    schema = schema_of({"g": {"type": "text", "values": ["a", "b"]}})
    engine = put(store, schema, g=["a", "z", "A", "a ", None])
    assert counts(engine, schema, "SELECT g, COUNT(*) FROM t GROUP BY g") == {("a",): 1, (None,): 4}


def test_no_row_makes_an_expression_fail(store):
    schema = schema_of({"y": {"type": "float"}, "j": {"type": "int"}, "s": {"type": "text"}})
    engine = put(
        store, schema, y=[3, 0, 5e-324, 1e308], j=[1, 0, -(2**63), 2], s=["1", "x", "", "1\n"]
    )
    expected = {
        "y > 0 AND LN(y) > 1": 2,
        "j <> 0 AND 1 / j > 0": 2,
        "y * y * y * y > 1": 1,
        "y / 1e99 / 1e99 / 1e99 / 1e99 >= 0": 4,
        "EXP(y) > 0": 3,
        "EXP(-y) >= 0": 4,
        "SQRT(y - 1) > 0": 2,
        "j - 1 < 0": 1,
        "j // -1 <= 0": 3,
        "ABS(j) >= 0": 3,
        "CAST(y AS BIGINT) >= 0": 3,
        "CAST(s AS INT) = 1": 1,
        "DATE '2020-01-01' + j > '2000-01-01'": 3,
    }
    plan = plan_of(schema, f"SELECT {', '.join(f'COUNT_IF({test})' for test in expected)} FROM t")
    [found] = vectors(plan, batches_of(engine, plan))
    assert dict(zip(expected, (count for [count] in found), strict=True)) == expected


def test_a_sum_past_64_bits_is_exact_or_null(store):
    schema = schema_of({"u": {"type": "int"}, "j": {"type": "int"}}, ["u"], 3)
    most = 2**63 - 1
    engine = put(
        store, schema, u=[1, 1, 1, 2, 2, 3], j=[most, most, 5, most, 7 - most, -(2**62) - 1]
    )
    sql = "SELECT total, COUNT(*) FROM (SELECT SUM(j) AS total FROM t GROUP BY u) GROUP BY total"
    assert set(counts(engine, schema, sql)) == {(None,), (7,), (-(2**62) - 1,)}


def test_a_zero_of_either_sign_is_zero(store):
    """A Parquet filter that told them apart would let one unit decide whether others count."""
    schema = schema_of({"y": {"type": "float"}})
    engine = put(store, schema, y=[-0.0, -0.0])
    assert counts(engine, schema, "SELECT COUNT(*) FROM t WHERE y = 0") == {(): 2}


def test_names_and_text_stay_what_they_are(store):
    odd = "a`b\"c'd.e %s {0} ${env:HOME} :x ? --"
    text = "'; \\' %s {0} ${env:HOME} :x ? --\\"
    columns = {
        "Money spent (euros)": {"type": "int", "min": 0, "max": 9},
        "Region": {"type": "text"},
    }
    schema = schema_of(columns | {odd: {"type": "text"}})
    engine = put(
        store, schema, **{"Money spent (euros)": [4, 2], "Region": ["n", "s"], odd: [text, ""]}
    )
    name = odd.replace('"', '""')
    sql = f'SELECT REGION, SUM("money spent (euros)") FROM t WHERE "{name}" = $1 GROUP BY 1'
    assert counts(engine, schema, sql, parameters=(("1", text),)) == {("n",): 4}


def test_days_are_those_of_utc(store):
    """The live sources are set to Kathmandu's time."""
    schema = schema_of({"s": {"type": "timestamp"}})
    engine = put(store, schema, s=[datetime(2020, 1, 31, 23, 59), datetime(2020, 2, 1)])
    sql = "SELECT DATE_TRUNC('month', s), COUNT(*) FROM t GROUP BY 1"
    assert counts(engine, schema, sql) == {(to_constant(date(2020, m, 1)),): 1 for m in (1, 2)}


def test_eight_threads_share_an_engine(store):
    schema = schema_of({"j": {"type": "int"}})
    engine = put(store, schema, j=list(range(100)))

    def below(limit):
        return counts(engine, schema, f"SELECT COUNT(*) FROM t WHERE j < {limit}")[()]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(below, range(24))) == list(range(24))
