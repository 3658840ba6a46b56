"""CSV and TSV, some lines at a time.

Arrow splits a run of regular lines, one row each. Any other run goes to Python's `csv`, which is
slower, but skips empty rows, follows quotes across lines and knows on which line it is.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from typing import TextIO

import numpy as np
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
)
from accountant_server.ingest.files.headers import (
    ROWS_SEARCHED,
    Header,
    Wanted,
    find_header,
    supply_header,
)
from accountant_server.ingest.files.margins import Footer, data_start
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.files.text_files import MAX_LINE, lines_of, next_line

CHARACTERS_PER_RUN = 8 << 20

csv.field_size_limit(MAX_LINE)


def read_delimited(
    stream: TextIO, options: FileOptions, wanted: Wanted, notes: list[str]
) -> Iterator[Batch]:
    layout, start = _find_layout(stream, options, wanted, notes)
    stream.seek(0)
    lines_read = sum(1 for _ in islice(lines_of(stream), start))
    footer = Footer(layout.header, "line", notes)
    unended = 0  # the last line's number, if it has no line end
    while True:
        run = stream.read(CHARACTERS_PER_RUN) + next_line(stream)
        batches: Iterable[Batch]
        regular = None if footer.is_open else layout.split_regular(run, lines_read)
        if regular and not footer.takes(layout.last_cells(run)):
            batches, lines_read = [regular], regular.positions[-1]
        else:
            records, lines_read = layout.split_any(run, stream, lines_read, notes)
            rows = chain.from_iterable(map(footer.data_rows, records))
            batches = in_batches(map(layout.declared_cells, rows), list(layout.columns), "line")
        unended = lines_read if run and not run.endswith(("\n", '"')) else unended
        for batch in batches:
            yield replace(batch, has_semicolons=layout.delimiter == ";")
        if not run:
            break
    footer.finish()
    if unended and not footer.is_open:
        notes.append(
            f"Line {unended}, the last, has no line end. Check that the file is not truncated."
        )


def _records(
    lines: Iterable[str], delimiter: str, quoting: bool, strict: bool = True
) -> Iterator[Row]:
    """Each record with the number of its last line."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    return ((reader.line_num, cells) for cells in reader)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    quoting: bool
    header: Header
    columns: dict[str, int]

    def split_regular(self, run: str, lines_read: int) -> Batch | None:
        """None unless each line is one row of data, which `split_any` would read alike."""
        has_quotes = self.quoting and '"' in run
        if self.delimiter == " " or (has_quotes and not self._has_plain_quotes(run)):
            return None
        encoded = run.encode()
        fields = [str(index) for index in range(len(self.header.names))]
        kept = {name: fields[index] for name, index in self.columns.items()}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(encoded),
                pyarrow.csv.ReadOptions(column_names=fields),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=has_quotes and '"',
                    newlines_in_values=has_quotes,
                ),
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
        line_ends = int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        lines = line_ends + (not run.endswith("\n"))
        written = {name: table[field].combine_chunks() for name, field in kept.items()}
        if table.num_rows != lines or self._may_hold_other_rows(written):
            return None
        return Batch("line", range(lines_read + 1, lines_read + lines + 1), written)

    def last_cells(self, run: str) -> Sequence[str | None]:
        last_line = run[run.rfind("\n", 0, -1) + 1 :]
        return next(_records([last_line], self.delimiter, self.quoting, strict=False))[1]

    def declared_cells(self, row: Row) -> Row:
        self._check(*row)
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

    def split_any(
        self, run: str, stream: TextIO, lines_read: int, notes: list[str]
    ) -> tuple[list[Row], int]:
        """The records that start in `run`, and how many lines of the file have then been read."""
        lines = io.StringIO(run).readlines()
        rows: list[Row] = []
        taken = 0
        source, copy = tee(chain(lines, lines_of(stream)))
        try:
            for last, cells in _records(source, self.delimiter, self.quoting):
                own_lines = list(islice(copy, last - taken))
                line, taken = lines_read + taken + 1, last
                if len(own_lines) > 1:
                    self._question_quotes(line, own_lines, notes)
                rows.append((line, cells))
                if taken >= len(lines):
                    break
        except csv.Error as error:
            cut = " The file may also be truncated." * ("end of data" in str(error))
            raise InvalidRequest(
                f"Line {lines_read + taken + 1} has a quote that is not closed where its field"
                f' ends ({error}). Write a quote inside a quoted field twice: "". If quotes are'
                f" ordinary characters in this file, give --no-quoting.{cut}"
            ) from None
        return rows, lines_read + taken

    def _question_quotes(self, line: int, lines: list[str], notes: list[str]) -> None:
        """Two stray quotes, in a file that has no quoting, would join the rows between them."""
        widths = {text.count(self.delimiter) + 1 for text in lines if text != "\n"}
        if widths != {len(self.header.names)}:
            return
        doubt = (
            f"Quotes join lines {line} to {line + len(lines) - 1} into one row, but each of them"
            " is also a whole row. If quotes are ordinary characters in this file, give"
            " --no-quoting."
        )
        # Values often hold commas and semicolons, so there the likeness may well be chance.
        if self.delimiter not in ",; ":
            raise InvalidRequest(f"{doubt} If not, take the delimiters out of the quoted value.")
        notes.append(doubt)

    def _check(self, line: int, cells: Sequence[str | None]) -> None:
        names = self.header.names
        if len(cells) != len(names):
            fault = (
                f"ends before column {quoted(names[len(cells)])}"
                if len(cells) < len(names)
                else f"goes on after column {quoted(names[-1])}"
            )
            expected = "the header has" if self.header.position else "the table declares"
            cut = " If it is the last line, the file may be truncated." * (len(cells) < len(names))
            raise InvalidRequest(
                f"Line {line} {fault}: {expected} {len(names)} fields and this line has"
                f" {len(cells)}. Correct or remove the line, put quotes around values that hold"
                f" {quoted(self.delimiter)}, or give the file's --delimiter.{cut}"
            )
        if cells == names:
            raise InvalidRequest(f"Line {line} repeats the header. Remove it.")


def _find_layout(
    stream: TextIO, options: FileOptions, wanted: Wanted, notes: list[str]
) -> tuple[_Layout, int]:
    """The layout under which the header fits best, and the number of lines above the data."""
    lines = io.StringIO(stream.read(MAX_LINE)).readlines()[:ROWS_SEARCHED]
    quoting, find = not options.no_quoting, supply_header if options.no_header else find_header
    as_r_writes = (
        not options.delimiter and lines and re.fullmatch(r'("[^"]+" )+"[^"]+"\n', lines[0])
    )
    readings = {
        delimiter: list(_records(lines, delimiter, quoting, strict=False))
        for delimiter in (" " if as_r_writes else options.delimiters)
    }
    headers = {each: header for each, rows in readings.items() if (header := find(rows, wanted))}
    if not headers:
        raise InvalidRequest("The file is empty: it has no header.")
    delimiter, header = max(headers.items(), key=lambda item: item[1].fit)
    rows = readings[delimiter]
    if _has_row_names(header, rows, lines, delimiter):
        header = replace(header, names=["", *header.names])
        notes.append("Each row starts with a name or number that has no heading. It was left out.")
    columns = header.columns(
        wanted, f"Line {header.position}", ", or give the file's --delimiter or --encoding"
    )
    return _Layout(delimiter, quoting, header, columns), data_start(header, rows, "line", notes)


def _has_row_names(header: Header, rows: list[Row], lines: list[str], delimiter: str) -> bool:
    """R's write.table puts a field before each row, and none before the header.

    A delimiter that ends each row, or a decimal comma, also makes rows one field too long. Taking
    those for row names would shift every column, so the rows must look as R writes them.
    """
    data = [cells for at, cells in rows if at > header.position and not is_blank(cells)]
    if len(lines) == ROWS_SEARCHED:
        data = data[:-1]  # it may go on in the next line
    if not header.position or {len(cells) for cells in data} != {len(header.names) + 1}:
        return False
    name = r'"\d+"' if delimiter in ",;" else r'"[^"]+"|\d+'
    return bool(
        re.match(f"({name}){re.escape(delimiter)}", lines[header.position])
        and len({cells[0] for cells in data}) == len(data)
        and any(cells[-1] for cells in data)
    )
