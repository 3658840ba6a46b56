"""A dataset file to edit. It is public, so it takes names and types from a file, and no value."""

import json
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import Batch
from accountant_server.ingest.files.converting import Converter
from accountant_server.ingest.files.formats import read_batches
from accountant_server.ingest.files.options import FileOptions
from accountant_server.kernel.schema import Column, ColumnType

ROWS_SAMPLED = 10_000

_TEMPLATE = """\
# A draft: only names and types come from the file, the types from its first rows. Check them.
# All of this file is public. Take bounds and values from what a column means, never from the rows.
name = "{name}"

# Whom does the guarantee protect? There is no safe default, so fill in one of these lines.
# unit = ["KEY_COLUMN"] # all rows that share a key, such as a patient's number
# unit = "row" # only if nobody has more than one row

# For all answers to all callers, for ever.
[budget]
epsilon = 1.0
delta = 1e-6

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
_STORED_TYPES: dict[ColumnType, tuple[str, ...]] = {
    "int": ("int", "uint"),
    "float": ("halffloat", "float", "double", "decimal"),
    "bool": ("bool",),
    "date": ("date",),
    "timestamp": ("timestamp",),
}


def draft(files: Path | Sequence[Path], options: FileOptions) -> str:
    (file,) = [files] if isinstance(files, Path) else files
    try:
        with closing(read_batches(file, file.name, options, None)) as batches:
            batch = next(batches)
    except OSError as error:
        raise InvalidRequest(f'Cannot read "{file}": {error.strerror}.') from None
    stem = re.sub(r"[^a-z0-9]+", "_", file.name.split(".")[0].lower()).strip("_")[:60] or "data"
    lines = [_line(batch, name, options) for name in batch.written | batch.typed]
    return _TEMPLATE.format(
        name=stem, table=stem if stem[0].isalpha() else f"data_{stem}", columns="\n".join(lines)
    )


def _line(batch: Batch, name: str, options: FileOptions) -> str:
    # A name cannot hold a control character, and a header matches with a space in its place.
    key = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", name)
    if not re.fullmatch(r"[A-Za-z0-9_-]+", key):
        key = json.dumps(key, ensure_ascii=False)
    if name.startswith("__") or len(name) > 128:
        return f"# {key}: to import it, give it a name of up to 128 characters, not starting __"
    stored = batch.typed[name].type if name in batch.typed else pa.string()
    if pa.types.is_nested(stored):
        return f"# {key}: holds lists or records, which cannot be imported"
    found = _type_of_texts(batch, name, options) if stored == pa.string() else _type_of(stored)
    return f'{key} = {{ type = "{found}" }}{_TO_FILL_IN[found]}'


def _type_of(stored: pa.DataType) -> ColumnType:
    if pa.types.is_decimal(stored) and stored.scale == 0:
        return "int"
    kinds = (kind for kind, names in _STORED_TYPES.items() if str(stored).startswith(names))
    return next(kinds, "text")


def _type_of_texts(batch: Batch, name: str, options: FileOptions) -> ColumnType:
    """The first type as which the first rows would load, under some order of day and month."""
    written = batch.written[name][:ROWS_SAMPLED]
    typed = {name: batch.typed[name][:ROWS_SAMPLED]} if name in batch.typed else {}
    sample = replace(batch, written={name: written}, typed=typed)
    if pc.match_substring_regex(written, r"^\s*(0\d+|\d{19,})\s*$").true_count:
        return "text"  # a code such as 007
    kinds: tuple[ColumnType, ...] = ("int", "float", "bool", "date", "timestamp")
    for kind in kinds:
        for order in [options.date_order] if options.date_order else ["dmy", "mdy"]:
            settings = replace(options, date_order=order)
            converter = Converter({name: Column(type=kind)}, settings, lambda: iter([sample]))
            with suppress(InvalidRequest):
                values = converter.convert(sample, name)
                return kind if values.null_count < len(values) else "text"
    return "text"
