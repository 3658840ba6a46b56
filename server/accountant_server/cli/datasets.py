"""`accountant dataset`."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tomli_w
import typer

from accountant_server.cli import loading, output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName, Reason, one_of
from accountant_server.cli.output import budget_bar, say
from accountant_server.cli.query import bounds
from accountant_server.errors import InvalidRequest
from accountant_server.example import EXAMPLE
from accountant_server.pages.wording import counted, one_line, privacy_amounts

if TYPE_CHECKING:
    from privacy_accountant import Column, Dataset, Table

app = typer.Typer(help="Create, load and inspect datasets.", no_args_is_help=True)

_MOST_VALUES_LISTED = 12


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
        definition = tomli_w.dumps({"name": name, "unit": "row", "budget": budget})
    else:
        raise typer.BadParameter(
            "Give --file alone, or a name with --epsilon and --delta (0 under --policy basic)."
        )
    with connect() as client:
        _print_dataset(client.create_dataset(definition, reason=reason), as_json, "Created")


for command in (loading.load, loading.outcome, loading.erase, loading.draft):
    app.command()(command)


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
                    _state(dataset) or budget_bar(dataset.fraction_remaining, 10),
                )
                for dataset in datasets
            ],
        )
        for problem in filter(None, (dataset.problem for dataset in datasets)):
            say(problem, stderr=True)


@app.command()
@with_connection_options
def show(
    dataset: DatasetName,
    toml: Annotated[bool, typer.Option("--toml", help="As the file that `update` takes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's tables, columns and bounds.

    Examples:
      accountant dataset show hie
      accountant dataset show hie --toml > hie.toml
    """
    with connect() as client:
        if not toml:
            _print_dataset(client.describe(dataset), as_json)
        elif as_json:
            output.print_json({"definition": client.definition(dataset)})
        else:
            typer.echo(client.definition(dataset).encode(), nl=False)  # UTF-8 in any locale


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


def _state(dataset: "Dataset") -> str:
    return "unavailable" if dataset.problem else "archived" if dataset.archived else ""


def _read_definition(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest(f"{file} is not a dataset file: it is not UTF-8 text.") from None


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
