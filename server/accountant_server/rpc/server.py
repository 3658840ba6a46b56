"""The gRPC server: the contract's services, health checks and reflection."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.locations import admin_token_path
from accountant_server.rpc.admission import Lane, RateLimit, open_gates
from accountant_server.rpc.cores import Cores
from accountant_server.rpc.handler import Handler, Shared
from accountant_server.rpc.methods import SERVED, message_limit, methods_of
from accountant_server.rpc.methods.method import Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.rpc.tokenless import Tokenless
from accountant_server.rpc.transfers import Transfers
from accountant_server.service.core import Service
from accountant_server.service.housekeeping import housekeeping
from accountant_server.settings import Settings
from privacy_accountant.transport import keepalive_options

_SPARE_THREADS = 64  # for health checks, and for telling callers that a lane is full
_REFUSAL_LINES_A_MINUTE = 600
_BYTES_A_FIELD = 64  # of the limit on a message, so that parsing takes about twice that limit
_HEADER_BYTES = 32 << 10  # an identity provider's token may take half
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server on the address would share its calls
    ("grpc.max_send_message_length", -1),
    ("grpc.max_metadata_size", _HEADER_BYTES),
    ("grpc.absolute_max_metadata_size", _HEADER_BYTES),
    ("grpc.max_concurrent_streams", 256),  # on one connection; a client queues the rest
    # Probing widens every stream's window to megabytes, which a call that waits could then fill.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.server_handshake_timeout_ms", 20_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),  # the client's keepalive is welcome
]


class Running(NamedTuple):
    address: str
    home: Path

    @property
    def admin_token(self) -> str:
        return admin_token_path(self.home).read_text().strip()


def grace_seconds(settings: Settings) -> float:
    """How long the calls under way have to finish, once the server is stopping."""
    return settings.query_seconds + 5


@contextmanager
def serving(
    settings: Settings, sampler: Sampler | None = None, *, new_admin_token: bool = False
) -> Iterator[Running]:
    """On leaving, takes no more calls and lets those under way finish."""
    gates, shares = open_gates(settings.query_workers), settings.shares
    threads = sum(gate.admitted for gate in gates.values()) + _SPARE_THREADS
    options = [
        *_OPTIONS,
        *keepalive_options(),
        ("grpc.max_receive_message_length", shares.message_bytes),
    ]
    with ExitStack() as stack:
        service = stack.enter_context(closing(Service(settings, sampler or Sampler())))
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        server = grpc.server(pool, options=options, maximum_concurrent_rpcs=threads)
        port = _listen(server, settings)
        service.tokens.bootstrap(replace=new_admin_token)

        metrics, transfers = Metrics(service), Transfers(shares)
        if settings.metrics_address:
            stack.enter_context(metrics.exposed(settings.metrics_address))
        cores = Cores(port, pin=settings.pin_threads)
        shared = Shared(
            service.catalog,
            gates,
            _rates(settings),
            transfers,
            metrics,
            refusal_lines=RateLimit(_REFUSAL_LINES_A_MINUTE, "lines"),
            most_fields=shares.message_bytes // _BYTES_A_FIELD,
            cores=cores,
        )
        methods = methods_of(service, metrics)
        tokenless = Tokenless([each.full_name for each in SERVED], gates["open_streams"], transfers)
        server.add_generic_rpc_handlers(
            [_handlers(each, methods, shares.message_bytes, shared) for each in SERVED]
            + tokenless.handlers()
        )

        def report_health(healthy: bool) -> None:
            metrics.healthy.set(healthy)
            tokenless.healthy = healthy

        stack.enter_context(housekeeping(service, settings, report_health))
        stack.enter_context(transfers.watched())
        with cores.pinning_new_threads():  # gRPC's own, which starts those of the pool
            server.start()
        try:
            yield Running(f"{settings.address.rpartition(':')[0]}:{port}", settings.home)
        finally:
            transfers.stopping = True
            service.sources.stop()
            server.stop(grace_seconds(settings)).wait()


def _rates(settings: Settings) -> dict[Lane, RateLimit]:
    """Administration has no limit, so that a token can always be revoked."""
    calls = RateLimit(settings.calls_per_minute, "calls")
    queries = RateLimit(settings.queries_per_minute, "queries")
    return {"queries": queries, "quick": calls, "pricing": calls, "cells": calls, "bulk": calls}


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


def _handlers(
    service: ServiceDescriptor, methods: Mapping[str, Method], message_bytes: int, shared: Shared
) -> grpc.GenericRpcHandler:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
    for rpc in service.methods:
        name, method = rpc.name, methods[rpc.name]
        shared.metrics.expect(name)
        limit = message_limit(name, method, message_bytes)
        request_type = GetMessageClass(rpc.input_type)
        handler = Handler(name, method, request_type, rpc.client_streaming, limit, shared)
        handlers[name] = (
            grpc.stream_stream_rpc_method_handler(handler.replies)
            if rpc.server_streaming
            else grpc.stream_unary_rpc_method_handler(handler.reply)
        )
    return grpc.method_handlers_generic_handler(service.full_name, handlers)
