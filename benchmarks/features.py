"""Other work, at a usual size and at ten times that, and through each interface."""

import asyncio
import uuid
from collections.abc import Iterator
from itertools import chain, count

import grpc
import numpy as np

from benchmarks.growth import command
from benchmarks.results import Section, figures, table
from benchmarks.service import ROOMY, Bench, bench, events_file
from benchmarks.timing import Timing
from benchmarks.workload import EPSILON, GROUPED_MEAN, PER_USER_SUM, QUERIES, events
from privacy_accountant import AsyncClient
from privacy_accountant.v1.accountant_pb2 import QueryRequest
from privacy_accountant.v1.accountant_pb2_grpc import AccountantServiceStub
from tests.harness import budget_only

_USERS = """
    [tables.users]
    max_rows_per_unit = 1
    [tables.users.columns]
    uid = { type = "int" }
    plan = { type = "int", min = 0, max = 4 }
"""
_JOIN = "SELECT plan, AVG(x) FROM events JOIN users ON events.uid = users.uid GROUP BY plan"
_BUSY = "SELECT COUNT(*) FROM (SELECT uid FROM events GROUP BY uid HAVING COUNT(*) > 12) AS busy"
_TILES = [f"SELECT {key}, COUNT(*) FROM events GROUP BY 1" for key in ("g", "x > 50", "g < 10")]
_FIT = "SELECT x, g, g > 50 AS late FROM events"
_DISTINCT = "SELECT g, COUNT(DISTINCT uid) FROM events GROUP BY g"
_RANKED = "SELECT g, RANK() OVER (ORDER BY SUM(x)) FROM events GROUP BY g"


def _at_scale(ours: Bench, scale: int) -> Iterator[tuple[str, Timing]]:
    client, rows = ours.client, events(1_000_000 * scale)
    for dataset, file in {
        "users": events_file("users", by_user=True) + _USERS,
        "keys": events_file("keys", by_user=True, groups=None),
        "wide": events_file("wide", groups=100_000 * scale),
        "clicks": budget_only("clicks", ROOMY),
    }.items():
        client.create_dataset(file)
        if dataset != "clicks":
            ours.load(dataset, {**rows, "g": rows["uid"]} if dataset == "wide" else rows)
    users = np.arange(100_000 * scale)
    ours.load("users", {"uid": users, "plan": users % 5}, "users")

    yield (
        "median by group, per user, 1M rows",
        ours.query("users", "SELECT g, MEDIAN(x) FROM events GROUP BY g"),
    )
    yield "private keys, per user, 1M rows", ours.query("keys", QUERIES[PER_USER_SUM])
    yield "join, per user, 1M rows", ours.query("users", _JOIN)
    yield "subquery by user, 1M rows", ours.query("users", _BUSY)
    yield "mean in 100,000 groups, 1M rows", ours.query("wide", QUERIES[GROUPED_MEAN])
    values, vectors = np.ones(100_000 * scale), np.ones((10_000 * scale, 100))
    yield (
        "release of 100,000 values",
        ours.measure(lambda: client.release("clicks", values, sensitivity=1, sigma=100)),
    )
    yield (
        "clipped sum, 10,000 × 100",
        ours.measure(lambda: client.clipped_sum("clicks", vectors, clip_norm=1, sigma=100)),
    )


def _on_a_cohort(ours: Bench, scale: int) -> Iterator[tuple[str, Timing]]:
    """Work that reads the rows several times, or rewrites them."""
    client, rows, users = ours.client, events(100_000 * scale), count()
    keyed = events_file("cohort", by_user=True).replace(
        "[tables.events]", '[tables.events]\nkey = ["visit"]'
    )
    client.create_dataset(keyed + 'visit = { type = "int" }')
    ours.load("cohort", {**rows, "visit": np.arange(100_000 * scale)})
    analyst, cost = ours.analyst("cohort"), {"epsilon": EPSILON, "fresh": True}
    file = ours.folder / "correction.csv"

    def upsert() -> None:
        file.write_text(f"uid,g,x,visit\n{rows['uid'][0]},1,{next(users) % 100},0\n")
        client.load("cohort", file, upsert=True, again=True)

    for work, timing in {
        "batch of three tables": ours.measure(
            lambda: analyst.query_batch("cohort", _TILES, **cost)
        ),
        "sum with `clip`": ours.query("cohort", "SELECT SUM(x) FROM events", clip=True),
        "regression on two terms": ours.measure(lambda: analyst.regress("cohort", _FIT, **cost)),
        "distinct users by group": ours.query("cohort", _DISTINCT),
        "ranking of noisy results": ours.query("cohort", _RANKED),
        "upsert of a row": ours.measure(upsert),
        "erasure of a user": ours.measure(
            lambda: client.erase("cohort", unit=next(users), reason="asked to be forgotten")
        ),
    }.items():
        yield f"{work}, 100k rows", timing


def sizes() -> Section:
    with bench() as usual, bench() as larger:
        small, large = (
            dict(chain(_on_a_cohort(ours, scale), _at_scale(ours, scale)))
            for ours, scale in ((usual, 1), (larger, 10))
        )
    rows = [
        [
            work,
            figures(timing),
            figures(large[work]),
            f"{large[work].seconds / timing.seconds:.1f}×",
        ]
        for work, timing in small.items()
    ]
    return Section(table(["Work", "At that size", "At ten times that", "Growth"], rows))


def interfaces() -> Section:
    sql = QUERIES[GROUPED_MEAN]
    with bench() as ours, grpc.insecure_channel(ours.server.address) as channel:
        ours.client.create_dataset(events_file("rows"))
        ours.load("rows", events(10_000))
        client = ours.analyst("rows")
        token = ours.client.create_token("other", role="analyst", datasets="rows")
        stub, metadata = AccountantServiceStub(channel), (("authorization", f"Bearer {token}"),)

        def raw() -> object:
            ask = QueryRequest(
                dataset="rows", sql=sql, epsilon=EPSILON, fresh=True, request_id=uuid.uuid4().hex
            )
            return stub.Query(ask, metadata=metadata)

        def unseen() -> object:
            limit = np.random.default_rng().uniform(99, 100)
            new = f"SELECT g, AVG(x) FROM events WHERE x < {limit} GROUP BY g"
            return client.query("rows", new, epsilon=EPSILON)

        async def connect() -> AsyncClient:
            return AsyncClient(ours.server.address, token=token)

        with asyncio.Runner() as loop:
            later = loop.run(connect())
            timings = {
                "client": ours.query("rows", sql),
                "client, SQL not seen before": ours.measure(unseen),
                "client, reused": ours.measure(lambda: client.query("rows", sql, epsilon=EPSILON)),
                "asyncio client": ours.measure(
                    lambda: loop.run(later.query("rows", sql, epsilon=EPSILON, fresh=True))
                ),
                "raw gRPC": ours.measure(raw),
                "`accountant query`": ours.measure(
                    command(ours, "query", "rows", sql, "--epsilon", "1", "--fresh")
                ),
                "`accountant budget show`": ours.measure(command(ours, "budget", "show", "rows")),
                "`accountant --help`": ours.measure(command(ours, "--help")),
            }
            loop.run(later.close())
    rows = [[name, figures(timing)] for name, timing in timings.items()]
    return Section(table(["100-group mean, 10k rows, through", "Figures"], rows))
