"""Queries on health records agree with plain DuckDB on every engine, and are open to analysts."""

import copy

import pytest

from accountant_server.kernel.check import check
from accountant_server.outer.split import split
from accountant_server.service.timing import require_little_steering
from accountant_server.strategies.plans import plans_for
from tests.engines.stores import made_live
from tests.query.support import Data, plan_of
from tests.suites.health import HEALTH, as_live, naming_the_unit


@pytest.fixture(scope="module")
def health():
    return Data(HEALTH.schema, HEALTH.tables())


def test_there_are_fifty_queries():
    assert len(set(HEALTH.queries)) >= 50


@pytest.mark.parametrize("sql", HEALTH.queries, ids=range(len(HEALTH.queries)))
def test_on_imported_tables(health, sql):
    health.check_against_plain_duckdb(sql)
    query = plan_of(health.schema, split(health.schema, sql, "duckdb", {}).answer.tree)
    for _, plan in plans_for(query, range(len(query.measurements))):
        require_little_steering([check(health.schema, plan, lambda *_: 7).steered_seconds], 1)


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_on_live_tables(health, live_store):
    live, (schema, tables) = copy.copy(health), as_live()
    live.schema, live.engine = made_live(schema), live_store.put(schema, tables)
    wrong = []
    for sql in HEALTH.queries:
        try:
            live.check_against_plain_duckdb(naming_the_unit(sql), plain=sql)
        except Exception as error:
            wrong.append(f"{error!r:.200}: {sql}")
    assert not wrong, "\n".join(wrong)
