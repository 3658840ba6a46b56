"""A script that turns the Stata, SPSS or SAS file on its standard input into lines of JSON.

The first line has the columns' names and value labels, and each later one a row. A line that is
a string says what went wrong. ReadStat gives None for each package's own missing values.
"""

import json
import mmap
import sys
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import pyreadstat

CELLS_PER_READ = 4_000_000


def _plain(value: Any, stored_type: str) -> Any:
    if not isinstance(value, float):
        return value
    if value.is_integer() and abs(value) < (2**24 if stored_type == "float" else 10**15):
        return int(value)
    # Stata's default type has 32 bits, in which 1.1 is 1.100000023841858.
    short = stored_type == "float" and not value.is_integer()
    return float(str(np.float32(value))) if short else value


def _check_transport(row_size: int) -> None:
    """ReadStat would drop a partial last row, and read a second table as rows of the first."""
    with mmap.mmap(sys.stdin.fileno(), 0, access=mmap.ACCESS_READ) as file:
        start = file.find(b"HEADER RECORD*******OBS", 0) + 80
        if file.find(b"HEADER RECORD*******MEMB", start) >= 0:
            raise ValueError("it holds several tables; export one")
        if file[len(file) - (len(file) - start) % row_size :].strip(b" \0"):
            raise ValueError("it ends inside a row")


def _lines(kind: str, encoding: str) -> Iterator[Any]:
    def read(**settings: Any) -> Any:
        sys.stdin.buffer.seek(0)
        reader = getattr(pyreadstat, f"read_{kind}")
        return reader(sys.stdin.buffer, encoding=encoding or None, output_format="dict", **settings)

    _, about = read(metadataonly=True)
    if kind == "xport":
        _check_transport(sum(about.variable_storage_width.values()))
    names = about.column_names
    types = [about.readstat_variable_types[name] for name in names]
    labels = [
        [(_plain(code, stored), label) for code, label in labelled.items()]
        for name, stored in zip(names, types, strict=True)
        for labelled in [about.variable_value_labels.get(name, {})]
    ]
    yield names, labels
    size = max(1, CELLS_PER_READ // len(names))
    for offset in count(0, size):
        columns, _ = read(row_offset=offset, row_limit=size)
        for row in zip(*(columns[name] for name in names), strict=True):
            yield list(map(_plain, row, types))
        if (rows := offset + len(columns[names[0]])) < offset + size:
            if about.number_rows not in (None, rows) and about.number_rows > 0:
                raise ValueError(f"it has {rows} of its {about.number_rows} rows")
            return


if __name__ == "__main__":
    try:
        for line in _lines(*sys.argv[1:]):
            print(json.dumps(line, default=str))
    except Exception as error:  # whatever the parser raises means a file that it cannot read
        print(json.dumps(str(error)))
