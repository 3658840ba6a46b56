"""A TCP relay on loopback that loses what it is told to."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """`lose(data, is_reply)` may be replaced. Where it is true, that connection ends there."""

    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._open = set()
        self._silent = set()
        self.lose = lambda data, is_reply: False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(near,), daemon=True).start()

    def _connect(self, near):
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(near)
            replies = threading.Thread(target=self._relay, args=(far, near, True), daemon=True)
            replies.start()
            self._relay(near, far, False)
            replies.join()
        self._open.discard(near)

    def _relay(self, source, sink, is_reply):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.lose(data, is_reply):
                if not self._silent & {source, sink}:
                    sink.sendall(data)
        if not self._silent & {source, sink}:
            _end(source, sink)

    def go_silent(self):
        """The connections open now pass nothing more, not even their end. New ones work."""
        self._silent = {*self._open}

    def cut(self):
        _end(*list(self._open))

    def lose_next(self, text, *, is_reply, after=b""):
        """Loses the next message with `text`, once `after` has passed. Sets the event it gives."""
        armed, lost = threading.Event(), threading.Event()

        def lose(data, replying):
            if after in data:
                armed.set()
            if lost.is_set() or not (armed.is_set() and replying == is_reply and text in data):
                return False
            lost.set()
            return True

        self.lose = lose
        return lost

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _end(self._listener)
        self._listener.close()
        self.cut()


def _end(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
