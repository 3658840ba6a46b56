"""What happens around every call: authenticate, admit, receive, answer, and observe."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message

from accountant_server.errors import InvalidRequest, PermissionDenied, Refusal
from accountant_server.ledger.callers import Caller
from accountant_server.rpc.admission import ANONYMOUS, Gate, Lane, RateLimit
from accountant_server.rpc.cores import Cores
from accountant_server.rpc.headers import bearer_token
from accountant_server.rpc.methods.method import Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.rpc.parsing import parsed
from accountant_server.rpc.status import CANCELLED, abort, to_failure
from accountant_server.rpc.transfers import Transfers, seconds_for
from accountant_server.service.catalog import CatalogCache
from accountant_server.sql.parsing import MAX_SQL_BYTES
from privacy_accountant.v1.accountant_pb2 import Failure

log = logging.getLogger(__name__)

_SHORTER_SQL = f"A statement has at most {MAX_SQL_BYTES >> 10} KiB of SQL. "


class Shared(NamedTuple):
    """What the handlers of one server have in common."""

    catalog: CatalogCache
    gates: Mapping[Lane, Gate]
    rates: Mapping[Lane, RateLimit]
    transfers: Transfers
    metrics: Metrics
    refusal_lines: RateLimit  # so that a flood of refusals cannot fill the log's disk
    most_fields: int
    cores: Cores


class _Call:
    """What one call holds, and what its line in the log will say."""

    __slots__ = ("about", "caller", "context", "gates", "is_long", "received", "started")

    def __init__(self, method: str, context: grpc.ServicerContext) -> None:
        self.started = time.perf_counter()
        self.context = context
        self.about: dict[str, Any] = {"method": method, "outcome": CANCELLED.reason}
        self.caller = ANONYMOUS
        self.gates: list[Gate] = []
        self.is_long = False
        self.received: Generator[bytes, None, None] | None = None

    def enter(self, gate: Gate) -> None:
        gate.enter(self.caller, self.context.time_remaining)
        self.gates.append(gate)

    def fail(self, error: Exception) -> Failure:
        failure = to_failure(error)
        self.about["outcome"] = failure.reason
        _drop_tracebacks(error)
        return failure

    def let_go(self) -> None:
        if self.received is not None:
            self.received.close()
        while self.gates:
            self.gates.pop().leave(self.caller)


def _drop_tracebacks(error: BaseException | None) -> None:
    """One can keep the call in a cycle, and gRPC refuses new streams while old ones are held."""
    while error and error.__traceback__:
        error.__traceback__, error = None, error.__cause__ or error.__context__


def _serialised(response: Message | bytes) -> bytes:
    return response if isinstance(response, bytes) else response.SerializeToString()


@dataclass(frozen=True)
class Handler:
    """Takes every call as a stream, so that no message is read before its sender is let in."""

    name: str
    method: Method
    request_type: type[Message]
    takes_stream: bool
    max_bytes: int
    shared: Shared

    def reply(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        call = _Call(self.name, context)
        try:
            reply = _serialised(self._answer(call, messages))
            self.shared.transfers.send_last(call.caller, reply, context)
            call.about["outcome"] = "OK"
            return reply
        except Exception as error:
            failure = call.fail(error)
        finally:
            self._end(call)
        return abort(context, failure)

    def replies(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        """The call keeps its place in the lane until its last reply has been written."""
        call = _Call(self.name, context)
        try:
            replies = map(_serialised, self._answer(call, messages))
            yield from self.shared.transfers.send_each(call.caller, replies, context)
            call.about["outcome"] = "OK"
            return
        except Exception as error:
            failure = call.fail(error)
        finally:
            self._end(call)
        abort(context, failure)

    def _answer(self, call: _Call, messages: Iterator[bytes]) -> Any:
        method, shared = self.method, self.shared
        token = bearer_token(call.context)
        token_hash = shared.catalog.credential(token)
        caller = self._authenticate(call, token_hash, has_token=bool(token))
        if rate := shared.rates.get(method.lane):
            rate.admit(caller.name)
        shared.transfers.check_unread(caller.name)
        call.enter(shared.gates[method.lane])
        request = self._receive(call, messages)
        detour = method.detour(request) if method.detour else None
        if detour:
            if (other_rate := shared.rates.get(detour)) and other_rate is not rate:
                other_rate.admit(caller.name)
            call.enter(shared.gates[detour])
        if detour or method.lane != "quick":
            call.is_long = True
            shared.cores.spread()
        who = token_hash if method.on_path else caller
        if method.takes_context:
            return method.answer(who, request, call.context)
        return method.answer(who, request)

    def _authenticate(self, call: _Call, token_hash: str, *, has_token: bool) -> Caller:
        """The path reads the catalog afresh, so here the last one seen is enough to let it in."""
        catalog, method = self.shared.catalog, self.method
        try:
            caller = catalog.last.authenticate(token_hash)
        except Refusal:
            if not has_token:
                raise
            # Anyone can make up tokens, and each costs a read of the ledger.
            call.enter(self.shared.gates["strangers"])
            caller = catalog.current().authenticate(token_hash)
            call.let_go()
        else:
            if not (method.on_path and caller.role in method.roles):
                caller = catalog.current().authenticate(token_hash)
        call.caller = call.about["caller"] = caller.name
        if caller.role not in method.roles:
            raise PermissionDenied(
                f'"{caller.name}" has the role {caller.role}, and {self.name} needs'
                f" {' or '.join(sorted(method.roles))}."
            )
        return caller

    def _receive(self, call: _Call, messages: Iterator[bytes]) -> Any:
        call.received = received = self.shared.transfers.receive(
            call.caller,
            messages,
            call.context,
            self.max_bytes,
            seconds_for(0 if self.takes_stream else self.max_bytes),
            remedy=_SHORTER_SQL if self.method.lane == "queries" else "Send less in one message. ",
        )
        if self.takes_stream:
            return (
                parsed(self.request_type, message, self.shared.most_fields) for message in received
            )
        message = next(received, None)
        if message is None:
            raise InvalidRequest("The call carried no request.")
        request = parsed(self.request_type, message, self.shared.most_fields)
        for field in ("dataset", "request_id"):
            if value := getattr(request, field, None):
                call.about[field] = value[:128]
        return request

    def _end(self, call: _Call) -> None:
        call.let_go()
        if call.is_long:
            self.shared.cores.pin()
        about, seconds = call.about, time.perf_counter() - call.started
        self.shared.metrics.observe(self.name, about["outcome"], seconds)
        if about["outcome"] == "OK" or not self.shared.refusal_lines.take(call.caller):
            about["seconds"] = round(seconds, 6)
            log.info("call", extra=about)
