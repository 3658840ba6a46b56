"""Every kind of request that returns something, each with the unit that moves it most."""

import math
import uuid
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from privacy_accountant import Release
from tests.audit.bound import least_mu
from tests.harness import budget_only

SHARE = 2e-6  # of epsilon = 1e6, which is about μ = 2

TABLE = """
[tables.t]
{limit}
[tables.t.columns]
person = {{ type = "int" }}
site = {{ type = "int", values = [1, 2], required = true, immutable = true }}
ward = {{ type = "int", values = [1, 2, 3, 4], required = true }}
code = {{ type = "int" }}
x = {{ type = "float", min = -100, max = 5 }}
"""


def row(person, site=1, ward=1, code=0, x=-40.0):
    return {"person": person, "site": site, "ward": ward, "code": code, "x": x}


CROWD = [row(n, 1 + n % 2, 1 + n % 4, 0, -20.0 - n % 50) for n in range(1, 61)]
OUTLIER = [row(0, x=-1e4)]
HEAVY = [row(0, ward=1 + n % 4, x=-100.0) for n in range(200)]


class Case(NamedTuple):
    ask: Callable  # (client, dataset, trial number, whether the unit is there) -> dict of numbers
    unit: list = OUTLIER
    keyed: bool = False
    partitioned: bool = False
    crowd: list = CROWD
    slowness: int = 1  # by which the number of trials is divided


def numbers(answer, label=""):
    found = {}
    for values, intervals in zip(answer.rows, answer.intervals, strict=True):
        key = label + str([v for v, each in zip(values, intervals, strict=True) if each is None])
        found[key] = 1.0
        for place, (value, interval) in enumerate(zip(values, intervals, strict=True)):
            if interval is not None and value is not None and math.isfinite(value):
                found[f"{key}{place}"] = value
    return found


def query(sql, **options):
    return lambda client, dataset, *_: numbers(
        client.query(dataset, sql, share=SHARE, fresh=True, **options)
    )


def each_cell(client, dataset, *_):
    first, second = (
        client.query(dataset, f"SELECT COUNT(*) FROM t WHERE {where}", share=SHARE, fresh=True)
        for where in ("site = 1", "NOT site = 1")
    )
    return numbers(first, "first") | numbers(second, "second")


def asked_again(client, dataset, trial, _):
    """Measured, reused, then refined. The parameter makes each trial a new measurement."""
    found = {}
    for step, share in enumerate([SHARE / 2, SHARE / 2, SHARE]):
        sql = "SELECT COUNT(NULLIF(code, ?)) FROM t"
        found |= numbers(client.query(dataset, sql, share=share, parameters=[trial + 1]), str(step))
    return found


def dashboard(client, dataset, *_):
    tiles = [f"SELECT {key}, COUNT(*) FROM t GROUP BY {key}" for key in ("site", "ward")]
    answers = client.query_batch(dataset, tiles, share=SHARE, fresh=True)
    return numbers(answers[0], "site") | numbers(answers[1], "ward")


def regression(client, dataset, *_):
    return numbers(client.regress(dataset, "SELECT x, ward FROM t", share=SHARE, fresh=True))


def bounds(client, dataset, *_):
    suggested = client.suggest_bounds(dataset, "x", share=SHARE, fresh=True)
    return {str(suggested.rows): 1.0}


def release(mechanism, moved):
    def ask(client, dataset, _, there):
        values = np.array(moved) * there
        noisy = client.release(dataset, values, sensitivity=1, share=SHARE, mechanism=mechanism)
        return dict(enumerate(noisy.values))

    return ask


def batch(client, dataset, _, there):
    items = [Release(dataset, 1e6 + there, sensitivity=1, share=SHARE / 2)] * 2
    return {place: noisy.value for place, noisy in enumerate(client.release_batch(items))}


def clipped_sum(client, dataset, _, there):
    vectors = np.array([[0.1, 0.2], [-3.0, 1.0], *[[1e9, -1e9]] * there])
    return dict(enumerate(client.clipped_sum(dataset, vectors, clip_norm=1, share=SHARE).values))


JOIN = "SELECT COUNT(*) FROM t AS a JOIN t AS b ON a.person = b.person"
BUSY = "SELECT COUNT(*) FROM (SELECT person FROM t GROUP BY person HAVING COUNT(*) > 1) AS busy"
EXISTS = "SELECT COUNT(*) FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.person = a.person)"
WINDOW = "SELECT SUM(n) FROM (SELECT COUNT(*) OVER (PARTITION BY person) AS n FROM t) AS each_row"
UNION = "SELECT COUNT(*) FROM (SELECT x FROM t UNION ALL SELECT x FROM t) AS twice"
BELOW_THE_MEAN = "SELECT COUNT(*) FROM t WHERE x < (SELECT AVG(x) FROM t)"
BY_WARD = "SELECT ward, {} FROM t GROUP BY ward"
BY_CODE = "SELECT code, COUNT(*) FROM t GROUP BY code"
# At μ = 2 the threshold is about 4.6, and a bin stands out from about 2.8.
FOUR_SEVENS = CROWD + [row(n, code=7) for n in range(61, 65)]
TWO_OUTLIERS = CROWD + [row(n, x=-1e4) for n in (61, 62)]
TWO_CAMPS = [row(n, x=[-100.0, 5.0][n % 2]) for n in range(1, 61)]
OWN_KEY = [row(0, code=7)] * 4

CASES = {
    "count": Case(query("SELECT COUNT(*) FROM t")),
    "sum": Case(query("SELECT SUM(x) FROM t")),
    "mean": Case(query("SELECT COUNT(x), AVG(x) FROM t")),
    "variance": Case(query("SELECT COUNT(x), AVG(x), VARIANCE(x) FROM t")),
    "median, in a gap": Case(query("SELECT MEDIAN(x) FROM t"), crowd=TWO_CAMPS, slowness=2),
    "median, at a tie": Case(query("SELECT MEDIAN(ward) FROM t")),
    "heavy unit": Case(query(BY_WARD.format("COUNT(*)")), HEAVY, keyed=True),
    "heavy unit, sums": Case(query(BY_WARD.format("SUM(x)")), HEAVY, keyed=True),
    "distinct units": Case(query(BY_WARD.format("COUNT(DISTINCT person)")), HEAVY, keyed=True),
    "a key of its own": Case(query(BY_CODE), OWN_KEY, keyed=True),
    "a key at the threshold": Case(
        query("SELECT DISTINCT code FROM t"), OWN_KEY[:1], crowd=FOUR_SEVENS
    ),
    "private keys, a common one": Case(query(BY_CODE), HEAVY, keyed=True),
    "join": Case(query(JOIN), HEAVY, keyed=True),
    "subquery": Case(query(BUSY), HEAVY, keyed=True),
    "EXISTS": Case(query(EXISTS), HEAVY, keyed=True),
    "window": Case(query(WINDOW), HEAVY, keyed=True),
    "union": Case(query(UNION), HEAVY, keyed=True),
    "a private scalar subquery": Case(query(BELOW_THE_MEAN)),
    "a private clip": Case(query("SELECT SUM(x) FROM t", clip=True), HEAVY, keyed=True),
    "a batch of queries": Case(dashboard, HEAVY, keyed=True),
    "regression": Case(regression, HEAVY, keyed=True, slowness=5),
    "Laplace count": Case(query("SELECT COUNT(*) FROM t", mechanism="laplace")),
    "Laplace mean": Case(query("SELECT AVG(x) FROM t", mechanism="laplace")),
    "Laplace heavy unit": Case(query("SELECT SUM(x) FROM t", mechanism="laplace"), HEAVY, True),
    "cells": Case(each_cell, partitioned=True),
    "reuse and refinement": Case(asked_again),
    "suggested bounds": Case(bounds, crowd=TWO_OUTLIERS, slowness=4),
    "suggested bounds, the next bin": Case(bounds, [row(0, x=-150.0)], slowness=4),
    "release": Case(release("gaussian", [0.6, -0.8])),
    "Laplace release": Case(release("laplace", [1.0])),
    "batch": Case(batch),
    "clipped sum": Case(clipped_sum),
}


class Finding(NamedTuple):
    charged: float  # μ
    least: float


def _run(client, folder, case, there, trials):
    """The answers, and the (μ², δ) that the ledger took for each."""
    name = uuid.uuid4().hex
    unit = '["person"]' if case.keyed else '"row"'
    file = budget_only(name, 1e6, unit=unit, partition_by=["site"] if case.partitioned else None)
    client.create_dataset(file + TABLE.format(limit="max_rows_per_unit = 4" * case.keyed))
    rows = folder / f"{name}.parquet"
    pyarrow.parquet.write_table(pa.Table.from_pylist(case.crowd + case.unit * there), rows)
    client.load(name, rows)
    answers = [case.ask(client, name, trial, there) for trial in range(trials)]

    created = client.journal(name, kind="create").entries[0].detail
    limits = created["budget"]["limit"]
    budget = client.budget(name)
    spent = 1 - budget.fraction_remaining, 1 - budget.reserve_remaining
    return answers, [
        int(most) / 1e60 * part / trials for most, part in zip(limits, spent, strict=True)
    ]


def audit(client, folder, case, trials):
    trials //= case.slowness
    (without, cost), (with_unit, same) = (_run(client, folder, case, n, trials) for n in (0, 1))
    if cost != same:
        raise AssertionError("the cost depends on the data")
    return Finding(math.sqrt(cost[0]), least_mu(without, with_unit, cost[1]))
