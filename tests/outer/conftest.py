import uuid

import duckdb
import numpy as np
import pyarrow.parquet
import pytest

from accountant_server.kernel.noise.sampler import Sampler
from tests.conftest import connect, in_process
from tests.query.corpus import HIE


class Silent(Sampler):
    def add_noise(self, exact, *_):
        return np.asarray(exact, float)


def publish(client, folder, name=None, dataset_file=HIE.dataset_file, tables=None):
    name = name or f"d{uuid.uuid4().hex[:12]}"
    text = dataset_file.replace('name = "hie"', f'name = "{name}"')
    client.create_dataset(text.replace("epsilon = 1.0", "epsilon = 100.0"))
    for table, rows in (tables or HIE.tables()).items():
        pyarrow.parquet.write_table(rows, folder / f"{table}.parquet")
        client.load(name, folder / f"{table}.parquet", table=table)
    return name


@pytest.fixture(scope="session")
def silent(tmp_path_factory):
    """A server that adds no noise, with the example data as `hie`."""
    home = tmp_path_factory.mktemp("silent")
    with in_process(home / "home", sampler=Silent(), query_seconds=3) as server:  # noqa: SIM117
        with connect(server) as client:
            publish(client, home, "hie")
            yield client


@pytest.fixture(scope="session")
def noisy(admin, tmp_path_factory):
    """The name of the example data on the usual server."""
    return publish(admin, tmp_path_factory.mktemp("noisy"))


@pytest.fixture(scope="session")
def plain():
    with duckdb.connect() as database:
        database.execute("CREATE SCHEMA hie; USE hie")
        for name, table in HIE.tables().items():
            database.from_arrow(table).create(name)
        yield database
