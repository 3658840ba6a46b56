import io
import math
import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.exact import round_exactly
from accountant_server.kernel.noise.sampler import Noise, Sampler, lower_quantile, round_quickly
from tests.privacy.support import exact

SIGN = 1 << 63
SPREAD = 5000.25


@pytest.fixture(params=["gaussian", "laplace"])
def kind(request):
    return request.param


def seeded(seed=0):
    return random.Random(seed).randbytes


def sampler_fed(words, then=b""):
    return Sampler(io.BytesIO(np.array(words, dtype="<u8").tobytes() + then).read)


def tail_beyond(kind, magnitude):
    return exact.erfc(magnitude / exact.sqrt(2)) if kind == "gaussian" else exact.exp(-magnitude)


def words_at_boundaries(kind, rest):
    """Uniforms on and beside rounding boundaries, from the centre to the last of the 52 bits."""
    words = []
    for steps in np.geomspace(1, SPREAD * (8 if kind == "gaussian" else 35), 25).astype(int):
        for sign, shift in ((0, -rest), (SIGN, rest)):
            magnitude = (exact.mpf(int(steps)) + 0.5 + shift) / SPREAD
            on = int(tail_beyond(kind, magnitude) * 2**52)
            offsets = (0, 1, -1, 2**10, -(2**20), on >> 31, -(on >> 30))
            words += [sign | min(max(on + offset, 0), 2**52 - 1) for offset in offsets]
    return words


def is_right(kind, centre, word, more, steps):
    """By the definition, in mpmath: the uniform lies between the tails at `steps` ± ½."""
    uniform = (word % 2**52 + exact.mpf(int.from_bytes(more)) / 256 ** len(more)) / 2**52
    sign = -1 if word & SIGN else 1
    inner, outer = sorted(
        sign * (steps + half - exact.mpf(centre)) / SPREAD for half in (-0.5, 0.5)
    )
    return tail_beyond(kind, outer) <= uniform <= tail_beyond(kind, inner)


@pytest.mark.parametrize("rest", [0.0, 0.5, -0.3125])
def test_the_fast_and_exact_paths_agree_on_the_same_bits(kind, rest):
    generator = random.Random(1)
    far_tails = [sign | low for sign in (0, SIGN) for low in (0, 1, 2, 2**14, 2**30, 2**52 - 1)]
    words = words_at_boundaries(kind, rest) + far_tails
    words += [generator.getrandbits(64) for _ in range(100)]
    signed = np.array(words, dtype=np.uint64).view(np.int64)
    quick, undecided = round_quickly(kind, np.full(len(words), rest), SPREAD, signed)
    assert 50 < len(undecided) < len(words) - 100
    for index, word in enumerate(words):
        more = generator.randbytes(24)
        steps = round_exactly(kind, Fraction(rest), Fraction(SPREAD), word, io.BytesIO(more).read)
        assert is_right(kind, rest, word, more, steps)
        assert index in undecided or quick[index] == steps
        noisy = sampler_fed([word], more).add_noise(np.array([rest]), Noise(kind, SPREAD))
        assert noisy[0] == steps


def test_the_undrawn_bits_decide_at_a_boundary(kind):
    word = int(tail_beyond(kind, exact.mpf(100.5) / SPREAD) * 2**52)
    outcomes = [
        sampler_fed([word], byte * 8).add_noise(np.zeros(1), Noise(kind, SPREAD))[0]
        for byte in (b"\x00", b"\xff")
    ]
    assert outcomes == [101, 100]


def test_the_tails_are_not_cut_off(kind):
    more = bytes(40) + b"\x55" * 24
    steps = sampler_fed([0], more).add_noise(np.zeros(1), Noise(kind, SPREAD))[0]
    assert steps > 20 * SPREAD
    assert is_right(kind, 0, 0, more, steps)


def test_the_float_quantile_errs_far_less_than_is_allowed_for(kind):
    tails = np.concatenate([np.geomspace(2.0**-53, 1, 200), np.linspace(0.01, 0.99, 99)])
    for tail, magnitude in zip(tails, -lower_quantile(kind, tails), strict=True):
        error = 2.0**-46 * (1 + magnitude)
        assert tail_beyond(kind, exact.mpf(magnitude) + error) < tail
        assert tail_beyond(kind, exact.mpf(magnitude) - error) > tail


@pytest.mark.parametrize("scale", [2e-100, 0.37, 9e99])
def test_the_noise_has_the_right_distribution_and_not_a_wrong_one(kind, scale):
    noise, centre = Noise(kind, scale), scale / 3
    draws = (Sampler().add_noise(np.full(400_000, centre), noise) - centre) / scale
    edges = np.concatenate([[-np.inf], np.linspace(-3, 3, 25), [np.inf]])
    observed = np.histogram(draws, edges)[0]

    def p_value(distribution):
        return stats.chisquare(observed, np.diff(distribution.cdf(edges)) * draws.size).pvalue

    right, other = (stats.norm, stats.laplace)[:: 1 if kind == "gaussian" else -1]
    assert p_value(right()) > 1e-11
    assert max(p_value(right(scale=1.04)), p_value(right(0.04)), p_value(other())) < 1e-11
    assert noise.half_width(0.9) == pytest.approx(right.ppf(0.95) * scale)
    assert noise.standard_deviation == pytest.approx(right.std() * scale)


def test_outputs_lie_on_a_grid_that_ignores_the_value(kind):
    noise = Noise(kind, 3.0)
    values = np.resize([0.0, -0.0, 0.1, -5e-324, math.pi, -1e-5], (500, 600))
    noisy = Sampler(seeded()).add_noise(values, noise)
    assert (noise.grid, noisy.shape) == (2.0**-11, values.shape)
    assert not np.any(noisy % noise.grid)
    assert np.any(noisy == 0)
    assert not np.signbit(noisy[noisy == 0]).any()


@pytest.mark.parametrize("scale", [2e-100, 1e-9, 300.0, 1e7, 9e99])
@pytest.mark.parametrize(
    "values",
    [
        np.array([9e99, -1e-300, 2.0**53, -0.1]),
        np.array([2**53 + 1, 2**63 - 1, -(2**63), 2**60 + 129, -7]),
        np.array([10**30 + 1, Fraction(-1, 3), 2**53 + 1, Fraction(2**70 + 1, 2**12), 5]),
    ],
)
def test_values_are_taken_exactly_and_rounded_to_a_float_last(kind, scale, values):
    noise, generator, values = Noise(kind, scale), random.Random(2), np.repeat(values, 6)
    words, grid = [generator.getrandbits(64) for _ in values], Fraction(noise.grid)
    expected = [
        float(grid * round_exactly(kind, Fraction(v) / grid, Fraction(scale) / grid, w, seeded()))
        for v, w in zip(values.tolist(), words, strict=True)
    ]
    assert sampler_fed(words).add_noise(values, noise).tolist() == expected


@pytest.mark.parametrize("bad", [math.nan, math.inf, -1e200])
def test_a_value_that_is_not_finite_is_refused(kind, bad):
    with pytest.raises(InvalidRequest, match="finite"):
        Sampler().add_noise(np.array([1.0, bad]), Noise(kind, 1.0))


def test_forked_children_draw_different_noise():
    # In an interpreter of its own: this one may have threads, which a fork does not survive.
    script = """
import os, numpy
from accountant_server.kernel.noise.sampler import Noise, Sampler
sampler = Sampler()
def draw():
    print(sampler.add_noise(numpy.zeros(8), Noise("gaussian", 1.0)).tobytes().hex(), flush=True)
draw()
for _ in range(2):
    if os.fork() == 0:
        draw()
        os._exit(0)
    os.wait()
draw()
"""
    assert len(set(subprocess.check_output([sys.executable, "-c", script]).split())) == 4
