"""What only Spark can hold or do."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.check import check
from accountant_server.kernel.periods import to_constant
from accountant_server.strategies.plans import plans_for
from tests.engines.stores import counts, plan_of, schema_of, unique_name

pytestmark = pytest.mark.extended
KEYS = "SELECT v, COUNT(*) FROM t GROUP BY v"


def column_of(store, type, values):
    name = unique_name()
    store.execute(f"CREATE TABLE {name} (v {type}) USING parquet")
    store.execute(f"INSERT INTO {name} VALUES {', '.join(f'({value})' for value in values)}")
    return name


HUGE = ["1", "9" * 38, "-" + "9" * 38, "NULL"]
MOMENTS = ["TIMESTAMP'2020-01-31 23:30:00-01:00'", "TIMESTAMP'+200000-01-01'"]


@pytest.mark.parametrize(
    ("stored", "declared", "values", "expected"),
    [
        ("decimal(38, 0)", "int", HUGE, {1: 1, 2**63 - 1: 1, -(2**63): 1, None: 1}),
        ("decimal(5, 2)", "float", ["0.1"], {0.1: 1}),
        ("float", "float", ["0.5", "FLOAT('NaN')"], {0.5: 1, None: 1}),
        ("string COLLATE UTF8_LCASE", "text", ["'a'", "'A'"], {"a": 1, "A": 1}),
        ("string COLLATE UNICODE_CI_AI", "text", ["'e'", "'É'"], {"e": 1, "É": 1}),
        ("string", "text", ["STRING(X'ff')", "'a'"], {None: 1, "a": 1}),
        ("char(4)", "text", ["'a'", "'a  '"], {"a": 2}),
        ("varchar(4)", "text", ["'a'", "'a '"], {"a": 1, "a ": 1}),
        ("timestamp", "timestamp", MOMENTS, {datetime(2020, 2, 1, 0, 30): 1, None: 1}),
    ],
)
def test_stored_types(spark_store, stored, declared, values, expected):
    schema = schema_of({"v": {"type": declared}})
    engine = spark_store.on(schema, t=column_of(spark_store, stored, values))
    assert counts(engine, schema, KEYS) == {(to_constant(k),): n for k, n in expected.items()}


def test_a_unit_key_that_ignores_case_is_refused(spark_store):
    schema = schema_of({"v": {"type": "text"}}, ["v"], 1)
    name = column_of(spark_store, "string COLLATE UTF8_LCASE", ["'a'"])
    with pytest.raises(InvalidRequest, match="one unit could count as several"):
        counts(spark_store.on(schema, t=name), schema, KEYS)


def test_a_partitioned_table(spark_store):
    schema, name = schema_of({"v": {"type": "int"}}), unique_name()
    spark_store.execute(f"CREATE TABLE {name} USING parquet PARTITIONED BY (v) AS SELECT 1 a, 2 v")
    assert counts(spark_store.on(schema, t=f"default.{name}"), schema, KEYS) == {(2,): 1}


def test_new_files_are_seen_by_the_next_query_and_not_within_one(spark_store):
    schema, rows = schema_of({"v": {"type": "int", "min": 0, "max": 9}}), pa.table({"v": [1, 2]})
    name = spark_store.create(rows)
    engine, plan = (
        spark_store.on(schema, t=name),
        plan_of(schema, "SELECT COUNT(*) FROM t"),
    )
    with engine.open() as reader:
        checked = check(reader.schema, plans_for(plan, [0])[0][1], reader.fan_out)
        for _ in range(2):
            assert list(reader.read(checked)) == [[(2,)]]
            pyarrow.parquet.write_table(rows, spark_store.folder / name / "more.parquet")
    assert counts(engine, schema, "SELECT COUNT(*) FROM t") == {(): 4}
