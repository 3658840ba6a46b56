"""What the service asks of anything that holds rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Protocol

from accountant_server.engines.watchdog import Watch
from accountant_server.kernel.check import Checked
from accountant_server.kernel.compile import compile_plan, compile_public
from accountant_server.kernel.compile_rows import Parts
from accountant_server.kernel.dialect import Dialect
from accountant_server.kernel.plan import Filter, Group, Node, Relation, column, constant
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.sums import Columns

BATCH_ROWS = 16_384
_SHORT_ROWS = 500


@lru_cache(maxsize=256)
def _statement(checked: Checked, dialect: Dialect, tables: tuple[tuple[str, Parts], ...]) -> str:
    return compile_plan(checked, dialect, dict(tables))


class SqlReader(ABC):
    """A `Reader` that runs the kernel's statements, and raises TimeoutError past the time limit."""

    def __init__(
        self, schema: Schema, dialect: Dialect, tables: Mapping[str, Parts], watch: Watch
    ) -> None:
        self.schema, self.dialect, self.tables, self._watch = schema, dialect, tables, watch

    @abstractmethod
    def run(self, sql: str, *, is_short: bool) -> Iterator[Columns]:
        """Batches of the result's rows. `is_short`: there are few of them, whatever the data."""

    def _watched(self, sql: str, *, is_short: bool) -> Iterator[Columns]:
        self._watch.require_in_time()
        try:
            for batch in self.run(sql, is_short=is_short):
                self._watch.require_in_time()
                yield batch
        except Exception:
            self._watch.require_in_time()
            raise

    def read(self, checked: Checked) -> Iterator[Columns]:
        plan = checked.plan
        groups = math.inf if plan.listed is None else math.prod(map(len, plan.listed))
        is_short = groups * (plan.bins[1] if plan.bins else 1) <= _SHORT_ROWS
        sql = _statement(checked, self.dialect, tuple(self.tables.items()))
        return self._watched(sql, is_short=is_short)

    def read_public(self, public: Relation) -> Iterator[Columns]:
        sql = compile_public(self.schema, public, self.dialect, self.tables)
        return self._watched(sql, is_short=False)

    def fan_out(self, public: Relation, keys: tuple[Node, ...]) -> int:
        counts = Group(public, keys, (Node("count", "int", (constant(True, "bool"),)),))
        is_null = [Node("is_null", "bool", (column(at, key.type),)) for at, key in enumerate(keys)]
        known = Node("not", "bool", (Node("or", "bool", (constant(False, "bool"), *is_null)),))
        most = Node("max", "int", (column(len(keys), "int"),))
        [[[found]]] = self.read_public(Group(Filter(counts, known), (), (most,)))
        return int(found or 0)


class Engine(Protocol):
    """Some tables of one dataset."""

    def open(self) -> AbstractContextManager[SqlReader]:
        """Connects and starts the time limit. It reads no row, so a failure here is free."""
