"""What calls return. Fields mean what they do in the proto files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, Self, cast, get_origin

from google.protobuf.message import Message

from privacy_accountant.requests import NoiseKind
from privacy_accountant.v1 import accountant_pb2 as wire
from privacy_accountant.values import Scalar, from_value

NOISE_NAMES: dict[int, NoiseKind] = {
    wire.NOISE_KIND_UNSPECIFIED: "gaussian",
    wire.NOISE_KIND_GAUSSIAN: "gaussian",
    wire.NOISE_KIND_LAPLACE: "laplace",
}


def optional(message: Message, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def each(convert: Callable[[Any], Any]) -> Callable[[Iterable[Any]], list[Any]]:
    return lambda items: list(map(convert, items))


def moment(timestamp: Any) -> datetime | None:
    return timestamp.ToDatetime(UTC) if timestamp.ByteSize() else None


@dataclass(slots=True)
class Result:
    @classmethod
    def read(cls, message: Message) -> Self:
        """Copies the message's fields of the same names, through what `Annotated` names."""
        return cls(*[read(message) for read in _readers(cast(Any, cls))])


@cache
def _readers(kind: Any) -> list[Callable[[Message], Any]]:
    return [_reader(member.name, member.type) for member in fields(kind)]


def _reader(name: str, annotation: Any) -> Callable[[Message], Any]:
    if get_origin(annotation) is Annotated:
        convert = annotation.__metadata__[0]
        return lambda message: convert(getattr(message, name))
    if annotation == float | None:
        return lambda message: optional(message, name)
    return attrgetter(name)


@dataclass(slots=True)
class Receipt:
    """What a request cost. Shares are fractions of the whole budget."""

    dataset: str
    request_id: str
    share: float
    fraction_remaining: float
    reused: bool
    share_saved: float
    dry_run: bool
    cells: int
    total_cells: int
    sequence: int
    entry_hash: str
    replayed: bool = field(default=False, compare=False)  # so that a replay equals its original

    @classmethod
    def read(cls, message: wire.Receipt) -> Self:
        return cls(*_RECEIPT_FIELDS(message))


_RECEIPT_FIELDS = attrgetter(*(member.name for member in fields(Receipt)))


def _receipts(response: wire.ReleaseResponse | wire.ChargeResponse) -> list[Receipt]:
    return [Receipt.read(response.receipt), *map(Receipt.read, response.other_receipts)]


@dataclass(slots=True)
class Approval:
    """A charge, with a receipt for each dataset."""

    receipts: list[Receipt]

    @property
    def receipt(self) -> Receipt:
        """That of the first dataset."""
        return self.receipts[0]


@dataclass(slots=True)
class NoisyValues(Approval):
    """A release. `max_error` is the 95% half-width of each value. A dry run has no values."""

    values: list[float]
    sigma: float
    max_error: float
    mechanism: NoiseKind

    @property
    def value(self) -> float:
        """The answer to a release of one number."""
        if len(self.values) != 1:
            raise ValueError(f"This release has {len(self.values)} values. Read .values instead.")
        return self.values[0]


def read_approval(response: wire.ChargeResponse) -> Approval:
    return Approval(_receipts(response))


def read_noisy_values(response: wire.ReleaseResponse) -> NoisyValues:
    return NoisyValues(
        _receipts(response),
        response.values[:],
        response.sigma,
        response.max_error,
        NOISE_NAMES[response.mechanism],
    )


@dataclass(slots=True)
class Cell(Result):
    """What is left in one cell. Its keys are in the order of `partition_by`."""

    keys: Annotated[tuple[Scalar, ...], lambda keys: tuple(map(from_value, keys))]
    fraction_remaining: float
    epsilon_spent: float
    epsilon_remaining: float


@dataclass(slots=True)
class Quota(Result):
    caller: str
    share: float
    share_remaining: float


@dataclass(slots=True)
class Guarantee(Result):
    """The whole budget restated for a group, and as an attacker's rate at 1% false positives."""

    group_size: int
    group_epsilon: float
    group_delta: float
    true_positive_rate: float


@dataclass(slots=True)
class Budget(Result):
    """With cells, the figures are those of the fullest."""

    dataset: str
    policy: str
    epsilon: float
    delta: float
    fraction_remaining: float
    epsilon_spent: float
    epsilon_remaining: float
    reserve_remaining: float
    unit: Annotated[list[str], list]
    unit_description: str
    partition_by: Annotated[list[str], list]
    total_cells: int
    cells: Annotated[list[Cell], each(Cell.read)]
    quotas: Annotated[list[Quota], each(Quota.read)]
    max_share: float | None
    guarantee: Annotated[Guarantee, Guarantee.read]


def type_name(column_type: wire.ColumnType.ValueType) -> str:
    return wire.ColumnType.Name(column_type).removeprefix("COLUMN_TYPE_").lower()
