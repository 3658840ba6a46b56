"""Bounds the memory and the time that messages take on their way in and out.

gRPC has one size limit for all methods, and tells a message's size only once it has all of it. But
it takes no more than a small window of a stream until it is asked. So a message is asked for only
while its caller holds one of a few places, each with room for the largest.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import grpc

from accountant_server.errors import InvalidRequest, Unavailable
from accountant_server.memory import MIB, RECEIVING_PLACES, MemoryShares
from accountant_server.rpc.admission import Gate

PATIENCE_SECONDS = 20.0  # for a message to arrive or be read: less than a call waits for its lane
_STOPPING_SECONDS = 3.0  # the same, once the server is stopping
_SLOWEST_LINK = MIB  # bytes a second, by which a large message gets longer
_CHECK_SECONDS = 0.25
_SMALL_REQUEST_BYTES = 32 << 10
_SMALL_REPLY_BYTES = 256 << 10
_STREAM_BYTES = 16 << 10  # what gRPC keeps for an open call, whatever its reply
_PLACES_EACH = 4
_MOST_WAITING = 4096  # never reached, since a call that waits for a place has one in a lane


def seconds_for(size: int) -> float:
    return PATIENCE_SECONDS + size / _SLOWEST_LINK


def _in_words(size: int) -> str:
    return f"{size / MIB:g} MiB" if size >= MIB else f"{size >> 10} KiB"


class Transfers:
    def __init__(self, shares: MemoryShares) -> None:
        self.stopping = False
        self._receiving = Gate(RECEIVING_PLACES, _MOST_WAITING, _PLACES_EACH)
        self._reply_room = shares.reply_bytes
        self._lock = threading.Lock()
        self._unread: dict[str, int] = {}
        self._all_unread = 0
        self._waits: dict[object, tuple[float, float, grpc.ServicerContext]] = {}

    def receive(
        self,
        caller: str,
        messages: Iterator[bytes],
        context: grpc.ServicerContext,
        limit: int,
        seconds: float,
        *,
        remedy: str = "",
        wait_for_place: bool = True,
    ) -> Generator[bytes, None, None]:
        """A large message keeps its place until the next is asked for, or this is closed.

        Where the limit is small, the method's lane is bound enough, and the place is not kept.
        """
        seconds_left = context.time_remaining if wait_for_place else lambda: 0.0
        while True:
            self._receiving.enter(caller, seconds_left)
            try:
                message = self._next(messages, context, seconds)
                if message is None:
                    return
                if (size := len(message)) > limit:
                    del message  # or the traceback would keep it
                    raise InvalidRequest(
                        f"The request is {size:,} bytes, past this method's limit of"
                        f" {_in_words(limit)}. {remedy}Nothing was charged."
                    )
                if is_kept := size > _SMALL_REQUEST_BYTES and limit > MIB:
                    yield message
            finally:
                self._receiving.leave(caller)
            if not is_kept:
                yield message
            if self.stopping:
                raise Unavailable("The server is stopping. Nothing was changed. Send it again.")

    def _next(
        self, messages: Iterator[bytes], context: grpc.ServicerContext, seconds: float
    ) -> bytes | None:
        self._waits[messages] = time.monotonic(), seconds, context
        try:
            return next(messages, None)
        finally:
            del self._waits[messages]

    def check_unread(self, caller: str) -> None:
        """Refuses a caller who has left its half of the room for replies unread."""
        if self._unread.get(caller, 0) > self._reply_room // 2:
            raise _too_much_unread()

    def hold_reply(
        self, caller: str, reply: bytes, context: grpc.ServicerContext
    ) -> Callable[[], None]:
        """Counts a reply until the function that this gives is called.

        A small one is never dropped, since it may tell of a change that cannot be sent again.
        """
        weight = 2 * len(reply) + _STREAM_BYTES  # gRPC makes a copy
        with self._lock:
            own = self._unread.get(caller, 0)
            if len(reply) > _SMALL_REPLY_BYTES and not self._has_room(own, weight):
                raise _too_much_unread()
            self._unread[caller] = own + weight
            self._all_unread += weight

        def release() -> None:
            del self._waits[release_key]
            with self._lock:
                self._all_unread -= weight
                if others := self._unread.pop(caller) - weight:
                    self._unread[caller] = others

        release_key = object()
        self._waits[release_key] = time.monotonic(), seconds_for(len(reply)), context
        return release

    def _has_room(self, own: int, weight: int) -> bool:
        """An answer stored under a larger setting must still get out, so any one may go alone."""
        half = self._reply_room // 2
        weight = min(weight, half)
        return own + weight <= half and self._all_unread + weight <= self._reply_room

    def send_last(self, caller: str, reply: bytes, context: grpc.ServicerContext) -> bytes:
        """Counts a call's only reply until the call ends, which is when it has been read."""
        release = self.hold_reply(caller, reply, context)
        if not context.add_callback(release):
            release()
        return reply

    def send_each(
        self, caller: str, replies: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        for reply in replies:
            release = self.hold_reply(caller, reply, context)
            try:
                yield reply  # gRPC asks for the next once this has been written
            finally:
                release()

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Meanwhile, a call whose message is overdue is cancelled."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_CHECK_SECONDS):
                self._cancel_overdue()

        watchdog = threading.Thread(target=watch, daemon=True)
        watchdog.start()
        try:
            yield
        finally:
            done.set()
            watchdog.join()

    def _cancel_overdue(self) -> None:
        now = time.monotonic()
        for since, seconds, context in self._waits.copy().values():
            if now - since > (min(seconds, _STOPPING_SECONDS) if self.stopping else seconds):
                context.cancel()


def _too_much_unread() -> Unavailable:
    return Unavailable(
        "Too many large replies are waiting to be read. Read or cancel your earlier calls, and send"
        " this one again: with the same request id it is charged at most once."
    )
