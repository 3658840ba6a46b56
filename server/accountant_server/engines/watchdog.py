"""One thread that interrupts whatever is still running at its time limit."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Self

_PERIOD = 0.05  # seconds between looks
_watched: set["Watch"] = set()


class Watch:
    """Within its block and past its deadline, `interrupt` is called again and again."""

    def __init__(self, seconds: float, interrupt: Callable[[], None]) -> None:
        self._deadline, self._interrupt = time.monotonic() + seconds, interrupt
        self._lock = threading.Lock()

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def require_in_time(self) -> None:
        if self.overdue:
            raise TimeoutError from None

    def __enter__(self) -> Self:
        _start()
        _watched.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:  # so that the next request on the connection is never interrupted
            _watched.discard(self)

    def fire(self) -> None:
        with self._lock, suppress(Exception):
            if self in _watched:
                self._interrupt()


@cache
def _start() -> None:
    def patrol() -> None:
        fired: dict[Watch, threading.Thread] = {}
        while True:
            time.sleep(_PERIOD)
            fired = {watch: thread for watch, thread in fired.items() if thread.is_alive()}
            for watch in _watched.copy():
                if watch.overdue and watch not in fired:  # a source may be slow to answer
                    fired[watch] = threading.Thread(target=watch.fire, daemon=True)
                    fired[watch].start()

    threading.Thread(target=patrol, daemon=True, name="watchdog").start()
