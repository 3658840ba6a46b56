"""Prometheus metrics. Labels are method names, reasons and dataset names: nothing from rows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from accountant_server.errors import Refusal, Unavailable
from accountant_server.service.core import Service

_FAILURES = ["INTERNAL", *(refusal.reason for refusal in Refusal.__subclasses__())]
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class _LedgerState(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        remaining = GaugeMetricFamily(
            "accountant_budget_remaining_ratio",
            "The fraction of the budget left in the dataset's fullest cell.",
            labels=["dataset"],
        )
        behind = GaugeMetricFamily(
            "accountant_ledger_behind",
            "1 while the dataset refuses to spend: its mark is ahead, missing or damaged.",
            labels=["dataset"],
        )
        suspended = GaugeMetricFamily(
            "accountant_suspended_callers", "Callers who may read no rows until that is lifted."
        )
        ledger = self._service.ledger
        with suppress(Unavailable):  # the database is down, which accountant_healthy shows
            catalog = self._service.catalog.current()
            suspended.add_metric([], sum(bool(c.suspended) for c in catalog.callers.values()))
            for name, dataset in catalog.datasets.items():
                if not dataset.record.archived:
                    is_behind = True  # unless its mark can be read, and says otherwise
                    with suppress(Refusal):
                        with ledger.balance(name) as account:
                            left = dataset.budget.limit.minus(account.spent())
                        remaining.add_metric([name], dataset.budget.share_left(left))
                        is_behind = ledger.is_behind(name)
                    behind.add_metric([name], is_behind)
        yield from (remaining, behind, suspended)


class Metrics:
    def __init__(self, service: Service) -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_LedgerState(service))
        calls = Counter(
            "accountant_requests",
            "Calls, by method and by OK or the reason for refusing.",
            ["method", "outcome"],
            registry=registry,
        )
        latency = Histogram(
            "accountant_request_seconds",
            "How long calls took.",
            ["method"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.batch_refusals = Counter(
            "accountant_batch_refusals",
            "Releases refused inside batches, by reason.",
            ["outcome"],
            registry=registry,
        )
        for outcome in _FAILURES:
            self.batch_refusals.labels(outcome)
        self.healthy = Gauge(
            "accountant_healthy", "1 while the ledger takes writes.", registry=registry
        )
        self._calls, self._latency = cache(calls.labels), cache(latency.labels)

    def expect(self, method: str) -> None:
        """Starts its counters at zero, since an alert on an increase would miss the first event."""
        for outcome in ("OK", *_FAILURES):
            self._calls(method, outcome)

    def observe(self, method: str, outcome: str, seconds: float) -> None:
        self._calls(method, outcome).inc()
        self._latency(method).observe(seconds)

    @contextmanager
    def exposed(self, address: str) -> Iterator[None]:
        host, _, port = address.rpartition(":")
        try:
            server, _ = start_http_server(int(port), host.strip("[]"), self._registry)
        except OSError as error:
            raise OSError(f"Cannot serve metrics on {address}: {error.strerror}.") from None
        with server:
            try:
                yield
            finally:
                server.shutdown()
