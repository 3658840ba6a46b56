"""A real server with its default settings, and datasets that a benchmark cannot exhaust."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from benchmarks.timing import Timing, measure
from benchmarks.workload import EPSILON, GROUPS, MOST_ROWS, Columns
from privacy_accountant import Client
from tests.harness import ServerProcess, budget_only

ROOMY = 1e6  # epsilon
_NEW = count(-1, -1)


def events_file(name: str, by_user: bool = False, groups: int | None = GROUPS) -> str:
    keys = f", min = 0, max = {groups - 1}, required = true" if groups else ""
    return budget_only(name, ROOMY, unit='["uid"]' if by_user else '"row"') + (
        f"""
        [tables.events]
        {f"max_rows_per_unit = {MOST_ROWS}" if by_user else ""}
        [tables.events.columns]
        uid = {{ type = "int" }}
        g = {{ type = "int"{keys} }}
        x = {{ type = "float", min = 0, max = 100 }}
        """
    )


@dataclass
class Bench:
    server: ServerProcess
    client: Client
    folder: Path
    analysts: dict[str, Client] = field(default_factory=dict)

    def measure(self, work: Callable[[], object], **options: Any) -> Timing:
        return measure(work, [self.server.process.pid], **options)

    def load(self, dataset: str, columns: Columns, table: str = "events") -> None:
        file = self.folder / "rows.parquet"
        pyarrow.parquet.write_table(pa.table(columns), file)
        self.client.load(dataset, file, table=table)

    def analyst(self, dataset: str) -> Client:
        if dataset not in self.analysts:
            token = self.client.create_token(dataset, role="analyst", datasets=dataset)
            self.analysts[dataset] = self.server.client(token, timeout=600)
        return self.analysts[dataset]

    def query(self, dataset: str, sql: str, **options: Any) -> Timing:
        """As an analyst. A `?` in the SQL is a new negative number each time."""
        analyst, options = self.analyst(dataset), {"epsilon": EPSILON, "fresh": True} | options
        return self.measure(
            lambda: analyst.query(dataset, sql.replace("?", str(next(_NEW))), **options)
        )


@contextmanager
def bench(database_url: str | None = None, **variables: str) -> Iterator[Bench]:
    """Its files are beside the checkout, as the system's temporary folder may be in memory."""
    scratch = Path(".tools")
    scratch.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=scratch.resolve()) as folder,
        ServerProcess(Path(folder, "home"), database_url, **variables) as server,
        server.client(timeout=600) as client,
    ):
        yield Bench(server, client, Path(folder))
