"""What passes between the service and a strategy.

The service makes an offer, a strategy proposes how much of it it needs, and once that is paid the
strategy spends it from a purse. A proposal claims nothing that privacy rests on: the purse refuses
more strength, other cells or more work than was proposed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from fractions import Fraction
from functools import reduce
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from accountant_server.answers.result import Result
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.check import Checked
from accountant_server.kernel.plan import Constant, Plan, Relation
from accountant_server.kernel.purse import Purse

Answer = TypeVar("Answer", covariant=True)
Other = TypeVar("Other")
Stored = tuple[float, bytes]  # a measurement's noise scale, and its values. The least scale is kept


class Offer(NamedTuple):
    """The most that may be spent."""

    kind: NoiseKind
    strength: Fraction  # μ² for Gaussian noise, ε for Laplace
    delta: float  # for selecting keys
    bounds_error: bool = False  # it was asked for as an error that every row must meet


@dataclass(frozen=True)
class Context:
    check: Callable[[Plan], Checked]
    find: Callable[[Collection[str]], Mapping[str, Stored]]  # none for a fresh request
    versions: Mapping[str, str]  # of the imported tables. Nothing measured on others is stored
    period_versions: Callable[[str], Mapping[date, str]]
    may_refine: bool  # the policy prices Gaussian noise in proportion to its strength
    most_bytes: int  # of one stored measurement
    # The columns of a relation over public tables alone. None where they are live or not loaded.
    read_public: Callable[[Relation], Sequence[Sequence[Constant]] | None] = lambda _: None


@dataclass(frozen=True)
class Work:
    """What some plans read, and how long one unit's values can make them take."""

    cells: int | None = 0
    seconds: float = 0.0
    steered_seconds: tuple[float, ...] = ()  # by each plan

    @classmethod
    def of(cls, plans: Collection[Checked]) -> "Work":
        each = (cls(one.plan.cells, one.seconds, (one.steered_seconds,)) for one in plans)
        return reduce(cls.plus, each, cls())

    def plus(self, other: "Work") -> "Work":
        cells = None if self.cells is None or other.cells is None else self.cells | other.cells
        steered = self.steered_seconds + other.steered_seconds
        return Work(cells, self.seconds + other.seconds, steered)


@dataclass(frozen=True)
class Outcome(Generic[Answer]):
    answer: Answer
    kept: Mapping[str, Stored] = field(default_factory=dict)


@dataclass(frozen=True)
class Proposal(Generic[Answer]):
    """All of it follows from public inputs and stored measurements."""

    strength: Fraction  # that it needs; 0 where stored measurements answer, and no row is read
    selects_keys: bool  # it needs the offer's δ
    work: Work  # at most, over all its rounds
    # By key, the scale that each measurement to be paid for has in the store, or infinity.
    scales_seen: Mapping[str, float]
    pin: bytes  # differs wherever a second run could measure something else
    preview: Callable[[], Answer]
    run: Callable[[Purse | None], Outcome[Answer]]  # there is no purse where it needs no strength
    shared: bool = False  # it draws on the measurements of other tables

    def then(self, finish: Callable[[Answer], Other]) -> "Proposal[Other]":
        """The same, with one more step after the noise."""

        def run(purse: Purse | None) -> Outcome[Other]:
            outcome = self.run(purse)
            return Outcome(finish(outcome.answer), outcome.kept)

        steps: Any = {"preview": lambda: finish(self.preview()), "run": run}
        return cast("Proposal[Other]", replace(self, **steps))


class Inquiry(Protocol):
    """A planned question, which does not depend on what it may cost or on what is stored."""

    @property
    def tables(self) -> frozenset[str]: ...

    @property
    def selects_keys(self) -> bool: ...

    def multiplier_for_error(self, max_error: float) -> float:
        """Noise ÷ sensitivity of one measurement that would take all the strength needed."""

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]: ...
