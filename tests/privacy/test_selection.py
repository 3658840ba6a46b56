import random

import numpy as np
import pytest
from scipy import stats

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Noise, Sampler
from accountant_server.kernel.noise.selection import key_threshold

KINDS = {"gaussian": (stats.norm, 0.5), "laplace": (stats.laplace, 1)}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [0.05, 1.0, 40.0])
@pytest.mark.parametrize(
    ("delta", "max_groups"), [(0.1, 1), (1e-7, 50), (1e-40, 10_000), (1e-7, 100_000)]
)
def test_the_threshold_is_the_least_that_holds_for_any_number_of_keys(
    kind, scale, delta, max_groups
):
    (distribution, exponent), noise = KINDS[kind], Noise(kind, scale)
    keys = np.arange(1, max_groups + 1)
    threshold = key_threshold(noise, 3.0, delta, max_groups)

    def worst_chance(level):
        each = distribution.sf((level - 3.0 / keys**exponent) / scale)
        return np.max(-np.expm1(keys * np.log1p(-each)))

    assert worst_chance(threshold - noise.grid / 2) <= delta < worst_chance(threshold - scale / 100)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("keys", "units"), [(1, 20_000), (10_000, 100)])
def test_keys_of_one_unit_pass_no_more_often_than_delta(kind, keys, units):
    noise, delta = Noise(kind, 2.0), 0.05
    counts = np.full((units, keys), keys ** -KINDS[kind][1], dtype=float)
    highest = Sampler(random.Random(0).randbytes).add_noise(counts, noise).max(axis=1)
    threshold, most = key_threshold(noise, 1.0, delta, keys), stats.binom.isf(1e-10, units, delta)
    assert np.sum(highest >= threshold) <= most < np.sum(highest >= threshold / 2)


@pytest.mark.parametrize(("delta", "max_groups"), [(0.0, 1), (float("nan"), 1), (1e-6, 0)])
def test_bad_parameters_are_refused(delta, max_groups):
    with pytest.raises(InvalidRequest):
        key_threshold(Noise("gaussian", 1.0), 1.0, delta, max_groups)
