"""Adding one unit moves no measurement past its sensitivity, and never changes the status."""

import random
from fractions import Fraction

import pytest

from tests.engines.hostile import random_rows, random_schema, to_arrow, with_one_more_unit
from tests.engines.random_queries import accepted_queries
from tests.engines.stores import batches_of, groups_of, vectors


def faults(store, seed, queries, neighbours=3):
    draw = random.Random(seed)
    schema = random_schema(draw)
    rows = random_rows(draw, schema)
    larger = [with_one_more_unit(draw, schema, rows) for _ in range(neighbours)]
    engines = [store.put(schema, to_arrow(schema, each)) for each in [rows, *larger]]
    for query, plan in accepted_queries(draw, schema, queries):
        try:
            results = [batches_of(engine, plan) for engine in engines]
            before, *afters = vectors(plan, *results)
        except Exception as error:
            yield f"failed: {query}: {error!r}"
            continue
        for result in results[1:] if plan.selects_keys else ():
            if len(groups_of(result) ^ groups_of(results[0])) > plan.limits.groups:
                yield f"too many new keys: {query}"
        power = plan.limits.power
        for after in afters:
            for measurement, old, new in zip(plan.measurements, before, after, strict=True):
                moved = sum(abs(a - b) ** power for a, b in zip(old, new, strict=True) if a != b)
                if moved > Fraction(measurement.sensitivity) ** power:
                    yield f"moved too far: the {measurement.kind} of {query}"


@pytest.mark.parametrize("seed", range(5))
def test_on_duckdb(duckdb_store, seed):
    assert list(faults(duckdb_store, seed, queries=8)) == []


@pytest.mark.parametrize("seed", range(8, 13))
def test_on_postgres(postgres_store, seed):
    assert list(faults(postgres_store, seed, queries=8)) == []


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(14, 16))
def test_on_spark(spark_store, seed):
    assert list(faults(spark_store, seed, queries=5, neighbours=1)) == []


@pytest.mark.extended
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_at_length(request, engine):
    store = request.getfixturevalue(f"{engine}_store")
    assert [fault for seed in range(100, 125) for fault in faults(store, seed, queries=12)] == []
