"""What a dataset's journal adds up to: who spent what, and when each cell will run out.

A share means here what it does on a receipt: the larger of a cost's two fractions of the budget.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.cell_spend import cells_from_text
from accountant_server.ledger.journal import Entry
from accountant_server.ledger.tables import SECOND, now
from accountant_server.ledger.usage import JournalSummary
from accountant_server.percentages import NEGLIGIBLE_SHARE
from accountant_server.service.audit import Audit
from accountant_server.service.dataset import Dataset
from accountant_server.service.reading import entry_message
from privacy_accountant.v1 import admin_pb2 as pb
from privacy_accountant.values import to_value

_LONGEST_WINDOW, _SHORTEST_WINDOW = 30 * 86_400 * SECOND, 60 * SECOND
_REQUESTS_LISTED, _CHANGES_LISTED, _CELLS_FORECAST = 10, 20, 5
_CURVE = [0.0, *np.geomspace(1e-4, 0.01, 9)[:-1].tolist(), *np.linspace(0.01, 1, 100).tolist()]

Response = pb.GetUsageResponse


def read_usage(audit: Audit, by: Caller, request: pb.GetUsageRequest) -> Response:
    dataset = audit.catalog.current().dataset(by, request.dataset, even_archived=True)
    audit.refusals.flush()
    budget = dataset.budget
    with audit.ledger.balance(dataset.name) as account:
        spent = list(map(account.everywhere.plus, account.cells.each(dataset.schema.cell_count)))
    with audit.ledger.database.reading() as session:
        journal = JournalSummary(session, dataset.name)
        counts, first, last = journal.kinds()
        present = max(now(), last)
        window = min(max(present - first, _SHORTEST_WINDOW), _LONGEST_WINDOW)

        def latest(*kinds: str, limit: int = _CHANGES_LISTED) -> list[Entry]:
            return journal.latest(*kinds, limit=limit) if counts.keys() & kinds else []

        def messages(entries: list[Entry]) -> list[pb.JournalEntry]:
            return [entry_message(entry, budget) for entry in entries]

        costliest = sorted(messages(journal.costliest(_REQUESTS_LISTED)), key=lambda e: -e.share)
        return Response(
            spend=_spend_over_time(journal, dataset, first, last),
            forecasts=_forecasts(journal, dataset, spent, present, window),
            window_seconds=window / SECOND,
            callers=_callers(journal, budget),
            costliest=costliest[:_REQUESTS_LISTED],
            refusals=messages(latest("refusal", limit=_REQUESTS_LISTED)),
            warnings=[
                Response.WarningCount(code=code, requests=requests)
                for code, requests in journal.warnings().most_common()
            ],
            suspensions=messages(_in_force(latest("suspend", "lift", limit=sum(counts.values())))),
            raises=[_raise(journal, entry, budget) for entry in latest("raise")],
            reconciliations=messages(latest("reconcile")),
            erasures=messages(latest("erase")),
            entries_by_kind=counts,
            false_positive_rates=_CURVE,
            true_positive_rates=map(budget.true_positive_rate, _CURVE),
        )


def _delta_limits_spending(budget: Budget) -> bool:
    """Under `basic` the default noise needs δ, so the budget is used up once δ is."""
    return budget.rules.adds_epsilons and budget.limit.delta > 0


def _charged(cells: str | None, count: int) -> NDArray[np.uint8] | int:
    """1 for each cell that an entry names, and 0 for the others."""
    if cells is None:
        return 1
    mask = cells_from_text(cells) & ((1 << count) - 1)
    packed = np.frombuffer(mask.to_bytes((count + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little")


def _spend_over_time(
    journal: JournalSummary, dataset: Dataset, first: int, last: int
) -> Iterator[Response.Point]:
    """Each entry records the fullest cell's loss. Its δ is added up here, cell by cell."""
    limit, delta_spent = dataset.budget.limit, np.zeros(dataset.schema.cell_count)
    charges = defaultdict(list)
    if _delta_limits_spending(dataset.budget):
        for span, cells, delta in journal.delta_over_time(first, last):
            charges[span].append((cells, delta / limit.delta))
    for span, at, loss in journal.loss_over_time(first, last):
        for cells, share in charges[span]:
            delta_spent += share * _charged(cells, len(delta_spent))
        point = Response.Point(fraction_spent=max(loss / limit.loss, delta_spent.max()))
        point.at.FromMicroseconds(at)
        yield point


def _forecasts(
    journal: JournalSummary, dataset: Dataset, spent: list[Cost], present: int, window: int
) -> Iterator[Response.Forecast]:
    """A cell lasts until its loss or its δ runs out, each at its own rate within the window."""
    budget, keys = dataset.budget, dataset.schema.cell_keys
    parts = 2 if _delta_limits_spending(budget) else 1
    limit = np.array(budget.limit[:parts], float)
    left = np.array([budget.limit.minus(cost)[:parts] for cost in spent], float) / limit
    recent = np.zeros_like(left)
    for cells, *cost in journal.spend_since(present - window):
        recent += np.outer(_charged(cells, len(spent)), cost[:parts] / limit)
    windows = np.divide(left, recent, out=np.full_like(left, np.inf), where=recent > 0).min(axis=1)
    windows[left.min(axis=1) < NEGLIGIBLE_SHARE] = np.inf
    for cell in np.argsort(windows, kind="stable")[:_CELLS_FORECAST]:
        if np.isfinite(windows[cell]):
            places = np.unravel_index(cell, [*map(len, keys)])
            yield Response.Forecast(
                keys=[to_value(own[at]) for own, at in zip(keys, places, strict=True)],
                fraction_remaining=left[cell].min(),
                recent_share=recent[cell].max(),
                seconds_left=windows[cell] * window / SECOND,
            )


def _callers(journal: JournalSummary, budget: Budget) -> list[Response.CallerUsage]:
    callers = (
        Response.CallerUsage(
            caller=totals.caller,
            approved=totals.approved,
            reused=totals.reused,
            shared=totals.shared,
            refused=int(totals.refused),
            share=budget.share_of(Cost(int(totals.loss), int(totals.delta))),
            share_saved=totals.loss_saved / budget.limit.loss,
            share_saved_by_sharing=totals.loss_saved_by_sharing / budget.limit.loss,
        )
        for totals in journal.callers()
    )
    return sorted(callers, key=lambda caller: (-caller.share, caller.caller))


def _in_force(newest_first: list[Entry]) -> list[Entry]:
    """The suspensions that have not been lifted."""
    last = {orjson.loads(entry.detail).get("caller"): entry for entry in reversed(newest_first)}
    return [entry for entry in last.values() if entry.kind == "suspend"]


def _raise(journal: JournalSummary, entry: Entry, budget: Budget) -> Response.Raise:
    before: dict[str, Any] = {}  # stays empty only where the journal is damaged
    for earlier in journal.latest("create", "update", "raise", limit=1, before=entry.sequence):
        before = orjson.loads(earlier.detail).get("budget", {})
    return Response.Raise(
        entry=entry_message(entry, budget),
        epsilon_before=before.get("epsilon", 0),
        delta_before=before.get("delta", 0),
    )
