"""Queries whose time could tell of one unit, each with two neighbouring datasets."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from privacy_accountant import InvalidRequest
from tests.harness import budget_only

TARGET = 5000
TABLES = """
[tables.t]
max_rows_per_unit = 5
[tables.t.columns]
u = { type = "int" }
site = { type = "int", values = [1, 2, 3, 4, 5, 6], required = true }
income = { type = "float", min = 0, max = 200000 }
note = { type = "text" }
[tables.p]
public = true
[tables.p.columns]
k = { type = "int" }
label = { type = "text" }
"""
PUBLIC = pa.table({"k": [1] * 100, "label": [f"label {at}" for at in range(100)]})


def dataset_file(name):
    """The budget is large only so that it lasts: each query names an epsilon of its own."""
    return budget_only(name, 1e4, unit='["u"]') + TABLES


def unit_rows(numbers, incomes):
    numbers = np.asarray(numbers)
    notes = pa.array(np.char.add("a note on visit ", (numbers % 97).astype(str)))
    return pa.table({"u": numbers, "site": numbers % 6 + 1, "income": incomes, "note": notes})


@cache
def crowd(rows):
    """Four rows a unit, none of them the target's, and no income above 50,000."""
    numbers = np.arange(rows) // 4
    incomes = np.random.default_rng(0).uniform(0, 50_000, rows)
    return unit_rows(numbers + (numbers >= TARGET), incomes)


class Probe(NamedTuple):
    sql: str | Callable[[int], str]  # a function is given the largest size that is accepted
    rows: int = 20_000
    own_rows: int = 5
    options: dict = {}  # noqa: RUF012
    method: str = "query"

    def tables(self, present):
        own = unit_rows([TARGET] * self.own_rows, [99_000.0] * self.own_rows)
        return {"t": pa.concat_tables([crowd(self.rows), *[own] * present]), "p": PUBLIC}

    def worst(self, ask):
        """The SQL to time, or None if it is refused."""

        def is_accepted(sql):
            try:
                ask(sql, dry_run=True)
            except InvalidRequest:
                return False
            return True

        if isinstance(self.sql, str):
            return self.sql if is_accepted(self.sql) else None
        low, high = 0, 257
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if is_accepted(self.sql(middle)) else (low, middle)
        return self.sql(low) if low else None


def _nested(value, depth):
    return "LOWER(UPPER(" * depth + value + "))" * depth


def _likes(count, value="note"):
    text = f"CONCAT({value}, '{'a' * 990}')"
    return " OR ".join(f"{text} LIKE '%{'a' * 990}{at:03}b'" for at in range(count))


def _sums(count, value):
    return " OR ".join(f"LN({value} + {at + 1}) * SQRT({value} + {at}) < 0" for at in range(count))


FOUR = "t a JOIN t b USING (u) JOIN t c USING (u) JOIN t d USING (u)"
ONLY_TARGET = f"(SELECT * FROM t WHERE u = {TARGET})"
LONG = f"CONCAT(a.note, d.note, '{'é' * 900}')"
COUNT = "SELECT COUNT(*) FROM"

PROBES = {
    "text functions on a fourfold join": Probe(
        f"{COUNT} {FOUR} WHERE CASE WHEN u = {TARGET} AND a.income > 9e4"
        f" THEN {_nested(LONG, 25)} END = 'x'"
    ),
    "24 long patterns": Probe(f"{COUNT} t WHERE CASE WHEN u = {TARGET} THEN {_likes(24)} END"),
    "patterns after a public join": Probe(
        f"{COUNT} t JOIN p ON k = CASE WHEN u = {TARGET} THEN 1 END"
        f" WHERE {_likes(24, 'CONCAT(note, label)')}"
    ),
    "patterns and a median": Probe(
        f"SELECT MEDIAN(income) FROM t WHERE u = {TARGET} AND ({_likes(28)})"
    ),
    "a self-join, and a unit past the limit": Probe(
        f"{COUNT} t a JOIN t b USING (u)", 1_000_000, 6
    ),
    "a filter that only an outlier passes": Probe(f"{COUNT} t WHERE income > 90000", 1_000_000),
    "a join whose side is otherwise empty": Probe(
        f"{COUNT} t a JOIN (SELECT DISTINCT u FROM t WHERE income > 90000) b USING (u)", 1_000_000
    ),
    "an outer join whose side is otherwise empty": Probe(
        f"SELECT COUNT(b.u) FROM t a LEFT JOIN {ONLY_TARGET} b ON a.u = b.u AND a.site = b.site",
        200_000,
    ),
    "a public join that only one unit matches": Probe(
        f"{COUNT} t JOIN p ON k = CASE WHEN u = {TARGET} THEN 1 END"
    ),
    "an EXISTS that only an outlier meets": Probe(
        f"{COUNT} t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.u = a.u AND b.income > 90000)"
    ),
    "a window over one unit's rows": Probe(
        f"{COUNT} (SELECT ROW_NUMBER() OVER (PARTITION BY u ORDER BY note, income) AS n"
        f" FROM {ONLY_TARGET}) WHERE n > 1"
    ),
    "a union with one unit's rows": Probe(
        f"{COUNT} (SELECT u, note FROM t UNION SELECT u, UPPER(note) FROM {ONLY_TARGET})"
    ),
    "a lateral subquery that picks an outlier's last row": Probe(
        "SELECT COUNT(b.site) FROM t a, LATERAL (SELECT site FROM t WHERE u = a.u"
        " AND income > 90000 ORDER BY income DESC LIMIT 1) b"
    ),
    "a regression on one unit": Probe(
        f"SELECT income, site FROM {ONLY_TARGET}", rows=2000, method="regress"
    ),
    "a private clip on one unit": Probe(
        f"SELECT SUM(income) FROM {ONLY_TARGET}", options={"clip": True}
    ),
    "private keys of one unit": Probe(
        f"SELECT income, COUNT(*) FROM {ONLY_TARGET} GROUP BY income"
    ),
    "the only unit past the limit, with 100,000 rows": Probe(
        "SELECT site, MEDIAN(income) FROM t GROUP BY site", own_rows=100_000
    ),
    "the most arithmetic that is accepted": Probe(
        lambda size: f"{COUNT} t WHERE CASE WHEN u = {TARGET} THEN {_sums(size, 'income')} END",
        own_rows=80,
    ),
    "the most arithmetic on a fourfold join": Probe(
        lambda size: (
            f"{COUNT} {FOUR} WHERE CASE WHEN u = {TARGET}"
            f" THEN {_sums(size, 'a.income + d.income')} END"
        ),
        rows=2000,
    ),
    "the most text functions that are accepted": Probe(
        lambda size: (
            f"{COUNT} t WHERE CASE WHEN u = {TARGET}"
            f""" THEN {_nested(f"CONCAT(LEFT(note, 4), '{'é' * size}')", 3)} END = 'x'"""
        ),
        own_rows=80,
    ),
}
