"""The sampler's slow path: decide one rounded value in ball arithmetic, with as many bits as it
takes. This is the definition of the noise; the fast path only ever agrees with it."""

from collections.abc import Callable
from fractions import Fraction

from flint import arb

from accountant_server.kernel.accounting.certified import ball, require_precision
from accountant_server.kernel.accounting.mechanisms import NoiseKind

UNIFORM_BITS = 52


def round_exactly(
    kind: NoiseKind,
    centre: Fraction,
    spread: Fraction,
    word: int,
    random_bytes: Callable[[int], bytes],
) -> int:
    """round(centre + spread · Z), for the real number Z whose expansion begins with `word`.

    The word's top bit is the sign of Z. Its low 52 bits begin a uniform u, and |Z| is the
    magnitude that is exceeded with probability u. Bits already drawn are always kept: drawing
    afresh would thin out the values near each rounding boundary.
    """
    whole, rest = divmod(centre + Fraction(1, 2), 1)
    signed_spread = -spread if word >> 63 else spread
    drawn, bits = word % 2**UNIFORM_BITS, UNIFORM_BITS
    while True:
        require_precision(bits + 64)
        if drawn:  # otherwise u may be as small as it likes, and Z as large
            low, high = (
                (ball(rest) + ball(signed_spread) * _magnitude(kind, Fraction(end, 2**bits)))
                .floor()
                .unique_fmpz()
                for end in (drawn, drawn + 1)
            )
            if low is not None and low == high:
                return whole + int(low)
        drawn, bits = drawn << 64 | int.from_bytes(random_bytes(8)), bits + 64


def _magnitude(kind: NoiseKind, tail: Fraction) -> arb:
    return arb(2).sqrt() * ball(tail).erfcinv() if kind == "gaussian" else -ball(tail).log()
