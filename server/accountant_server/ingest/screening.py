"""Holds converted rows to their declarations, and counts what the steward should know."""

from collections import Counter
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.engines.unit_split import unit_of
from accountant_server.ingest.files.batches import Batch
from accountant_server.ingest.files.converting import ARROW_TYPES, refuse_first
from accountant_server.kernel.facts import LONGEST_TEXT
from accountant_server.kernel.periods import EPOCH, period_end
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
        self._long_texts: Counter[str] = Counter()

    def notes(self) -> list[str]:
        return [
            f'{rows:,} of the values of "{name}" pass {LONGEST_TEXT:,} characters. They are stored'
            " whole, but functions of text in a query see only that many."
            for name, rows in (+self._long_texts).items()
        ]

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
        if column.type == "text" and (pc.max(pc.binary_length(values)).as_py() or 0) > LONGEST_TEXT:
            too_long = pc.greater(pc.utf8_length(values), LONGEST_TEXT)
            self._long_texts[name] += pc.and_(too_long, kept).true_count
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
    last = period_end(column.max, str(column.period))
    return column.period_of(column.min), EPOCH.date() + timedelta(last)
