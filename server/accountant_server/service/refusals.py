"""Journals refusals for lack of budget, coalesced so that they cannot fill the disk."""

import threading
from contextlib import suppress

from accountant_server.errors import BudgetExhausted, Unavailable
from accountant_server.ledger.journal import Event
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.text import abridged

_Run = tuple[int, Event, BudgetExhausted]  # how many are not yet journalled, and the last of them


class RefusalLog:
    """A caller's first refusal on a dataset is written at once, and the rest at each `flush`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._runs: dict[tuple[str, str], _Run] = {}

    def note(self, event: Event, refusal: BudgetExhausted) -> None:
        key = refusal.metadata["dataset"], event.caller
        with self._lock:
            run = self._runs.get(key)
            self._runs[key] = run[0] + 1 if run else 0, event, refusal
        if run is None:
            self._write(1, event, refusal)

    def flush(self) -> None:
        with self._lock:
            due = {key: run for key, run in self._runs.items() if run[0]}
            self._runs = {key: (0, event, refusal) for key, (_, event, refusal) in due.items()}
        for run in due.values():
            self._write(*run)

    def _write(self, count: int, event: Event, refusal: BudgetExhausted) -> None:
        dataset = refusal.metadata["dataset"]
        detail = {**refusal.metadata, "refused": event.kind, "count": count}
        event = event._replace(kind="refusal", summary=abridged(event.summary, 500))
        # The refusal stands whether or not it can be recorded.
        with suppress(Unavailable), self._ledger.transaction([dataset]) as transaction:
            transaction.post(dataset, event, detail, occurrences=count)
