"""Public tables reach an outer query whole, from a file or from a live source."""

from datetime import date, datetime

import pyarrow as pa
import pytest

from tests.engines.stores import PostgresStore
from tests.outer.conftest import publish

ROWS = pa.table(
    {
        "code": [1, 2**62, None],
        "weight": [0.1, -1e300, None],
        "flag": [True, False, None],
        "label": ["é'\"", "b", None],
        "day": [date(1, 1, 1), date(9999, 12, 31), None],
        "moment": [datetime(1969, 12, 31, 23, 59, 59, 5), datetime(2027, 1, 31, 10), None],
    }
)
TYPES = ("int", "float", "bool", "text", "date", "timestamp")
EXPECTED = [tuple(row.values()) for row in ROWS.to_pylist()]


def dataset_file(source=""):
    columns = [f'{n} = {{ type = "{t}" }}' for n, t in zip(ROWS.column_names, TYPES, strict=True)]
    head = 'name = "hie"\nunit = "row"\n[budget]\nepsilon = 1.0\ndelta = 1e-6\n[tables.codes]'
    return "\n".join([head, "public = true", source, "[tables.codes.columns]", *columns])


def test_an_imported_table(admin, tmp_path):
    name = publish(admin, tmp_path, dataset_file=dataset_file(), tables={"codes": ROWS})
    assert admin.query(name, "SELECT * FROM codes ORDER BY code").rows == EXPECTED


@pytest.mark.extended
def test_a_live_table(admin, name, postgres, monkeypatch):
    store = PostgresStore(postgres.new_database())
    with store.connection:
        source = f'source = {{ url_env = "SOURCE_URL", table = "{store.create(ROWS)}" }}'
    store.source.close()
    monkeypatch.setenv("SOURCE_URL", store.url)
    admin.create_dataset(dataset_file(source).replace("hie", name))
    assert admin.query(name, "SELECT * FROM codes ORDER BY code").rows == EXPECTED
