"""The dataset file: all that is public about a dataset, declared and never learned from rows."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.periods import period_start, to_constant

MAX_CELLS = 100_000
MAX_FILE_BYTES = 4 << 20
MAX_BOUND = 1e100

ColumnType = Literal["int", "float", "bool", "text", "date", "timestamp"]
Period = Literal["day", "week", "month", "quarter", "year"]
Value = bool | int | float | str | date | datetime

Mark = str | int | float


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError("a name is 1 to 63 letters, digits, '_', '-' or '.'")
    return name


# No control characters, and no leading "__", which the engines keep for columns of their own.
Identifier = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, max_length=128, pattern=r"^(_?[^_\p{Cc}][^\p{Cc}]*|_)$"
    ),
]
_READERS: Mapping[str, TypeAdapter[Any]] = {
    "int": TypeAdapter(Annotated[int, Field(ge=-(2**63) + 1, le=2**63 - 1)]),
    "float": TypeAdapter(Annotated[float, Field(gt=-MAX_BOUND, lt=MAX_BOUND)]),
    "bool": TypeAdapter(bool),
    "text": TypeAdapter(
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$")]
    ),
    "date": TypeAdapter(date),
    "timestamp": TypeAdapter(Annotated[datetime, AfterValidator(_in_utc)]),
}


def _typed(value: object, column_type: str, setting: str) -> Value:
    limit = ": it must be finite, and below 1e100 in size" if column_type == "float" else ""
    problem = ValueError(f"{setting} holds {value!r}, which is not a valid {column_type}{limit}")
    # Pydantic would take a number for seconds since 1970.
    if column_type in ("date", "timestamp") and isinstance(value, int | float):
        raise problem
    try:
        typed: Value = _READERS[column_type].validate_python(value)
    except (ValidationError, OverflowError):
        raise problem from None
    return typed + 0.0 if isinstance(typed, float) else typed  # no -0.0


def _require_distinct(names: Iterable[object], what: str) -> None:
    seen = set()
    for name in names:
        folded = name.casefold() if isinstance(name, str) else name
        if folded in seen:
            raise ValueError(f"{what} {name!r} appears twice (letter case does not count)")
        seen.add(folded)


def folded_name(name: str) -> str:
    """A stored column's name as DuckDB compares it."""
    return name.encode().lower().decode()


def _period_starts(first: date, last: date, period: Period) -> tuple[date, ...]:
    """The first day of each period from the one that holds `first`."""
    days = np.arange(to_constant(first), to_constant(last) + 1)
    return tuple(np.unique(period_start(days, period)).astype("M8[D]").tolist())


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Column(_Section):
    """Bounds and values have the column's own Python type; timestamps are naive UTC."""

    type: ColumnType
    min: Any = None
    max: Any = None
    values: tuple[Any, ...] | None = Field(default=None, min_length=1)
    period: Period | None = None  # a date column that stands for the period that holds it
    required: bool = False
    immutable: bool = False
    missing: tuple[Mark, ...] = ()  # what a file writes for no value

    @model_validator(mode="before")
    @classmethod
    def _read_by_type(cls, raw: Any) -> Any:
        if not isinstance(raw, dict) or str(raw.get("type")) not in _READERS:
            return raw
        typed = dict(raw)
        for setting in ("min", "max"):
            if raw.get(setting) is not None:
                typed[setting] = _typed(raw[setting], raw["type"], setting)
        if isinstance(raw.get("values"), list | tuple):
            typed["values"] = [_typed(value, raw["type"], "values") for value in raw["values"]]
        return typed

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.min is None) != (self.max is None):
            raise ValueError("give both min and max, or neither")
        if self.min is not None:
            if self.type in ("bool", "text"):
                raise ValueError(f"a {self.type} column takes values, not min and max")
            if self.values is not None:
                raise ValueError("give values, or min and max, but not both")
            if self.min >= self.max:
                raise ValueError("min must be below max")
        if self.period and (self.type != "date" or self.min is None):
            raise ValueError("period needs a date column with min and max")
        _require_distinct(self.values or (), "the value")
        return self

    @cached_property
    def cell_keys(self) -> tuple[Value | None, ...] | None:
        """The keys along this column if it partitions, in cell order; None where it cannot."""
        keys: tuple[Value, ...]
        if self.values is not None:
            keys = tuple(sorted(self.values))
        elif self.type == "bool":
            keys = (False, True)
        elif self.period:
            keys = _period_starts(self.min, self.max, self.period)
        elif self.type == "int" and self.min is not None and self.max - self.min < MAX_CELLS:
            keys = tuple(range(self.min, self.max + 1))
        else:
            return None
        return keys if self.required else (*keys, None)

    def period_of(self, day: date) -> date:
        """The first day of the period that holds a day."""
        return _period_starts(day, day, self.period or "day")[0]

    @cached_property
    def _places(self) -> dict[Value | None, int]:
        return {key: place for place, key in enumerate(self.cell_keys or ())}

    def cell_of(self, key: object) -> int:
        """The place of a key in `cell_keys`. Raises ValueError where it has none."""
        place = self._places.get(None if key is None else _typed(key, self.type, "key"))
        if place is None:
            raise ValueError(f"{key!r} is not a key of this column")
        return place


class Source(_Section):
    """A live table. The server's variable `url_env` holds its URL, which is never stored."""

    url_env: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=128)
    table: Identifier


class Parent(_Section):
    """The table whose rows say which unit a row belongs to."""

    table: Identifier
    on: dict[Identifier, Identifier] = Field(min_length=1, max_length=8)  # own name: the parent's


class Table(_Section):
    columns: dict[Identifier, Column] = Field(min_length=1, max_length=1000)
    max_rows_per_unit: int | None = Field(default=None, ge=1, le=1_000_000, strict=True)
    public: bool = False
    source: Source | None = None
    unit: tuple[Identifier, ...] | None = None  # its own names for the unit's key
    belongs_to: Parent | None = None
    key: tuple[Identifier, ...] = Field(default=(), max_length=8)  # unique, and never NULL
    missing: tuple[Mark, ...] = ()  # in every column

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_distinct(self.columns, "the column")
        link = self.belongs_to.on if self.belongs_to else ()
        for setting, names in {"unit": self.unit, "key": self.key, "belongs_to": link}.items():
            _require_distinct(names or (), f"in {setting}, the column")
            if unknown := [name for name in names or () if name not in self.columns]:
                raise ValueError(f'{setting} names "{unknown[0]}", which is not among the columns')
        if self.public and (self.unit is not None or self.belongs_to):
            raise ValueError("a public table has no unit, so it takes neither unit nor belongs_to")
        if self.unit is not None and self.belongs_to:
            raise ValueError("give unit or belongs_to, but not both")
        if self.source and (self.key or self.belongs_to):
            raise ValueError("key and belongs_to are enforced on loading, so not on a live table")
        return self


class BudgetSection(_Section):
    """The policy checks the amounts themselves."""

    policy: str = "gdp"
    epsilon: float | None = Field(default=None, strict=True)
    rho: float | None = Field(default=None, strict=True)
    delta: float = Field(strict=True)
    reserve: float | None = Field(default=None, strict=True)
    max_share: float | None = Field(default=None, gt=0, le=1, strict=True)
    partition_by: tuple[Identifier, ...] = Field(default=(), max_length=8)
    loaded_through: date | None = None


class Schema(_Section):
    name: Annotated[str, AfterValidator(_checked_name)]
    description: str = Field(default="", max_length=2000)
    unit: tuple[Identifier, ...] = Field(max_length=8)  # empty: each row is a unit
    budget: BudgetSection
    tables: dict[Identifier, Table] = Field(default_factory=dict, max_length=100)

    @field_validator("unit", mode="before")
    @classmethod
    def _read_unit(cls, raw: Any) -> Any:
        if raw == "row":
            return ()
        if not isinstance(raw, list | tuple) or not raw:
            raise ValueError('write "row", or the key columns as a list, such as ["patient"]')
        return raw

    @property
    def private_tables(self) -> dict[str, Table]:
        return {name: table for name, table in self.tables.items() if not table.public}

    @cached_property
    def partition(self) -> dict[str, Column]:
        """The partition columns, which every private table declares alike."""
        return {name: self._declarations(name, "partition")[0] for name in self.budget.partition_by}

    @cached_property
    def unit_columns(self) -> dict[str, Column]:
        return {
            name: self._declarations(name, "unit")[0] for name in self.unit if self.private_tables
        }

    @cached_property
    def period_column(self) -> str | None:
        return next((name for name, column in self.partition.items() if column.period), None)

    def ancestors(self, table: str) -> list[str]:
        """The tables through which a table reaches its unit, its parent first."""
        chain = [table]
        while link := self.tables[chain[-1]].belongs_to:
            if link.table not in self.private_tables:
                raise ValueError(
                    f'table "{chain[-1]}" belongs to "{link.table}", which is not a private table'
                )
            if link.table in chain:
                raise ValueError(f'table "{link.table}" belongs to itself, and so to no unit')
            chain.append(link.table)
        return chain[1:]

    def descendants(self, table: str) -> list[str]:
        """The tables that reach their unit through a table, each after its parent."""
        found = [name for name in self.tables if table in self.ancestors(name)]
        return sorted(found, key=lambda name: len(self.ancestors(name)))

    def stored_name(self, table: str, name: str) -> str:
        """Where a private table keeps a column of the unit or of the partition."""
        declared = self.tables[table]
        if declared.belongs_to:
            return f"__{name}"  # copied from its parent on loading
        return dict(zip(self.unit, declared.unit or (), strict=False)).get(name, name)

    def stored_columns(self, table: str) -> dict[str, Column]:
        """The declared columns, and any that loading copies from the table's parent."""
        declared = self.tables[table]
        copied = self.unit_columns | self.partition if declared.belongs_to else {}
        return declared.columns | {self.stored_name(table, n): c for n, c in copied.items()}

    @cached_property
    def cell_keys(self) -> tuple[tuple[Value | None, ...], ...]:
        """Cells are numbered in the order of `itertools.product(*cell_keys)`."""
        return tuple(column.cell_keys or () for column in self.partition.values())

    @property
    def has_periods(self) -> bool:
        return self.period_column is not None

    @cached_property
    def cell_count(self) -> int:
        return math.prod(map(len, self.cell_keys))

    def to_record(self) -> dict[str, Any]:
        """JSON that `Schema.model_validate` reads back."""
        return self.model_dump(mode="json", exclude_defaults=True) | {
            "unit": list(self.unit) or "row"
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_distinct(self.tables, "the table")
        _require_distinct(self.unit, "the unit column")
        _require_distinct(self.budget.partition_by, "the partition column")
        for name in self.private_tables:
            self._check_owner(name)
        self._check_unit()
        self._check_partition()
        return self

    def _declarations(self, name: str, role: str) -> list[Column]:
        names = {
            t: self.stored_name(t, name) for t, d in self.private_tables.items() if not d.belongs_to
        }
        for table, own in names.items():
            if own not in self.tables[table].columns:
                raise ValueError(f'table "{table}" does not list the {role} column "{own}"')
        return [self.tables[table].columns[own] for table, own in names.items()]

    def _check_owner(self, name: str) -> None:
        table = self.tables[name]
        if not self.unit and (table.unit is not None or table.belongs_to):
            raise ValueError(f'table "{name}" takes no unit or belongs_to, as the unit is a row')
        if table.unit is not None and len(table.unit) != len(self.unit):
            raise ValueError(f'the unit of table "{name}" needs a column for each of {self.unit}')
        if not (link := table.belongs_to):
            return
        parent = self.tables[self.ancestors(name)[0]]
        if parent.source:
            raise ValueError(f'table "{name}" cannot belong to the live table "{link.table}"')
        for own, theirs in link.on.items():
            if (
                theirs not in parent.columns
                or parent.columns[theirs].type != table.columns[own].type
            ):
                raise ValueError(
                    f'table "{name}" belongs to "{link.table}", which must list "{theirs}" as'
                    f" {table.columns[own].type}"
                )
        copied = dict.fromkeys((*self.unit, *self.budget.partition_by))
        _require_distinct(copied, "the unit or partition column")
        if "surplus" in map(folded_name, copied):  # its copy would be the engines' "__surplus"
            raise ValueError('with belongs_to, no unit or partition column may be named "surplus"')

    def _check_unit(self) -> None:
        for name, table in self.tables.items():
            limited = bool(self.unit) and not table.public
            if limited and table.max_rows_per_unit is None:
                raise ValueError(f'table "{name}" needs max_rows_per_unit, as the unit is a key')
            if not limited and table.max_rows_per_unit is not None:
                raise ValueError(
                    f'table "{name}" takes no max_rows_per_unit: it is public, or the unit is a row'
                )
        for name in self.unit:
            if len({(c.type, c.period) for c in self._declarations(name, "unit")}) > 1:
                raise ValueError(f'the unit column "{name}" must have one type in every table')

    def _check_partition(self) -> None:
        """Cells compose in parallel only while each unit stays in one cell for ever."""
        if self.budget.partition_by and not self.private_tables:
            raise ValueError("partition_by needs a private table that declares those columns")
        live = any(table.source for table in self.private_tables.values())
        for name in self.budget.partition_by:
            column, *others = self._declarations(name, "partition")
            if any(
                other.model_copy(update={"missing": column.missing}) != column for other in others
            ):
                raise ValueError(f'the partition column "{name}" must be alike in every table')
            if column.cell_keys is None:
                raise ValueError(
                    f'the partition column "{name}" needs values, a period, or an int range'
                    f" of at most {MAX_CELLS:,} cells"
                )
            if not self.unit and not column.immutable:
                raise ValueError(
                    f'with row units, the partition column "{name}" must say immutable = true'
                )
            if self.unit and name not in self.unit and (live or column.period):
                raise ValueError(
                    f'the partition column "{name}" must be part of the unit: nothing else keeps'
                    f" a unit in one {'period' if column.period else 'cell of a live table'}"
                )
        if self.cell_count > MAX_CELLS:
            raise ValueError(f"{self.cell_count:,} cells is past the limit of {MAX_CELLS:,}")
        periods = sum(bool(column.period) for column in self.partition.values())
        if periods > 1:
            raise ValueError("only one partition column may have a period")
        if self.budget.loaded_through and not periods:
            raise ValueError("loaded_through needs a partition column with a period")


def read_dataset_file(text: str) -> Schema:
    if len(text) > MAX_FILE_BYTES:
        raise InvalidRequest(f"The dataset file is past the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        return Schema.model_validate(tomllib.loads(text.removeprefix("\ufeff")))
    except ValidationError as error:
        problems = "; ".join(
            ": ".join(filter(None, [".".join(map(str, item["loc"])), _plain(item)]))
            for item in error.errors()[:5]
        )
        raise InvalidRequest(f"The dataset file is not valid. {problems}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"The dataset file is not valid TOML: {error}.") from None


def _plain(problem: Mapping[str, Any]) -> str:
    wording = {
        "missing": "this setting is required",
        "extra_forbidden": "there is no such setting",
        "string_pattern_mismatch": "this name is not allowed",
    }
    return wording.get(problem["type"], str(problem["msg"]).removeprefix("Value error, "))
