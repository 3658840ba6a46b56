"""`accountant dataset`."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName, Reason, TableName, one_of
from accountant_server.cli.output import budget_bar, say
from accountant_server.cli.query import bounds
from accountant_server.errors import InvalidRequest
from accountant_server.example import EXAMPLE
from accountant_server.pages.wording import counted, one_line, privacy_amounts

if TYPE_CHECKING:
    from privacy_accountant import Column, Dataset, LoadReport, Table

app = typer.Typer(help="Create, load and inspect datasets.", no_args_is_help=True)

_MOST_VALUES_LISTED = 12


def _file_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Where the file is ambiguous")


DataFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet, JSON Lines, xlsx or gzip.")
]
Delimiter = Annotated[str, _file_option("The character between fields.")]
DecimalMark = Annotated[Literal[".", ","] | None, _file_option("The decimal mark.")]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, _file_option("The order in dates.")]
Encoding = Annotated[str, _file_option("Such as cp1251.")]
Sheet = Annotated[str, _file_option("The worksheet of an xlsx file.")]


@app.command()
@with_connection_options
def create(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Names a dataset with no tables.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="The dataset file, in TOML.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="The budget's ε.")] = None,
    delta: Annotated[float | None, typer.Option(help="The budget's δ.")] = None,
    rho: Annotated[float | None, typer.Option(help="In place of ε, under zcdp.")] = None,
    policy: Annotated[str | None, typer.Option(help="gdp (the default), zcdp or basic.")] = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Create a dataset, from a dataset file or as a bare budget.

    A bare budget has no tables and protects each row. It serves releases and charges.

    Examples:
      accountant dataset create --file hie.toml
      accountant dataset create clicks --epsilon 1 --delta 1e-6
    """
    settings = {"epsilon": epsilon, "delta": delta, "rho": rho, "policy": policy}
    budget = {key: value for key, value in settings.items() if value is not None}
    if file is not None and name is None and not budget:
        definition = _read_definition(file)
    elif file is None and name is not None and delta is not None:
        one_of(epsilon=epsilon, rho=rho)
        definition = _toml({"name": name, "unit": "row"}) + "[budget]\n" + _toml(budget)
    else:
        raise typer.BadParameter(
            "Give --file alone, or a name with --epsilon and --delta (0 under --policy basic)."
        )
    with connect() as client:
        _print_dataset(client.create_dataset(definition, reason=reason), as_json, "Created")


@app.command()
@with_connection_options
def load(
    dataset: DatasetName,
    file: DataFile,
    table: TableName = "",
    append: Annotated[bool, typer.Option("--append", help="Keep the table's rows.")] = False,
    through: Annotated[
        str | None, typer.Option(metavar="DATE", help="The data is now complete up to this date.")
    ] = None,
    delimiter: Delimiter = "",
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    encoding: Encoding = "",
    sheet: Sheet = "",
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Import a file into a table, all or nothing.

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
            through=through,
            progress=progress,
            reason=reason,
            **_file_options(delimiter, decimal, date_order, encoding, sheet),
        )
    if as_json:
        output.print_json(report)
    else:
        _print_load_report(report)


@app.command()
@with_connection_options
def draft(
    file: DataFile,
    delimiter: Delimiter = "",
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    encoding: Encoding = "",
    sheet: Sheet = "",
    as_json: AsJson = False,
) -> None:
    """Print a dataset file to edit, from a data file. Needs no server.

    It has names and types, and takes no bound or key from the data.

    Example:
      accountant dataset draft visits.csv > hie.toml
    """
    from accountant_server import ingest

    if not file.is_file():
        raise InvalidRequest(f"Cannot read {file}: it is not a file.")
    options = ingest.FileOptions(**_file_options(delimiter, decimal, date_order, encoding, sheet))
    definition = ingest.draft(file, options)
    if as_json:
        output.print_json({"definition": definition})
    else:
        say(definition.rstrip("\n"))


@app.command()
def example(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to put them.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Copy the RAND health data and its dataset file into a folder. Needs no server.

    Example:
      accountant dataset example
    """
    files = [folder / name for name in ("hie.toml", "visits.csv", "CREDIT.md")]
    for file in files:
        if file.exists() or file.is_symlink():
            raise InvalidRequest(f"{file} exists, so nothing was written. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(EXAMPLE / file.name, file)
    if as_json:
        output.print_json({"files": list(map(str, files))})
    else:
        say(f"Wrote {files[0]}, {files[1]} and {files[2]}.")


@app.command("list")
@with_connection_options
def list_(as_json: AsJson = False) -> None:
    """List the datasets that you may use.

    Example:
      accountant dataset list
    """
    with connect() as client:
        datasets = client.datasets()
    if as_json:
        output.print_json(datasets)
    elif not datasets:
        say("There are no datasets that you may use. See `accountant dataset create --help`.")
    else:
        output.print_table(
            ["dataset", "unit", "policy", "budget", "left"],
            [
                (
                    dataset.name,
                    dataset.unit_description,
                    dataset.policy,
                    privacy_amounts(dataset.epsilon, dataset.delta),
                    "archived" if dataset.archived else budget_bar(dataset.fraction_remaining, 10),
                )
                for dataset in datasets
            ],
        )


@app.command()
@with_connection_options
def show(dataset: DatasetName, as_json: AsJson = False) -> None:
    """Show a dataset's tables, columns and bounds.

    Example:
      accountant dataset show hie
    """
    with connect() as client:
        _print_dataset(client.describe(dataset), as_json)


@app.command()
@with_connection_options
def update(
    file: Annotated[Path, typer.Option(help="The whole dataset file, as it should be.")],
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Replace a dataset's schema. What was spent stays spent.

    Example:
      accountant dataset update --file hie.toml --reason "Wider bounds on age"
    """
    definition = _read_definition(file)
    with connect() as client:
        _print_dataset(client.update_dataset(definition, reason=reason), as_json, "Updated")


@app.command()
@with_connection_options
def archive(dataset: DatasetName, reason: Reason = "", as_json: AsJson = False) -> None:
    """Stop all requests on a dataset, and keep its ledger.

    Example:
      accountant dataset archive hie --reason "The study has ended"
    """
    with connect() as client:
        client.archive_dataset(dataset, reason=reason)
    if as_json:
        output.print_json({"dataset": dataset, "archived": True})
    else:
        say(f'Archived "{dataset}". Created again, it comes back with all that it has spent.')


app.command()(bounds)


def _toml(settings: dict[str, Any]) -> str:
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}\n"
        for key, value in settings.items()
    )


def _read_definition(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest(f"{file} is not a dataset file: it is not UTF-8 text.") from None


def _file_options(
    delimiter: str, decimal: str | None, date_order: str | None, encoding: str, sheet: str
) -> dict[str, Any]:
    return {
        "delimiter": delimiter.replace(r"\t", "\t"),
        "decimal": decimal or "",
        "date_order": date_order or "",
        "encoding": encoding,
        "sheet": sheet,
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


def _print_load_report(report: "LoadReport") -> None:
    say(
        f'Loaded {counted(report.rows_loaded, "row")} into "{one_line(report.table)}", '
        f"which now has {report.rows_in_table:,}."
    )
    findings = [
        ("no unit key", "", report.rows_without_unit, "dropped"),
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


def _print_dataset(dataset: "Dataset", as_json: bool, heading: str = "Dataset") -> None:
    if as_json:
        output.print_json(dataset)
        return
    facts: dict[str, object] = {
        heading: dataset.name + (" (archived)" if dataset.archived else ""),
        "About": dataset.description,
        "Budget": f"{privacy_amounts(dataset.epsilon, dataset.delta)} ({dataset.policy} policy)",
        "Protects": f"each {dataset.unit_description}",
        "Left": budget_bar(dataset.fraction_remaining, 30),
        "Cells by": ", ".join(dataset.partition_by),
        "Loaded through": dataset.loaded_through,
    }
    output.print_facts((name, value) for name, value in facts.items() if value)
    for table in dataset.tables:
        say(f"\nTable {one_line(table.name)} ({_describe_table(table)})", "bold")
        output.print_table(
            ["column", "type", "declared"],
            [(column.name, column.type, _describe_column(column)) for column in table.columns],
        )


def _describe_table(table: "Table") -> str:
    notes = ["live" if table.live else "loaded" if table.loaded else "nothing loaded yet"]
    if table.public:
        notes.append("public")
    if table.max_rows_per_unit:
        notes.append(f"at most {counted(table.max_rows_per_unit, 'row')} a unit")
    return "; ".join(notes)


def _describe_column(column: "Column") -> str:
    notes = []
    if column.values:
        more = len(column.values) - _MOST_VALUES_LISTED
        listed = ", ".join(map(one_line, column.values[:_MOST_VALUES_LISTED]))
        notes.append(f"{listed} and {more:,} more" if more > 0 else listed)
    elif column.min is not None:
        notes.append(f"{column.min} to {column.max}")
    if column.period:
        notes.append(f"by {column.period}")
    if column.required:
        notes.append("required")
    return "; ".join(notes)
