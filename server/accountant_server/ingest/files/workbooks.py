"""Excel workbooks (xlsx), streamed row by row."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import (
    Batch,
    Number,
    Row,
    in_batches,
    is_blank,
    listed,
    quoted,
    refuse_totals,
)
from accountant_server.ingest.files.headers import (
    ROWS_SEARCHED,
    Header,
    Wanted,
    find_header,
    folded,
)
from accountant_server.ingest.files.numbers import EXACT_IN_SPREADSHEETS


def read_workbook(file: Path, sheet: str, wanted: Wanted) -> Iterator[Batch]:
    import openpyxl  # slow to import, and needed for this format alone

    # Given a path, openpyxl would go by its ending, which an upload does not have.
    with file.open("rb") as stream:
        with _damage_refused():
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheets = {each.title: each for each in book.worksheets}
            title, header = _choose_sheet(sheets, sheet, wanted)
            columns = header.columns(wanted, f"Row {header.position} of sheet {quoted(title)}")
            yield from in_batches(_data_rows(sheets[title], header, columns), list(columns), "row")


@contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise InvalidRequest(
            f"The file is not a readable xlsx workbook: {quoted(str(error))}."
            " Save it again as xlsx, with no password."
        ) from None


def _choose_sheet(sheets: dict[str, Any], asked: str, wanted: Wanted) -> tuple[str, Header]:
    titles = [title for title in sheets if not asked or folded(title) == folded(asked)]
    if not titles:
        raise InvalidRequest(f"There is no sheet {quoted(asked)}. --sheet takes {listed(sheets)}.")
    headers = {
        title: header
        for title in titles
        if (header := find_header(list(islice(_rows(sheets[title]), ROWS_SEARCHED)), wanted))
    }
    if not headers:
        raise InvalidRequest(f"There is no header in {listed(titles)}: the sheet is empty.")
    fitting = [title for title, each in headers.items() if not wanted or each.fit[0] == len(wanted)]
    if len(fitting) > 1:
        raise InvalidRequest(
            f"The table could be on any of the sheets {listed(fitting)}. Choose one with --sheet."
        )
    return max(headers.items(), key=lambda item: item[1].fit)


def _rows(sheet: Any) -> Iterator[Row]:
    with _damage_refused():
        sheet.reset_dimensions()  # some programs record too small a size, which would lose rows
        for position, values in enumerate(sheet.iter_rows(values_only=True), start=1):
            yield position, list(map(_cell, values))


def _data_rows(sheet: Any, header: Header, columns: dict[str, int]) -> Iterator[Row]:
    headings = [header.names[index] for index in columns.values()]
    last_row: Row = (0, [])
    for position, cells in islice(_rows(sheet), header.position, None):
        kept = [cells[index] if index < len(cells) else None for index in columns.values()]
        if kept == headings:
            raise InvalidRequest(f"Row {position} repeats the header. Remove it.")
        if not is_blank(cells):
            last_row = position, cells
            yield position, kept
    refuse_totals("row", last_row)


def _cell(value: object) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):  # a spreadsheet holds every number as a float
        whole = abs(value) < EXACT_IN_SPREADSHEETS and value == int(value)
        return Number(int(value) if whole else float(value))
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    return None if value is None else str(value)
