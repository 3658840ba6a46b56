"""Costs as whole numbers on a decimal scale, so that adding them up never rounds."""

import math
from fractions import Fraction
from typing import NamedTuple

# The least δ, times the least reserve and the least share, still has twelve digits.
SCALE = 10**60


class Cost(NamedTuple):
    """`loss` is in the policy's own measure (μ², ρ or ε). Both parts count 1/SCALE."""

    loss: int
    delta: int

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.loss + other.loss, self.delta + other.delta)

    def minus(self, other: "Cost") -> "Cost":
        return Cost(max(self.loss - other.loss, 0), max(self.delta - other.delta, 0))

    def fits_within(self, limit: "Cost") -> bool:
        return self.loss <= limit.loss and self.delta <= limit.delta


FREE = Cost(0, 0)


def as_typed(number: float) -> Fraction:
    """The decimal that was typed: 0.1 is exactly a tenth."""
    return Fraction(repr(float(number)))


def as_allowance(number: float) -> Fraction:
    """As typed, but no more than the simple fraction that gives the same float.

    1/11 prints as 0.09090909090909091, and eleven of those would not fit in one.
    """
    typed = as_typed(number)
    simple = typed.limit_denominator(10**6)
    return min(typed, simple) if float(simple) == number else typed


def amount_above(value: Fraction) -> int:
    return math.ceil(value * SCALE)


def amount_below(value: Fraction) -> int:
    return math.floor(value * SCALE)


def value_of(amount: int) -> Fraction:
    return Fraction(amount, SCALE)


def typed_below(amount: int) -> float:
    """The nearest number that, typed into a request, comes to no more than `amount`."""
    nearest = amount / SCALE
    return nearest if as_typed(nearest) <= value_of(amount) else math.nextafter(nearest, 0)


def float_above(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def float_below(value: Fraction) -> float:
    return -float_above(-value)
