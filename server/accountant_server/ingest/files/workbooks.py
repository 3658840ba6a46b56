"""Excel workbooks: xlsx, which is streamed row by row, and the older xls."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from functools import cache, partial
from itertools import islice
from typing import IO, Any

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import (
    CUT_SHORT,
    Batch,
    Number,
    Row,
    in_batches,
    is_blank,
    listed,
    quoted,
)
from accountant_server.ingest.files.headers import (
    ROWS_SEARCHED,
    Header,
    Wanted,
    find_header,
    folded,
    supply_header,
)
from accountant_server.ingest.files.margins import Footer, data_start
from accountant_server.ingest.files.numbers import EXACT_IN_SPREADSHEETS
from accountant_server.ingest.files.options import FileOptions

# By title, what starts a pass over the sheet's rows.
_Sheets = Mapping[str, Callable[[], Iterator[Row]]]

_UNSAVED = "=\0"  # stands for a formula with no result; XML cannot hold this text


def read_xlsx(
    stream: IO[bytes], options: FileOptions, wanted: Wanted, notes: list[str]
) -> Iterator[Batch]:
    import openpyxl  # slow to import, and needed for this format alone

    load = partial(openpyxl.load_workbook, stream, read_only=True, keep_links=False)
    with _damage_refused("xlsx"):
        book = load(data_only=True)
    with_formulas = cache(load)
    sheets = {each.title: partial(_xlsx_rows, each, with_formulas) for each in book.worksheets}
    return _read_sheets(sheets, options, wanted, notes)


def read_xls(
    stream: IO[bytes], options: FileOptions, wanted: Wanted, notes: list[str]
) -> Iterator[Batch]:
    import xlrd

    with _damage_refused("xls"):
        book = xlrd.open_workbook(
            file_contents=stream.read(),
            logfile=(log := io.StringIO()),
            ragged_rows=True,
            encoding_override=options.encoding or None,
        )
    if "truncated" in log.getvalue().lower():
        raise InvalidRequest(f"The file is not a whole xls workbook. {CUT_SHORT}")
    sheets = {each.name: partial(_xls_rows, each, book.datemode) for each in book.sheets()}
    return _read_sheets(sheets, options, wanted, notes)


@contextmanager
def _damage_refused(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # both libraries let through whatever their parsers raise
        raise InvalidRequest(
            f"The file is not a readable {kind} workbook ({quoted(str(error))}). It may be"
            " truncated, or another format under this name. Save it as xlsx, with no password."
        ) from None


def _xlsx_rows(sheet: Any, with_formulas: Callable[[], Any]) -> Iterator[Row]:
    """Only the workbook's formulas tell an empty cell from one that was never calculated."""
    from openpyxl.cell.read_only import EMPTY_CELL

    def formula_rows() -> Iterator[tuple[int, Any]]:
        twin = with_formulas()[sheet.title]
        twin.reset_dimensions()
        yield from enumerate(twin.iter_rows(), start=1)

    twins = formula_rows()
    with _damage_refused("xlsx"):
        sheet.reset_dimensions()  # some programs record too small a size, which would lose rows
        for position, row in enumerate(sheet.iter_rows(), start=1):
            cells = [_cell(each.value) for each in row]
            empty = [
                index
                for index, each in enumerate(row)
                if each.value is None and each is not EMPTY_CELL and each.data_type != "str"
            ]
            if empty:
                twin = next(twin for at, twin in twins if at == position)
                for index in empty:
                    cells[index] = _UNSAVED if twin[index].data_type == "f" else None
            yield position, cells


def _xls_rows(sheet: Any, date_mode: int) -> Iterator[Row]:
    import xlrd

    def value_of(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, date_mode)
            return moment.time() if 0 <= cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    with _damage_refused("xls"):
        for position, row in enumerate(sheet.get_rows(), start=1):
            yield position, [_cell(value_of(cell)) for cell in row]


def _read_sheets(
    sheets: _Sheets, options: FileOptions, wanted: Wanted, notes: list[str]
) -> Iterator[Batch]:
    title, header = _choose_sheet(sheets, options, wanted)
    columns = header.columns(wanted, f"Row {header.position} of sheet {quoted(title)}")
    start = data_start(header, list(islice(sheets[title](), ROWS_SEARCHED)), "row", notes)
    footer = Footer(header, "row", notes)
    rows = (
        _declared_cells(data_row, header, columns)
        for at, cells in islice(sheets[title](), start, None)
        for data_row in footer.data_rows((at, [*cells, *[None] * (len(header.names) - len(cells))]))
    )
    yield from in_batches(rows, list(columns), "row")
    footer.finish()


def _choose_sheet(sheets: _Sheets, options: FileOptions, wanted: Wanted) -> tuple[str, Header]:
    asked, find = options.sheet, supply_header if options.no_header else find_header
    titles = [title for title in sheets if not asked or folded(title) == folded(asked)]
    if not titles:
        raise InvalidRequest(f"There is no sheet {quoted(asked)}. --sheet takes {listed(sheets)}.")
    headers = {
        title: header
        for title in titles
        if (header := find(list(islice(sheets[title](), ROWS_SEARCHED)), wanted))
    }
    if not headers:
        raise InvalidRequest(f"There is no header in {listed(titles)}: the sheet is empty.")
    fitting = [title for title, each in headers.items() if not wanted or each.fit[0] == len(wanted)]
    if len(fitting) > 1:
        raise InvalidRequest(
            f"The table could be on any of the sheets {listed(fitting)}. Choose one with --sheet."
        )
    return max(headers.items(), key=lambda item: item[1].fit)


def _declared_cells(row: Row, header: Header, columns: dict[str, int]) -> Row:
    position, cells = row
    kept = [cells[index] for index in columns.values()]
    if kept == [header.names[index] for index in columns.values()]:
        raise InvalidRequest(f"Row {position} repeats the header. Remove it.")
    if not header.position and not is_blank(cells[len(header.names) :]):
        raise InvalidRequest(
            f"Row {position} goes on after column {quoted(header.names[-1])}. With --no-header,"
            " declare every column of the sheet, in order."
        )
    if _UNSAVED in kept:
        raise InvalidRequest(
            f"Row {position}, column {quoted(list(columns)[kept.index(_UNSAVED)])}: the formula"
            " has no saved result. Open the workbook in a spreadsheet program, and save it."
        )
    return position, kept


def _cell(value: object) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):  # a spreadsheet holds every number as a float
        whole = abs(value) < EXACT_IN_SPREADSHEETS and value == int(value)
        return Number(int(value) if whole else float(value))
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    return None if value is None else str(value)
