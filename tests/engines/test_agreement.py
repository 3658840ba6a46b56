"""PostgreSQL and Spark give the sums that DuckDB gives."""

import random

import pytest

from tests.engines.hostile import random_rows, random_schema, to_arrow, with_one_more_unit
from tests.engines.random_queries import FORMS, LEAVES, accepted_queries
from tests.engines.stores import DuckDbStore, batches_of, groups_of, plan_of, vectors
from tests.query.corpus import HIE, TPCH

UNCUT = 16  # past 16 times a limit, imported and live tables keep different rows of a unit


def disagreements(store, schema, tables, plans, inexact_rows=0):
    """Sums are identical, but for one grid step a row where they hold LN or EXP."""
    engines = DuckDbStore().put(schema, tables), store.put(schema, tables)
    for query, plan in plans:
        try:
            results = [batches_of(engine, plan) for engine in engines]
        except Exception as error:
            yield f"failed: {query}: {error!r}"
            continue
        if plan.selects_keys and (odd := groups_of(results[0]) ^ groups_of(results[1])):
            yield f"keys {odd}: {query}"
            continue
        for measurement, *pair in zip(plan.measurements, *vectors(plan, *results), strict=True):
            inexact = any(
                p.operation in ("ln", "exp") for term in measurement.terms for p in term.walk()
            )
            most = inexact * inexact_rows * measurement.scale
            if any(abs(a - b) > most for a, b in zip(*pair, strict=True)):
                yield f"{measurement.kind}: {query}"


def on_hostile_tables(store, seed, queries):
    draw = random.Random(seed)
    schema = random_schema(draw)
    rows = with_one_more_unit(draw, schema, random_rows(draw, schema), UNCUT)
    tables = to_arrow(schema, rows)
    return list(disagreements(store, schema, tables, accepted_queries(draw, schema, queries)))


@pytest.mark.parametrize("seed", range(200, 204))
def test_hostile_tables(live_store, seed):
    assert on_hostile_tables(live_store, seed, queries=10) == []


def test_every_function_on_every_extreme(live_store):
    """As private keys, the values themselves are compared, and not only their sums."""
    schema = random_schema(random.Random(2))
    draw = random.Random(0)
    rows = random_rows(draw, schema)
    for _ in range(600):
        rows = with_one_more_unit(draw, schema, rows, UNCUT)
    columns = {"int": "ji", "float": "yx", "bool": "ff", "text": "tg", "date": "ed", "time": "ss"}
    plans = []
    for type in LEAVES:
        forms = FORMS[type]
        for operand, (first, second) in columns.items():
            forms = [form.replace(f"<{operand}>", first, 1) for form in forms]
            forms = [form.replace(f"<{operand}>", second) for form in forms]
        for start in range(0, len(forms), 6):
            sql = f"SELECT t, {', '.join(forms[start : start + 6])}, COUNT(*) FROM a GROUP BY ALL"
            plans.append((sql, plan_of(schema, sql)))
    assert not schema.unit
    assert list(disagreements(live_store, schema, to_arrow(schema, rows), plans)) == []


@pytest.mark.extended
@pytest.mark.timeout(900)
@pytest.mark.parametrize("corpus", [HIE, TPCH], ids=["hie", "tpch"])
def test_the_corpus(live_store, corpus):
    schema, tables = corpus.schema, corpus.tables()
    plans = [(sql, plan_of(schema, sql)) for sql in corpus.queries]
    rows = max(table.num_rows for table in tables.values())
    assert list(disagreements(live_store, schema, tables, plans, rows)) == []
