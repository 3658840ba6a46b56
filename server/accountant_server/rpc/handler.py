"""What happens around every call: authenticate, admit, answer, and observe."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from accountant_server.errors import InvalidRequest, PermissionDenied, Refusal
from accountant_server.ledger.callers import Caller
from accountant_server.rpc.admission import Gate, Lane
from accountant_server.rpc.methods.method import Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.rpc.status import abort, to_failure
from accountant_server.service.catalog import Catalog, CatalogCache

log = logging.getLogger(__name__)


def _bearer_token(context: grpc.ServicerContext) -> str:
    for key, value in context.invocation_metadata():
        if key == "authorization" and isinstance(value, str) and value[:7].lower() == "bearer ":
            return value[7:].strip()
    return ""


@dataclass(frozen=True)
class Handler:
    """Takes every call as a stream, so that no message is read before its sender is let in."""

    name: str
    method: Method
    request_type: type[Message]
    streams: bool
    catalog: CatalogCache
    gates: Mapping[Lane, Gate]
    metrics: Metrics

    def __call__(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        started = time.perf_counter()
        about: dict[str, Any] = {"method": self.name, "outcome": "OK"}
        try:
            return self._answer(messages, context, about)
        except grpc.RpcError:
            about["outcome"] = "CANCELLED"
            raise
        except Exception as error:
            failure = to_failure(error)
            about["outcome"] = failure.reason
        finally:
            seconds = time.perf_counter() - started
            self.metrics.observe(self.name, about["outcome"], seconds)
            about["seconds"] = round(seconds, 6)
            log.info("call", extra=about)
        return abort(context, failure)

    def _answer(
        self, messages: Iterator[bytes], context: grpc.ServicerContext, about: dict[str, Any]
    ) -> bytes:
        token_hash = self.catalog.credential(_bearer_token(context))
        caller = self._authenticate(token_hash, about)
        method, entered = self.method, []

        def enter(lane: Lane) -> None:
            self.gates[lane].enter(caller.name, context.time_remaining())
            entered.append(self.gates[lane])

        try:
            enter(method.lane)
            request: Any = map(self._parse, messages)
            if not self.streams:
                request = next(request, None)
                if request is None:
                    raise InvalidRequest("The call carried no request.")
                for field in ("dataset", "request_id"):
                    if value := getattr(request, field, None):
                        about[field] = value[:128]
            if method.detour and (lane := method.detour(request)):
                enter(lane)
            response = method.answer(token_hash if method.on_path else caller, request)
        finally:
            for gate in entered:
                gate.leave(caller.name)
        serialised: bytes = (
            response if isinstance(response, bytes) else response.SerializeToString()
        )
        return serialised

    def _authenticate(self, token_hash: str, about: dict[str, Any]) -> Caller:
        """The path reads the catalog afresh, so here the last one seen is enough to let it in."""

        def against(catalog: Catalog) -> Caller:
            caller = catalog.authenticate(token_hash)
            about["caller"] = caller.name
            if caller.role not in self.method.roles:
                raise PermissionDenied(
                    f'"{caller.name}" has the role {caller.role}, and {self.name} needs'
                    f" {' or '.join(sorted(self.method.roles))}."
                )
            return caller

        if self.method.on_path:
            with suppress(Refusal):
                return against(self.catalog.last)
        return against(self.catalog.current())

    def _parse(self, message: bytes) -> Message:
        try:
            return self.request_type.FromString(message)
        except DecodeError:
            raise InvalidRequest(f"The message is not a {self.request_type.__name__}.") from None
