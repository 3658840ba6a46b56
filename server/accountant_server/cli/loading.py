"""The `accountant dataset` commands that take files of rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName, Reason, TableName
from accountant_server.cli.output import say
from accountant_server.errors import InvalidRequest
from accountant_server.pages.wording import counted, one_line

if TYPE_CHECKING:
    from privacy_accountant import LoadReport

_FORMATS = "CSV, JSON, Parquet, Excel, Stata, SPSS or SAS; compressed, or a folder of parts."
_AMBIGUOUS, _EARLIER, _PERIODS = "Where the file is ambiguous", "Earlier rows", "Periods"


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=metavar)


Delimiter = Annotated[str, _option(_AMBIGUOUS, "The character between fields.")]
DecimalMark = Annotated[Literal[".", ","] | None, _option(_AMBIGUOUS, "The decimal mark.")]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None, _option(_AMBIGUOUS, "The order in dates.")
]
Encoding = Annotated[str, _option(_AMBIGUOUS, "Such as cp1251.")]
Sheet = Annotated[str, _option(_AMBIGUOUS, "The worksheet of an Excel file.")]
NoHeader = Annotated[bool, _option(_AMBIGUOUS, "The declared columns, in order.", "--no-header")]
NoQuoting = Annotated[bool, _option(_AMBIGUOUS, 'A " is an ordinary character.', "--no-quoting")]


@with_connection_options
def load(
    dataset: DatasetName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help=_FORMATS)],
    table: TableName = "",
    append: Annotated[bool, _option(_EARLIER, "Keep them.", "--append")] = False,
    upsert: Annotated[
        bool, _option(_EARLIER, "Replace those of the units in the file.", "--upsert")
    ] = False,
    replace: Annotated[bool, _option(_EARLIER, "Discard them.", "--replace")] = False,
    again: Annotated[
        bool, _option(_EARLIER, "Append rows that were loaded before.", "--again")
    ] = False,
    level: Annotated[
        bool,
        _option(_EARLIER, "Let units change cell. Charges cells up to the fullest.", "--level"),
    ] = False,
    through: Annotated[
        str | None, _option(_PERIODS, "The data is now complete up to this date.", metavar="DATE")
    ] = None,
    restate: Annotated[
        bool, _option(_PERIODS, "Append to periods that were complete.", "--restate")
    ] = False,
    since: Annotated[
        str | None, _option(_PERIODS, "Change no period before this date's.", metavar="DATE")
    ] = None,
    until: Annotated[
        str | None, _option(_PERIODS, "Change no period after this date's.", metavar="DATE")
    ] = None,
    load_id: Annotated[
        str, typer.Option("--id", help="Sent again under the same id, a load takes effect once.")
    ] = "",
    delimiter: Delimiter = "",
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    encoding: Encoding = "",
    sheet: Sheet = "",
    no_header: NoHeader = False,
    no_quoting: NoQuoting = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Import a file into a table, all or nothing.

    A table that has rows needs --append, --upsert or --replace.

    Examples:
      accountant dataset load hie visits.csv
      accountant dataset load hie march.xlsx --append --date-order dmy
    """
    with connect() as client, _progress_bar() as progress:
        report = client.load(
            dataset,
            file,
            table=table,
            append=append,
            replace=replace,
            upsert=upsert,
            again=again,
            level=level,
            through=through,
            restate=restate,
            since=since,
            until=until,
            load_id=load_id,
            progress=progress,
            reason=reason,
            **_file_options(delimiter, decimal, date_order, encoding, sheet, no_header, no_quoting),
        )
    _print_load_report(report, as_json)


@with_connection_options
def outcome(
    dataset: DatasetName,
    load_id: Annotated[str, typer.Argument(metavar="ID", help="The load's id.")],
    as_json: AsJson = False,
) -> None:
    """Show whether a load took effect, and its report.

    Example:
      accountant dataset outcome hie 2027-03
    """
    with connect() as client:
        _print_load_report(client.load_outcome(dataset, load_id), as_json)


@with_connection_options
def erase(
    dataset: DatasetName,
    reason: Annotated[str, typer.Option(help="For the journal. Leave the unit's key out of it.")],
    unit: Annotated[
        list[str] | None, typer.Option(help="A unit's key. Repeat it for a key of several parts.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A file with the key's columns.")] = None,
    all_rows: Annotated[bool, typer.Option("--all", help="Erase every row.")] = False,
    table: Annotated[str, typer.Option(help="With --all: only this table.")] = "",
    as_json: AsJson = False,
) -> None:
    """Erase units from every table, or all rows. What was spent stays spent.

    Examples:
      accountant dataset erase hie --unit 125024 --reason "Consent withdrawn"
      accountant dataset erase hie --all --reason "The study has ended"
    """
    with connect() as client:
        report = client.erase(
            dataset, unit=unit or None, file=file, all_rows=all_rows, table=table, reason=reason
        )
    if as_json:
        output.print_json(report)
        return
    if all_rows:
        say(f"Erased all rows of {one_line(', '.join(report.tables_emptied)) or 'no table'}.")
    else:
        rows = counted(sum(report.rows_erased.values()), "row")
        say(f"Erased {rows} of {counted(report.units_found, 'unit')}.")
        if absent := report.units_named - report.units_found:
            say(f"{counted(absent, 'key')} matched no row. Check the spelling.", "yellow")
    _print_notes(report.notes)


@with_connection_options
def draft(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FORMATS)],
    delimiter: Delimiter = "",
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    encoding: Encoding = "",
    sheet: Sheet = "",
    no_header: NoHeader = False,
    no_quoting: NoQuoting = False,
    as_json: AsJson = False,
) -> None:
    """Print a dataset file to edit, with a table for each data file. Needs no server.

    It has names and types, and takes no bound or key from the data.

    Example:
      accountant dataset draft visits.csv > hie.toml
    """
    from accountant_server import ingest

    for file in files:
        if not (file.is_file() or file.is_dir()):
            raise InvalidRequest(f"Cannot read {file}: it is not a file or a folder.")
    options = _file_options(delimiter, decimal, date_order, encoding, sheet, no_header, no_quoting)
    definition = ingest.draft(files, ingest.FileOptions(**options))
    if as_json:
        output.print_json({"definition": definition})
    else:
        say(definition.rstrip("\n"))


def _file_options(
    delimiter: str,
    decimal: str | None,
    date_order: str | None,
    encoding: str,
    sheet: str,
    no_header: bool,
    no_quoting: bool,
) -> dict[str, Any]:
    return {
        "delimiter": delimiter.replace(r"\t", "\t"),
        "decimal": decimal or "",
        "date_order": date_order or "",
        "encoding": encoding,
        "sheet": sheet,
        "no_header": no_header,
        "no_quoting": no_quoting,
    }


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    from rich.progress import DownloadColumn, Progress, SpinnerColumn

    screen = output.console(stderr=True)
    columns = SpinnerColumn(), *Progress.get_default_columns()[:2], DownloadColumn()
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task("Sending", total=None)

        def advance(sent: int, size: int) -> None:
            # One byte short, so that the spinner turns until the server has finished.
            stage = "Sending" if sent < size else "Importing"
            bar.update(task, description=stage, completed=min(sent, size - 1), total=size)

        yield advance


def _print_load_report(report: "LoadReport", as_json: bool) -> None:
    if as_json:
        output.print_json(report)
        return
    rows_loaded, table = counted(report.rows_loaded, "row"), one_line(report.table)
    if report.replayed:
        say(f'This load took effect earlier. It put {rows_loaded} into "{table}".')
    else:
        say(f'Loaded {rows_loaded} into "{table}", which now has {report.rows_in_table:,}.')
    if report.rows_replaced:
        say(f"It replaced {counted(report.rows_replaced, 'earlier row')}.")
    if report.share_levelled:
        say(f"Levelling charged cells up to {report.share_levelled:.1%} of the budget.")
    findings = [
        ("no unit key", "", report.rows_without_unit, "dropped"),
        *(("no parent", *item, "dropped") for item in sorted(report.orphans.items())),
        *(
            ("outside the bounds", *item, "clamped")
            for item in sorted(report.outside_bounds.items())
        ),
        *(
            ("undeclared value", *item, "read as NULL")
            for item in sorted(report.undeclared_values.items())
        ),
        (
            "over max_rows_per_unit",
            "",
            report.rows_over_limit,
            f"{counted(report.units_over_limit, 'unit')} scaled down",
        ),
    ]
    rows = [(what, name, f"{count:,}", effect) for what, name, count, effect in findings if count]
    if rows:
        output.print_table(["found", "column", "rows", "effect"], rows, right={2})
        say("These are true counts, with no noise. Keep them from analysts.", "dim")
    if report.outside_bounds:
        say("If some values out of bounds stand for no answer, as 999 may, name them in `missing`.")
    _print_notes(report.notes)


def _print_notes(notes: list[str]) -> None:
    for note in notes:
        say(f"Note: {one_line(note)}")
