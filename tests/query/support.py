"""Runs a query through the planner, DuckDB, the noise and the finish, with no server."""

import math
from dataclasses import dataclass
from datetime import date, datetime

import duckdb
import pyarrow as pa

from accountant_server.answers.finish import known_errors
from accountant_server.answers.quantiles import Quantile
from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.ingest.files.converting import ARROW_TYPES
from accountant_server.kernel.accounting.mechanisms import Measurements
from accountant_server.kernel.noise.sampler import Noise, Sampler
from accountant_server.kernel.periods import to_constant
from accountant_server.kernel.purse import Allowance, Purse, strength_of
from accountant_server.kernel.schema import read_dataset_file
from accountant_server.sql.planner import QueryOptions, plan_query
from accountant_server.strategies.direct import propose_direct
from accountant_server.strategies.proposal import Context, Offer
from tests.query.exact import Recording


def dataset_file(columns, unit='"row"', limit=None, budget="", more="", name="d", epsilon=1.0):
    """A dataset with one table, `t`. `columns` gives each one's declaration."""
    lines = [f'name = "{name}"', f"unit = {unit}", "[budget]", f"epsilon = {epsilon}"]
    lines += ["delta = 1e-6", budget, "[tables.t]", f"max_rows_per_unit = {limit}" if limit else ""]
    lines += ["[tables.t.columns]", *(f'"{key}" = {{ {text} }}' for key, text in columns.items())]
    return "\n".join([*lines, more, ""])


def schema_of(columns, **settings):
    return read_dataset_file(dataset_file(columns, **settings))


def plan_of(schema, sql, parameters=None, **options):
    return plan_query(
        schema, sql, QueryOptions(parameters=tuple((parameters or {}).items()), **options)
    )


def table_of(schema, name="t", **columns):
    """Columns that are not given are NULL."""
    rows = len(next(iter(columns.values())))
    return pa.table(
        {
            key: pa.array(columns.get(key, [None] * rows), ARROW_TYPES[column.type])
            for key, column in schema.tables[name].columns.items()
        }
    )


def rows_of(columns):
    cells = [
        [None if null else value for value, null in zip(c.values.tolist(), c.nulls, strict=True)]
        for c in columns
    ]
    return list(zip(*cells, strict=True))


@dataclass
class Data:
    schema: object
    tables: dict

    def __post_init__(self):
        self.plain = duckdb.connect()
        for name, table in self.tables.items():
            self.plain.register(name, table)
        self.engine = in_memory(self.schema, self.tables)

    def batches(self, plan):
        return Recording(self.engine, plan)

    def exact(self, plan):
        """Each measurement before noise."""
        return self.batches(plan).vectors()

    def run(self, plan, multiplier=1e-13, sampler=None, batches=None, delta=1e-9):
        """The result's columns, with noise of about `multiplier` times each sensitivity."""
        recording, count = batches or self.batches(plan), len(plan.measurements)
        paid = Measurements(plan.mechanism, (1.0,) * count, (multiplier,) * count, 0.0, delta)
        context = Context(recording.check, lambda _: {}, {}, lambda _: {}, False, 0)
        proposal = propose_direct(plan, context, Offer(plan.mechanism, strength_of(paid), delta))
        allowance = Allowance(recording.schema, paid, plan.cells, proposal.work.seconds)
        secret = (sampler or Sampler())._random_bytes(32)
        purse = Purse(allowance, recording, secret, (lambda _: sampler) if sampler else Sampler)
        return proposal.run(purse).answer.columns

    def answer(self, sql, **options):
        """The rows, with negligible noise, and numbers to six decimals."""
        rows = rows_of(self.run(plan_of(self.schema, sql, **options)))
        return [tuple(round(v, 6) if isinstance(v, float) else v for v in row) for row in rows]

    def check_against_plain_duckdb(self, sql, plain=None, **options):
        """Only empty groups may be extra, and only keys that weigh no more than a unit missing."""
        plan = plan_of(self.schema, sql, **options)
        batches = self.batches(plan)
        left = dict(enumerate(rows_of(self.run(plan, batches=batches))))
        by_key, places, missing = {}, [], []
        for place, row in left.items():
            by_key.setdefault(_key(plan, row), []).append(place)
        for row in self.plain.execute(plain or sql).fetchall():
            row = [_as_constant(value, c.type) for value, c in zip(row, plan.columns, strict=True)]
            alike = [at for at in by_key.get(_key(plan, row), ()) if at in left]
            found = [at for at in alike if _agrees(plan, left[at], row)]
            assert found or not alike, f"{[left[at] for at in alike]} should be {row}"
            if found:
                places.append(found[0])
                del left[found[0]]
            else:
                missing.append(row)
        assert places, "the query compares nothing"
        assert len(missing) == _light_keys(plan, batches), f"{missing} are missing"
        assert not plan.presentation.order or places == sorted(places)
        totals = known_errors(plan, [Noise(plan.mechanism, 1.0)] * len(plan.measurements))
        for row in left.values():
            assert all(abs(v) < 0.01 for v, total in zip(row, totals, strict=True) if total), row


def _as_constant(value, type):
    if isinstance(value, datetime) and type == "date":
        value = value.date()
    if isinstance(value, date):
        return to_constant(value)
    return value if value is None or isinstance(value, str) else float(value)


def _key(plan, row):
    keys = [value for value, column in zip(row, plan.columns, strict=True) if column.is_key]
    return tuple(round(key, 9) if isinstance(key, float) else key for key in keys)


def _agrees(plan, row, expected):
    shown = plan.presentation
    for output, value, right in zip(shown.outputs, row, expected, strict=True):
        estimate = shown.estimates[output.setting] if output.operation == "estimate" else None
        resolution = estimate.leaf_width if isinstance(estimate, Quantile) else 1e-4
        if right is None:  # the sum or the mean of no rows
            continue
        if value != right and not (
            isinstance(value, float)
            and math.isclose(value, right, rel_tol=1e-6, abs_tol=resolution)
        ):
            return False
    return True


def _light_keys(plan, batches):
    if not plan.selects_keys:
        return 0
    scale = plan.measurements[0].scale
    return int((batches.vectors()[0] <= scale).sum())
