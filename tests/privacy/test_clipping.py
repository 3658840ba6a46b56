from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.clipping import clipped_sum
from tests.privacy.support import NOT_POSITIVE

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    vectors=arrays(np.float64, array_shapes(min_dims=2, max_dims=2), elements=st.floats()),
    clip_norm=st.sampled_from([2e-100, 0.1, 1.0, 5.0, 9e99]),
)
def test_one_row_moves_the_sum_by_at_most_the_norm(vectors, clip_norm):
    with_row, without = clipped_sum(vectors, clip_norm), clipped_sum(vectors[1:], clip_norm)
    moved = [Fraction(a) - Fraction(b) for a, b in zip(with_row, without, strict=True)]
    assert sum(each**2 for each in moved) <= Fraction(clip_norm) ** 2


def test_the_sum_is_accurate_and_the_same_in_any_order_or_layout():
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(2000, 37)) * generator.lognormal(size=(2000, 1))
    untouched = vectors.copy()
    total = clipped_sum(vectors, 5.0)
    factors = np.minimum(1, 5 / np.linalg.norm(vectors, axis=1))
    np.testing.assert_allclose(total, factors @ vectors, atol=1e-5)
    shuffled = np.asfortranarray(generator.permutation(vectors))
    assert clipped_sum(shuffled, 5.0).tobytes() == total.tobytes()
    np.testing.assert_array_equal(vectors, untouched)


def test_broken_rows_count_as_zeros_and_huge_ones_keep_their_direction():
    vectors = np.array([[np.nan, 1], [-np.inf, 1], [1.2e308, 1.6e308], [0.25, 0], [0, 0]])
    np.testing.assert_allclose(clipped_sum(vectors, 1.0), [0.85, 0.8], atol=1e-8)


@pytest.mark.parametrize("bad", NOT_POSITIVE)
def test_a_bad_norm_is_refused(bad):
    with pytest.raises(InvalidRequest, match="clip_norm"):
        clipped_sum(np.ones((1, 1)), bad)


def test_vectors_must_be_rows():
    with pytest.raises(InvalidRequest, match="a row for each"):
        clipped_sum(np.ones(3), 1.0)
