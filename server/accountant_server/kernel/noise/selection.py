"""The threshold that a noisy count must pass before its key, which is private, may be shown."""

import functools

import numpy as np

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.noise.sampler import Noise, lower_quantile

_BLOCKS = 4096


@functools.lru_cache(maxsize=1024)
def key_threshold(noise: Noise, sensitivity: float, delta: float, max_groups: int) -> float:
    """With probability 1 − δ, no key that one unit alone holds has a noisy count this high.

    A unit with t such keys gives each at most sensitivity/√t (Gaussian) or sensitivity/t
    (Laplace), and each may pass with probability 1 − (1 − δ)^(1/t). The threshold is the highest
    that any t up to `max_groups` calls for (Gopi et al. 2020), plus g for the noise's rounding.
    """
    limits.check_size("sensitivity", sensitivity)
    limits.check_range("max_groups", max_groups, 1, 1e18)
    if not 0 < delta <= limits.MOST_DELTA:
        raise InvalidRequest(f"Selecting keys needs a delta above 0 and at most 0.1, not {delta}.")
    # The contribution falls with t and the quantile rises, so a block of t is bounded by the
    # contribution at its start and the quantile at its end. Small t are blocks of their own.
    ends = np.unique(np.rint(np.geomspace(1, max_groups, _BLOCKS)))
    starts = np.concatenate([[1], ends[:-1] + 1])
    contribution = sensitivity / (np.sqrt(starts) if noise.kind == "gaussian" else starts)
    chance = -np.expm1(np.log1p(-delta) / ends)
    highest = np.max(contribution - noise.scale * lower_quantile(noise.kind, 2 * chance))
    return float(highest) * (1 + 1e-12) + noise.grid
