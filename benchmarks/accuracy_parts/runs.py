"""Answers a query many times in process, with real noise, reading each plan's sums only once."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.pricing import Ask, quote
from accountant_server.kernel.check import Checked, check
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.plan import Plan
from accountant_server.kernel.purse import Allowance, Purse, strength_of
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.sums import Columns
from accountant_server.sql.planner import QueryOptions, plan_query
from accountant_server.strategies.direct import propose_direct
from accountant_server.strategies.proposal import Context, Offer

BUDGET = Budget.create("gdp", 1.0, 1e-6)


class Runs(NamedTuple):
    """Of the first column of the first row."""

    values: Floats
    low: Floats
    high: Floats
    codes: list[set[str]]

    def rmse(self, truth: float) -> float:
        return float(np.sqrt(np.mean((self.values - truth) ** 2)))

    def covers(self, truth: float) -> Any:
        return (self.low <= truth) & (truth <= self.high)

    def warns(self, *codes: str) -> Any:
        return np.array([not own.isdisjoint(codes) for own in self.codes])


class Recorded:
    def __init__(self, schema: Schema, tables: Mapping[str, Any]) -> None:
        self._schema, self._engine = schema, in_memory(schema, tables, "4GB")
        self._checked: dict[Plan, Checked] = {}
        self._sums: dict[Checked, list[Columns]] = {}

    def _check(self, plan: Plan) -> Checked:
        if plan not in self._checked:
            with self._engine.open() as reader:
                self._checked[plan] = check(self._schema, plan, reader.fan_out)
        return self._checked[plan]

    def read(self, checked: Checked) -> Iterator[Columns]:
        if checked not in self._sums:
            with self._engine.open() as reader:
                self._sums[checked] = list(reader.read(checked))
        return iter(self._sums[checked])

    def run(self, sql: str, share: float, times: int, clip: bool = False) -> Runs:
        query = plan_query(self._schema, sql, QueryOptions(clip=clip))
        paid = quote(BUDGET, "gaussian", Ask(share=share)).mechanism
        if paid is None:
            raise ValueError("the share buys nothing")
        context = Context(self._check, lambda _: {}, {}, lambda _: {}, False, 0)
        proposal = propose_direct(query, context, Offer("gaussian", strength_of(paid), 0.0))
        allowance = Allowance(self._schema, paid, query.cells, proposal.work.seconds)
        answers = [
            proposal.run(Purse(allowance, self, os.urandom(32))).answer for _ in range(times)
        ]
        firsts = [answer.columns[0] for answer in answers]
        values, low, high = np.array([(c.values, c.low, c.high) for c in firsts])[:, :, 0].T
        return Runs(values, low, high, [{each.code for each in a.warnings} for a in answers])
