"""No form of FROM is left to the luck of the draw in the tests on hostile tables."""

import random
from fractions import Fraction
from itertools import count

import pyarrow as pa
import pytest

from tests.engines import random_queries
from tests.engines.hostile import random_schema
from tests.engines.stores import batches_of, vectors
from tests.engines.test_agreement import on_hostile_tables
from tests.engines.test_sensitivity import faults
from tests.query.support import plan_of
from tests.suites.health import HEALTH

pytestmark = pytest.mark.extended
FORMS = [(form, False) for form in random_queries.ANY_UNIT]
FORMS += [(form, True) for form in random_queries.KEYED]


@pytest.mark.parametrize("at", range(len(FORMS)))
def test_each_form_keeps_its_sensitivity_and_engines_agree(
    duckdb_store, postgres_store, monkeypatch, at
):
    form, has_key = FORMS[at]
    monkeypatch.setattr(random_queries, "ANY_UNIT", [form])
    monkeypatch.setattr(random_queries, "KEYED", [])
    seed = next(n for n in count(100 * at) if bool(random_schema(random.Random(n)).unit) == has_key)
    assert list(faults(duckdb_store, seed, queries=1, neighbours=1)) == []
    assert on_hostile_tables(postgres_store, seed, queries=1) == []


def test_a_patient_far_past_the_limits_moves_no_join_on_keys_too_far(duckdb_store):
    """Their visits all tie, and each has every position."""
    schema, tables = HEALTH.schema, HEALTH.tables()
    visit, ids = tables["visits"].to_pylist()[0], range(10**6, 10**6 + 200)
    more = {
        "persons": [tables["persons"].to_pylist()[0] | {"person_id": -1}],
        "visits": [visit | {"visit_id": n, "patient": -1, "cost": 1e9} for n in ids],
        "diagnoses": [{"visit": n, "position": at, "code": "428"} for n in ids for at in range(9)],
    }
    larger = {
        name: pa.concat_tables([rows, pa.Table.from_pylist(more.get(name, []), rows.schema)])
        for name, rows in tables.items()
    }
    engines = [duckdb_store.put(schema, each) for each in (tables, larger)]
    for sql in HEALTH.queries:
        plan = plan_of(schema, sql)
        results = vectors(plan, *(batches_of(engine, plan) for engine in engines))
        for measurement, old, new in zip(plan.measurements, *results, strict=True):
            moved = sum((a - b) ** 2 for a, b in zip(old, new, strict=True))
            assert moved <= Fraction(measurement.sensitivity) ** 2, sql
