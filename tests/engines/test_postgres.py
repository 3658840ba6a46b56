"""What only PostgreSQL can hold or do."""

from datetime import date, datetime

import psycopg
import pytest

from accountant_server.engines.postgres import PostgresConnection
from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.kernel.check import check
from accountant_server.kernel.periods import to_constant
from accountant_server.strategies.plans import plans_for
from tests.engines.stores import LiveStore, counts, plan_of, schema_of, unique_name

KEYS = "SELECT v, COUNT(*) FROM t GROUP BY v"
DIGIT = {"v": {"type": "int", "min": 0, "max": 9}}


@pytest.fixture
def source(postgres_store):
    return postgres_store


def column_of(source, type, *values):
    name = unique_name()
    source.execute(f"CREATE TABLE {name} (v {type})")
    with source.connection.cursor() as cursor:
        cursor.executemany(f"INSERT INTO {name} VALUES (%s)", [[value] for value in values])
    return name


NUMERICS = ["1", "1.5", "NaN", "Infinity", "-Infinity", "1e400", "-1e400", "1e-400", None]
MOMENTS = ["2020-01-31 23:30-01", "infinity", "-infinity", "0044-03-15 BC", "200000-01-01"]


@pytest.mark.parametrize(
    ("stored", "declared", "values", "expected"),
    [
        ("numeric", "float", NUMERICS, {1: 1, 1.5: 1, 1e100: 2, -1e100: 2, 0: 1, None: 2}),
        ("numeric", "int", NUMERICS, {1: 1, 2**63 - 1: 2, -(2**63): 2, None: 4}),
        ("numeric(5, 2)", "float", ["0.1", "NaN"], {0.1: 1, None: 1}),
        ("real", "float", ["0.5", "NaN", "-0", "0"], {0.5: 1, 0: 2, None: 1}),
        ("smallint", "float", ["-3"], {-3: 1}),
        ("citext", "text", ["a", "A"], {"a": 1, "A": 1}),
        ("text COLLATE any_case", "text", ["e", "E", "é"], {"e": 1, "E": 1, "é": 1}),
        ("char(4)", "text", ["a", "a  "], {"a": 2}),
        ("uuid", "text", ["A" * 32], {"aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa": 1}),
        ("date", "date", MOMENTS, {date(2020, 1, 31): 1, None: 4}),
        ("timestamp", "timestamp", MOMENTS, {datetime(2020, 1, 31, 23, 30): 1, None: 4}),
        ("timestamptz", "timestamp", MOMENTS, {datetime(2020, 2, 1, 0, 30): 1, None: 4}),
    ],
)
def test_stored_types(source, stored, declared, values, expected):
    schema = schema_of({"v": {"type": declared}})
    engine = source.on(schema, t=column_of(source, stored, *values))
    assert counts(engine, schema, KEYS) == {(to_constant(k),): n for k, n in expected.items()}


def test_enums_and_domains(source):
    source.execute("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN feeling AS mood")
    schema = schema_of({"v": {"type": "text", "values": ["glad", "unknown to the enum"]}})
    engine = source.on(schema, t=column_of(source, "feeling", "sad", "glad"))
    assert counts(engine, schema, KEYS) == {("glad",): 1, (None,): 1}


def test_like_ignores_a_collation_on_which_it_would_fail(source):
    schema = schema_of({"v": {"type": "text"}})
    engine = source.on(schema, t=column_of(source, "text COLLATE any_case", "ab", "Ab"))
    assert counts(engine, schema, "SELECT COUNT(*) FROM t WHERE v LIKE 'a%'") == {(): 1}


def test_huge_unit_keys_are_dropped_and_not_merged(source):
    schema = schema_of({"v": {"type": "int"}}, ["v"], 1)
    engine = source.on(schema, t=column_of(source, "numeric", "1", "1.0", "1e30", "2e30", "NaN"))
    assert counts(engine, schema, "SELECT COUNT(DISTINCT v) FROM t") == {(): 1}


@pytest.mark.parametrize(
    ("stored", "declared", "unit", "message"),
    [
        ("text", "int", "row", "declared int, but its source holds text. Declare it text"),
        ("numeric(5, 2)", "int", "row", "Declare it float"),
        ("timestamp", "date", "row", "Declare it timestamp"),
        ("int[]", "int", "row", "cast it in a view"),
        ("citext", "text", ["v"], "one unit could count as several"),
        ("text COLLATE any_case", "text", ["v"], "one unit could count as several"),
        ("bigint", "float", ["v"], "two of its keys could become one"),
    ],
)
def test_unsafe_declarations_are_refused(source, stored, declared, unit, message):
    schema = schema_of({"v": {"type": declared}}, unit, None if unit == "row" else 1)
    with pytest.raises(InvalidRequest, match=message):
        counts(source.on(schema, t=column_of(source, stored)), schema, KEYS)


def test_other_encodings_are_refused(postgres):
    name = unique_name()
    postgres.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    store, schema = LiveStore(PostgresConnection, postgres.url(name)), schema_of(DIGIT)
    with pytest.raises(InvalidRequest, match="UTF8"):
        counts(store.on(schema, t="any"), schema, KEYS)


def test_odd_table_names(source):
    source.execute(
        """CREATE SCHEMA "Ward 1.b";
        CREATE TABLE "Ward 1.b"."Bob's ""50%"" list" AS SELECT 3 AS "V";
        CREATE TABLE "Twin" AS SELECT 1 AS v; CREATE TABLE twin AS SELECT 2 AS v"""
    )
    schema = schema_of(DIGIT)
    names = {'"ward 1.b"."Bob\'s ""50%"" list"': 3, "Twin": 1, "public.twin": 2}
    for name, value in names.items():
        assert counts(source.on(schema, t=name), schema, KEYS) == {(value,): 1}
    for name in ("TWIN", "twin; DROP TABLE twin", "a.b.twin", "twin.", '"twin'):
        with pytest.raises(InvalidRequest, match="table"):
            counts(source.on(schema, t=name), schema, KEYS)


def test_all_statements_of_a_query_see_one_snapshot(source):
    schema, name = schema_of(DIGIT), column_of(source, "int", "1", "2")
    plan = plan_of(schema, "SELECT COUNT(*) FROM t")
    with source.on(schema, t=name).open() as reader:
        checked = check(reader.schema, plans_for(plan, [0])[0][1], reader.fan_out)
        for _ in range(2):
            assert list(reader.read(checked)) == [[(2,)]]
            source.execute(f"INSERT INTO {name} VALUES (3)")


def test_a_table_that_is_being_replaced_is_unavailable_and_not_empty(source):
    schema, name = schema_of(DIGIT), column_of(source, "int", "1")
    engine = source.on(schema, t=name)
    with source.connection.transaction():
        source.execute(f"TRUNCATE {name}; INSERT INTO {name} VALUES (2)")
        with pytest.raises(Unavailable):
            counts(engine, schema, KEYS)
    assert counts(engine, schema, KEYS) == {(2,): 1}


def test_a_query_cannot_write(source):
    schema, name = schema_of(DIGIT), unique_name()
    source.execute(f"CREATE SEQUENCE {name}_s; CREATE VIEW {name} AS SELECT nextval('{name}_s') v")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        counts(source.on(schema, t=name), schema, KEYS)


def test_a_connection_is_reused_and_replaced_once_dropped(postgres, source):
    name = unique_name()
    store = LiveStore(PostgresConnection, f"{source.url}?application_name={name}")
    schema = schema_of(DIGIT)
    engine = store.on(schema, t=column_of(source, "int", "1"))
    ours = f"FROM pg_stat_activity WHERE application_name = '{name}' AND state = 'idle'"
    seen = []
    for _ in range(2):
        counts(engine, schema, KEYS)
        seen += postgres.execute(f"SELECT pid {ours}")
    assert seen == [seen[0]] * 2
    postgres.execute(f"SELECT pg_terminate_backend({seen[0][0]}, 60000)")
    assert counts(engine, schema, KEYS) == {(1,): 1}
    store.source.close()
