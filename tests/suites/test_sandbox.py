"""Made-up rows keep what a schema says of keys, units and parents."""

import duckdb

from accountant_server.engines.sandbox import made_up_rows
from tests.suites.health import HEALTH


def test_keys_are_unique_and_every_row_reaches_a_unit_within_its_limit():
    plain = duckdb.connect()
    for name, rows in made_up_rows(HEALTH.schema).items():
        plain.register(name, rows)
        key = ", ".join(HEALTH.schema.tables[name].key)
        assert len(plain.sql(f"SELECT DISTINCT {key} FROM {name}")) == len(rows) > 5
    joined = "diagnoses JOIN visits ON visit = visit_id JOIN persons ON patient = person_id"
    counts = plain.sql(f"SELECT COUNT(*) FROM {joined} GROUP BY person_id").fetchall()
    assert sum(count for (count,) in counts) == len(plain.table("diagnoses"))
    assert max(counts) <= (24,)
