"""A view runs the administrator's expressions, which may fail on some row."""

import pyarrow as pa
import pytest

from accountant_server.engines.postgres import PostgresConnection
from tests.engines.stores import LiveStore, batches_of, counts, plan_of, schema_of, unique_name

SCHEMA = schema_of({"u": {"type": "int"}, "v": {"type": "float", "min": 0, "max": 9}}, ["u"], 1)


def view(store, select):
    name, table = unique_name(), store.create(pa.table({"u": [1, 2], "n": [1, 0]}))
    store.execute(f"CREATE VIEW {name} AS {select.format(table=table)}")
    return store.on(SCHEMA, t=name)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(v) FROM t WHERE u = 1",
        "SELECT SUM(v) FROM t WHERE u = 2",
        "SELECT SUM(b.v) FROM t a JOIN t b USING (u) WHERE a.u = 3",
    ],
)
def test_no_filter_decides_whether_a_view_fails(live_store, sql):
    engine = view(live_store, "SELECT u, 1 / n AS v FROM {table}")
    with pytest.raises(Exception, match=r"(?i)division by zero"):
        batches_of(engine, plan_of(SCHEMA, sql))


def test_no_filter_reaches_the_rows_that_a_view_leaves_out(live_store):
    engine = view(
        live_store,
        "SELECT u, 1 / n AS v FROM {table} WHERE u IN (SELECT u FROM {table} WHERE n <> 0)",
    )
    assert counts(engine, SCHEMA, "SELECT COUNT(*) FROM t WHERE v > 0.5 AND u = 2") == {(): 0}
    assert counts(engine, SCHEMA, "SELECT COUNT(*) FROM t WHERE v > 0.5") == {(): 1}


@pytest.mark.parametrize("kind", ["foreign partition", "row security"])
@pytest.mark.parametrize("unit", [1, 2])
def test_no_filter_decides_whether_other_computed_rows_fail(postgres_store, kind, unit):
    name, source = unique_name(), postgres_store
    if kind == "foreign partition":
        address = source.connection.info
        source.execute(
            f"""CREATE EXTENSION IF NOT EXISTS postgres_fdw;
            CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '127.0.0.1', port '{address.port}', dbname '{address.dbname}');
            CREATE USER MAPPING FOR CURRENT_USER SERVER {name} OPTIONS (user 'test');
            CREATE VIEW {name}_rows AS SELECT u, 1.0::float8 / (u - 2) AS v
                FROM generate_series(2::int8, 3) u;
            CREATE TABLE {name} (u bigint, v float8) PARTITION BY RANGE (u);
            CREATE TABLE {name}_near PARTITION OF {name} FOR VALUES FROM (0) TO (2);
            CREATE FOREIGN TABLE {name}_far PARTITION OF {name} FOR VALUES FROM (2) TO (9)
                SERVER {name} OPTIONS (table_name '{name}_rows')"""
        )
    else:
        source.execute(
            f"""CREATE TABLE {name} AS SELECT u, 1.0::float8 AS v FROM generate_series(1, 2) u;
            CREATE ROLE {name} LOGIN;
            GRANT SELECT ON {name} TO {name}; ALTER TABLE {name} ENABLE ROW LEVEL SECURITY;
            CREATE POLICY fails ON {name} USING (1 / (u - 2) < 9)"""
        )
        source = LiveStore(PostgresConnection, source.url.replace("test@", f"{name}@"))
    with pytest.raises(Exception, match="division by zero"):
        batches_of(
            source.on(SCHEMA, t=name), plan_of(SCHEMA, f"SELECT SUM(v) FROM t WHERE u = {unit}")
        )
