"""What the service asks of anything that holds rows."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from accountant_server.sql.noisy import Sums
from accountant_server.sql.plan import Plan


class Engine(Protocol):
    def open(self, plan: Plan, wanted: Sequence[bool]) -> AbstractContextManager[Iterable[Sums]]:
        """The exact sums of each measurement that is wanted.

        Entering connects and prepares but reads no row: a failure there raises `Unavailable`, and
        is free. Iterating reads rows, from one snapshot, under the limits on time and memory: any
        exception there is charged.
        """
