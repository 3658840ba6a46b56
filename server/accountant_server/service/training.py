"""Prices training runs in a process of their own, where they cannot hold up other callers."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from accountant_server.errors import Unavailable
from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import Mechanism, TrainingRun
from accountant_server.kernel.accounting.pricing import Quote, quote_external, reprice
from accountant_server.kernel.accounting.training import least_noise_multiplier

Result = TypeVar("Result")


def _end_with_parent() -> None:
    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _new_pool() -> ProcessPoolExecutor:
    """Its process starts on first use."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)


class Pricer:
    def __init__(self) -> None:
        self._pool = _new_pool()

    def quote(self, budget: Budget, mechanism: Mechanism, delta: float | None) -> Quote:
        if isinstance(mechanism, TrainingRun):
            return self._apart(quote_external, budget, mechanism, delta)
        return quote_external(budget, mechanism, delta)

    def reprice(self, budget: Budget, mechanism: Mechanism) -> Cost:
        if isinstance(mechanism, TrainingRun):
            return self._apart(reprice, budget, mechanism)
        return reprice(budget, mechanism)

    def noise_multiplier(self, budget: Budget, rate: float, steps: int, share: float) -> float:
        return self._apart(least_noise_multiplier, budget, rate, steps, share)

    def _apart(self, function: Callable[..., Result], *arguments: object) -> Result:
        pool = self._pool
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            if self._pool is pool:  # every call that waited for it lands here
                self._pool = _new_pool()
            raise Unavailable("Pricing was interrupted. Send the request again.") from None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
