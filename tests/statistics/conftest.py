"""Made-up patients with two rows each, under a budget so large that noise is small."""

import uuid

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.query.support import dataset_file

COLUMNS = {
    "id": 'type = "int"',
    "age": 'type = "float", min = 0, max = 10000',
    "arm": 'type = "text", values = ["c", "a", "b"]',
    "female": 'type = "bool"',
    "score": 'type = "float", min = -50, max = 50',
    "died": 'type = "bool"',
    "months": 'type = "int", min = 0, max = 60',
    "ward": 'type = "int"',
    "note": 'type = "text"',
    "day": 'type = "date"',
}


@pytest.fixture(scope="session")
def patients():
    random, size = np.random.default_rng(0), 1000
    units = pd.DataFrame({"id": range(size), "age": random.uniform(20, 80, size)})
    units = units.assign(arm=random.choice(["a", "b", "c"], size), female=units.id % 2 == 0)
    units = units.assign(score=random.normal(0, 3, size), months=random.integers(1, 13, size))
    units["died"] = random.random(size) < expit((units.age - 50) / 15 - units.female)
    rows = pd.concat([units, units], ignore_index=True).assign(note="", day="2020-01-01")
    rows["score"] += rows.age / 10 + 2 * (rows.arm == "b") + random.normal(0, 1, 2 * size)
    rows["ward"] = rows.index % 3
    rows.loc[:49, "age"] = None
    return rows


@pytest.fixture(scope="session")
def create(admin, patients, tmp_path_factory):
    def create(epsilon):
        name, path = f"d{uuid.uuid4().hex}", tmp_path_factory.mktemp("study") / "t.csv"
        admin.create_dataset(dataset_file(COLUMNS, '["id"]', 2, name=name, epsilon=epsilon))
        patients.to_csv(path, index=False)
        admin.load(name, path)
        return name

    return create


@pytest.fixture(scope="session")
def study(create):
    return create(1e6)
