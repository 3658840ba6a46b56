"""Attempts at a request that reads rows. However many there are, one charge buys one draw."""

import logging
import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import orjson

from accountant_server.errors import InvalidRequest
from accountant_server.ledger.outcomes import Outcome
from accountant_server.service.questions import Measure, Measured
from accountant_server.service.request import Request

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Pending:
    """What is kept with a debit until its outcome is stored."""

    secret: str = field(repr=False)
    pin: str
    reused: list[str]  # the keys of the stored measurements that it was priced with
    receipt: dict[str, Any]
    attempts: int = 1

    def outcome(self, digest: bytes) -> Outcome:
        return Outcome(digest, "pending", orjson.dumps(self))

    @staticmethod
    def read(outcome: Outcome) -> "Pending":
        return Pending(**orjson.loads(outcome.body))


class Attempt(NamedTuple):
    """How measuring ended: in an answer, a refusal made from noisy values, or nothing."""

    ending: bytes | InvalidRequest | None
    seconds: float
    measured: Measured[None] = Measured(None, {})  # what to store beside the ending
    overran: bool = False


def attempt(request: Request, measure: Measure[Any], secret: bytes) -> Attempt:
    """Raises nothing, since a failure must wait for the hold as an answer does."""
    started = time.monotonic()
    ending: bytes | InvalidRequest | None = None
    beside, overran = Measured(None, {}), False
    try:
        measured = measure(secret)
        beside = replace(measured, answer=None)
        ending = request.encoding.encode(measured.answer)
    except InvalidRequest as refusal:
        ending = refusal
    except TimeoutError:
        overran = True
    except Exception as error:
        # An engine's message can quote a row, so neither the caller nor the log gets it.
        extra = {"request_id": request.request_id, "error": type(error).__name__}
        log.error("measuring failed", extra=extra)
    return Attempt(ending, time.monotonic() - started, beside, overran)
