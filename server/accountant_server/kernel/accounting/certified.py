"""Ball arithmetic (Arb): every result encloses the true value, so rounding has a known side."""

import struct
from collections.abc import Callable
from fractions import Fraction

from flint import arb, ctx, fmpq

_INFINITY_RANK = 0x7FF << 52


def require_precision(bits: int) -> None:
    """Arb's precision belongs to the process. It is only ever raised, so threads need no lock."""
    if ctx.prec < bits:
        ctx.prec = bits


require_precision(192)


def ball(value: Fraction) -> arb:
    return arb(fmpq(value.numerator, value.denominator))


def upper_end(enclosure: arb) -> Fraction:
    mantissa, exponent = enclosure.upper().man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def lower_end(enclosure: arb) -> Fraction:
    return -upper_end(-enclosure)


def last_safe(is_safe: Callable[[float], bool], guess: float, *, safer: int, within: int) -> float:
    """A float that passes `is_safe`, at most `within` floats from one that does not, or zero.

    `safer` is +1 where larger numbers are safer and -1 where smaller ones are. Only the running
    time depends on `guess`: nothing is returned that has not passed the test.
    """
    near = _rank(guess)
    began_safe = is_safe(guess)
    step = within * (-safer if began_safe else safer)
    while True:
        far = min(max(near + step, 0), _INFINITY_RANK)
        if is_safe(_unrank(far)) != began_safe:
            break
        if far == near:
            if began_safe:
                return _unrank(far)
            raise ArithmeticError("No number could be certified as safe.")
        near, step = far, step * 4
    safe, unsafe = (near, far) if began_safe else (far, near)
    while abs(safe - unsafe) > within:
        middle = (safe + unsafe) // 2
        safe, unsafe = (middle, unsafe) if is_safe(_unrank(middle)) else (safe, middle)
    return _unrank(safe)


def _rank(number: float) -> int:
    """Non-negative floats are in the order of their bit patterns."""
    return int.from_bytes(struct.pack(">d", number))


def _unrank(rank: int) -> float:
    return float(struct.unpack(">d", rank.to_bytes(8))[0])
