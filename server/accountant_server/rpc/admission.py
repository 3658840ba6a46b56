"""Sheds load. Each lane has threads of its own, and no caller may take more than half of one."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

from accountant_server.errors import Unavailable

Lane = Literal[
    "quick", "queries", "pricing", "cells", "bulk", "administration", "strangers", "open_streams"
]

ANONYMOUS = ""  # all who have shown no token count as one caller, and no caller has this name
_LONGEST_WAIT = 30.0  # seconds


class _Places:
    """A number of places, of which one caller may hold `each`."""

    __slots__ = ("_each", "_free", "held")

    def __init__(self, total: int, each: int) -> None:
        self._free, self._each = total, each
        self.held: dict[str, int] = {}

    def has_room(self, caller: str) -> bool:
        return self._free > 0 and self.held.get(caller, 0) < self._each

    def take(self, caller: str) -> None:
        self._free -= 1
        self.held[caller] = self.held.get(caller, 0) + 1

    def give_back(self, caller: str) -> None:
        self._free += 1
        if others := self.held.pop(caller) - 1:
            self.held[caller] = others


class Gate:
    """Lets `running` calls through at a time, and holds at most `admitted` with those that wait."""

    def __init__(self, running: int, admitted: int, running_each: int | None = None) -> None:
        self.admitted = admitted
        self._lock = threading.Lock()
        self._inside = _Places(admitted, admitted // 2)
        self._running = _Places(running, running_each or running // 2)
        self._waiting: deque[tuple[str, threading.Event]] = deque()

    def enter(self, caller: str, seconds_left: Callable[[], float]) -> None:
        with self._lock:
            if not self._inside.has_room(caller):
                raise _overloaded()
            self._inside.take(caller)
            if self._running.has_room(caller):
                self._running.take(caller)
                return
            turn = caller, threading.Event()
            self._waiting.append(turn)
        turn[1].wait(min(seconds_left(), _LONGEST_WAIT))
        with self._lock:
            if not turn[1].is_set():
                self._waiting.remove(turn)
                self._inside.give_back(caller)
                raise _overloaded()

    def leave(self, caller: str) -> None:
        with self._lock:
            running = self._running
            self._inside.give_back(caller)
            running.give_back(caller)
            if self._waiting and (ready := [t for t in self._waiting if running.has_room(t[0])]):
                turn = min(ready, key=lambda turn: running.held.get(turn[0], 0))
                self._waiting.remove(turn)
                running.take(turn[0])
                turn[1].set()


def _overloaded() -> Unavailable:
    return Unavailable("The server is too busy. Nothing was charged. Send the request again soon.")


def open_gates(query_workers: int) -> dict[Lane, Gate]:
    return {
        "quick": Gate(running=256, admitted=256),
        "queries": Gate(running=query_workers, admitted=128),
        "pricing": Gate(running=2, admitted=16),
        "cells": Gate(running=2, admitted=32),
        "bulk": Gate(running=4, admitted=32),
        "administration": Gate(running=32, admitted=32),
        # These two have one caller, ANONYMOUS, who gets half as any other would.
        "strangers": Gate(running=4, admitted=128),
        "open_streams": Gate(running=128, admitted=128),
    }


class RateLimit:
    """A token bucket for each caller, which holds a minute's worth."""

    def __init__(
        self, per_minute: int, of_what: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._per_minute, self._of_what, self._clock = per_minute, of_what, clock
        self._lock = threading.Lock()
        self._full_at: dict[str, float] = {}

    def take(self, caller: str) -> float:
        """Takes a token and gives 0, or gives the seconds until there will be one."""
        with self._lock:
            now = self._clock()
            to_refill = max(self._full_at.get(caller, now) - now, 0) + 60 / self._per_minute
            if to_refill > 60:
                return to_refill - 60
            self._full_at[caller] = now + to_refill
            return 0

    def admit(self, caller: str) -> None:
        if wait := self.take(caller):
            seconds = f"{math.ceil(wait * 1000) / 1000:g}"
            raise Unavailable(
                f'"{caller}" is past the limit of {self._per_minute:,} {self._of_what} a minute.'
                f" Nothing was charged. Send the request again in {seconds} seconds.",
                retry_after=seconds,
            )
