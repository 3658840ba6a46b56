"""Holds converted rows to their declarations, and counts what the steward should know."""

from calendar import monthrange
from collections import Counter
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.engines.unit_split import unit_of
from accountant_server.ingest.files.batches import Batch
from accountant_server.ingest.files.converting import ARROW_TYPES, refuse_first
from accountant_server.kernel.schema import Column, Schema


class Screen:
    def __init__(self, schema: Schema, table: str) -> None:
        self._columns = schema.tables[table].columns
        self._unit = unit_of(schema, table).keys() & self._columns.keys()
        period = None if schema.tables[table].public else schema.period_column
        self._period = period and schema.stored_name(table, period)
        self._declared = {
            name: pa.array(column.values, ARROW_TYPES[column.type])
            for name, column in self._columns.items()
            if column.values
        }
        self.rows_loaded = 0
        self.rows_without_unit = 0
        self.outside_bounds: Counter[str] = Counter()
        self.undeclared_values: Counter[str] = Counter()

    def keep(self, batch: Batch, converted: dict[str, pa.Array]) -> pa.RecordBatch:
        """The rows that have a unit, or a refusal."""
        kept = pa.repeat(True, len(batch.positions))
        for name in self._unit:
            kept = pc.and_(kept, converted[name].is_valid())
        for name, values in converted.items():
            self._check_column(batch, name, values, kept)
        self.rows_loaded += kept.true_count
        self.rows_without_unit += kept.false_count
        rows = pa.record_batch(converted)
        return rows.filter(kept) if kept.false_count else rows

    def _check_column(self, batch: Batch, name: str, values: pa.Array, kept: pa.Array) -> None:
        column = self._columns[name]
        advice = "but the column is required. Correct it, or change the declaration"
        if column.required:
            missing = values.is_null() if name in self._unit else pc.and_(values.is_null(), kept)
            refuse_first(batch, name, missing, f"stands for no value, {advice}")
        if column.values:
            known = pc.or_(pc.is_in(values, self._declared[name]), values.is_null())
            undeclared = pc.and_not(kept, known)
            self.undeclared_values[name] += undeclared.true_count
            if column.required:
                refuse_first(batch, name, undeclared, f"is not a declared value, {advice}")
        if column.min is not None:
            outside = _outside(values, column.min, column.max)
            self.outside_bounds[name] += pc.and_(outside, kept).true_count
        if name == self._period:
            # Clamping would put the row in another period, and so in another unit or cell.
            first, last = _days_covered(column)
            refuse_first(
                batch,
                name,
                pc.and_(_outside(values, first, last), kept),
                f"is outside the declared periods, {first} to {last}. Correct or remove the row",
            )


def _outside(values: pa.Array, low: object, high: object) -> pa.Array:
    low, high = pa.scalar(low, values.type), pa.scalar(high, values.type)
    return pc.or_(pc.less(values, low), pc.greater(values, high))


def _days_covered(column: Column) -> tuple[date, date]:
    """The first day of the period that holds min, and the last of the one that holds max."""
    starts = [key for key in column.cell_keys or () if isinstance(key, date)]
    if column.period in ("day", "week"):
        days_left = min(6 if column.period == "week" else 0, (date.max - starts[-1]).days)
        return starts[0], starts[-1] + timedelta(days_left)
    year = starts[-1].year
    month = starts[-1].month + {"month": 0, "quarter": 2, "year": 11}[str(column.period)]
    return starts[0], date(year, month, monthrange(year, month)[1])
