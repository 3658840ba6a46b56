"""Files on their way in. None outlasts its call, or the next clearing after a crash."""

import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.storage import cannot_store
from privacy_accountant.v1 import admin_pb2 as pb


def file_options(given: pb.FileOptions) -> FileOptions:
    return FileOptions(**{field.name: value for field, value in given.ListFields()})


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, mode)
        yield
    finally:
        os.close(handle)


class Uploads:
    """Each upload has a folder, which is locked for as long as a live process uses it."""

    def __init__(self, folder: Path, require_running: Callable[[], None]) -> None:
        self._folder, self._require_running = folder, require_running

    @contextmanager
    def received(self, chunks: Iterable[bytes], size: int) -> Iterator[tuple[Path, int]]:
        """The file and its checksum. A client that dies can look like the end of its stream."""
        try:
            with ExitStack() as stack:
                with _locked(self._folder, fcntl.LOCK_SH):
                    folder = Path(
                        stack.enter_context(tempfile.TemporaryDirectory(dir=self._folder))
                    )
                    stack.enter_context(_locked(folder, fcntl.LOCK_EX))
                    stack.callback(shutil.rmtree, folder, ignore_errors=True)  # while it is locked
                yield folder / "upload", self._write(folder / "upload", chunks, size)
        except OSError as error:
            raise cannot_store(error) from None

    def _write(self, path: Path, chunks: Iterable[bytes], size: int) -> int:
        checksum = 0
        with path.open("wb") as file:
            for chunk in chunks:
                self._require_running()
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
                if file.tell() > size:
                    break
            if file.tell() != size:
                raise InvalidRequest(
                    f"The file was not the {size:,} bytes announced, so nothing was changed. It"
                    " was cut short, or is still being written."
                )
        return checksum

    def clear_abandoned(self) -> None:
        with _locked(self._folder, fcntl.LOCK_EX):
            for folder in self._folder.iterdir():
                with (
                    suppress(BlockingIOError, FileNotFoundError),
                    _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
                ):
                    shutil.rmtree(folder, ignore_errors=True)
