"""Lets threads that arrive together have their work done in one go."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS = 2000  # a group closes once it holds this many


class _Turn(Generic[Item, Result]):
    __slots__ = ("done", "error", "items", "results", "wake")

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.results: Sequence[Result] = ()
        self.done = False
        self.error: BaseException | None = None
        self.wake = threading.Lock()
        self.wake.acquire()


class GroupCommit(Generic[Item, Result]):
    """The thread at the head of the queue works for all behind it, so a lone caller never waits."""

    def __init__(self, work: Callable[[list[Item]], Sequence[Result]]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._queue: deque[_Turn[Item, Result]] = deque()

    def run(self, items: Sequence[Item]) -> Sequence[Result]:
        """A result for each item, in order."""
        turn: _Turn[Item, Result] = _Turn(items)
        with self._lock:
            self._queue.append(turn)
            leads = len(self._queue) == 1
        if not leads:
            turn.wake.acquire()
        if not turn.done:
            self._lead()
        if turn.error:
            raise turn.error
        return turn.results

    def _lead(self) -> None:
        group: list[_Turn[Item, Result]] = []
        items: list[Item] = []
        with self._lock:
            for turn in self._queue:
                if len(items) >= _MOST_ITEMS:
                    break
                group.append(turn)
                items += turn.items
        error = None
        try:
            results = iter(self._work(items))
            for turn in group:
                turn.results = list(islice(results, len(turn.items)))
        except BaseException as failure:
            error = failure
        with self._lock:
            for turn in group:
                self._queue.popleft()
                turn.done, turn.error = True, error
                turn.wake.release()
            if self._queue:
                self._queue[0].wake.release()
