"""Reads a file, or each part of an archive, in the format that its name's ending tells."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.archives import Unpacker, ending_of
from accountant_server.ingest.files.batches import Batch, quoted, within
from accountant_server.ingest.files.delimited import read_delimited
from accountant_server.ingest.files.headers import Wanted, locate
from accountant_server.ingest.files.json_files import read_json
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.files.parquet import read_parquet
from accountant_server.ingest.files.statistics_files import read_statistics_file
from accountant_server.ingest.files.text_files import open_text
from accountant_server.ingest.files.workbooks import read_xls, read_xlsx

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "delimited"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    ".xls": "xls",
    ".dta": "dta",
    **dict.fromkeys([".sav", ".zsav"], "sav"),
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


def read_batches(
    file: Path,
    file_name: str,
    options: FileOptions,
    wanted: Wanted,
    notes: list[str],
    scratch: Path | None = None,
) -> Generator[Batch, None, None]:
    """Gives at least one batch, which may have no rows."""
    options.check()
    unpacker = Unpacker(file, scratch)
    for part, stream in unpacker.parts(file_name, _FORMATS, notes):
        name, own_notes = part or file_name, list[str]()
        in_path = _values_in_path(part, wanted)
        in_file = wanted and [column for column in wanted if column not in in_path]
        try:
            with unpacker.plain(stream, name) as plain:
                for batch in _read(plain, name, options, in_file, own_notes, unpacker):
                    rows = len(batch.positions)
                    written = batch.written | {n: pa.repeat(v, rows) for n, v in in_path.items()}
                    yield replace(batch, part=part, written=written)
        except InvalidRequest as refusal:
            raise InvalidRequest(within(part, str(refusal))) from None
        notes.extend(within(part, note) for note in own_notes)


def _read(
    stream: IO[bytes],
    name: str,
    options: FileOptions,
    wanted: Wanted,
    notes: list[str],
    unpacker: Unpacker,
) -> Iterator[Batch]:
    match _FORMATS.get(ending_of(name)):
        case "delimited":
            with open_text(stream, options.encoding, notes) as text:
                yield from read_delimited(text, options, wanted, notes)
        case "json":
            with open_text(stream, options.encoding, notes) as text:
                yield from read_json(text, wanted)
        case "parquet":
            yield from read_parquet(stream, wanted)
        case "xlsx":
            unpacker.admit_workbook(stream)
            yield from read_xlsx(stream, options, wanted, notes)
        case "xls":
            yield from read_xls(stream, options, wanted, notes)
        case str(kind):
            yield from read_statistics_file(stream, kind, options.encoding, wanted)
        case None:
            raise InvalidRequest(
                f"The name {quoted(name)} does not tell a format that can be read. It must end in"
                f" one of {' '.join(_FORMATS)}, perhaps followed by .gz, .bz2 or .zst; or in .zip."
            )


def _values_in_path(part: str, wanted: Wanted) -> dict[str, pa.Scalar]:
    """Spark and Hive keep a partition column in the names of folders: site=3/part-0.parquet."""
    pairs = [folder.split("=", 1) for folder in part.split("/")[:-1] if "=" in folder]
    values = [unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for _, value in pairs]
    found = locate([unquote(name) for name, _ in pairs], wanted, f"The path {quoted(part)}")
    return {name: pa.scalar(values[index] or None, pa.string()) for name, index in found.items()}
