"""`accountant demo`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from accountant_server.cli import answers, output
from accountant_server.cli.connection import environment
from accountant_server.cli.options import AsJson
from accountant_server.cli.output import say
from accountant_server.example import EXAMPLE
from accountant_server.pages.wording import privacy_amounts

if TYPE_CHECKING:
    from privacy_accountant import Answer, Client


class _Step(NamedTuple):
    heading: str
    queries: list[str]
    share: float  # offered for each query
    shows_rows: bool = True


_BY_SITE = "SELECT site, AVG(admissions > 0) AS admitted FROM visits GROUP BY site"
_DASHBOARD = [
    "SELECT CASE WHEN coinsurance = 0 THEN 'free' ELSE 'paid' END AS care,\n"
    "       AVG(doctor_visits > 0) AS saw_a_doctor FROM visits GROUP BY care",
    _BY_SITE,
]
_STEPS = [
    _Step(
        "A private answer. Noise hides each person, and the interval allows for it.",
        ["SELECT AVG(age) AS mean_age FROM visits"],
        0.1,
    ),
    _Step("A dashboard pays when it is first opened.", _DASHBOARD, 0.35),
    _Step(
        "Opened again it is free, as it reveals nothing new.", _DASHBOARD, 0.35, shows_rows=False
    ),
    _Step(
        "So is a view that is filtered and sorted.",
        [f"{_BY_SITE}\nHAVING site <= 3 ORDER BY admitted DESC"],
        0.35,
    ),
    _Step("A new question must fit in what is left.", ["SELECT MEDIAN(spending) FROM visits"], 0.3),
]


def demo(as_json: AsJson = False) -> None:
    """See a private answer, a dashboard that stops costing, and a refusal.

    It uses real health data on a temporary server, ignores all ACCOUNTANT_*
    settings, and leaves nothing behind.

    Example:
      accountant demo
    """
    with temporary_server() as client:
        dataset = client.create_dataset((EXAMPLE / "hie.toml").read_text(encoding="utf-8"))
        report = client.load(dataset.name, EXAMPLE / "visits.csv")
        ask = partial(_ask, client, dataset.name)
        if as_json:
            output.print_json([ask(sql, step.share) for step in _STEPS for sql in step.queries])
            return
        say(dataset.description, "bold")
        say(f"Loaded {report.rows_loaded:,} rows into a temporary server at {client.address}.")
        budget = privacy_amounts(dataset.epsilon, dataset.delta)
        say(f"All answers together may spend {budget}, for each {dataset.unit_description}.")
        for number, step in enumerate(_STEPS, 1):
            say(f"\n{number}. {step.heading}", "bold")
            for sql in step.queries:
                _print_outcome(step, **ask(sql, step.share))


def _ask(client: "Client", dataset: str, sql: str, share: float) -> dict[str, Any]:
    from privacy_accountant import BudgetExhausted

    try:
        return {"sql": sql, "answer": client.query(dataset, sql, share=share)}
    except BudgetExhausted as refusal:
        return {"sql": sql, "refusal": str(refusal)}


def _print_outcome(
    step: _Step, sql: str, answer: "Answer | None" = None, refusal: str = ""
) -> None:
    say(f"\n{sql}", "cyan")
    if answer is None:
        say(refusal, "bold red")
        return
    if step.shows_rows:
        answers.print_answer(answer)
    answers.print_cost(answer)


@contextmanager
def temporary_server() -> "Iterator[Client]":
    """An administrator's client of a server on loopback, whose ledger is deleted afterwards."""
    from accountant_server.rpc.server import serving
    from accountant_server.settings import Settings
    from privacy_accountant import Client

    # With the user's variables in force, the demo could spend from a real ledger.
    unset = {name: None for name in os.environ if name.upper().startswith("ACCOUNTANT_")}
    with (
        environment(unset),
        tempfile.TemporaryDirectory(prefix="accountant-demo-") as home,
        serving(Settings(home=Path(home), address="127.0.0.1:0")) as server,
        Client(server.address, server.admin_token) as client,
    ):
        yield client
