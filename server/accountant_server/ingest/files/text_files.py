"""Opens a text file, plain or gzip, and gives its lines at a bounded length."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

import chardet

from accountant_server.errors import InvalidRequest

MAX_LINE = 4 << 20
_BLOCK = 1 << 16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "windows-1252")


@contextmanager
def open_text(file: Path, encoding: str, compressed: bool) -> Iterator[TextIO]:
    opener = gzip.open if compressed else open
    try:
        with opener(file, "rb") as raw:
            encoding = encoding or _encoding_of(raw)
        try:
            stream = opener(file, "rt", encoding=encoding)
        except (LookupError, ValueError):
            raise InvalidRequest(
                "--encoding takes the name of a text encoding, such as windows-1250 or shift-jis."
            ) from None
        with stream:
            yield stream
    except UnicodeError as error:
        raise InvalidRequest(
            f"The file is not all {encoding} text ({_fault(error)}). Correct it, or name its"
            " encoding, as in --encoding windows-1250."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidRequest(f"The file is not a whole gzip file: {error}.") from None


def _encoding_of(raw: BufferedIOBase) -> str:
    """Only the first block that is not ASCII can tell."""
    blocks = iter(lambda: raw.read(_BLOCK) + raw.readline(_BLOCK), b"")
    sample = next(filterfalse(bytes.isascii, blocks), b"")
    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _fault(error: UnicodeError) -> str:
    """The bytes to search the file for. The error's own position counts from a buffer's start."""
    if isinstance(error, UnicodeDecodeError):
        return f"near {error.object[max(0, error.start - 20) : error.start + 20]!r}"
    return str(error)


def next_line(stream: TextIO) -> str:
    line = stream.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise InvalidRequest(f"The file has a line past the limit of {MAX_LINE:,} characters.")
    return line


def lines_of(stream: TextIO) -> Iterator[str]:
    return iter(lambda: next_line(stream), "")
