"""Random bytes that follow from a secret, through SHAKE-256, and so can be drawn again."""

import hashlib
from collections.abc import Callable, Sequence

RandomBytes = Callable[[int], bytes]


class Stream:
    def __init__(self, secret: bytes) -> None:
        self._secret, self._reads = secret, 0

    def branch(self, label: bytes) -> "Stream":
        """Independent of this stream, and of every branch with another label."""
        return Stream(hashlib.shake_256(self._secret + b"branch" + label).digest(32))

    def read(self, count: int) -> bytes:
        self._reads += 1
        return hashlib.shake_256(self._secret + b"read" + self._reads.to_bytes(8)).digest(count)

    def for_each(self, names: Sequence[bytes]) -> list[RandomBytes]:
        """So that a key's noise does not depend on the order in which an engine gives keys."""
        return [self.branch(name).read for name in names]
