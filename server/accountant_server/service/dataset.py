"""One revision of a dataset, as requests see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache

import orjson

from accountant_server.ingest.cell_record import declarations, movable_columns
from accountant_server.ingest.shapes import misfit
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.schema import Schema
from accountant_server.ledger.catalog import DatasetRecord, Load
from accountant_server.ledger.limits import SpendLimits


@lru_cache(maxsize=256)
def _schema_of(definition: bytes) -> Schema:
    """One object for all the revisions that share it, so that a load does not outdate plans."""
    return Schema.model_validate(orjson.loads(definition))


@dataclass(frozen=True, eq=False)
class Dataset:
    """One revision of a dataset. It never changes, so anything may be cached under it."""

    record: DatasetRecord

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def budget(self) -> Budget:
        return self.record.budget

    @cached_property
    def schema(self) -> Schema:
        return _schema_of(orjson.dumps(self.record.definition))

    @cached_property
    def loads(self) -> dict[str, Load]:
        """Of the imported tables that can be queried."""
        return {name: load for name, load in self.record.loads.items() if not self.fault_of(name)}

    def fault_of(self, table: str) -> str | None:
        """Why a table's imported rows cannot be read, in words that follow its name."""
        if table not in self.record.loads:
            return "has no data yet"
        if table not in self.schema.tables or self.schema.tables[table].source:
            return "has rows but is no longer declared as imported"
        return misfit(self.schema, table, self.record.loads[table].shape)

    @cached_property
    def cell_declarations(self) -> str | None:
        """What the record of cells must have been made under. None where no unit can move."""
        return declarations(self.schema) if movable_columns(self.schema) else None

    @cached_property
    def versions(self) -> dict[str, str]:
        """The keys of stored measurements. Each load changes its table's, and no erasure does."""
        return {name: load.version for name, load in self.loads.items()}

    @cached_property
    def row_versions(self) -> dict[str, str]:
        """These change with anything that can change the rows which a query sees."""
        return {name: load.row_version for name, load in self.loads.items()}

    @cached_property
    def files(self) -> dict[str, Sequence[str]]:
        """As `StoredTables.lend` takes them."""
        return {name: load.files for name, load in self.loads.items()}

    def period_versions(self, table: str) -> Mapping[date, str]:
        """By each open period's first day. They change on a steward's word, never on the rows.

        Empty for a public or live table, and where there are no periods. Two periods may have the
        same version. Rows with no date are in no period, and come under `versions`.
        """
        schema, load = self.schema, self.loads.get(table)
        name, through = schema.period_column, schema.budget.loaded_through
        if not (load and name and through) or schema.tables[table].public:
            return {}
        return {
            day: load.version_from(day)
            for day in schema.partition[name].cell_keys or ()
            if isinstance(day, date) and day <= through
        }

    @cached_property
    def _limits(self) -> dict[str | None, SpendLimits]:
        most = self.schema.budget.max_share
        cap = None if most is None else self.budget.portion(most)
        return {None: SpendLimits(self.budget, None, cap)} | {
            caller: SpendLimits(self.budget, self.budget.portion(share), cap)
            for caller, share in self.record.quotas.items()
        }

    def limits(self, caller: str) -> SpendLimits:
        return self._limits.get(caller) or self._limits[None]
