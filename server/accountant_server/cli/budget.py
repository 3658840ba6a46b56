"""`accountant budget`."""

import heapq
from bisect import bisect_left
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, CallerName, DatasetName, Reason, one_of
from accountant_server.cli.output import budget_bar, say
from accountant_server.pages.wording import counted, one_line, privacy_amounts
from accountant_server.percentages import is_used_up, percent, percent_left

if TYPE_CHECKING:
    from privacy_accountant import Budget, Cell

app = typer.Typer(help="Read and change budgets and quotas.", no_args_is_help=True)

_MOST_CELLS_LISTED = 30
_FULLEST_CELLS_LISTED = 10
_BANDS = {0.01: "up to 1%", 0.25: "1% to 25%", 0.5: "25% to 50%", 0.75: "50% to 75%", 1: "over 75%"}


@app.command()
@with_connection_options
def show(
    dataset: DatasetName,
    cells: Annotated[bool, typer.Option("--cells", help="List every cell, however many.")] = False,
    group_size: Annotated[
        int, typer.Option(min=1, help="Restate the guarantee for a group of this many units.")
    ] = 2,
    as_json: AsJson = False,
) -> None:
    """Show what is left of a budget, and what its guarantee means.

    Examples:
      accountant budget show hie
      accountant budget show hie --group-size 4
    """
    with connect() as client:
        budget = client.budget(dataset, cells=True, group_size=group_size)
    _print_budget(budget, as_json=as_json, every_cell=cells)


@app.command("raise")
@with_connection_options
def raise_(
    dataset: DatasetName,
    reason: Reason,
    epsilon: Annotated[float | None, typer.Option(help="The new total ε.")] = None,
    delta: Annotated[float | None, typer.Option(help="The new total δ.")] = None,
    rho: Annotated[float | None, typer.Option(help="The new total ρ, under zcdp.")] = None,
    as_json: AsJson = False,
) -> None:
    """Raise a budget. This weakens the guarantee, for good.

    Example:
      accountant budget raise hie --epsilon 2 --reason "Board decision 2027-03"
    """
    one_of(epsilon=epsilon, rho=rho, required=delta is None)
    with connect() as client:
        before = client.budget(dataset)
        budget = client.raise_budget(dataset, epsilon=epsilon, delta=delta, rho=rho, reason=reason)
    if not as_json:
        old, new = (privacy_amounts(each.epsilon, each.delta) for each in (before, budget))
        say(f"Raised the budget from {old} to {new}.\n")
    _print_budget(budget, as_json=as_json)


@app.command()
@with_connection_options
def quota(
    dataset: DatasetName,
    caller: CallerName,
    share: Annotated[float | None, typer.Option(help="A fraction of the whole budget.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Remove the quota.")] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Limit what one caller may spend.

    Examples:
      accountant budget quota hie dashboards --share 0.25
      accountant budget quota hie dashboards --lift
    """
    one_of(share=share, lift=lift)
    with connect() as client:
        budget = client.set_quota(dataset, caller, share, reason=reason)
        is_known = any(known.caller == caller for known in client.tokens())
    _print_budget(budget, as_json=as_json)
    if not (is_known or lift):
        warning = f'There is no caller "{one_line(caller)}" yet. The quota holds once there is.'
        say(warning, "yellow", stderr=True)


def _print_budget(budget: "Budget", *, as_json: bool, every_cell: bool = False) -> None:
    if as_json:
        output.print_json(budget)
        return
    output.print_facts(_facts(budget))
    if budget.partition_by and budget.cells:
        say()
        if every_cell or len(budget.cells) <= _MOST_CELLS_LISTED:
            _print_cells(budget, budget.cells)
        else:
            _summarise_cells(budget)
    if budget.quotas:
        say()
        say("Quotas, as shares of the whole budget:")
        output.print_table(
            ["caller", "quota", "left of the quota"],
            [(q.caller, percent(q.share), percent_left(q.share_remaining)) for q in budget.quotas],
            right={1, 2},
        )


def _facts(budget: "Budget") -> list[tuple[str, object]]:
    guarantee = budget.guarantee
    left = budget_bar(budget.fraction_remaining, 30)
    if is_used_up(budget.fraction_remaining):
        left.append(" (used up)")
    if budget.partition_by:
        left.append(f" in the fullest of {counted(budget.total_cells, 'cell')}")
    group = privacy_amounts(guarantee.group_epsilon, guarantee.group_delta)
    facts: list[tuple[str, object]] = [
        ("Dataset", budget.dataset),
        ("Budget", f"{privacy_amounts(budget.epsilon, budget.delta)} ({budget.policy} policy)"),
        ("Protects", f"each {budget.unit_description}"),
        ("Left", left),
        ("Spent", f"ε = {budget.epsilon_spent:.4g}, all answers so far together"),
        ("Next request", f"at most ε = {budget.epsilon_remaining:.4g}"),
    ]
    if budget.max_share is not None:
        facts.append(("Cap", f"{percent(budget.max_share)} of the budget for one request"))
    if budget.delta and budget.reserve_remaining < budget.fraction_remaining:
        reserve = percent_left(budget.reserve_remaining)
        facts.append(("Reserve of δ", f"{reserve} left, for private keys and training runs"))
    return [
        *facts,
        (f"Group of {guarantee.group_size:,}", group if guarantee.group_delta < 1 else "no bound"),
        (
            "Best attacker",
            f"spots at most {percent(guarantee.true_positive_rate)} of the units in the data, "
            "while wrongly naming 1% of those not in it",
        ),
    ]


def _print_cells(budget: "Budget", cells: "list[Cell]") -> None:
    keys = len(budget.partition_by)
    output.print_table(
        [*budget.partition_by, "left", "ε spent", "next ε"],
        [
            (
                *cell.keys,
                budget_bar(cell.fraction_remaining),
                f"{cell.epsilon_spent:.4g}",
                f"{cell.epsilon_remaining:.4g}",
            )
            for cell in cells
        ],
        right={keys + 1, keys + 2},
    )


def _summarise_cells(budget: "Budget") -> None:
    tops = list(_BANDS)
    counts = Counter(bisect_left(tops, cell.fraction_remaining) for cell in budget.cells)
    output.print_table(
        ["budget left", "cells"],
        [(label, f"{counts[band]:,}") for band, label in enumerate(_BANDS.values())],
        right={1},
    )
    say(f"\nThe {_FULLEST_CELLS_LISTED} cells with the least left (--cells lists them all):")
    fullest = heapq.nsmallest(_FULLEST_CELLS_LISTED, budget.cells, lambda c: c.fraction_remaining)
    _print_cells(budget, fullest)
