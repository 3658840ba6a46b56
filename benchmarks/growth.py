"""Whether a long journal or many cells slow a request down."""

import itertools
import random
import subprocess
from collections.abc import Callable
from functools import partial

from benchmarks.releases import send_batches
from benchmarks.results import Comparison, Section, compared
from benchmarks.service import ROOMY, Bench, bench
from benchmarks.timing import Timing, in_turns
from privacy_accountant import Client, Gaussian
from tests.harness import ACCOUNTANT, budget_only

CELLS = 10_000
_HISTORIES = {"even": "like spends", "uneven": "all spends different"}

Reach = Callable[[], list[dict[str, int]] | None]


_REQUESTS: dict[str, Callable[[Client], object]] = {
    "a release": lambda client: client.release("clicks", 1.0, sensitivity=1, sigma=100),
    "a budget read": lambda client: client.budget("clicks"),
}


def command(ours: Bench, *arguments: str) -> Callable[[], object]:
    flags = ["--home", str(ours.server.home), "--address", ours.server.address]
    return lambda: subprocess.run(
        [*ACCOUNTANT, *flags, *arguments], check=True, capture_output=True
    )


def _audits(ours: Bench) -> dict[str, Timing]:
    report = command(ours, "report", "clicks", "--output", str(ours.folder / "report.html"))
    return {
        "`audit verify`": ours.measure(command(ours, "audit", "verify", "clicks"), warm=False),
        "`report`": ours.measure(report, warm=False),
    }


def journal() -> Section:
    with bench() as ours, bench() as empty:
        for each in (ours, empty):
            each.client.create_dataset(budget_only("clicks", ROOMY))
        send_batches(ours, 100_000, 1000)
        short = _audits(ours)
        send_batches(ours, 900_000, 1000)
        comparisons = [
            Comparison(f"{work}, 1M entries", timing, "100k entries", short[work])
            for work, timing in _audits(ours).items()
        ]
        for work, request in _REQUESTS.items():
            timers = (partial(on.measure, partial(request, on.client)) for on in (ours, empty))
            full, new = in_turns(*timers, rounds=5)
            comparisons += [Comparison(f"{work}, 1M entries", full, "a new journal", new)]
    return compared(comparisons)


def cells() -> Section:
    columns = """
        [tables.t.columns]
        ward = { type = "int", min = 0, max = 99, required = true, immutable = true }
        site = { type = "int", min = 0, max = 99, required = true, immutable = true }
    """
    turn = itertools.count()
    reaches: dict[str, Reach] = {
        "every cell": lambda: None,
        "one cell": lambda: [
            dict(zip(("ward", "site"), divmod(next(turn) % CELLS, 100), strict=True))
        ],
        "100 adjacent cells": lambda: [{"ward": next(turn) % 100}],
        "100 scattered cells": lambda: [{"site": next(turn) % 100}],
    }
    with bench() as ours:
        client = ours.client
        client.create_dataset(budget_only("plain", ROOMY))
        for name in _HISTORIES:
            client.create_dataset(budget_only(name, ROOMY, partition_by=["ward", "site"]) + columns)
        draw = random.Random(1)
        for column, key in itertools.product(("ward", "site"), range(100)):
            client.charge("uneven", Gaussian(1, draw.uniform(50, 100)), cells=[{column: key}])

        def charge(dataset: str, reach: Reach) -> Timing:
            return ours.measure(lambda: client.charge(dataset, Gaussian(1, 100), cells=reach()))

        timers = {
            f"a charge on {name} of 10,000, {history}": partial(charge, dataset, reach)
            for dataset, history in _HISTORIES.items()
            for name, reach in reaches.items()
        }
        plain, *timings = in_turns(
            partial(charge, "plain", reaches["every cell"]), *timers.values()
        )
    return compared(
        [
            Comparison(work, timing, "no cells", plain)
            for work, timing in zip(timers, timings, strict=True)
        ]
    )
