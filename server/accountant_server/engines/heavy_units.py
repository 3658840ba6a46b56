"""What an import works out about units past their row limit, so that queries need not.

Beside a table `rows` it writes `facts`, and `heavy`: a copy of all the rows of those units.
A query weighs only the units in `heavy`, so none that is past the limit may be missing there.
Keys are therefore grouped here as queries group them.
"""

from typing import NamedTuple

import duckdb

from accountant_server.engines.dialect import enclosed
from accountant_server.kernel.schema import Column, Schema, Table


class Facts(NamedTuple):
    most_rows: int  # no unit has more
    most_light_rows: int  # any unit that has more is in `heavy`


def unit_key(name: str, column: Column) -> str:
    """SQL for one part of a unit's key."""
    stored = enclosed('"', name)
    return f"CAST(date_trunc('{column.period}', {stored}) AS DATE)" if column.period else stored


def write_facts(
    connection: duckdb.DuckDBPyConnection, schema: Schema, table: Table
) -> tuple[int, int]:
    """Returns how many units are over the limit, and by how many rows in all."""
    facts, units, rows = Facts(1, 1), 0, 0
    connection.execute("DROP TABLE IF EXISTS heavy")
    if limit := table.max_rows_per_unit:
        keys = {f"__{at}": unit_key(n, table.columns[n]) for at, n in enumerate(schema.unit)}
        connection.execute(
            "CREATE OR REPLACE TEMP TABLE past AS SELECT count(*) AS __rows,"
            f" {', '.join(f'{key} AS {name}' for name, key in keys.items())}"
            f" FROM rows GROUP BY ALL HAVING count(*) > {limit}"
        )
        [(most, units, rows)] = connection.execute(
            f"SELECT coalesce(max(__rows), {limit}), count(*), coalesce(sum(__rows - {limit}), 0)"
            " FROM past"
        ).fetchall()
        facts = Facts(most, limit)
        if units:
            same = " AND ".join(f"{key} = {name}" for name, key in keys.items())
            connection.execute(f"CREATE TABLE heavy AS FROM rows SEMI JOIN past ON {same}")
    listed = ", ".join(f"{value}::BIGINT AS {name}" for name, value in facts._asdict().items())
    connection.execute(f"CREATE OR REPLACE TABLE facts AS SELECT {listed}")
    return units, rows


def read_facts(connection: duckdb.DuckDBPyConnection, place: str) -> Facts:
    return Facts(*connection.execute(f"FROM {place}.facts").fetchall()[0])
