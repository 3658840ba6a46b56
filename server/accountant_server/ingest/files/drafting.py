"""A dataset file to edit. It is public, so it takes names and types from files, and no value."""

import json
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import Batch, ValueRefused, within
from accountant_server.ingest.files.converting import Converter
from accountant_server.ingest.files.formats import read_batches
from accountant_server.ingest.files.options import FileOptions
from accountant_server.kernel.schema import Column, ColumnType

MAX_COLUMNS = 1000

_HEAD = """\
# A draft: only names and types come from the data. Check them.
# All of this file is public. Take bounds and values from what a column means, never from the rows.
name = "{name}"

# Whom does the guarantee protect? There is no safe default, so fill in one of these lines.
# unit = ["KEY_COLUMN"] # all rows that share a key, such as a patient's number
# unit = "row" # only if nobody has more than one row

# For all answers to all callers, for ever.
[budget]
epsilon = 1.0
delta = 1e-6
"""
_TABLE = """
[tables.{table}]
# Where the unit is a key, fill in how many rows a unit may have. Units with more count for less.
# max_rows_per_unit =

# Delete the columns that nobody should query: they will not be imported.
[tables.{table}.columns]
{columns}
"""
_TO_FILL_IN: dict[ColumnType, str] = {
    "int": " # add min and max to sum or average it, or values to group by it",
    "float": " # add min and max to sum or average it",
    "bool": "",
    "text": " # add values to group by it at no cost for finding the groups",
    "date": " # add min and max to group by month or year",
    "timestamp": " # add min and max to group by month or year",
}
_TYPES = tuple[ColumnType, ...](("int", "float", "bool", "date", "timestamp", "text"))
_STORED_TYPES: dict[ColumnType, tuple[str, ...]] = {
    "int": ("int", "uint"),
    "float": ("halffloat", "float", "double", "decimal"),
    "bool": ("bool",),
    "date": ("date",),
    "timestamp": ("timestamp",),
}
_CODE = r"^\s*(0\d+|\d{19,})\s*$"  # such as 007, which a number would not keep


def draft(files: Sequence[Path], options: FileOptions) -> str:
    """A table for each file or folder, which loads it under the same `options`."""
    tables: dict[str, str] = {}
    for file in files:
        stem = _stem(file) if _stem(file)[0].isalpha() else f"data_{_stem(file)}"
        names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        try:
            tables[next(name for name in names if name not in tables)] = _columns(file, options)
        except OSError as error:
            raise InvalidRequest(f'Cannot read "{file}": {error.strerror}.') from None
        except InvalidRequest as refusal:
            raise InvalidRequest(within(file.name * (len(files) > 1), str(refusal))) from None
    sections = (_TABLE.format(table=table, columns=columns) for table, columns in tables.items())
    return _HEAD.format(name=_stem(files[0])) + "".join(sections)


def _stem(file: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "_", file.name.split(".")[0].lower()).strip("_")[:60] or "data"


def _columns(file: Path, options: FileOptions) -> str:
    with closing(read_batches(file, file.name, options, None, [])) as batches:
        first = next(batches)
    names = list(first.written | first.typed)
    usable = [name for name in names if not name.startswith("__") and len(name) <= 128]
    search = _TypeSearch({name: _candidates(first, name) for name in usable[:MAX_COLUMNS]}, options)
    while search.columns and not search.loads(
        partial(read_batches, file, file.name, options, list(search.columns), [])
    ):
        pass
    if not search.columns:
        raise InvalidRequest("The file has no column that can be imported.")
    lines = []
    for name in names:
        if name in search.columns:
            found = search.columns[name].type
            lines.append(f'{_key(name)} = {{ type = "{found}" }}{search.advice(name)}')
        elif name not in usable:
            lines.append(f"# {_key(name)}: a name has up to 128 characters, and does not start __")
        elif name in usable[:MAX_COLUMNS]:
            lines.append(f"# {_key(name)}: no one type holds all its values")
        else:
            lines.append(f"# {_key(name)}: a table has up to {MAX_COLUMNS} columns")
    return "\n".join(lines)


def _key(name: str) -> str:
    # A name cannot hold a control character, and a header matches with a space in its place.
    key = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", name)
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)


def _candidates(batch: Batch, name: str) -> list[ColumnType]:
    stored = batch.typed[name].type if name in batch.typed else pa.string()
    if stored == pa.string():
        return list(_TYPES)
    if pa.types.is_decimal(stored) and stored.scale == 0:
        return ["int", "text"]
    own = [kind for kind, names in _STORED_TYPES.items() if str(stored).startswith(names)]
    return [*own, "text"]


class _TypeSearch:
    """Moves each column on to its next type until the loader's own converter takes every row."""

    def __init__(self, candidates: dict[str, list[ColumnType]], options: FileOptions) -> None:
        self._candidates, self._options = candidates, options
        self.columns = {name: Column(type=kinds[0]) for name, kinds in candidates.items()}
        self._settings: dict[str, str] = {}  # that would allow a better type

    def advice(self, name: str) -> str:
        found = self.columns[name].type
        if found == "text" and name in self._settings:
            return f" # ambiguous: for another type, draft and load with {self._settings[name]}"
        return _TO_FILL_IN[found]

    def loads(self, read: Callable[[], Generator[Batch, None, None]]) -> bool:
        """One pass over the file. True if no column had to change."""
        before = dict(self.columns)
        converter = Converter(self.columns, self._options, read)
        filled: set[str] = set()
        with closing(read()) as batches:
            for batch in batches:
                # In step, so that a date in one column can show the order of another's.
                untried = list(self.columns)
                while untried:
                    failed = [n for n in untried if not self._fits(converter, batch, n, filled)]
                    untried = [name for name in failed if self._move_on(name)]
        if self.columns == before:
            for name in {self._remember(doubt) for doubt in converter.doubts()}:
                self._move_on(name)
            for name in self.columns.keys() - filled:
                if len(self._candidates[name]) == len(_TYPES):  # nothing speaks for a number
                    self._candidates[name], self.columns[name] = ["text"], Column(type="text")
        return self.columns == before

    def _fits(self, converter: Converter, batch: Batch, name: str, filled: set[str]) -> bool:
        numeric = self.columns[name].type in ("int", "float") and name in batch.written
        if numeric and pc.match_substring_regex(batch.written[name], _CODE).true_count:
            return False
        try:
            values = converter.convert(batch, name)
        except ValueRefused as refusal:
            self._remember(refusal)
            return False
        if values.null_count < len(values):
            filled.add(name)
        return True

    def _remember(self, refusal: ValueRefused) -> str:
        if setting := re.search(r"--(decimal|date-order)", refusal.problem):
            self._settings[refusal.column] = setting[0]
        return refusal.column

    def _move_on(self, name: str) -> bool:
        del self._candidates[name][0]
        if self._candidates[name]:
            self.columns[name] = Column(type=self._candidates[name][0])
        else:
            del self.columns[name]
        return name in self.columns
