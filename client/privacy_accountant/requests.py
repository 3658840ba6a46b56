"""What a caller can ask for, and how it is written on the wire."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal, TypeVar

from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue

from privacy_accountant.arrays import Numbers, pack_vector
from privacy_accountant.errors import InvalidRequest
from privacy_accountant.v1 import accountant_pb2 as wire
from privacy_accountant.values import Scalar, to_value

NoiseKind = Literal["gaussian", "laplace"]
Names = str | Sequence[str]
Cells = Sequence[Mapping[str, Scalar]] | Literal["all"]
Parameters = Sequence[Scalar] | Mapping[str, Scalar]
Duration = float | timedelta

_Request = TypeVar("_Request", bound=Message)

_NOISE_KINDS = {
    None: wire.NOISE_KIND_UNSPECIFIED,
    "gaussian": wire.NOISE_KIND_GAUSSIAN,
    "laplace": wire.NOISE_KIND_LAPLACE,
}
_PACKED_VALUES_TAG = bytes([wire.ReleaseRequest.VALUES_FIELD_NUMBER << 3 | 2])


@dataclass(frozen=True)
class Mechanism:
    """A mechanism that runs elsewhere, for `charge`."""

    _field: ClassVar[str]


@dataclass(frozen=True)
class Gaussian(Mechanism):
    """Gaussian noise on values of the given L2 sensitivity."""

    _field = "gaussian"
    sensitivity: float
    sigma: float


@dataclass(frozen=True)
class Laplace(Mechanism):
    """Laplace noise on values of the given L1 sensitivity."""

    _field = "laplace"
    sensitivity: float
    scale: float


@dataclass(frozen=True)
class PureEpsilon(Mechanism):
    _field = "pure_epsilon"
    epsilon: float


@dataclass(frozen=True)
class EpsilonDelta(Mechanism):
    _field = "epsilon_delta"
    epsilon: float
    delta: float


@dataclass(frozen=True)
class Zcdp(Mechanism):
    _field = "zcdp"
    rho: float


@dataclass(frozen=True)
class TrainingRun(Mechanism):
    """A whole DP-SGD run, fixed beforehand, with Poisson sampling and clipping by unit."""

    _field = "training_run"
    sampling_rate: float
    noise_multiplier: float
    steps: int


@dataclass(slots=True, repr=False)  # a repr would put true values in logs
class Release:
    """One item of `release_batch`, with the arguments of `release`."""

    dataset: Names
    values: Numbers
    _: KW_ONLY
    sensitivity: float
    epsilon: float | None = None
    delta: float | None = None
    share: float | None = None
    sigma: float | None = None
    mechanism: NoiseKind | None = None
    unit: Names = ()
    cells: Cells | None = None
    dry_run: bool = False
    request_id: str | None = None
    reason: str = ""


def build(kind: type[_Request], /, **fields: Any) -> _Request:
    """Makes a message, or names the argument that it cannot hold."""
    try:
        return kind(**fields)
    except (TypeError, ValueError, OverflowError) as error:
        if len(fields) > 1:
            for name, value in fields.items():
                build(kind, **{name: value})
        raise InvalidRequest(f"Invalid {', '.join(fields)}: {error}") from None


def id_or_new(request_id: str | None) -> str:
    """A new one starts with the time, so that the ledger's index of them grows at one end."""
    if request_id is None:
        return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
    return request_id


def names(given: Names) -> Sequence[str]:
    return (given,) if isinstance(given, str) else tuple(given)


def seconds(duration: Duration | None) -> float | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def noise_kind(mechanism: str | None) -> wire.NoiseKind.ValueType:
    if mechanism not in _NOISE_KINDS:
        raise InvalidRequest(f'The mechanism must be "gaussian" or "laplace", not {mechanism!r}.')
    return _NOISE_KINDS[mechanism]


def named_values(values: Parameters) -> dict[str, wire.Value]:
    """A sequence's values are named "1", "2" and so on."""
    if isinstance(values, (str, bytes)):
        raise InvalidRequest("The parameters must be a list or a dict of values.")
    converted = {}
    for name, value in values.items() if isinstance(values, Mapping) else enumerate(values, 1):
        try:
            converted[str(name)] = to_value(value)
        except ValueError as error:
            raise InvalidRequest(f"Invalid value for {name!r}: {error}") from None
    return converted


def scope(dataset: Names, unit: Names, cells: Cells | None) -> dict[str, Any]:
    """The fields that say whom a release or a charge is about."""
    datasets = names(dataset)
    if not datasets:
        raise InvalidRequest("Name at least one dataset.")
    fields: dict[str, Any] = {"dataset": datasets[0]}
    if len(datasets) > 1:
        fields["other_datasets"] = datasets[1:]
    if columns := names(unit):
        fields["unit"] = columns
    if cells == "all":
        fields["cells"] = [wire.CellSelector()]
    elif cells is not None:
        if not cells:
            raise InvalidRequest('Name at least one cell, or give cells="all" to charge them all.')
        if not all(isinstance(cell, Mapping) for cell in cells):
            raise InvalidRequest('The cells must be a list of dicts, such as [{"site": 1}].')
        fields["cells"] = [build(wire.CellSelector, keys=named_values(cell)) for cell in cells]
    return fields


def mechanism_field(mechanism: Mechanism) -> dict[str, Any]:
    if not isinstance(mechanism, Mechanism):
        raise InvalidRequest("Give a mechanism, such as Gaussian(sensitivity=1, sigma=100).")
    return {mechanism._field: asdict(mechanism)}


def release_request(release: Release) -> wire.ReleaseRequest:
    request = build(
        wire.ReleaseRequest,
        **scope(release.dataset, release.unit, release.cells),
        request_id=id_or_new(release.request_id),
        sensitivity=release.sensitivity,
        epsilon=release.epsilon,
        delta=release.delta,
        share=release.share,
        sigma=release.sigma,
        mechanism=noise_kind(release.mechanism),
        dry_run=release.dry_run,
        reason=release.reason,
    )
    # Packed doubles are laid out like a bytes field, so under its own tag the whole vector is
    # parsed in one copy, with no Python float for each element.
    if as_bytes := BytesValue(value=pack_vector(release.values)).SerializeToString():
        request.MergeFromString(_PACKED_VALUES_TAG + as_bytes[1:])
    return request
