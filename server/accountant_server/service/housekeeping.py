"""Work that no request waits for: health, retention, eviction and coalesced refusals."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from accountant_server.errors import Unavailable
from accountant_server.ledger.measurements import evict_measurements
from accountant_server.ledger.outcomes import expire_answers
from accountant_server.ledger.state import probe, trusted_time
from accountant_server.ledger.tables import SECOND
from accountant_server.service.core import Service
from accountant_server.settings import Settings

log = logging.getLogger(__name__)

_DAY = 86_400 * SECOND
_TIDY_SECONDS = 10
# Retention follows a clock that has jumped ahead, or catches up after a stop, at a day an hour.
_LONGEST_STEP = 24 * _TIDY_SECONDS * SECOND
_PROBE_SECONDS = 1
_DISTRUST_SECONDS = 3  # a nearly full disk can take the probe's small write and refuse a commit
_SILENCE_SECONDS = 10  # a database that hangs never fails the probe


@contextmanager
def housekeeping(
    service: Service, settings: Settings, report_health: Callable[[bool], None]
) -> Iterator[None]:
    database = service.ledger.database
    written_at = -math.inf

    def try_writing() -> None:
        nonlocal written_at
        try:
            probe(database)
            written_at = time.monotonic()
        except Unavailable:
            written_at = -math.inf

    def check_health() -> None:
        trusted_from = service.committer.failed_at + _DISTRUST_SECONDS
        report_health(trusted_from < time.monotonic() < written_at + _SILENCE_SECONDS)

    def tidy() -> None:
        trusted = trusted_time(database, _LONGEST_STEP)
        expire_answers(database, before=trusted - round(settings.answer_days * _DAY))
        evict_measurements(database, settings.reuse_size)

    stop = threading.Event()

    def repeat(seconds: float, chore: Callable[[], None]) -> None:
        while not stop.wait(seconds):
            try:
                chore()
            except Exception as error:
                log.warning("housekeeping failed", extra={"error": type(error).__name__})

    chores = [
        (_PROBE_SECONDS, try_writing),
        (_PROBE_SECONDS / 4, check_health),
        (_TIDY_SECONDS, tidy),
        (600, service.refusals.flush),
        (600, service.datasets.upkeep.tidy),
    ]
    threads = [threading.Thread(target=repeat, args=chore, daemon=True) for chore in chores]
    with suppress(Unavailable):  # a ledger that takes no writes can still be read
        tidy()
    try_writing()
    check_health()
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
