"""What the service says of journals."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from privacy_accountant.results import Result, each, moment
from privacy_accountant.values import Scalar, from_value


@dataclass(slots=True)
class JournalEntry(Result):
    sequence: int
    at: Annotated[datetime, moment]
    kind: str
    caller: str
    request_id: str
    share: float
    summary: str
    reason: str
    detail: Annotated[dict[str, Any], lambda text: json.loads(text or "{}")]
    entry_hash: str
    loss: str
    delta: str


@dataclass(slots=True)
class JournalPage(Result):
    """`next_after` is the `after` of the next page, and 0 on the last."""

    entries: Annotated[list[JournalEntry], each(JournalEntry.read)]
    next_after: int


@dataclass(slots=True)
class Verification(Result):
    entries: int
    problems: Annotated[list[str], list]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@dataclass(slots=True)
class Reconciliation(Result):
    entries_lost: int
    share_charged: float


@dataclass(slots=True)
class SpendPoint(Result):
    at: Annotated[datetime, moment]
    fraction_spent: float


@dataclass(slots=True)
class CallerUsage(Result):
    caller: str
    approved: int
    reused: int
    refused: int
    share: float
    share_saved: float
    shared: int = 0
    share_saved_by_sharing: float = 0.0


@dataclass(slots=True)
class Forecast(Result):
    """When one cell runs out. Its keys are in the order of `partition_by`."""

    keys: Annotated[tuple[Scalar, ...], lambda keys: tuple(map(from_value, keys))]
    fraction_remaining: float
    recent_share: float
    seconds_left: float


@dataclass(slots=True)
class WarningCount(Result):
    code: str
    requests: int


@dataclass(slots=True)
class Raise(Result):
    entry: Annotated[JournalEntry, JournalEntry.read]
    epsilon_before: float
    delta_before: float


@dataclass(slots=True)
class Usage(Result):
    spend: Annotated[list[SpendPoint], each(SpendPoint.read)]
    callers: Annotated[list[CallerUsage], each(CallerUsage.read)]
    costliest: Annotated[list[JournalEntry], each(JournalEntry.read)]
    refusals: Annotated[list[JournalEntry], each(JournalEntry.read)]
    false_positive_rates: Annotated[list[float], list]
    true_positive_rates: Annotated[list[float], list]
    forecasts: Annotated[list[Forecast], each(Forecast.read)]
    window_seconds: float
    warnings: Annotated[list[WarningCount], each(WarningCount.read)]
    suspensions: Annotated[list[JournalEntry], each(JournalEntry.read)]
    raises: Annotated[list[Raise], each(Raise.read)]
    reconciliations: Annotated[list[JournalEntry], each(JournalEntry.read)]
    erasures: Annotated[list[JournalEntry], each(JournalEntry.read)]
    entries_by_kind: Annotated[dict[str, int], dict]
