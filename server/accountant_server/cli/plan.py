"""`accountant plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import with_connection_options
from accountant_server.cli.options import AsJson
from accountant_server.cli.output import say
from accountant_server.kernel.accounting.limits import MOST_EPSILON
from accountant_server.pages.wording import counted, privacy_amounts
from accountant_server.planning.figures import figure

if TYPE_CHECKING:
    from accountant_server.planning.methods import Recommendation
    from accountant_server.planning.queries import Calibration, QueryPlan
    from accountant_server.planning.training import TrainingPlan

_DEFAULT_QUERIES = 100
_NOT_ENFORCED = "(to compare)"


def _of_queries(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Queries")


def _of_training(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="A training run (DP-SGD)")


@with_connection_options
def plan(
    epsilon: Annotated[float, typer.Option(help="The whole budget's ε.")] = 1.0,
    delta: Annotated[float, typer.Option(help="The whole budget's δ; may be 0.")] = 1e-6,
    queries: Annotated[int | None, _of_queries("How many share the budget; 100 if unset.")] = None,
    dimensions: Annotated[int | None, _of_queries("Numbers in each answer; 1 if unset.")] = None,
    sensitivity: Annotated[
        float | None, _of_queries("How far one unit moves each number; 1 (a count) if unset.")
    ] = None,
    sigma: Annotated[
        float | None, _of_queries("Count the queries that fit with this Gaussian noise.")
    ] = None,
    page: Annotated[
        Path | None, _of_queries("Also write an interactive HTML page.", "--output", "-o")
    ] = None,
    sampling_rate: Annotated[
        float | None, _of_training("A unit's chance to be in a batch.")
    ] = None,
    steps: Annotated[int | None, _of_training("The number of batches.")] = None,
    noise_multiplier: Annotated[
        float | None, _of_training("σ ÷ the clipping norm; the least that fits if unset.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies and noise for a budget and a workload. Needs no server.

    Examples:
      accountant plan --epsilon 1 --delta 1e-6 --queries 5
      accountant plan --queries 50 --dimensions 20 --output plan.html
      accountant plan --sigma 100
      accountant plan --delta 1e-5 --sampling-rate 0.01 --steps 10000 \\
          --noise-multiplier 4
    """
    of_queries = {
        "queries": queries,
        "dimensions": dimensions,
        "sensitivity": sensitivity,
        "sigma": sigma,
    }
    workload: dict[str, Any] = {k: v for k, v in of_queries.items() if v is not None}
    if (sampling_rate, steps, noise_multiplier) == (None, None, None):
        _plan_queries(epsilon, delta, {"queries": _DEFAULT_QUERIES} | workload, page, as_json)
        return
    if workload or page:
        flag = next(iter(workload), "output")
        raise typer.BadParameter(f"--{flag} is for queries. Plan a training run on its own.")
    if sampling_rate is None or steps is None:
        raise typer.BadParameter("A training run needs both --sampling-rate and --steps.")

    from accountant_server.planning.training import plan_training

    run = plan_training(epsilon, delta, sampling_rate, steps, noise_multiplier)
    if as_json:
        output.print_json(run)
    else:
        _print_training(run, multiplier_was_given=noise_multiplier is not None)


def _plan_queries(
    epsilon: float, delta: float, workload: dict[str, Any], page: Path | None, as_json: bool
) -> None:
    from accountant_server.planning.queries import plan_queries

    planned = plan_queries(epsilon, delta, **workload)
    if page:
        from accountant_server.pages.planner import planner_page

        page.write_text(planner_page(planned), encoding="utf-8")
        say(f"Wrote {page}.", stderr=True)
    if as_json:
        output.print_json(planned)
    else:
        _print_queries(planned)


def _print_queries(planned: "QueryPlan") -> None:
    queries = counted(planned.queries, "query", "queries")
    workload = f"{queries} of {counted(planned.dimensions, 'number')}"
    _print_heading(planned, f"{workload}, with sensitivity {planned.sensitivity:g}")
    _print_section(
        "Noise on each number, if the queries share the budget equally",
        ["accounting", "policy", "noise", "standard deviation", "95% within"],
        [
            (
                row.method,
                row.policy or _NOT_ENFORCED,
                row.mechanism.title(),
                figure(row.standard_deviation),
                f"± {figure(row.half_width)}",
            )
            for row in planned.noise
        ],
        figures={3, 4},
    )
    _print_capacity(planned, queries)
    if planned.calibration:
        _print_calibration(planned.calibration, planned.delta)
    _print_section(
        "Standard deviation by the size of an answer, each under its best policy",
        ["dimensions", "Gaussian", "Laplace", "less noise"],
        [
            (
                f"{row.dimensions:,}",
                "needs δ" if row.gaussian is None else figure(row.gaussian),
                figure(row.laplace),
                row.better.title(),
            )
            for row in planned.mechanisms
        ],
        figures={0, 1, 2},
    )
    _print_recommendation(planned.recommendation)
    if planned.recommendation.mechanism == "laplace" and planned.delta:
        say("Ask with --mechanism laplace, or give the dataset delta = 0 to make that the default.")


def _print_capacity(planned: "QueryPlan", queries: str) -> None:
    from accountant_server.planning.queries import MOST_QUERIES

    noise = planned.capacity_noise
    deviation = figure(noise.standard_deviation)
    _print_section(
        f"With {noise.kind.title()} noise of standard deviation {deviation}",
        ["accounting", "policy", "queries approved", f"ε of {queries}"],
        [
            (
                row.method,
                row.policy or _NOT_ENFORCED,
                f"{row.approved:,}{' or more' if row.approved == MOST_QUERIES else ''}",
                _epsilon(row.epsilon),
            )
            for row in planned.capacity
        ],
        figures={2, 3},
    )


def _print_calibration(calibration: "Calibration", delta: float) -> None:
    excess = calibration.textbook_sigma / calibration.exact_sigma - 1
    if calibration.textbook_true_delta > delta:
        verdict = f"too little noise: its true δ is {calibration.textbook_true_delta:.3g}"
    else:
        proof = "" if calibration.textbook_is_proved else "; proved only for ε < 1"
        verdict = f"{excess:,.0%} more than needed{proof}"
    _print_section(
        "Gaussian noise for one query that takes the whole budget",
        ["calibration", "σ", ""],
        [
            ("exact", figure(calibration.exact_sigma), "the service's method"),
            ("textbook", figure(calibration.textbook_sigma), verdict),
        ],
        figures={1},
    )


def _print_training(run: "TrainingPlan", *, multiplier_was_given: bool) -> None:
    # In full where it was found, since a rounded multiplier might not fit.
    found = "" if multiplier_was_given else " (the least that fits under gdp)"
    _print_heading(
        run,
        f"{counted(run.steps, 'step')} at sampling rate {run.sampling_rate:g}, "
        f"noise multiplier {run.noise_multiplier}{found}",
    )
    _print_section(
        "What the run costs",
        ["accounting", "policy", "ε", "fits"],
        [
            (
                row.method,
                row.policy or _NOT_ENFORCED,
                _epsilon(row.epsilon),
                "yes" if row.fits else "no",
            )
            for row in run.rows
        ],
        figures={2},
    )
    _print_recommendation(run.recommendation)


def _print_heading(planned: "QueryPlan | TrainingPlan", workload: str) -> None:
    budget = privacy_amounts(planned.epsilon, planned.delta)
    output.print_facts([("Budget", budget), ("Workload", workload)])


def _print_section(
    title: str, header: list[str], rows: list[tuple[str, ...]], figures: set[int]
) -> None:
    say(f"\n{title}", "bold cyan")
    output.print_table(header, rows, right=figures)


def _print_recommendation(recommendation: "Recommendation") -> None:
    noise = recommendation.mechanism.title()
    say(f"\nRecommended: the {recommendation.policy} policy with {noise} noise.", "bold green")
    say(recommendation.reason)


def _epsilon(value: float) -> str:
    return "over 1e6" if round(value) > MOST_EPSILON else figure(value)
