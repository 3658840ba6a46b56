"""An analyst can neither read the server's clock nor have an answer held for less than its work."""

import pytest

from privacy_accountant import InvalidRequest
from tests.conftest import connect
from tests.query.support import dataset_file
from tests.shared.support import load

MORE_TABLES = """
[tables.unloaded]
max_rows_per_unit = 1
columns = { id = { type = "int" } }
[tables.codes]
public = true
columns = { k = { type = "int" }, w = { type = "int", min = 0, max = 5000 } }
"""


@pytest.fixture
def analyst(server, admin, name):
    columns = {"id": 'type = "int"', "v": 'type = "int", min = 0, max = 10'}
    admin.create_dataset(dataset_file(columns, '["id"]', 5, more=MORE_TABLES, name=name))
    load(admin, name, {"id": [1, 2], "v": [1, 3]}, table="t")
    load(admin, name, {"k": [3] * 5000, "w": range(5000)}, table="codes")
    with connect(server, admin.create_token(name, role="analyst", datasets=[name])) as client:
        yield client


def test_no_spelling_reads_the_clock(analyst, name):
    """Two readings in a batch would give the time of the private statement between them."""
    clocks = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
    for sql in (
        *(f'SELECT CAST(alias."{clock}" AS TEXT)' for clock in clocks),
        'SELECT "current_timestamp".concat()',
        'SELECT * FROM (SELECT 1 a, 2 b) PIVOT (SUM(a) FOR b IN (2) GROUP BY "current_timestamp")',
    ):
        with pytest.raises(InvalidRequest):
            analyst.query(name, sql)


def test_a_dry_run_beside_an_unloaded_table_does_not_shorten_the_hold(analyst, name):
    sql = "SELECT COUNT(DISTINCT id) FROM t JOIN codes ON v = k WHERE w + v > 2"
    analyst.query_batch(name, [sql, "SELECT COUNT(*) FROM unloaded"], share=0.02, dry_run=True)
    with pytest.raises(InvalidRequest, match="might have to wait"):
        analyst.query(name, sql, share=0.001)
