"""A paid request. Strategies spend from it in rounds, and see nothing but noisy values.

It holds the strength of the mechanism that was charged: μ² for Gaussian noise, ε for Laplace. A
release takes (sensitivity / scale)^power of it, and none may take more than is left. Gaussian
rounds then add up to that μ² however each was chosen (Smith & Thakurta 2022). Laplace rounds are
no more telling than one Laplace mechanism with the sum of their ε (see `accounting.costs`).
"""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import compress
from typing import NamedTuple

import numpy as np
import orjson

from accountant_server.errors import InvalidRequest
from accountant_server.kernel import maps
from accountant_server.kernel.accounting.mechanisms import (
    Gaussian,
    Laplace,
    Measurements,
    Mechanism,
    NoiseKind,
)
from accountant_server.kernel.accounting.pricing import strength_at
from accountant_server.kernel.check import MOST_SUMS, Checked
from accountant_server.kernel.maps import IDENTITY, LinearMap
from accountant_server.kernel.noise.sampler import Floats, Noise, Sampler
from accountant_server.kernel.noise.selection import key_threshold
from accountant_server.kernel.noise.streams import Stream
from accountant_server.kernel.plan import Constant
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.sums import Batch, Integers, Keys, Reader, gather, read_batches
from accountant_server.kernel.totality import require

# To be raised with any change to how noise follows from a secret, so that no request that was cut
# off before an upgrade runs again after it.
NOISE_FORMAT = 1
Samplers = Callable[[Callable[[int], bytes]], Sampler]  # given a source of random bytes


class Allowance(NamedTuple):
    """What a request has paid for."""

    schema: Schema
    mechanism: Mechanism
    cells: int | None
    seconds: float  # W over all rounds, for which its answer is held
    steered_seconds: float = math.inf  # the work that any one plan may aim at one unit


class Table(NamedTuple):
    """Stands for exact sums that only its purse can see."""

    number: int


class Selection(NamedTuple):
    table: Table
    keys: Keys  # sorted
    counts: Floats  # the noisy sums of the first tally


class _Sums(NamedTuple):
    checked: Checked
    shape: tuple[int, ...]
    by_tally: list[Integers]


def as_measurements(mechanism: Mechanism) -> Measurements:
    match mechanism:
        case Gaussian(sensitivity, sigma):
            return Measurements("gaussian", (sensitivity,), (sigma,))
        case Laplace(sensitivity, scale):
            return Measurements("laplace", (sensitivity,), (scale,))
        case Measurements():
            return mechanism
    raise TypeError("only noise that the service adds can fill a purse")


def strength_of(mechanism: Mechanism) -> Fraction:
    paid = as_measurements(mechanism)
    pairs = zip(paid.sensitivities, paid.scales, strict=True)
    return sum((strength_at(paid.noise, *pair) for pair in pairs), Fraction(0))


class Purse:
    """All its noise follows from `secret`, so a request that runs again draws nothing new."""

    def __init__(
        self, allowance: Allowance, reader: Reader, secret: bytes, samplers: Samplers = Sampler
    ) -> None:
        paid = as_measurements(allowance.mechanism)
        self._allowance, self._reader, self._samplers = allowance, reader, samplers
        self._kind, self._left = paid.noise, strength_of(paid)
        self._delta = Fraction(paid.selection_delta)
        self._seconds, self._history = allowance.seconds, Stream(secret)
        self._tables: list[_Sums] = []

    @property
    def kind(self) -> NoiseKind:
        return self._kind

    @property
    def left(self) -> Fraction:
        return self._left

    def tabulate(self, checked: Checked, groups: Keys | None = None) -> Table:
        """Reads the rows. A plan whose keys are private needs `groups`, such as selected ones."""
        require((groups is None) != (checked.plan.listed is None), "its groups are not given once")
        if groups is not None:
            self._require_room(checked, len(groups[0]))
            require(len(set(zip(*groups, strict=True))) == len(groups[0]), "a key is listed twice")
        self._admit(checked, groups)
        return self._keep(
            checked, gather(checked, read_batches(self._reader, checked), groups), groups
        )

    def release(
        self, table: Table, tally: int, scale: float, linear: LinearMap = IDENTITY
    ) -> Floats:
        """A linear map of one tally's sums, with noise: a row for each group."""
        checked, shape, by_tally = self._tables[table.number]
        linear = linear.copied()
        moved = maps.sensitivity(checked.plan.tallies[tally], self._kind, linear)
        exact = maps.apply(linear, by_tally[tally], shape)
        noise, stream = self._pay(moved, scale, table, tally, linear.digest())
        return self._samplers(stream.read).add_noise(exact, noise)

    def select(self, checked: Checked, scale: float, delta: float, most_keys: int) -> Selection:
        """The keys whose noisy sum in the first tally passes a threshold.

        That tally spreads a weight of 1 evenly over at most `max_groups` keys of a unit, which is
        what `key_threshold` takes. Only what passes is kept, so neither memory nor the refusal
        depends on the true number of keys.
        """
        plan, tally = checked.plan, checked.plan.tallies[0]
        power = 2 if self._kind == "gaussian" else 1
        require(
            plan.listed is None
            and plan.max_groups
            and (tally.size_by, tally.clip, tally.power, tally.edges) == ("presence", 1, power, ()),
            "its keys cannot be selected",
        )
        require(0 < Fraction(delta) <= self._delta, "it has no delta left to select keys")
        self._require_room(checked, most_keys)
        self._admit(checked, None)
        moved = maps.sensitivity(tally, self._kind)
        noise, stream = self._pay(moved, scale, delta)
        threshold = key_threshold(noise, moved, delta, plan.max_groups)
        self._delta -= Fraction(delta)
        kept: list[Batch] = []
        passed: dict[tuple[Constant, ...], float] = {}
        for batch in read_batches(self._reader, checked):
            groups = [tuple(map(_plain, group)) for group in zip(*batch.keys, strict=True)]
            names = [repr(group).encode() for group in groups]
            noisy = self._samplers(stream.read).add_noise(
                batch.sums[:, 0], noise, stream.for_each(names)
            )
            passes = (noisy >= threshold) & (batch.sums[:, 0] > 0)
            keys = tuple(list(compress(column, passes)) for column in batch.keys)
            kept.append(Batch(keys, batch.bins[passes], batch.sums[passes]))
            passed.update(zip(compress(groups, passes), noisy[passes], strict=True))
            if len(passed) > most_keys:
                raise InvalidRequest(
                    f"More keys passed the threshold than the {most_keys:,} that this query has"
                    " room for. Group more coarsely, ask for fewer columns, or filter the rows."
                )
        # An engine's order would tell of the rows.
        ordered = sorted(
            passed, key=lambda group: [(1,) if key is None else (0, key) for key in group]
        )
        columns = tuple([group[at] for group in ordered] for at in range(len(plan.keys)))
        table = self._keep(checked, gather(checked, kept, columns), columns)
        return Selection(table, columns, np.array([passed[group] for group in ordered], float))

    def _require_room(self, checked: Checked, groups: int) -> None:
        plan = checked.plan
        width = sum(map(checked.width, plan.tallies)) * (plan.bins[1] if plan.bins else 1)
        require(groups * width <= MOST_SUMS, "it has too many groups")

    def _admit(self, checked: Checked, groups: Keys | None) -> None:
        schema, paid = self._allowance.schema, self._allowance.cells
        cells = checked.plan.cells
        require(type(checked) is Checked and checked.schema is schema, "it is another dataset's")
        require(paid is None or (cells is not None and not cells & ~paid), "it reads unpaid cells")
        self._seconds -= checked.seconds
        require(self._seconds > -1e-12, "it does more work than its answer is held for")
        require(
            checked.steered_seconds <= self._allowance.steered_seconds,
            "it steers too much work to one unit",
        )
        self._history = self._history.branch(checked.digest + orjson.dumps(groups))

    def _keep(self, checked: Checked, sums: list[Integers], groups: Keys | None) -> Table:
        shape = tuple(map(len, (checked.plan.listed or ()) if groups is None else groups[:1]))
        self._tables.append(_Sums(checked, shape, sums))
        return Table(len(self._tables) - 1)

    def _pay(self, moved: float, scale: float, *what: object) -> tuple[Noise, Stream]:
        """The stream follows from all that was asked so far: the same noise on two different
        measurements would show their exact difference."""
        noise = Noise(self._kind, scale)
        strength = strength_at(self._kind, moved, scale)
        require(math.isfinite(moved) and strength <= self._left, "it spends more than was paid")
        self._left -= strength
        self._history = self._history.branch(repr((moved, scale, what)).encode())
        return noise, self._history.branch(b"noise")


def _plain(key: Constant) -> Constant:
    """The sign that an engine gives a zero would tell of the rows."""
    return key + 0.0 if isinstance(key, float) else key
