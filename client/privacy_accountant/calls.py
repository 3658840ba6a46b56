"""Deadlines and retries, written once for both clients.

An operation is a generator. It yields a `Call` to send or a number of seconds to pause, and is
resumed with the response or the gRPC error. `Client` and `AsyncClient` only carry out those steps.
"""

import functools
import math
import random
import time
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

import grpc
from google.protobuf.descriptor_pb2 import ServiceDescriptorProto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.wrappers_pb2 import Int32Value

import privacy_accountant.errors as errors
import privacy_accountant.transport as transport
from privacy_accountant.transport import FilePath
from privacy_accountant.v1 import access_pb2, accountant_pb2, admin_pb2, batch_pb2

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Returned = TypeVar("_Returned", covariant=True)

Call = tuple[str, Any, float | None]  # the method's name, its request and the seconds left
Steps = Generator[Call | float, Any, _Result]

# The client calls, and the server serves, every service in these files.
_CONTRACT = (accountant_pb2, admin_pb2, access_pb2, batch_pb2)
SERVICES = [each for file in _CONTRACT for each in file.DESCRIPTOR.services_by_name.values()]

# How long a first attempt may go unanswered. Other methods would start their work afresh at each
# attempt, so they get all the time that is left.
_ATTEMPT_SECONDS = {
    **dict.fromkeys(("Health", "GetBudget", "ListDatasets", "DescribeDataset"), 15.0),
    **dict.fromkeys(("Release", "ReleaseBatch", "Charge"), 30.0),
    **dict.fromkeys(("Query", "QueryBatch"), 75.0),  # past the default time limit
}
_RETRY_SECONDS = 30.0  # long enough for a server to restart
_RETRY_SECONDS_BEFORE_FIRST_CONTACT = 2.0
_MEASUREMENT_RETRIES = 2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_JITTER = random.SystemRandom()  # leaves a caller's seeded generator alone


class Blocking:
    """Marks the client whose operations return their results."""


class Awaiting:
    """Marks the client whose operations are coroutines."""


class Operation(Protocol[_Arguments, _Returned]):
    """A method that returns its result on a Client, and a coroutine on an AsyncClient."""

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[_Arguments, _Returned]: ...
    @overload
    def __get__(
        self, client: Awaiting, owner: type
    ) -> Callable[_Arguments, Coroutine[Any, Any, _Returned]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...


def operation(
    steps: Callable[Concatenate[Any, _Arguments], Steps[_Result]],
) -> Operation[_Arguments, _Result]:
    @functools.wraps(steps)
    def method(self: "Connection", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        return self._run(steps(self, *args, **kwargs))

    return cast(Operation[_Arguments, _Result], method)


def methods_of(channel: Any) -> dict[str, Any]:
    # These two standard messages have the layout of a health check's, which saves a dependency.
    health = channel.unary_unary(
        "/grpc.health.v1.Health/Check", Empty.SerializeToString, Int32Value.FromString
    )
    methods = {"Health": health}
    for service in SERVICES:
        described = ServiceDescriptorProto()  # older protobufs say only here what streams
        service.CopyToProto(described)
        for rpc, shape in zip(service.methods, described.method, strict=True):
            sides = (shape.client_streaming, shape.server_streaming)
            kind = "_".join("stream" if streams else "unary" for streams in sides)
            methods[rpc.name] = getattr(channel, kind)(
                f"/{service.full_name}/{rpc.name}",
                GetMessageClass(rpc.input_type).SerializeToString,
                GetMessageClass(rpc.output_type).FromString,
            )
    return methods


class Attempts:
    """One operation's deadline, and its retries so far."""

    __slots__ = ("deadline", "failed_measurements", "first_failure", "longest_pause")

    def __init__(self, timeout: float) -> None:
        if not timeout > 0:
            raise errors.InvalidRequest("The timeout must be a positive number of seconds.")
        self.deadline = time.monotonic() + timeout
        self.first_failure = math.inf
        self.failed_measurements = 0
        self.longest_pause = _FIRST_PAUSE

    def seconds_left(self, at_most: float = math.inf) -> float | None:
        left = min(self.deadline - time.monotonic(), at_most)
        return left if left < 1e8 else None  # gRPC takes a deadline too far off as already past

    def pause_after(self, error: errors.AccountantError, retry_for: float) -> float | None:
        """How long to wait before the next attempt, or None to give up."""
        now = time.monotonic()
        if not retry_for:
            return None
        asked = error.retry_after if isinstance(error, errors.Unavailable) else 0
        if isinstance(error, errors.MeasurementFailed):
            self.failed_measurements += 1
            is_final = error.metadata.get("retry") == "no"
            if self.failed_measurements > _MEASUREMENT_RETRIES or is_final:
                return None
        elif asked or isinstance(error, errors.DeadlineExceeded):
            pass  # the server may be well, so only the deadline ends these
        elif isinstance(error, errors.Unavailable):
            self.first_failure = min(self.first_failure, now)
            if now - self.first_failure >= retry_for:
                return None
        else:
            return None
        pause = asked + self.longest_pause * _JITTER.uniform(0.5, 1)
        self.longest_pause = min(2 * self.longest_pause, _LONGEST_PAUSE)
        return pause if now + pause < self.deadline else None


class Connection:
    """The settings and the retry rules of both clients."""

    _run: Callable[[Steps[Any]], Any]

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 120,
        retry_for: float | None = None,
        tls: bool | None = None,
        tls_ca: FilePath | None = None,
        tls_client_cert: FilePath | None = None,
        tls_client_key: FilePath | None = None,
        encrypted_elsewhere: bool | None = None,
    ) -> None:
        """Connects at the first call. What is left out comes from the ACCOUNTANT_* variables.

        `timeout` is the seconds that a call may take, retries included. `retry_for` is the seconds
        for which an unavailable server is tried again: by default 30, or 2 if it has never
        answered. 0 turns retries off.
        """
        credentials = transport.tls_credentials(tls, tls_ca, tls_client_cert, tls_client_key)
        self._endpoint = transport.find_endpoint(address, credentials, encrypted_elsewhere)
        self._metadata = transport.authorization(token)
        self._timeout = timeout
        self._retry_for = retry_for
        self._has_answered = False
        self._open()

    def _open(self) -> None:
        raise NotImplementedError

    @property
    def address(self) -> str:
        return self._endpoint.address

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address!r})"

    def _attempts(self, timeout: float | None) -> Attempts:
        return Attempts(self._timeout if timeout is None else timeout)

    def _pause(self, attempts: Attempts, error: errors.AccountantError) -> float | None:
        if self._retry_for is not None:
            return attempts.pause_after(error, self._retry_for)
        return attempts.pause_after(
            error, _RETRY_SECONDS if self._has_answered else _RETRY_SECONDS_BEFORE_FIRST_CONTACT
        )

    def _send(self, method: str, request: Any, attempts: Attempts) -> Steps[Any]:
        """Sends a request that is safe to repeat, until it has an outcome or time is up."""
        patience = math.inf if self._retry_for == 0 else _ATTEMPT_SECONDS.get(method, math.inf)
        while True:
            outcome = yield method, request, attempts.seconds_left(patience)
            if not isinstance(outcome, grpc.RpcError):
                self._has_answered = True
                return outcome
            error = errors.from_rpc_error(outcome, self.address)
            error.request_id = getattr(request, "request_id", None)
            if isinstance(error, errors.DeadlineExceeded):
                patience *= 2
            elif not isinstance(error, errors.NoConnection):
                self._has_answered = True
            if (pause := self._pause(attempts, error)) is None:
                raise error
            yield pause

    def _call(self, method: str, request: Any, timeout: float | None) -> Steps[Any]:
        return self._send(method, request, self._attempts(timeout))

    def _change(self, method: str, request: Any, timeout: float | None) -> Steps[Any]:
        """Waits for a connection, then sends an administrative change exactly once."""
        attempts = self._attempts(timeout)
        try:
            yield from self._send("Health", Empty(), attempts)
        except errors.Unavailable:
            raise
        except errors.AccountantError:
            pass  # any answer shows that there is a connection
        outcome = yield method, request, attempts.seconds_left()
        if not isinstance(outcome, grpc.RpcError):
            return outcome
        error = errors.from_rpc_error(outcome, self.address)
        is_safe_to_repeat = method in ("LoadTable", "EraseRows")
        if isinstance(error, errors.Unavailable) and not (error.retry_after or is_safe_to_repeat):
            error.args = (f"{error} The change may have been made: check before repeating it.",)
        raise error
