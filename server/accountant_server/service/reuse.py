"""Stored noisy measurements. Using one again is post-processing, and so is free."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import orjson

from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Quote, combine
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.ledger.measurements import CachedMeasurement
from accountant_server.service.dataset import Dataset
from accountant_server.sql.noisy import Keys, Noisy
from accountant_server.sql.plan import Plan

Shelves = Mapping[str, Sequence[int]]  # under each storage key, which of a plan's measurements


def shelves_of(dataset: Dataset, plan: Plan, kind: NoiseKind) -> Shelves:
    """Keys name the tables' versions, which each load replaces, so nothing stale is ever found.

    Measurements over selected keys make sense only with that selection, and share one shelf.
    Live tables can change unseen, and have none.
    """
    if not plan.tables <= dataset.versions.keys():
        return {}
    data = sorted((table, dataset.versions[table]) for table in plan.tables)
    prints = [measurement.fingerprint for measurement in plan.measurements]
    order = sorted(range(len(prints)), key=prints.__getitem__)
    return {
        hashlib.sha256(orjson.dumps([data, kind, [prints[i] for i in shelf]])).hexdigest(): shelf
        for shelf in ([order] if plan.selects_keys else [[index] for index in order])
    }


@dataclass
class Known:
    """What is known of each of a plan's measurements, or None."""

    values: list[Floats | None]
    scales: list[float | None]
    keys: Keys | None = None
    threshold: float | None = None

    @classmethod
    def from_shelves(
        cls, plan: Plan, shelves: Shelves, held: Mapping[str, CachedMeasurement]
    ) -> "Known":
        measured = cls([None] * len(plan.measurements), [None] * len(plan.measurements))
        for key, (_, body) in held.items():
            header, _, numbers = body.partition(b"\n")
            scales, sizes, measured.keys, measured.threshold = orjson.loads(header)
            start = 0
            for index, scale, size in zip(shelves[key], scales, sizes, strict=True):
                measured.values[index] = np.frombuffer(numbers, "<f8", size, 8 * start)
                measured.scales[index] = scale
                start += size
        return measured

    def absorb(self, drawn: Noisy, quote: Quote, threshold: float | None) -> None:
        self.keys, self.threshold = drawn.keys, threshold
        for index, (new, noise) in enumerate(zip(drawn.values, quote.noises, strict=True)):
            if new is None or noise is None:
                continue
            held, held_scale = self.values[index], self.scales[index]
            if quote.refines[index] and held is not None and held_scale is not None:
                new = combine(held, held_scale, new, noise.scale)
            self.values[index], self.scales[index] = new, quote.scales[index]

    def to_shelves(
        self, shelves: Shelves, quote: Quote, most_bytes: int
    ) -> dict[str, CachedMeasurement]:
        """Those that the quote drew for, and that are small enough to keep."""
        kept = {}
        for key, shelf in shelves.items():
            vectors = [vector for index in shelf if (vector := self.values[index]) is not None]
            if quote.noises[shelf[0]] and sum(vector.nbytes for vector in vectors) <= most_bytes:
                scales = [quote.scales[index] for index in shelf]
                header = [scales, [vector.size for vector in vectors], self.keys, self.threshold]
                numbers = (vector.astype("<f8", copy=False).tobytes() for vector in vectors)
                kept[key] = CachedMeasurement(
                    scales[0], b"".join([orjson.dumps(header), b"\n", *numbers])
                )
        return kept


def scales_seen(
    shelves: Shelves, held: Mapping[str, CachedMeasurement], quote: Quote
) -> dict[str, float]:
    """What each shelf that this quote pays for held when it was priced."""
    return {
        key: held[key].scale if key in held else math.inf
        for key, shelf in shelves.items()
        if quote.noises[shelf[0]]
    }
