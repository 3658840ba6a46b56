"""One load: a file's rows join or replace those of a table, in new files of a workspace."""

from collections.abc import Collection, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa

from accountant_server.engines.unit_split import identifier, key_parts
from accountant_server.errors import InvalidRequest
from accountant_server.ingest import cell_record, keys
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.files.reading import read_table
from accountant_server.ingest.screening import Screen
from accountant_server.ingest.segments import Segments, stage
from accountant_server.ingest.storage import DamagedFile
from accountant_server.kernel.schema import Column
from accountant_server.ledger.catalog import CellRecord

_ROWS_DIGESTED = 100_000


class Upload(NamedTuple):
    path: Path
    name: str  # its ending tells the format
    options: FileOptions = FileOptions()


class Mode(NamedTuple):
    kind: Literal["append", "replace", "upsert"]
    periods: Collection[date] | None = None  # the first days of those that may change. None: all
    level: bool = False


@dataclass
class LoadReport:
    """True counts, for the steward alone. The dictionaries leave out what has none."""

    rows_loaded: int = 0
    rows_in_table: int = 0
    rows_replaced: int = 0
    rows_without_unit: int = 0
    rows_not_open: int = 0
    outside_bounds: dict[str, int] = field(default_factory=dict)
    undeclared_values: dict[str, int] = field(default_factory=dict)
    orphans: dict[str, int] = field(default_factory=dict)
    units_over_limit: int = 0  # in the whole table, as is the next
    rows_over_limit: int = 0
    notes: list[str] = field(default_factory=list)


class Import:
    """Reads the file at once. `apply` then changes `tables`, which are all that can be queried."""

    def __init__(self, target: Segments, tables: Mapping[str, Segments], upload: Upload) -> None:
        self._target, self._space, self._schema = target, target.space, target.schema
        self.tables, self.report = dict(tables), LoadReport()
        name, report = target.table, self.report
        declared, screen = self._schema.tables[name], Screen(self._schema, name)
        with closing(self._batches(upload, screen)) as batches:
            self._staged = stage(self._space, declared.columns, batches)
        report.rows_loaded, report.rows_without_unit = screen.rows_loaded, screen.rows_without_unit
        report.outside_bounds = dict(+screen.outside_bounds)
        report.undeclared_values = dict(+screen.undeclared_values)
        report.notes += screen.notes()
        if link := declared.belongs_to:
            self._staged = keys.resolved(target, tables[link.table], self._rows)
            report.rows_loaded = self._space.count(self._rows)
            self._report_orphans(name, screen.rows_loaded - report.rows_loaded)

    @property
    def _rows(self) -> str:
        return f"{self._space.place(self._staged)}.light"

    def _batches(self, upload: Upload, screen: Screen) -> Generator[pa.RecordBatch, None, None]:
        table = self._schema.tables[self._target.table]
        named = [*self._target.unit, *table.key, *(table.belongs_to.on if table.belongs_to else ())]
        identifying = [name for name in table.columns if name in named]
        read = read_table(*upload, table, self.report.notes, identifying, self._space.scratch)
        with closing(read):
            for batch, columns in read:
                yield screen.keep(batch, columns)

    def digest(self) -> str:
        """The same for the same rows in any format and, unless they are many, in any order."""
        names = sorted(self._schema.tables[self._target.table].columns)
        row = f"hash(hash({', '.join(map(identifier, names))}))"
        head = self._space.run(f"SELECT sum({row}) FROM (FROM {self._rows} LIMIT {_ROWS_DIGESTED})")
        return f"{self.report.rows_loaded} {head[0][0]}"

    def apply(
        self, mode: Mode, through: date | None, record: CellRecord | None
    ) -> CellRecord | None:
        """Gives the record of cells afterwards. `through` is the dataset's date afterwards."""
        name, schema, report = self._target.table, self._schema, self.report
        self._check_periods(mode, through)
        self.tables[name] = self._kept(mode)
        if mode.level and record and self._target.unit:
            self._move_units()
        keys.require_keys(self.tables[name], self._rows)
        loaded = self.tables[name] = self.tables[name].extended(self._staged)
        report.rows_in_table = self._space.count(loaded.rows)
        report.units_over_limit, report.rows_over_limit = loaded.over_limit()
        for child in schema.descendants(name) if mode.kind != "append" else ():
            parent = self.tables.get(schema.ancestors(child)[0])
            if parent and child in self.tables:
                self.tables[child], orphans = keys.following(self.tables[child], parent)
                self._report_orphans(child, orphans)
        if record is None:
            return None
        if mode.level:
            rows = {table: stored.rows for table, stored in self.tables.items() if stored.unit}
            record = cell_record.new_record(schema)
        else:
            rows = {name: self._rows} if self._target.unit else {}
        homes = [cell_record.homes_in(schema, *each) for each in rows.items()]
        return cell_record.extended(self._space, schema, record, homes) if homes else record

    def _period(self) -> dict[str, Column]:
        """The table's period column by its stored name, if it has one."""
        schema, table = self._schema, self._target.table
        name = None if schema.tables[table].public else schema.period_column
        return {schema.stored_name(table, name): schema.partition[name]} if name else {}

    def _check_periods(self, mode: Mode, through: date | None) -> None:
        if not (period := self._period()):
            return
        [start] = key_parts(period, "r")
        counts = self._space.run(
            f"SELECT {start}, count(*) FROM {self._rows} r GROUP BY 1 ORDER BY 1"
        )
        for day, rows in counts:
            if day and (through is None or day > through):
                self.report.rows_not_open += rows
            is_allowed = mode.periods is None or (
                day in mode.periods if day else mode.kind == "append"
            )
            if not is_allowed:
                raise InvalidRequest(
                    f"The file has rows {f'for the period from {day}' if day else 'with no date'},"
                    " which this load may not change. "
                    + (
                        "To add rows to periods that were complete, give --restate, and name them"
                        " with --since and --until so that the others stay free."
                        if mode.kind == "append"
                        else "Widen --since and --until, or leave those rows out."
                    )
                )
        if closed := self.report.rows_not_open:
            self.report.notes.append(
                f"No query counts {closed:,} of these rows yet: "
                + (f"the dataset is open through {through}" if through else "no period is open")
                + ". Open their periods with --through on a load, or with loaded_through in"
                " `dataset update`."
            )

    def _kept(self, mode: Mode) -> Segments:
        """The table's earlier rows that stay."""
        old, space = self._target, self._space
        if mode.kind == "append" or not old.files:
            return old
        if mode.kind == "upsert":
            table = self._schema.tables[old.table]
            kept = old.without(old.unit or {n: table.columns[n] for n in table.key}, self._rows)
        elif mode.periods is not None:
            [name] = period = self._period()
            space.run(
                f"CREATE TEMP TABLE periods AS SELECT unnest(?::DATE[]) AS {identifier(name)}",
                list(mode.periods),
            )
            kept = old.without(period, "periods")
        else:
            with suppress(DamagedFile):  # replacing them is the remedy
                self.report.rows_replaced = space.count(old.rows)
            return old.emptied()
        self.report.rows_replaced = space.count(old.rows) - space.count(kept.rows)
        return kept

    def _move_units(self) -> None:
        for name, stored in self.tables.items():
            if stored.unit:
                self.tables[name] = cell_record.moved(stored, self._target.table, self._rows)
                if list(self.tables[name].files) != list(stored.files):
                    self.report.notes.append(
                        f'Earlier rows of "{name}" moved with their units to new cells.'
                    )

    def _report_orphans(self, table: str, rows: int) -> None:
        if rows:
            self.report.orphans[table] = rows
