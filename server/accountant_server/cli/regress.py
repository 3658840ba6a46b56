"""`accountant regress`."""

from functools import partial
from typing import Annotated

import typer

from accountant_server.cli import query
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName, Reason, one_of


@with_connection_options
def regress(
    dataset: DatasetName,
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="Selects the outcome, then each predictor.")
    ],
    epsilon: query.Epsilon = None,
    share: query.Share = None,
    delta: query.Delta = None,
    mechanism: query.Mechanism = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A value for :NAME.")
    ] = None,
    dialect: Annotated[str, typer.Option(help="As for `accountant query`.")] = "",
    dry_run: query.DryRun = False,
    fresh: query.Fresh = False,
    sandbox: query.Sandbox = False,
    request_id: query.RequestId = None,
    reason: Reason = "",
    yes: query.Yes = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with intervals.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fit a linear regression, or a logistic one if the outcome is a condition.

    Give --share or --epsilon. The intervals allow for sampling error and noise.

    Examples:
      accountant regress hie \\
          "SELECT doctor_visits, coinsurance, age FROM visits" --share 0.25
      accountant regress hie \\
          "SELECT admissions > 0, age, female FROM visits" --share 0.25 --csv
    """
    one_of(epsilon=epsilon, share=share)
    one_of(csv=as_csv, json=as_json, required=False)
    parameters = query.parameters_of(param or [])
    with connect() as client:
        ask = partial(
            client.regress,
            dataset,
            sql,
            epsilon=epsilon,
            delta=delta,
            share=share,
            mechanism=mechanism,
            parameters=parameters,
            dialect=dialect,
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
            reason=reason,
        )
        answer = query.spend(ask, request_id, confirm=not (yes or dry_run or sandbox))
    query.print_answers(answer, as_json=as_json, as_csv=as_csv)
