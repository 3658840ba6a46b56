"""A file, or a folder of parts, as the stream of messages that sends it."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from privacy_accountant.errors import InvalidRequest

Progress = Callable[[int, int], object]

_CHUNK_BYTES = 2**20


@contextmanager
def as_one_file(path: Path) -> Iterator[Path]:
    """A folder goes as a zip. That has no dates, so a retry sends the same bytes."""
    if path.is_file():
        yield path
        return
    if not path.is_dir():
        raise InvalidRequest(f"Cannot load {path}: it is not a file or a folder.")
    with tempfile.TemporaryDirectory() as scratch:
        zipped = Path(scratch) / f"{path.resolve().name}.zip"
        try:
            with zipfile.ZipFile(zipped, "w") as archive:
                for part in sorted(filter(Path.is_file, path.rglob("*"))):
                    entry = zipfile.ZipInfo(part.relative_to(path).as_posix())
                    with (
                        part.open("rb") as source,
                        archive.open(entry, "w", force_zip64=True) as to,
                    ):
                        shutil.copyfileobj(source, to)
        except OSError as error:
            raise InvalidRequest(f"Cannot load {path}: {error.strerror}.") from None
        yield zipped


class Upload:
    """gRPC would swallow an exception from the stream, so one is kept in `failure` instead.

    The stream then ends short of the size in its header, and the server refuses it.
    """

    def __init__(self, first: Any, path: Path | None, progress: Progress | None = None) -> None:
        self._first, self._path, self._progress = first, path, progress
        self.failure: Exception | None = None
        if path:
            first.header.file_name, first.header.size = path.name, path.stat().st_size

    def messages(self) -> Iterator[Any]:
        yield self._first
        if not self._path:
            return
        try:
            with self._path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    if self._progress:
                        self._progress(file.tell(), self._first.header.size)
                    yield type(self._first)(chunk=chunk)
        except OSError as error:
            self.failure = InvalidRequest(f"Cannot load {self._path}: {error.strerror}.")
        except Exception as error:
            self.failure = error
