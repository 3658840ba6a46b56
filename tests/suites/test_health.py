"""Queries on health records agree with plain DuckDB, on every engine, and are open to analysts."""

import pytest

from accountant_server.kernel.check import check
from accountant_server.service.timing import require_little_steering
from accountant_server.strategies.plans import plans_for
from tests.engines.conftest import live_store, postgres_store, spark_store  # noqa: F401
from tests.query.support import Data, plan_of
from tests.suites.health import HEALTH


@pytest.fixture(scope="module")
def health():
    return Data(HEALTH.schema, HEALTH.tables())


def test_there_are_fifty_queries():
    assert len(set(HEALTH.queries)) >= 50


@pytest.mark.parametrize("sql", HEALTH.queries, ids=range(len(HEALTH.queries)))
def test_against_plain_duckdb(health, sql):
    health.check_against_plain_duckdb(sql)
    query = plan_of(health.schema, sql)
    for _, plan in plans_for(query, range(len(query.measurements))):
        require_little_steering(check(health.schema, plan, lambda *_: 7).steered_seconds)
