"""Durable releases a second, beside a plain ORM server."""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.results import Comparison, Section, compared
from benchmarks.service import ROOMY, Bench, bench
from benchmarks.timing import Timing, in_turns, measure
from privacy_accountant import AccountantError, AsyncClient, Release
from tests.harness import PostgresServer, budget_only, postgres_programs

IN_FLIGHT = 64
RELEASES = 1600  # in each timed run
BATCH = 100


def _in_flight(address: str, token: str, pid: int) -> Timing:
    async def send(client: AsyncClient) -> None:
        for _ in range(RELEASES // IN_FLIGHT):
            await client.release("clicks", 1042.0, sensitivity=1, sigma=100)

    async def send_all() -> None:
        async with AsyncClient(address, token=token) as client:
            await asyncio.gather(*(send(client) for _ in range(IN_FLIGHT)))

    return measure(lambda: asyncio.run(send_all()), [pid], warm=False)


def send_batches(ours: Bench, releases: int, batch: int) -> None:
    async def send(client: AsyncClient) -> None:
        for _ in range(releases // batch // 4):
            items = [Release("clicks", 1042.0, sensitivity=1, sigma=100) for _ in range(batch)]
            for outcome in await client.release_batch(items):
                if isinstance(outcome, AccountantError):
                    raise outcome

    async def send_all() -> None:
        async with AsyncClient(ours.server.address, token=ours.server.admin_token) as client:
            await asyncio.gather(*(send(client) for _ in range(4)))

    asyncio.run(send_all())


@contextmanager
def _baseline(*url: str) -> Iterator[Callable[[], Timing]]:
    command = [sys.executable, "-m", "benchmarks.baseline", *url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip() if process.stdout else ""
            yield partial(_in_flight, address, "none", process.pid)
        finally:
            process.kill()


def _on(kind: str, new_database: Callable[[], str | None]) -> list[Comparison]:
    with (
        bench(new_database()) as ours,
        _baseline(new_database() or f"sqlite:///{ours.folder}/baseline.sqlite") as with_orm,
        _baseline() as with_nothing,
    ):
        ours.client.create_dataset(budget_only("clicks", ROOMY))
        server = ours.server
        singly = partial(_in_flight, server.address, server.admin_token, server.process.pid)
        single, plain, batched, idle = in_turns(
            singly,
            with_orm,
            lambda: ours.measure(lambda: send_batches(ours, RELEASES, BATCH)),
            with_nothing,
        )

    def rate(timing: Timing) -> str:
        return f"{RELEASES / timing.seconds:,.0f}/s"

    beside = f"ORM server ({rate(plain)})"
    return [
        Comparison(f"single releases, {kind} ({rate(single)})", single, beside, plain),
        Comparison(f"batched releases, {kind} ({rate(batched)})", batched, beside, plain),
        Comparison(f"a gRPC server that does nothing ({rate(idle)})", idle, beside, plain),
    ]


def run() -> Section:
    comparisons = _on("SQLite", lambda: None)
    if postgres_programs():
        with PostgresServer() as postgres:
            comparisons += _on("PostgreSQL", postgres.new_database)
    else:
        print("PostgreSQL is not installed, so its rows are left out.", file=sys.stderr)
    return compared(comparisons)
