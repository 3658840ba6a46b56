"""Arithmetic on each row, as the kernel's nodes, and noisy sums of each unit's clipped vector.

The trees keep one shape whatever their constants are, so the work of a round that depends on noisy
values is known beforehand. They branch nowhere, so it hardly depends on a unit's values.
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

from accountant_server.kernel import maps
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import scale_for
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.plan import Group, Node, Project, Relation, Tally, column, constant

GRID = 2**20  # steps in the length 1, to which a unit's vector is clipped
_REACH = 32 * GRID  # of one row's entry. A row past it is far past the clip
_LEAST_FACTOR = 1e-150  # whose product with a flushed value cannot underflow


def power_of(kind: NoiseKind) -> int:
    return 2 if kind == "gaussian" else 1


def noise_multiplier(kind: NoiseKind, strength: Fraction) -> float:
    """Noise ÷ sensitivity of one measurement that takes all that strength."""
    return scale_for(kind, 1.0, strength)


def noise_for(tally: Tally, kind: NoiseKind, strength: Fraction) -> Noise:
    return Noise(kind, scale_for(kind, maps.sensitivity(tally, kind), strength))


def real(operator: str, *operands: Node | float) -> Node:
    nodes = (
        each if isinstance(each, Node) else constant(float(each), "float") for each in operands
    )
    return Node(operator, "float", tuple(nodes))


def times(value: Node, factor: float) -> Node:
    return real("multiply", value, math.copysign(max(abs(factor), _LEAST_FACTOR), factor))


def rounded(steps: Node) -> Node:
    return Node("to_int", "int", (real("clamp", steps, -_REACH, _REACH),))


def affine(weights: Iterable[float], values: Sequence[Node]) -> Node:
    """The first weight is the constant."""
    first, *others = weights
    parts = (times(value, weight) for value, weight in zip(values, others, strict=False))
    return reduce(partial(real, "add"), parts, constant(float(first), "float"))


class Vectors(NamedTuple):
    """A vector for each row. A step computes each entry once, however often the next reads it."""

    relation: Relation
    entries: Sequence[Node]

    def step(self, entries: Iterable[Node]) -> "Vectors":
        """Floats come out flushed, and so can be multiplied."""
        nodes = tuple(real("flush", e) if e.type == "float" else e for e in entries)
        return Vectors(Project(self.relation, nodes), _columns(nodes))

    def on_grid(self, length: float) -> "Vectors":
        """As integers, with `length` at GRID."""
        scaled = self.step(times(entry, GRID / length) for entry in self.entries)
        return scaled.step(map(rounded, scaled.entries))

    def by_unit(self, keys: int = 0) -> "Vectors":
        """Each unit's totals of integers, as floats. The first `keys` entries divide its rows."""
        totals = tuple(Node("total", "int", (entry,)) for entry in self.entries[keys:])
        found = _columns([*self.entries[:keys], *totals])
        group = Vectors(Group(self.relation, tuple(self.entries[:keys]), totals), found)
        return group.step([*found[:keys], *(real("to_float", total) for total in found[keys:])])

    def squared_norm(self, power: int) -> "Vectors":
        parts = (real("multiply", e, e) if power == 2 else real("abs", e) for e in self.entries)
        total = self.step([reduce(partial(real, "add"), parts)])
        return total if power == 2 else total.step([real("square", *total.entries)])

    def products(self, length: float, power: int) -> "Vectors":
        """The upper triangle of each vector's outer product, row by row, with `length` at GRID².

        An entry off the diagonal stands for two, and is weighted so. The triangle's norm is then
        the square of the vector's.
        """
        weighted = [times(entry, 2 ** (1 / power)) for entry in self.entries]
        both = self.step([*self.entries, *weighted]).on_grid(math.sqrt(length))
        size = len(self.entries)
        pairs = ((i, j + size * (j > i)) for i in range(size) for j in range(i, size))
        terms = [Node("multiply", "int", (both.entries[i], both.entries[j])) for i, j in pairs]
        return Vectors(both.relation, terms)

    def tally(self, clip: int, power: int) -> Tally:
        return Tally(tuple(self.entries), _REACH**2, "values", power, clip**power)


def _columns(nodes: Sequence[Node]) -> list[Node]:
    return [column(at, node.type) for at, node in enumerate(nodes)]
