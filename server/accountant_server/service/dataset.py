"""One revision of a dataset, as requests see it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.schema import Schema
from accountant_server.ledger.catalog import DatasetRecord
from accountant_server.ledger.limits import SpendLimits


def shape_of(schema: Schema, table: str) -> list[str]:
    """What an import relies on. Imported rows stay usable while they meet all of this."""
    declared = schema.tables[table]
    partition = [(name, column.cell_keys) for name, column in schema.partition.items()]
    owner = None if declared.public else (schema.unit, partition)
    columns = [f"{name} {column.type} {column.period}" for name, column in declared.columns.items()]
    return [hashlib.sha256(repr(owner).encode()).hexdigest(), *columns]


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
        return Schema.model_validate(self.record.definition)

    @cached_property
    def versions(self) -> dict[str, str]:
        """The imported tables that can be queried."""
        return {
            name: load.version
            for name, table in self.schema.tables.items()
            if not table.source
            and (load := self.record.loads.get(name))
            and set(shape_of(self.schema, name)) <= set(load.shape)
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
