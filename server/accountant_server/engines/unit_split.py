"""Stores rows with the units that pass their row limit kept apart from the rest.

A table is a sequence of segments, and a segment is a DuckDB database or schema that holds:

    light         its rows of the units that are within the limit, counting earlier segments too
    heavy_rows    its other rows
    heavy_units   the keys of those, and one row of NULLs, so that it is never empty
    heavy         for each of those units, a bounded sample of its rows in this and earlier segments
    split         the key and the limit that all this was worked out for
"""

import json
from collections.abc import Iterable, Mapping

from duckdb import DuckDBPyConnection

from accountant_server.kernel.ownership import ROWS_KEPT, SURPLUS
from accountant_server.kernel.schema import Column, Schema

SQL_TYPES = {
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "text": "VARCHAR",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def text_literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def unit_of(schema: Schema, table: str) -> dict[str, Column]:
    """The columns of the unit's key by their stored names. Public rows and row units have none."""
    if schema.tables[table].public:
        return {}
    return {schema.stored_name(table, name): c for name, c in schema.unit_columns.items()}


def key_parts(key: Mapping[str, Column], alias: str) -> list[str]:
    """SQL for a key as queries group it: a date stands for its period, and nothing is clamped."""
    stored = {f"{alias}.{identifier(name)}": column.period for name, column in key.items()}
    return [
        f"CAST(date_trunc('{period}', {part}) AS DATE)" if period else part
        for part, period in stored.items()
    ]


def same_key(key: Mapping[str, Column], one: str, other: str, equals: str = "=") -> str:
    pairs = zip(key_parts(key, one), key_parts(key, other), strict=True)
    return " AND ".join(f"{left} {equals} {right}" for left, right in pairs)


def union(relations: Iterable[str]) -> str:
    """A column that one of them lacks is NULL there."""
    return f"({' UNION ALL BY NAME '.join(f'SELECT * FROM {each}' for each in relations)})"


def all_rows(segments: Iterable[str]) -> str:
    """Every row that was loaded, once."""
    return union(f"{segment}.{part}" for segment in segments for part in ("light", "heavy_rows"))


def columns_of(connection: DuckDBPyConnection, relation: str) -> list[str]:
    return [row[0] for row in connection.execute(f"DESCRIBE FROM {relation}").fetchall()]


def declared_split(schema: Schema, table: str) -> str:
    key = [(name, column.type, column.period) for name, column in unit_of(schema, table).items()]
    return json.dumps([key, schema.tables[table].max_rows_per_unit])


def stored_split(connection: DuckDBPyConnection, segment: str) -> str:
    return str(connection.execute(f"FROM {segment}.split").fetchall()[0][0])


def write_segment(
    connection: DuckDBPyConnection,
    segment: str,
    schema: Schema,
    table: str,
    rows: str,
    earlier: Iterable[str] = (),
) -> bool:
    """Fills `segment` from `rows`, which all have a unit. It follows the segments `earlier`.

    `rows` may be the segment's own `light`, which saves a copy. If some turn out to be heavy,
    that segment is of no use, and the result is False.
    """
    in_place = rows == f"{segment}.light"
    unit, limit = unit_of(schema, table), schema.tables[table].max_rows_per_unit
    split = text_literal(declared_split(schema, table))
    connection.execute(f"CREATE TABLE {segment}.split AS SELECT {split} AS split")
    if limit is None:
        if not in_place:
            connection.execute(f"CREATE TABLE {segment}.light AS FROM {rows}")
        connection.execute(f"CREATE TABLE {segment}.heavy_rows AS FROM {rows} LIMIT 0")
        connection.execute(
            f"CREATE TABLE {segment}.heavy AS SELECT *, 0::BIGINT AS {SURPLUS} FROM {rows} LIMIT 0"
        )
        return True

    whole, same = rows, same_key(unit, "r", "k")
    if earlier := list(earlier):
        before = _from_first_period(connection, unit, rows, all_rows(earlier))
        whole = union([rows, f"(FROM {before} r SEMI JOIN {rows} k ON {same})"])
    parts = ", ".join(key_parts(unit, "r"))
    heavy_units = f"{segment}.heavy_units"
    [(found,)] = connection.execute(
        f"CREATE TABLE {heavy_units} ({', '.join(map(identifier, unit))}) AS"
        f" SELECT {parts} FROM {whole} r GROUP BY {parts} HAVING count(*) > {limit}"
    ).fetchall()
    if in_place and found:
        return False
    connection.execute(f"INSERT INTO {heavy_units} DEFAULT VALUES")
    listed = f"JOIN {heavy_units} k ON {same}"
    scan = "" if found else " LIMIT 0"
    if not in_place:
        connection.execute(f"CREATE TABLE {segment}.light AS FROM {rows} r ANTI {listed}")
    connection.execute(f"CREATE TABLE {segment}.heavy_rows AS FROM {rows} r SEMI {listed}{scan}")

    # Equal rows are numbered before they are hashed, or they would all be kept or cut together.
    # The order is total up to equal rows, and reads nothing but the unit's own.
    columns = ", ".join(map(identifier, columns_of(connection, whole)))
    most = ROWS_KEPT * limit
    connection.execute(
        f"""CREATE TABLE {segment}.heavy AS
        SELECT {columns}, greatest(count(*) OVER (PARTITION BY {parts}) - {most}, 0) AS {SURPLUS}
        FROM (
            SELECT *, row_number() OVER (PARTITION BY {columns}) AS "__ copy"
            FROM (FROM {whole} r SEMI {listed}{scan})
        ) r
        QUALIFY row_number() OVER (
            PARTITION BY {parts} ORDER BY hash(hash({columns}, "__ copy")), {columns}
        ) <= {most}"""
    )
    return True


def _from_first_period(
    connection: DuckDBPyConnection, unit: Mapping[str, Column], rows: str, earlier: str
) -> str:
    """No unit of `rows` has a row before their first period, so DuckDB need not read those."""
    for (name, column), part in zip(unit.items(), key_parts(unit, "r"), strict=True):
        if column.period:
            [(first,)] = connection.execute(f"SELECT min({part}) FROM {rows} r").fetchall()
            if first:
                return f"(FROM {earlier} WHERE {identifier(name)} >= DATE '{first}')"
    return earlier


def same_parent(schema: Schema, table: str, child: str, parent: str) -> str:
    link = schema.tables[table].belongs_to
    return " AND ".join(
        f"{child}.{identifier(own)} = {parent}.{identifier(theirs)}"
        for own, theirs in (link.on if link else {}).items()
    )


def with_parents_unit(schema: Schema, table: str, rows: str, parent_rows: str) -> str:
    """`rows` with the unit and the cell of their parents, and without those that have no parent.

    The caller has checked that no row has two parents.
    """
    parent = schema.ancestors(table)[0]
    copied = ", ".join(
        f"p.{identifier(schema.stored_name(parent, name))}"
        f" AS {identifier(schema.stored_name(table, name))}"
        for name in schema.unit_columns | schema.partition
    )
    same = same_parent(schema, table, "r", "p")
    return f"(SELECT r.*, {copied} FROM {rows} r JOIN {parent_rows} p ON {same})"
