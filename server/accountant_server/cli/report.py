"""`accountant report`."""

from pathlib import Path
from typing import Annotated

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName
from accountant_server.pages.wording import counted, one_line
from accountant_server.percentages import percent_left


@with_connection_options
def report(
    dataset: DatasetName,
    page: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The HTML file to write.")
    ],
    as_json: AsJson = False,
) -> None:
    """Write a report on a budget, as one HTML file that works offline.

    It is free, and needs an auditor's or an administrator's token.
    If the audit check fails, the report says so and the exit status is 1.

    Example:
      accountant report hie --output hie.html
    """
    from accountant_server.pages.report import read_facts, report_page

    with connect() as client:
        facts = read_facts(client, dataset)
    page.write_text(report_page(facts), encoding="utf-8")
    audit, total, left = facts.audit, facts.total, facts.budget.fraction_remaining
    if as_json:
        output.print_json(
            {
                "output": str(page),
                "fraction_remaining": left,
                "approved": total.approved,
                "refused": total.refused,
                "audit_ok": audit.ok,
                "problems": audit.problems,
            }
        )
    elif audit.ok:
        output.say(
            f"Wrote {one_line(page)}: {percent_left(left)} of the budget is left, after "
            f"{counted(total.approved, 'approved request')}. The audit check passed."
        )
    else:
        output.say(f"Wrote {one_line(page)}.")
        output.say(f"The audit check failed. {audit.problems[0]}", "red", stderr=True)
    if not audit.ok:
        raise typer.Exit(1)
