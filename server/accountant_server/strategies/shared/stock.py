"""One measurement as it is stored: in parts, one for each block of periods."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from accountant_server.kernel.cells import Mask
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.sql.expression import digest_of
from accountant_server.strategies.proposal import Stored


def keys_for(name: str, blocks: Sequence[str] | None) -> list[str]:
    """They are a stored format, as are the bodies: little-endian doubles."""
    return [digest_of(name, block) for block in blocks or ()]


class Stock(NamedTuple):
    keys: Sequence[str]  # none where nothing can be stored
    scales: Floats  # of each block's noise; infinite where it has no measurement
    bodies: Sequence[bytes | None]

    @classmethod
    def of(cls, keys: Sequence[str], blocks: int, found: Mapping[str, Stored]) -> Self:
        parts = [found.get(key) for key in keys] or [None] * blocks
        scales = np.array([part[0] if part else math.inf for part in parts])
        return cls(keys, scales, [part[1] if part else None for part in parts])

    def values(self, size: int) -> Floats:
        """A row for each block."""
        joined = b"".join(body or bytes(8 * size) for body in self.bodies)
        return np.frombuffer(joined, "<f8").reshape(len(self.bodies), size)

    def scales_after(self, drawn: Mask, scale: float, refines: bool) -> Floats:
        return np.where(
            drawn, (self.scales**-2 + scale**-2) ** -0.5 if refines else scale, self.scales
        )

    def after(self, drawn: Mask, new: Floats, scale: float, refines: bool) -> Self:
        """`new` has a row for each block. Gaussian draws are weighted by inverse variance."""
        scales, held = self.scales_after(drawn, scale, refines), self.values(new[0].size)
        merged = held + ((scales / scale) ** 2)[:, None] * (new.reshape(held.shape) - held)
        bodies = [
            values.astype("<f8").tobytes() if is_drawn else body
            for values, is_drawn, body in zip(merged, drawn, self.bodies, strict=True)
        ]
        return self._replace(scales=scales, bodies=bodies)

    def seen(self, drawn: Mask) -> dict[str, float]:
        return {
            self.keys[at]: float(self.scales[at])
            for at in np.flatnonzero(drawn).tolist()
            if self.keys
        }

    def kept(self, drawn: Mask, most_bytes: int) -> dict[str, Stored]:
        return {
            self.keys[at]: (float(self.scales[at]), body)
            for at in np.flatnonzero(drawn).tolist()
            if self.keys and (body := self.bodies[at]) and len(body) <= most_bytes
        }
