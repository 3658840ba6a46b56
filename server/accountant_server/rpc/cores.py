"""Keeps the threads of short calls on one core.

They take turns at Python's interpreter lock, so a second core adds only the cost of passing the
lock across. Engines and imports do run side by side, so their calls leave that core. On Linux
affinity belongs to a thread, and a new thread or process inherits it.
"""

import os
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Cores:
    def __init__(self, port: int, *, pin: bool) -> None:
        """Replicas on one machine should differ in their core, as they do in port or host name."""
        replica = port + zlib.crc32(socket.gethostname().encode())
        can_pin = pin and hasattr(os, "sched_setaffinity")
        self._all = sorted(os.sched_getaffinity(0)) if can_pin else []
        self._one = [self._all[replica % len(self._all)]] if can_pin else []

    def spread(self) -> None:
        self._allow(self._all)

    def pin(self) -> None:
        self._allow(self._one)

    @contextmanager
    def pinning_new_threads(self) -> Iterator[None]:
        self.pin()
        try:
            yield
        finally:
            self.spread()

    def _allow(self, cores: list[int]) -> None:
        if len(self._all) > 1:
            with suppress(OSError):  # the core has since been taken from this process
                os.sched_setaffinity(0, cores)
