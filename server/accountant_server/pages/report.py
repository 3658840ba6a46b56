"""The report on one dataset's budget, for a reader who is not a programmer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from accountant_server.pages import charts
from accountant_server.pages.cell_names import CellNames
from accountant_server.pages.forecast import in_words, outlooks
from accountant_server.pages.heat_map import cell_view
from accountant_server.pages.rendering import render
from accountant_server.pages.wording import counted
from accountant_server.percentages import is_used_up
from privacy_accountant import Budget, CallerUsage, Client, Dataset, Usage, Verification

_CALLERS_DRAWN, _CALLERS_LISTED = 8, 25
_LARGEST_USEFUL_EPSILON = 20  # e^ε is then half a billion


@dataclass(frozen=True)
class Facts:
    dataset: Dataset
    budget: Budget
    usage: Usage
    audit: Verification
    at: datetime

    @property
    def total(self) -> CallerUsage:
        return _together("", self.usage.callers)


def read_facts(client: Client, dataset: str) -> Facts:
    """The audit check comes last, so that it covers every entry that the figures come from."""
    usage = client.usage(dataset, timeout=math.inf)
    at = max([datetime.now(UTC), *(p.at for p in usage.spend)])  # the server's clock may be ahead
    return Facts(
        client.describe(dataset),
        client.budget(dataset, cells=True, timeout=math.inf),
        usage,
        client.verify(dataset),
        at,
    )


def report_page(facts: Facts) -> str:
    dataset, budget, usage = facts.dataset, facts.budget, facts.usage
    cells = cell_view(dataset, budget) if budget.cells else None
    coming = [] if dataset.archived else outlooks(usage, CellNames(dataset))
    first = next(iter(coming), None)
    spenders = [caller for caller in usage.callers if caller.share]
    figures = {
        "spend": charts.spend_over_time(usage.spend, budget.fraction_remaining, first, facts.at),
        "attacker": charts.attacker(usage, budget.guarantee.true_positive_rate),
    }
    if cells and cells.heat_map:
        figures["cells"] = charts.cells(cells.heat_map)
    return render(
        "report",
        figures,
        **vars(facts),
        first=first,
        later=[outlook for outlook in coming[1:] if outlook.time_left],
        window=timedelta(seconds=usage.window_seconds),
        in_words=in_words,
        epsilon_left=_epsilon_left_past_delta(budget),
        odds=math.exp(budget.epsilon) if budget.epsilon <= _LARGEST_USEFUL_EPSILON else None,
        period=_period_of_unit(dataset),
        total=facts.total,
        spenders=[(each.caller, each.share) for each in _leading(spenders, _CALLERS_DRAWN)],
        callers=_leading(usage.callers, _CALLERS_LISTED),
        cells=cells,
        cells_used_up=sum(is_used_up(cell.fraction_remaining) for cell in budget.cells),
    )


def _epsilon_left_past_delta(budget: Budget) -> float | None:
    """Under `basic`, δ can run out first. Then this fraction of ε is left for Laplace noise."""
    left = 1 - budget.epsilon_spent / budget.epsilon
    return left if budget.policy == "basic" and left > budget.fraction_remaining + 1e-4 else None


def _leading(callers: list[CallerUsage], most: int) -> list[CallerUsage]:
    """The server lists the costliest first. Those past `most` become one row."""
    if len(callers) <= most + 1:
        return callers
    rest = callers[most:]
    return [*callers[:most], _together(f"({counted(len(rest), 'other')})", rest)]


def _together(name: str, callers: Sequence[CallerUsage]) -> CallerUsage:
    return CallerUsage(
        name,
        approved=sum(caller.approved for caller in callers),
        reused=sum(caller.reused for caller in callers),
        refused=sum(caller.refused for caller in callers),
        share=sum(caller.share for caller in callers),
        share_saved=sum(caller.share_saved for caller in callers),
        shared=sum(caller.shared for caller in callers),
        share_saved_by_sharing=sum(caller.share_saved_by_sharing for caller in callers),
    )


def _period_of_unit(dataset: Dataset) -> str:
    columns = (column for table in dataset.tables for column in table.columns)
    return next((c.period for c in columns if c.period and c.name in dataset.unit), "")
