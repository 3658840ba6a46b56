"""Seeded schemas, and tables that hold the worst that their types allow."""

import math
import random

import pyarrow as pa

from accountant_server.ingest.files.converting import ARROW_TYPES
from accountant_server.kernel.periods import DAY, FIRST_DAY, LAST_DAY
from accountant_server.kernel.schema import Schema

_IN_2020 = [18_262, 18_321, 18_400, 18_627]
ORDINARY = {
    "int": [0, 1, 2, 3, 7],
    "float": [0.0, 0.5, 1.0, 2.5, 9.75, -1.5],
    "bool": [True, False],
    "text": ["a", "b", "ab", "12"],
    "date": _IN_2020,
    "timestamp": [day * DAY + 86_399_999_999 for day in _IN_2020],
}
EXTREME = {
    "int": [-(2**63), 2**63 - 1, -1, 10**6, -(10**6), 2**31, 2**53 + 1],
    "float": [
        *(math.nan, math.inf, -math.inf, -0.0, 5e-324, -1e-310, 1e-200),
        *(1.7e308, -1.7e308, 1e99, 2.0**63, 1e6, -1e6, 709.9, 0.49999999999999994),
    ],
    "bool": [],
    "text": [
        *("", " a ", "A", "z", "'", "\\", "%", "a\nb", "12\n", "-0", "1e5", "9" * 25, "-1.50"),
        *("É", "e\u0301", "ΟΔΟΣ", "İß", "\U0001f600", "\ufffd", "${env:HOME}", "١٢"),
    ],
    "date": [FIRST_DAY, LAST_DAY, FIRST_DAY - 1, LAST_DAY + 1, -1, -141_432, 2**31 - 1],
    "timestamp": [FIRST_DAY * DAY, (LAST_DAY + 1) * DAY - 1, (LAST_DAY + 1) * DAY, -1, 2**63 - 1],
}


def random_schema(draw: random.Random) -> Schema:
    """Private tables a and b, and a public table p. Each column's name gives its type."""
    unit = draw.choice(["row", ["u"], ["u"], ["u", "h"]])
    shared = {
        "u": {"type": draw.choice(["int", "text"])},
        "h": {"type": "int", "values": [1, 2, 3], "required": draw.random() < 0.5},
    }
    shared["h"]["immutable"] = unit == "row"

    def table(public):
        whole = draw.choice([(0, 10), (-100, 5), (-9, -2), (0, 1), (-(2**62), 2**62), (1, 5000)])
        real = draw.choice([(0, 10), (-100, 5), (-9, -2), (0, 1e-9), (-1e99, 1e99), (1e6, 1e6 + 1)])
        columns = shared | {
            "i": {"type": "int", "min": whole[0], "max": whole[1]},
            "j": {"type": "int"},
            "x": {"type": "float", "min": real[0], "max": real[1]},
            "y": {"type": "float"},
            "f": {"type": "bool"},
            "g": {"type": "text", "values": ["a", "b", "'"], "required": draw.random() < 0.5},
            "t": {"type": "text"},
            "d": {"type": "date", "min": "2020-01-01", "max": "2020-12-31"},
            "e": {"type": "date"},
            "s": {"type": "timestamp"},
        }
        if unit == ["u"] and shared["u"]["type"] == "int" and draw.random() < 0.5:
            columns["u"] = {"type": "int", "min": 0, "max": draw.choice([5, 50])}
        limit = None if public or unit == "row" else draw.choice([1, 2, 3, 5])
        return {"columns": columns, "public": public, "max_rows_per_unit": limit}

    partition = ["h"] if unit != ["u"] and draw.random() < 0.5 else []
    budget = {"epsilon": 1.0, "delta": 1e-6, "partition_by": partition}
    tables = {"a": table(False), "b": table(False), "p": table(True)}
    return Schema(name="hostile", unit=unit, budget=budget, tables=tables)


def _row(draw, table, wildness):
    return {
        name: draw.choice(
            [None, *EXTREME[column.type]] if draw.random() < wildness else ORDINARY[column.type]
        )
        for name, column in table.columns.items()
    }


def _key(draw, schema, number):
    """Text keys differ only in ways that a careless collation would miss."""
    key = {"u": number, "h": draw.choice([1, 2, 3, 3, 9])}
    if schema.tables["a"].columns["u"].type == "text" and number is not None:
        key["u"] = "kK"[number % 2] + " " * (number // 2)
    return {part: key[part] for part in schema.unit}


def random_rows(draw, schema):
    """In half of them no unit is past its limit, so an engine may leave the weights out."""
    rows = {name: [] for name in schema.tables}
    rows["p"] = [_row(draw, schema.tables["p"], 0.3) for _ in range(10)]
    excess = draw.choice([1, 3])
    for number in [*range(12), None]:
        key = _key(draw, schema, number)
        for name, table in schema.private_tables.items():
            count = draw.randint(0, (table.max_rows_per_unit or 2) * excess)
            rows[name] += [_row(draw, table, 0.4) | key for _ in range(count)]
    return rows


def with_one_more_unit(draw, schema, rows, most=60):
    """It is within its limits or far past them, with rows that are all alike or all different."""
    added, key = dict(rows), _key(draw, schema, 99)
    for name in schema.private_tables if schema.unit else ["a"]:
        table, wildness = schema.tables[name], draw.choice([0.2, 0.6])
        count = draw.choice([table.max_rows_per_unit, 7, most]) if schema.unit else 1
        far = draw.choice([10**6, -(10**6), None])
        fixed = key | ({"i": far, "x": float(far)} if far else {})
        kinds = [_row(draw, table, wildness) | fixed for _ in range(draw.choice([1, 2, count]))]
        mixed = rows[name] + [kinds[index % len(kinds)] for index in range(count)]
        added[name] = draw.sample(mixed, len(mixed))
    return added


def to_arrow(schema, rows):
    return {
        name: pa.Table.from_pylist(
            rows[name], pa.schema({n: ARROW_TYPES[c.type] for n, c in table.columns.items()})
        )
        for name, table in schema.tables.items()
    }
