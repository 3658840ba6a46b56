"""Stata, SPSS and SAS files.

ReadStat, which parses them, is written in C and trusts the sizes that a file states. It runs in a
process of its own, so that a damaged file cannot take the server down.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import CUT_SHORT, Batch, Number, in_batches, quoted
from accountant_server.ingest.files.headers import Wanted, locate, require_all

_PACKAGES = {"dta": "Stata", "sav": "SPSS", "sas7bdat": "SAS", "xport": "SAS transport"}
_SCRIPT = Path(__file__).with_name("statistics_process.py")
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)


def read_statistics_file(
    stream: IO[bytes], kind: str, encoding: str, wanted: Wanted
) -> Iterator[Batch]:
    if not find_spec("pyreadstat"):
        raise InvalidRequest(
            f'Reading a {_PACKAGES[kind]} file needs the extra "stats", which is not installed.'
            ' Install "privacy-accountant[stats]" where the file is read, or export it as CSV.'
        )
    if not _ends_properly(stream, kind):
        raise _unreadable(kind, "its end is missing")
    # -P keeps this folder's modules, such as numbers.py, from hiding Python's own.
    command = [sys.executable, "-P", str(_SCRIPT), kind, encoding]
    with subprocess.Popen(
        command, stdin=stream, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            messages = _messages(process, kind)
            names, labels = next(messages)
            require_all(names, wanted, "The file")
            found = locate(names, wanted, "The file")
            rows = ([row[index] for index in found.values()] for row in messages)
            own_labels = {name: dict(labels[index]) for name, index in found.items()}
            for batch in in_batches(enumerate(rows, start=1), list(found), "row"):
                yield replace(batch, labels=own_labels)
        finally:
            process.kill()


def _ends_properly(stream: IO[bytes], kind: str) -> bool:
    """ReadStat would take what is left of these two formats for the whole."""
    start = stream.read(11)
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - 80))
    if kind == "xport":
        return size % 80 == 0
    return start != b"<stata_dta>" or b"</stata_dta>" in stream.read()


def _messages(process: "subprocess.Popen[bytes]", kind: str) -> Iterator[list[Any]]:
    for line in process.stdout or ():
        if not line.endswith(b"\n"):
            break
        message = _DECODER.decode(line.decode())
        if isinstance(message, str):
            raise _unreadable(kind, message)
        yield message
    if process.wait():
        raise _unreadable(kind, "its reader stopped")


def _unreadable(kind: str, problem: str) -> InvalidRequest:
    advice = "Give its --encoding." if "encod" in problem or "codec" in problem else CUT_SHORT
    return InvalidRequest(
        f"The file is not a whole, readable {_PACKAGES[kind]} file ({quoted(problem)}). {advice}"
    )
