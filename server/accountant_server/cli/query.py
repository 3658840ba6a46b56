"""The commands that spend: `query` and `dataset bounds`."""

import sys
import tomllib
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from accountant_server.cli import answers, output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName, Reason, TableName, one_of

if TYPE_CHECKING:
    from privacy_accountant import Answer

_ASK_ABOVE_SHARE = 0.25

Answered = TypeVar("Answered", bound="Answer | list[Answer]")


def _amount(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Noise")


Epsilon = Annotated[float | None, _amount("The most ε that this request may use.")]
Delta = Annotated[float | None, _amount("The most δ that it may use.")]
Share = Annotated[float | None, _amount("The fraction of the whole budget to spend.")]
Mechanism = Annotated[
    Literal["gaussian", "laplace"] | None, _amount("By default Gaussian, or Laplace where δ = 0.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show cost and noise; spend nothing.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Use no stored measurement.")]
Sandbox = Annotated[bool, typer.Option("--sandbox", help="Answer for free, from made-up rows.")]
RequestId = Annotated[
    str | None, typer.Option(help="The same id gets the same answer, and one charge.")
]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Spend over a quarter of the budget without asking.")
]


@with_connection_options
def query(
    dataset: DatasetName,
    sql: Annotated[str | None, typer.Argument(metavar="SQL", help="An aggregate query.")] = None,
    file: Annotated[
        typer.FileText | None,
        typer.Option(encoding="utf-8", help="In place of SQL: statements to answer as one batch."),
    ] = None,
    epsilon: Epsilon = None,
    share: Share = None,
    max_error: Annotated[float | None, _amount("The 95% half-width of counts and sums.")] = None,
    delta: Delta = None,
    mechanism: Mechanism = None,
    max_groups: Annotated[int | None, _amount("The most groups that a unit counts in.")] = None,
    max_rows_per_group: Annotated[int | None, _amount("A unit's most rows in a group.")] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A value for :NAME; 1=VALUE for the first ?."),
    ] = None,
    whole_counts: Annotated[
        bool, typer.Option("--whole-counts", help="Whole, non-negative counts that add up.")
    ] = False,
    clip: Annotated[bool, typer.Option("--clip", help="Find each unit's clip privately.")] = False,
    population: Annotated[
        bool, typer.Option("--population", help="Intervals allow for sampling error too.")
    ] = False,
    dialect: Annotated[
        str, typer.Option(help="postgres, tsql, bigquery, snowflake or spark.")
    ] = "",
    group_size: Annotated[
        float | None, typer.Option(help="With --dry-run: a mean's error in a group of this size.")
    ] = None,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    sandbox: Sandbox = False,
    request_id: RequestId = None,
    reason: Reason = "",
    yes: Yes = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with intervals.")] = False,
    as_json: AsJson = False,
) -> None:
    """Answer an aggregate SQL query with noise.

    Give one of --epsilon, --share and --max-error. The statements of a --file
    are charged once, and their tables agree with each other.

    Examples:
      accountant query hie "SELECT AVG(age) FROM visits" --epsilon 0.1
      accountant query hie "SELECT site, COUNT(*) FROM visits GROUP BY site" \\
          --max-error 200 --dry-run
      accountant query hie "SELECT COUNT(*) FROM visits WHERE age > :age" \\
          --param age=40 --share 0.05 --csv
      accountant query hie --file tables.sql --share 0.5
    """
    if (sql is None) == (file is None):
        raise typer.BadParameter("Give either SQL or --file.")
    one_of(epsilon=epsilon, share=share, max_error=max_error)
    one_of(csv=as_csv, json=as_json, required=False)
    parameters = parameters_of(param or [])
    question = _statements(file, dialect) if file else sql
    with connect() as client:
        method: Callable[..., Any] = client.query_batch if file else client.query
        ask = partial(
            method,
            dataset,
            question,
            epsilon=epsilon,
            delta=delta,
            share=share,
            max_error=max_error,
            mechanism=mechanism,
            parameters=parameters,
            max_groups=max_groups,
            max_rows_per_group=max_rows_per_group,
            whole_counts=whole_counts,
            clip=clip,
            population=population,
            dialect=dialect,
            group_size=group_size,
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
            reason=reason,
        )
        answer = spend(ask, request_id, confirm=not (yes or dry_run or sandbox))
    print_answers(answer, as_json=as_json, as_csv=as_csv)


def _statements(file: typer.FileText, dialect: str) -> list[str]:
    from accountant_server.sql.parsing import split_statements

    try:
        text = file.read()
    except UnicodeDecodeError:
        raise typer.BadParameter("It is not text in UTF-8.", param_hint="--file") from None
    return split_statements(text, dialect or "duckdb")


@with_connection_options
def bounds(
    dataset: DatasetName,
    column: Annotated[
        str | None, typer.Argument(metavar="COLUMN", help="Left out: suggest max_rows_per_unit.")
    ] = None,
    table: TableName = "",
    share: Share = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    mechanism: Mechanism = None,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    sandbox: Sandbox = False,
    request_id: RequestId = None,
    reason: Reason = "",
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Privately suggest a column's bounds, or a unit's row limit.

    This is charged like a query. Give --share or --epsilon.

    Examples:
      accountant dataset bounds hie spending --share 0.02
      accountant dataset bounds hie --share 0.02
    """
    one_of(share=share, epsilon=epsilon)
    with connect() as client:
        ask = partial(
            client.suggest_bounds,
            dataset,
            column,
            table=table,
            share=share,
            epsilon=epsilon,
            delta=delta,
            mechanism=mechanism,
            reason=reason,
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
        )
        answer = spend(ask, request_id, confirm=not (yes or dry_run or sandbox))
    print_answers(answer, as_json=as_json)
    if answer.rows and None in answer.rows[0]:
        advice = "No range stands out from the noise. Ask again with a larger share."
        output.say(advice, "yellow", stderr=True)


def _each(answered: "Answer | list[Answer]") -> "list[Answer]":
    return answered if isinstance(answered, list) else [answered]


def spend(ask: "partial[Answered]", request_id: str | None, *, confirm: bool) -> Answered:
    from privacy_accountant import BudgetExhausted

    if confirm and sys.stdin.isatty() and sys.stderr.isatty():
        # The refusal is left to the real request, which is journalled and may be a free retry.
        with suppress(BudgetExhausted):
            receipt = _each(ask(dry_run=True))[0].receipt
            if receipt.share > _ASK_ABOVE_SHARE:
                output.say(answers.describe_cost(receipt), "yellow", stderr=True)
                typer.confirm("Spend it? This cannot be undone", abort=True, err=True)
    if request_id is None:
        request_id = uuid.uuid4().hex
    try:
        return ask(request_id=request_id)
    except KeyboardInterrupt:
        output.say(f"Stopped, perhaps after the charge. {retry_advice(request_id)}", stderr=True)
        raise


def retry_advice(request_id: str) -> str:
    return f"To pay at most once, repeat the command with --request-id {request_id}"


def print_answers(
    answered: "Answer | list[Answer]", *, as_json: bool, as_csv: bool = False
) -> None:
    """A batch's tables have a blank line between them, and its one cost after the last."""
    if as_json:
        tables = list(map(answers.answer_as_json, _each(answered)))
        output.print_json(tables if isinstance(answered, list) else tables[0])
        return
    for number, answer in enumerate(_each(answered)):
        if number:
            typer.echo()
        if as_csv:
            output.print_csv(*answer.flattened(intervals=True))
        else:
            answers.print_answer(answer)
    answers.print_cost(answer, stderr=as_csv)
    if answer.receipt.sequence:
        receipt = answer.receipt
        output.say(f"Receipt {receipt.sequence}:{receipt.entry_hash}", "dim", stderr=as_csv)


def parameters_of(pairs: list[str]) -> dict[str, Any]:
    parameters = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals) or name in parameters:
            raise typer.BadParameter("Write NAME=VALUE, once for each name.", param_hint="--param")
        parameters[name] = _literal(text)
    return parameters


def _literal(text: str) -> Any:
    """A number, bool, date, time stamp or quoted string as in a dataset file; or plain text."""
    if text.lower() == "null":
        return None
    with suppress(ValueError, RecursionError):
        # The brackets make a "#" in the text an error, where it would have begun a comment.
        [[value]] = tomllib.loads(f"value = [{text}]").values()
        if isinstance(value, (int, float, str, date)) and not text.rstrip().endswith(","):
            return value
    return text
