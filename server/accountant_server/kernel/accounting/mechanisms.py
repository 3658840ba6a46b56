"""What the journal records. A stored mechanism never changes meaning, so it can be priced again.

Where a mechanism has a whole curve of (ε, δ) guarantees, its `delta` is the point on the curve at
which it was priced. Pricing fills that in; callers leave it out.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits

NoiseKind = Literal["gaussian", "laplace"]
NOISE_KINDS: tuple[NoiseKind, ...] = get_args(NoiseKind)
SCALE_NAMES: dict[NoiseKind, str] = {"gaussian": "sigma", "laplace": "the Laplace scale"}


def check_noise_kind(kind: str) -> None:
    if kind not in NOISE_KINDS:
        raise InvalidRequest(f'The mechanism must be "gaussian" or "laplace", not "{kind}".')


def _check_drawn_delta(delta: float) -> None:
    limits.check_range("delta", delta, 0, limits.MOST_DELTA)


@dataclass(frozen=True, slots=True)
class Gaussian:
    kind: ClassVar[str] = "gaussian"
    sensitivity: float  # L2
    sigma: float
    delta: float = 0.0

    def __post_init__(self) -> None:
        limits.check_size("sensitivity", self.sensitivity)
        limits.check_size("sigma", self.sigma)
        _check_drawn_delta(self.delta)


@dataclass(frozen=True, slots=True)
class Laplace:
    kind: ClassVar[str] = "laplace"
    sensitivity: float  # L1
    scale: float

    def __post_init__(self) -> None:
        limits.check_size("sensitivity", self.sensitivity)
        limits.check_size("scale", self.scale)


@dataclass(frozen=True, slots=True)
class PureEpsilon:
    kind: ClassVar[str] = "pure_epsilon"
    epsilon: float

    def __post_init__(self) -> None:
        limits.check_epsilon(self.epsilon)


@dataclass(frozen=True, slots=True)
class EpsilonDelta:
    kind: ClassVar[str] = "epsilon_delta"
    epsilon: float
    delta: float

    def __post_init__(self) -> None:
        limits.check_epsilon(self.epsilon)
        limits.check_delta(self.delta)


@dataclass(frozen=True, slots=True)
class Zcdp:
    kind: ClassVar[str] = "zcdp"
    rho: float
    delta: float = 0.0

    def __post_init__(self) -> None:
        limits.check_rho(self.rho)
        _check_drawn_delta(self.delta)


@dataclass(frozen=True, slots=True)
class TrainingRun:
    """DP-SGD in which each unit joins each step independently, with all three fixed beforehand."""

    kind: ClassVar[str] = "training_run"
    sampling_rate: float
    noise_multiplier: float
    steps: int
    delta: float = 0.0

    def __post_init__(self) -> None:
        limits.check_range("sampling_rate", self.sampling_rate, 1e-9, 1)
        limits.check_range(
            "noise_multiplier",
            self.noise_multiplier,
            limits.LEAST_NOISE_MULTIPLIER,
            limits.MOST_NOISE_MULTIPLIER,
        )
        limits.check_range("steps", self.steps, 1, 1e7)
        if self.steps != int(self.steps):
            raise InvalidRequest(f"steps must be a whole number, not {self.steps}.")
        _check_drawn_delta(self.delta)


@dataclass(frozen=True, slots=True)
class Measurements:
    """Several measurements with one kind of noise, or any that select keys: a whole query."""

    kind: ClassVar[str] = "measurements"
    noise: NoiseKind
    sensitivities: tuple[float, ...]
    scales: tuple[float, ...]
    delta: float = 0.0
    selection_delta: float = 0.0  # the chance that a key passes which one unit alone holds

    def __post_init__(self) -> None:
        check_noise_kind(self.noise)
        if not 0 < len(self.sensitivities) == len(self.scales):
            raise InvalidRequest("Each measurement needs one sensitivity and one noise scale.")
        for sensitivity, scale in zip(self.sensitivities, self.scales, strict=True):
            limits.check_size("sensitivity", sensitivity)
            limits.check_size(SCALE_NAMES[self.noise], scale)
        _check_drawn_delta(self.delta)
        _check_drawn_delta(self.selection_delta)


Mechanism = Gaussian | Laplace | PureEpsilon | EpsilonDelta | Zcdp | TrainingRun | Measurements

_BY_KIND: dict[str, type[Mechanism]] = {each.kind: each for each in get_args(Mechanism)}
_FIELDS = {kind: dataclasses.fields(each) for kind, each in _BY_KIND.items()}


def to_record(mechanism: Mechanism) -> dict[str, Any]:
    record: dict[str, Any] = {"kind": mechanism.kind}
    for field in _FIELDS[mechanism.kind]:
        value = getattr(mechanism, field.name)
        if value != field.default:
            record[field.name] = list(value) if isinstance(value, tuple) else value
    return record


def from_record(record: dict[str, Any]) -> Mechanism:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in record.items()
    }
    try:
        return _BY_KIND[fields.pop("kind")](**fields)
    except (KeyError, TypeError) as error:
        raise InvalidRequest(f"This is not the record of a mechanism: {record}.") from error
