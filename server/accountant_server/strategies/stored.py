"""Stored noisy measurements. Using one again is post-processing, and so is free.

Keys and bodies are a stored format.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import orjson

from accountant_server.answers.losses import Clip
from accountant_server.kernel.accounting.pricing import root_above
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.sums import Keys
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.proposal import Stored

# A refinement stops short of its target by this much precision, so that with the rounding of the
# first draw it still costs no more than the better answer alone...
_REFINEMENT_SHORTFALL = Fraction(1, 10**12)
# ...and a stored scale this close to the one asked for counts as equal to it.
_SAME_SCALE = 1 + 1e-11


class Known(NamedTuple):
    """One measurement's noisy values, and for private keys the selection that they follow."""

    values: Floats
    scale: float
    keys: Keys | None = None
    threshold: float | None = None
    clip: Clip | None = None  # with one, `scale` is what the noise would be at the ceiling


class Draw(NamedTuple):
    scale: float | None  # of the noise to draw; None to use what is stored
    final_scale: float
    refines: bool = False


def draw_for(held: float | None, wanted: float, may_refine: bool) -> Draw:
    if held is not None and held <= wanted * _SAME_SCALE:
        return Draw(None, held)
    if held is None or not may_refine:
        return Draw(wanted, wanted)
    precision = (1 - _REFINEMENT_SHORTFALL) / Fraction(wanted) ** 2
    missing = precision - 1 / Fraction(held) ** 2
    return Draw(root_above(1 / missing), root_above(1 / precision), refines=True)


def combine(held: Floats, held_scale: float, new: Floats, new_scale: float) -> Floats:
    """Two Gaussian measurements of the same values, weighted by inverse variance."""
    return held + (held_scale / math.hypot(held_scale, new_scale)) ** 2 * (new - held)


def storage_keys(query: Aggregation, versions: Mapping[str, str]) -> dict[str, Sequence[int]]:
    """Under each key, which of the query's measurements.

    Keys name the tables' versions, so nothing stale is ever found. Measurements over selected keys
    make sense only with that selection, and share one. Live tables change unseen, and have none.
    """
    if not query.tables <= versions.keys():
        return {}
    data = sorted((table, versions[table]) for table in query.tables)
    prints = [measurement.fingerprint for measurement in query.measurements]
    order = sorted(range(len(prints)), key=prints.__getitem__)
    keys: dict[str, Sequence[int]] = {}
    for together in [order] if query.selects_keys else [[index] for index in order]:
        name = orjson.dumps([data, query.mechanism, [prints[index] for index in together]])
        keys[hashlib.sha256(name).hexdigest()] = together
    return keys


def encode(together: Sequence[Known]) -> Stored:
    first = together[0]
    sizes = [each.values.size for each in together]
    header: list[object] = [[each.scale for each in together], sizes, first.keys, first.threshold]
    if any(each.clip for each in together):
        header.append([each.clip and tuple(each.clip) for each in together])
    numbers = (each.values.astype("<f8", copy=False).tobytes() for each in together)
    return first.scale, b"".join([orjson.dumps(header), b"\n", *numbers])


def decode(stored: Stored) -> list[Known]:
    header, _, numbers = stored[1].partition(b"\n")
    scales, sizes, keys, threshold, *more = orjson.loads(header)
    vectors = np.split(np.frombuffer(numbers, "<f8"), np.cumsum(sizes)[:-1])
    clips = more[0] if more else [None] * len(sizes)
    return [
        Known(values, scale, keys, threshold, clip and Clip(*clip))
        for values, scale, clip in zip(vectors, scales, clips, strict=True)
    ]
