"""Compressed files, zip archives and folders, opened as one plain part after another."""

import bz2
import errno
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import CUT_SHORT, listed, quoted

MAX_PARTS = 10_000
MAX_EXPANSION = 200
ALWAYS_ALLOWED = 256 << 20
MAX_UNPACKED = 64 << 30

_COMPRESSIONS: dict[str, tuple[str, Callable[[IO[bytes]], Any]]] = {
    ".gz": ("gzip", gzip.open),
    ".bz2": ("bzip2", bz2.open),
    ".zst": ("zstd", lambda stream: pa.CompressedInputStream(stream, "zstd")),
    ".zstd": ("zstd", lambda stream: pa.CompressedInputStream(stream, "zstd")),
}
# zipfile raises RuntimeError for a password, and for a method that it lacks.
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)
_BOOKKEEPING = re.compile(r"(^|/)(\.[^/.]|__MACOSX/|_SUCCESS$|~\$)")
_NOT_DATA = re.compile(r"(^|/)(_|(readme|licen[cs]e)(\.\w+)?$)", re.IGNORECASE)


def ending_of(name: str) -> str:
    """What tells the format: ".csv" for "Visits.CSV.gz"."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSIONS else path).suffix


class Unpacker:
    """Opens one upload. All its layers and parts together may expand only so far."""

    def __init__(self, file: Path, scratch: Path | None) -> None:
        self._file, self._scratch = file, scratch
        self._files = sorted(filter(Path.is_file, file.rglob("*"))) if file.is_dir() else [file]
        packed = sum(each.stat().st_size for each in self._files)
        self._limit = min(MAX_UNPACKED, max(ALWAYS_ALLOWED, MAX_EXPANSION * packed))
        self._unpacked = 0

    def parts(
        self, name: str, formats: Mapping[str, object], notes: list[str]
    ) -> Iterator[tuple[str, IO[bytes]]]:
        """Each file of data, with its path in the archive or folder, or "" if there is neither."""
        if self._file.is_dir():
            paths = {each.relative_to(self._file).as_posix(): each for each in self._files}
            for part in _data_parts(
                {n: p.stat().st_size for n, p in paths.items()}, formats, notes
            ):
                with paths[part].open("rb") as stream:
                    yield part, stream
        elif name.lower().endswith(".zip"):
            yield from self._zipped_parts(formats, notes)
        else:
            with self._file.open("rb") as stream:
                yield "", stream

    @contextmanager
    def plain(self, stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
        """The stream without the compression that its name tells."""
        if compression := _COMPRESSIONS.get(PurePosixPath(name.lower()).suffix):
            kind, decompress = compression
            with self._copy(lambda: decompress(stream), kind) as copy:
                yield copy
        else:
            yield stream

    def admit_workbook(self, stream: IO[bytes]) -> None:
        """An xlsx file is a zip archive, and zipfile reads no more than its index declares."""
        with _damage_refused("xlsx"), zipfile.ZipFile(stream) as archive:
            self._count(sum(entry.file_size for entry in archive.infolist()))

    def _zipped_parts(
        self, formats: Mapping[str, object], notes: list[str]
    ) -> Iterator[tuple[str, IO[bytes]]]:
        with _damage_refused("zip"):
            archive = zipfile.ZipFile(self._file)
        with archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
            sizes = {entry.filename: entry.file_size for entry in entries}
            if len(sizes) < len(entries):
                raise InvalidRequest("The archive holds two files of one name. Pack it again.")
            parts = _data_parts(sizes, formats, notes)
            self._require_room(sum(sizes[part] for part in parts))
            for part in parts:
                with self._copy(partial(archive.open, part), "zip") as copy:
                    yield part, copy

    @contextmanager
    def _copy(self, open_source: Callable[[], Any], kind: str) -> Iterator[IO[bytes]]:
        """Readers seek, so they get a file. It has no name, so a crash leaves no rows behind."""
        with TemporaryFile(dir=self._scratch) as copy:
            with _damage_refused(kind), open_source() as source:
                while block := source.read(1 << 20):
                    self._count(len(block))
                    copy.write(block)
                copy.seek(0)
            yield copy

    def _count(self, size: int) -> None:
        self._require_room(size)
        self._unpacked += size

    def _require_room(self, size: int) -> None:
        if self._unpacked + size > self._limit:
            raise InvalidRequest(
                f"The file expands past the limit of {self._limit >> 20:,} MiB for a file of its"
                " size. Unpack it first, or load it in smaller pieces."
            )


@contextmanager
def _damage_refused(kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InvalidRequest(
                "The disk is full, so the file cannot be unpacked. Free some space."
            ) from None
        if "encrypted" in str(error):
            raise InvalidRequest("The archive has a password. Unpack it first.") from None
        raise InvalidRequest(
            f"The file is not a whole {kind} file ({quoted(str(error))}). {CUT_SHORT}"
        ) from None


def _data_parts(
    sizes: Mapping[str, int], formats: Mapping[str, object], notes: list[str]
) -> list[str]:
    names = sorted(name for name in sizes if not _BOOKKEEPING.search(name))
    if len(names) > MAX_PARTS:
        raise InvalidRequest(f"{len(names):,} files is past the limit of {MAX_PARTS:,} in a load.")
    if any("_delta_log/" in name for name in names):
        raise InvalidRequest(
            "This is a Delta table, whose files also hold deleted rows. Export it as Parquet."
        )
    parts = [n for n in names if ending_of(n) in formats and sizes[n] and not _NOT_DATA.search(n)]
    if not parts:
        raise InvalidRequest(
            f"There is no file of data that can be read among {listed(names) or 'its 0 files'}."
        )
    examples = {formats[ending_of(part)]: part for part in parts}
    if len(examples) > 1:
        raise InvalidRequest(
            f"The files {listed(examples.values())} are in different formats, and may hold the"
            " same rows twice. Keep only the parts of one table."
        )
    if others := sorted({*names} - {*parts}):
        notes.append(f"These files are empty or not data, and were left out: {listed(others)}.")
    return parts
