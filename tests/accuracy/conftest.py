import numpy as np
import pytest

from tests.query.support import dataset_file
from tests.shared.support import load

UNITS = 4000
COLUMNS = {
    "id": 'type = "int"',
    "x": 'type = "float", min = 0, max = 100',
    "tall": 'type = "float", min = 0, max = 10',
    "wide": 'type = "float", min = 0, max = 1e9',
    "open": 'type = "float"',
    "kind": 'type = "text", values = ["Female", "Male"], required = true',
    "code": 'type = "int"',
}


@pytest.fixture(scope="session")
def rows():
    """Six rows a unit. The four numbers are the same, under other bounds."""
    at = np.arange(6 * UNITS)
    x = np.random.default_rng(1).gamma(4, 5, len(at)).clip(0, 100)
    numbers = dict.fromkeys(["x", "tall", "wide", "open"], x)
    return {"id": at // 6, **numbers, "kind": np.where(at % 2, "Male", "Female"), "code": at % 6}


@pytest.fixture
def limited(admin, name, rows):
    def create(limit):
        admin.create_dataset(dataset_file(COLUMNS, unit='["id"]', limit=limit, name=name))
        load(admin, name, rows)
        return name

    return create
