"""CSV and TSV, some lines at a time.

Arrow splits a run of regular lines, one row each. Any other run goes to Python's `csv`, which is
slower, but skips empty rows, follows quotes across lines and knows on which line it is.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import (
    Batch,
    Row,
    in_batches,
    is_blank,
    quoted,
    refuse_totals,
)
from accountant_server.ingest.files.headers import ROWS_SEARCHED, Header, Wanted, find_header
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.files.text_files import MAX_LINE, lines_of, next_line

CHARACTERS_PER_RUN = 8 << 20

csv.field_size_limit(MAX_LINE)


def read_delimited(stream: TextIO, options: FileOptions, wanted: Wanted) -> Iterator[Batch]:
    layout = _find_layout(stream, options, wanted)
    stream.seek(0)
    lines_read = sum(1 for _ in islice(lines_of(stream), layout.header.position))
    last_row: Row = (0, [])
    while True:
        run = stream.read(CHARACTERS_PER_RUN) + next_line(stream)
        batches: Iterable[Batch]
        if regular := layout.split_regular(run, lines_read):
            batches, lines_read = [regular], regular.positions[-1]
            last_row = lines_read, layout.last_cells(run)
        else:
            rows, lines_read = layout.split_any(run, stream, lines_read)
            last_row = rows[-1] if rows else last_row
            batches = in_batches(map(layout.declared_cells, rows), list(layout.columns), "line")
        for batch in batches:
            yield replace(batch, has_semicolons=layout.delimiter == ";")
        if not run:
            refuse_totals("line", last_row)
            return


def _records(lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[Row]:
    """Each record with the number of its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((reader.line_num, cells) for cells in reader)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: Header
    columns: dict[str, int]

    def split_regular(self, run: str, lines_read: int) -> Batch | None:
        """None unless each line is one row of data, which `split_any` would read alike."""
        if self.delimiter == " " or ('"' in run and not self._has_plain_quotes(run)):
            return None
        fields = [str(index) for index in range(len(self.header.names))]
        kept = {name: fields[index] for name, index in self.columns.items()}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(run.encode()),
                pyarrow.csv.ReadOptions(column_names=fields),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values='"' in run),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(kept.values()),
                    column_types=dict.fromkeys(fields, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        lines = run.count("\n") + (not run.endswith("\n"))
        written = {name: table[field].combine_chunks() for name, field in kept.items()}
        if table.num_rows != lines or self._may_hold_other_rows(written):
            return None
        return Batch("line", range(lines_read + 1, lines_read + lines + 1), written)

    def last_cells(self, run: str) -> Sequence[str | None]:
        last_line = run[run.rfind("\n", 0, -1) + 1 :]
        return next(_records([last_line], self.delimiter, strict=False))[1]

    def declared_cells(self, row: Row) -> Row:
        return row[0], [row[1][index] for index in self.columns.values()]

    def _has_plain_quotes(self, run: str) -> bool:
        """Arrow would accept a quote left open or closed too early, and keep one after a space."""
        end = rf"\n\x{ord(self.delimiter):02x}"
        field = rf'(?:"(?:[^"]|"")*"| *(?:[^ "{end}][^{end}]*)?)'
        fields = rf"^{field}(?:[{end}]{field})*$"
        return bool(pc.match_substring_regex(pa.scalar(run), fields).as_py())

    def _may_hold_other_rows(self, written: dict[str, pa.Array]) -> bool:
        """Whether some row is empty, or repeats the header, in all the columns that are kept."""
        suspects = pa.scalar(True)
        for name, values in written.items():
            heading = pc.equal(values, self.header.names[self.columns[name]])
            suspects = pc.and_(suspects, pc.or_(heading, pc.utf8_is_space(values)).fill_null(True))
            if not suspects.true_count:
                return False
        return True

    def split_any(self, run: str, stream: TextIO, lines_read: int) -> tuple[list[Row], int]:
        """The rows that start in `run`, and how many lines of the file have then been read."""
        lines = io.StringIO(run).readlines()
        rows: list[Row] = []
        taken = 0
        try:
            for last, cells in _records(chain(lines, lines_of(stream)), self.delimiter):
                line, taken = lines_read + taken + 1, last
                if not is_blank(cells):
                    self._check(line, cells)
                    rows.append((line, cells))
                if taken >= len(lines):
                    break
        except csv.Error as error:
            raise InvalidRequest(
                f"Line {lines_read + taken + 1} has a quote that is not closed where its field"
                f' ends ({error}). Write a quote inside a quoted field twice: "".'
            ) from None
        return rows, lines_read + taken

    def _check(self, line: int, cells: Sequence[str | None]) -> None:
        names = self.header.names
        if len(cells) != len(names):
            fault = (
                f"ends before column {quoted(names[len(cells)])}"
                if len(cells) < len(names)
                else f"goes on after column {quoted(names[-1])}"
            )
            raise InvalidRequest(
                f"Line {line} {fault}: the header has {len(names)} fields and this line has"
                f" {len(cells)}. Correct or remove the line, put quotes around values that hold"
                f" {quoted(self.delimiter)}, or give the file's --delimiter."
            )
        if cells == names:
            raise InvalidRequest(f"Line {line} repeats the header. Remove it.")


def _find_layout(stream: TextIO, options: FileOptions, wanted: Wanted) -> _Layout:
    """The delimiter is the one under which the header fits best."""
    first_lines = io.StringIO(stream.read(MAX_LINE)).readlines()[:ROWS_SEARCHED]
    headers = {
        delimiter: header
        for delimiter in options.delimiters
        if (header := find_header(list(_records(first_lines, delimiter, strict=False)), wanted))
    }
    if not headers:
        raise InvalidRequest("The file is empty: it has no header.")
    delimiter, header = max(headers.items(), key=lambda item: item[1].fit)
    columns = header.columns(
        wanted, f"Line {header.position}", ", or give the file's --delimiter or --encoding"
    )
    return _Layout(delimiter, header, columns)
