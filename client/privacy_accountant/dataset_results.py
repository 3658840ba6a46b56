"""What the service says of datasets and loads."""

from dataclasses import dataclass
from typing import Annotated

from privacy_accountant.results import Result, each, type_name
from privacy_accountant.values import Scalar, from_value


@dataclass(slots=True)
class Column(Result):
    name: str
    type: Annotated[str, type_name]
    min: Annotated[Scalar, from_value]
    max: Annotated[Scalar, from_value]
    values: Annotated[list[Scalar], each(from_value)]
    required: bool
    period: str


@dataclass(slots=True)
class Table(Result):
    name: str
    columns: Annotated[list[Column], each(Column.read)]
    max_rows_per_unit: int
    public: bool
    live: bool
    loaded: bool


@dataclass(slots=True)
class Dataset(Result):
    name: str
    description: str
    unit: Annotated[list[str], list]
    unit_description: str
    policy: str
    epsilon: float
    delta: float
    fraction_remaining: float
    partition_by: Annotated[list[str], list]
    tables: Annotated[list[Table], each(Table.read)]
    archived: bool
    loaded_through: str
    problem: str  # why its budget cannot be read just now; empty otherwise


@dataclass(slots=True)
class LoadReport(Result):
    """True counts, for stewards and administrators alone."""

    table: str
    rows_loaded: int
    rows_in_table: int
    rows_without_unit: int
    outside_bounds: Annotated[dict[str, int], dict]
    undeclared_values: Annotated[dict[str, int], dict]
    units_over_limit: int
    rows_over_limit: int
    load_id: str
    replayed: bool  # the outcome of an earlier call with this id
    notes: Annotated[list[str], list]
    orphans: Annotated[dict[str, int], dict]
    rows_replaced: int
    rows_not_open: int
    share_levelled: float


@dataclass(slots=True)
class ErasureReport(Result):
    """True counts, for stewards and administrators alone."""

    units_named: int
    units_found: int
    rows_erased: Annotated[dict[str, int], dict]
    tables_emptied: Annotated[list[str], list]
    notes: Annotated[list[str], list]
