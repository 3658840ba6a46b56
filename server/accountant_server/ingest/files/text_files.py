"""Opens bytes as text, and gives its lines at a bounded length."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from typing import IO, TextIO

import chardet

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import CUT_SHORT, quoted

MAX_LINE = 4 << 20
_BLOCK = 1 << 16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "windows-1252")
_NAME_IT = "name its encoding, as in --encoding windows-1251"


@contextmanager
def open_text(raw: IO[bytes], encoding: str, notes: list[str]) -> Iterator[TextIO]:
    encoding = encoding or _encoding_of(raw, notes)
    raw.seek(0)
    try:
        stream = io.TextIOWrapper(raw, encoding=encoding)
    except (LookupError, ValueError):
        raise InvalidRequest(
            "--encoding takes the name of a text encoding, such as windows-1250 or shift-jis."
        ) from None
    try:
        with stream:
            yield stream
    except UnicodeError as error:
        if getattr(error, "reason", "") in ("unexpected end of data", "truncated data"):
            raise InvalidRequest(f"The file ends inside a character. {CUT_SHORT}") from None
        raise InvalidRequest(
            f"The file is not all {encoding} text ({_fault(error)}). Correct it, or {_NAME_IT}."
        ) from None


def _encoding_of(raw: IO[bytes], notes: list[str]) -> str:
    """Only the first block that is not ASCII can tell."""
    blocks = iter(lambda: raw.read(_BLOCK) + raw.readline(_BLOCK), b"")
    sample = next(filterfalse(bytes.isascii, blocks), b"")
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    if encoding.lower() == "windows-1252":
        _question_code_page(sample.decode(encoding, "replace"), notes)
    return encoding


def _question_code_page(text: str, notes: list[str]) -> None:
    """Nearly any bytes are valid Windows-1252, so a wrong code page raises no error."""
    reading = "The file is not UTF-8, and read as Windows-1252 it holds"
    if garbled := re.search(r"[À-ÿ]{4,}", text):
        raise InvalidRequest(f"{reading} {quoted(garbled[0])}. Save it as UTF-8, or {_NAME_IT}.")
    if word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text):
        notes.append(f"{reading} {quoted(word[0])}. If that is wrong, {_NAME_IT}.")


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
