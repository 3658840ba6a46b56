"""The gRPC server: the two services, health checks and reflection."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.locations import admin_token_path
from accountant_server.rpc.admission import Gate, Lane, open_gates
from accountant_server.rpc.handler import Handler
from accountant_server.rpc.methods import methods_of
from accountant_server.rpc.metrics import Metrics
from accountant_server.service.core import Service
from accountant_server.service.housekeeping import housekeeping
from accountant_server.settings import Settings
from privacy_accountant.transport import MAX_MESSAGE_BYTES
from privacy_accountant.v1 import accountant_pb2, admin_pb2

SERVICES = [
    accountant_pb2.DESCRIPTOR.services_by_name["AccountantService"],
    admin_pb2.DESCRIPTOR.services_by_name["AdminService"],
]
_SPARE_THREADS = 64  # for health checks, and for telling callers that a lane is full
_REFLECTION_STREAMS = 16
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server on the address would share its calls
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", -1),
]


class Running(NamedTuple):
    address: str
    home: Path

    @property
    def admin_token(self) -> str:
        return admin_token_path(self.home).read_text().strip()


class _Reflection(reflection.ReflectionServicer):  # type: ignore[misc]
    """It needs no token, and an open stream holds a thread, so it gets few of them."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self._streams = threading.Semaphore(_REFLECTION_STREAMS)

    def ServerReflectionInfo(self, requests: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        if not self._streams.acquire(blocking=False):
            context.abort(grpc.StatusCode.UNAVAILABLE, "Too many reflection streams are open.")
        try:
            yield from super().ServerReflectionInfo(requests, context)
        finally:
            self._streams.release()


@contextmanager
def serving(
    settings: Settings, sampler: Sampler | None = None, *, new_admin_token: bool = False
) -> Iterator[Running]:
    """On leaving, takes no more calls and lets those under way finish."""
    gates = open_gates(settings.query_workers)
    threads = sum(gate.admitted for gate in gates.values()) + _SPARE_THREADS
    with ExitStack() as stack:
        service = stack.enter_context(closing(Service(settings, sampler or Sampler())))
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        server = grpc.server(pool, options=_OPTIONS, maximum_concurrent_rpcs=threads)
        port = _listen(server, settings)
        service.tokens.bootstrap(replace=new_admin_token)

        metrics = Metrics(service)
        if settings.metrics_address:
            stack.enter_context(metrics.exposed(settings.metrics_address))
        _add_services(server, service, gates, metrics)
        names = [each.full_name for each in SERVICES]
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(
            _Reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME]), server
        )
        checks = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)

        def report_health(healthy: bool) -> None:
            states = health_pb2.HealthCheckResponse
            metrics.healthy.set(healthy)
            for name in ("", *names):
                checks.set(name, states.SERVING if healthy else states.NOT_SERVING)

        stack.enter_context(housekeeping(service, settings, report_health))
        server.start()
        try:
            yield Running(f"{settings.address.rpartition(':')[0]}:{port}", settings.home)
        finally:
            checks.enter_graceful_shutdown()
            server.stop(grace=settings.query_seconds + 5).wait()


def _listen(server: grpc.Server, settings: Settings) -> int:
    try:
        if not (settings.tls_cert and settings.tls_key):
            return server.add_insecure_port(settings.address)
        client_ca = settings.tls_client_ca
        credentials = grpc.ssl_server_credentials(
            [(settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())],
            root_certificates=client_ca.read_bytes() if client_ca else None,
            require_client_auth=bool(client_ca),
        )
        return server.add_secure_port(settings.address, credentials)
    except RuntimeError:
        also = ", and are the TLS files a matching pair" if settings.tls_cert else ""
        raise OSError(f"Cannot listen on {settings.address}. Is it free{also}?") from None


def _add_services(
    server: grpc.Server, service: Service, gates: dict[Lane, Gate], metrics: Metrics
) -> None:
    methods = methods_of(service, metrics)
    for name in methods:
        metrics.expect(name)
    for descriptor in SERVICES:
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            rpc.name: grpc.stream_unary_rpc_method_handler(
                Handler(
                    rpc.name,
                    methods[rpc.name],
                    GetMessageClass(rpc.input_type),
                    rpc.client_streaming,
                    service.catalog,
                    gates,
                    metrics,
                )
            )
            for rpc in descriptor.methods
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
        )
