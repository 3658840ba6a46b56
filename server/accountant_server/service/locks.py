"""Locks by name, across threads and replicas. A server that dies lets go of its own."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from accountant_server.errors import Unavailable

_POLL_SECONDS = 0.005


class NamedLocks:
    def __init__(self, folder: Path, patience: float) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._patience = folder, patience

    @contextmanager
    def holding(self, names: Iterable[str]) -> Iterator[None]:
        """Takes them in order, so that two callers cannot each wait for the other."""
        deadline = time.monotonic() + self._patience
        with ExitStack() as held:
            for name in sorted(names):
                path = self._folder / hashlib.sha256(name.encode()).hexdigest()
                while (file := _try_lock(path)) is None:
                    if time.monotonic() > deadline:
                        raise Unavailable(
                            "The same request is still under way. Send it again with the same id:"
                            " it is charged at most once."
                        )
                    time.sleep(_POLL_SECONDS)
                held.callback(_unlock, path, file)
            yield


def _try_lock(path: Path) -> int | None:
    try:
        with ExitStack() as opened:
            file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, file)
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(file), path.stat()):  # or its holder deleted it
                    opened.pop_all()
                    return file
    except OSError as error:
        raise Unavailable(
            f"The server cannot use its home: {error.strerror}. Nothing was charged."
        ) from None
    return None


def _unlock(path: Path, file: int) -> None:
    with suppress(OSError):  # a file that is left behind locks nothing
        path.unlink()
    os.close(file)
