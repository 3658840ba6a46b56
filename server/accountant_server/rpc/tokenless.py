"""Health checks and reflection. Anyone may call them, so they can hold very little."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from accountant_server.errors import NotFound, Unavailable
from accountant_server.rpc.admission import ANONYMOUS, Gate
from accountant_server.rpc.parsing import parsed
from accountant_server.rpc.status import abort, to_failure
from accountant_server.rpc.transfers import Transfers, seconds_for

_MAX_BYTES = 4 << 10
_HEALTH_SECONDS = 2.0  # for a health check's message to arrive
_WATCH_SECONDS = 0.25


@contextmanager
def _refusing(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        abort(context, to_failure(error))


def _status(status: int) -> bytes:
    reply: bytes = HealthCheckResponse(status=status).SerializeToString()
    return reply


class Tokenless:
    def __init__(self, services: Sequence[str], streams: Gate, transfers: Transfers) -> None:
        self.healthy = False
        self._known = {health.OVERALL_HEALTH, *services}
        self._streams, self._transfers = streams, transfers
        self._reflection = reflection.ReflectionServicer(
            [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        one, many = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        services: dict[str, dict[str, Any]] = {
            health.SERVICE_NAME: {"Check": one(self._check), "Watch": many(self._watch)},
            reflection.SERVICE_NAME: {"ServerReflectionInfo": many(self._reflect)},
        }
        return [grpc.method_handlers_generic_handler(*service) for service in services.items()]

    def _check(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        with _refusing(context):
            if not self._asks_about_this_server(messages, context):
                raise NotFound("The server has no such service. Ask with an empty name.")
            return self._transfers.send_last(ANONYMOUS, self._health(), context)

    def _watch(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        with _refusing(context), self._open_stream():
            is_known = self._asks_about_this_server(messages, context)
            yield from self._transfers.send_each(
                ANONYMOUS, self._changes(is_known, context), context
            )

    def _reflect(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        received = self._transfers.receive(ANONYMOUS, messages, context, _MAX_BYTES, seconds_for(0))
        with _refusing(context), self._open_stream(), closing(received):
            requests = (parsed(ServerReflectionRequest, message) for message in received)
            replies: Iterator[Message] = self._reflection.ServerReflectionInfo(requests, context)
            yield from self._transfers.send_each(
                ANONYMOUS, (reply.SerializeToString() for reply in replies), context
            )

    def _health(self) -> bytes:
        serving = self.healthy and not self._transfers.stopping
        return _status(HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING)

    def _changes(self, is_known: bool, context: grpc.ServicerContext) -> Iterator[bytes]:
        ended, last, is_final = threading.Event(), None, not context.is_active()
        context.add_callback(ended.set)
        while not is_final:
            is_final = self._transfers.stopping
            status = self._health() if is_known else _status(HealthCheckResponse.SERVICE_UNKNOWN)
            if status != last:
                yield (last := status)
            is_final = is_final or ended.wait(_WATCH_SECONDS) or not context.is_active()

    def _asks_about_this_server(
        self, messages: Iterator[bytes], context: grpc.ServicerContext
    ) -> bool:
        """With no place free to read the question, it is taken to be the usual one.

        To refuse instead would let anyone make a load balancer drop this server.
        """
        received = self._transfers.receive(
            ANONYMOUS, messages, context, _MAX_BYTES, _HEALTH_SECONDS, wait_for_place=False
        )
        with closing(received), suppress(Unavailable):
            return parsed(HealthCheckRequest, next(received, b"")).service in self._known
        return True

    @contextmanager
    def _open_stream(self) -> Iterator[None]:
        self._streams.enter(ANONYMOUS, lambda: 0.0)
        try:
            yield
        finally:
            self._streams.leave(ANONYMOUS)
