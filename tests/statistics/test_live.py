import pyarrow as pa
import pytest

from benchmarks.regression_tasks import exact_fit
from tests.engines.stores import PostgresStore
from tests.query.support import dataset_file
from tests.statistics.conftest import COLUMNS


@pytest.mark.extended
def test_a_logistic_fit_of_a_postgresql_table(admin, postgres, patients, name, monkeypatch):
    rows = patients[["id", "died", "age", "female"]].dropna()
    store = PostgresStore(postgres.new_database())
    with store.connection:
        table = store.create(pa.Table.from_pandas(rows, preserve_index=False))
    monkeypatch.setenv("SOURCE_URL", store.url)
    file = dataset_file({key: COLUMNS[key] for key in rows}, '["id"]', 2, name=name, epsilon=1e6)
    source = f'[tables.t]\nsource = {{ url_env = "SOURCE_URL", table = "{table}" }}'
    admin.create_dataset(file.replace("[tables.t]", source))

    fit = admin.regress(name, "SELECT died, age, female FROM t", share=0.5)
    exact, errors = exact_fit(rows.set_axis(["unit", "c0", "c1", "c2"], axis=1))
    assert (abs([estimate for _, estimate in fit.rows] - exact) < errors / 2).all()
