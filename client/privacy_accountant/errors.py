"""Every way in which a call fails."""

from collections.abc import Mapping
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2


class AccountantError(Exception):
    """The base of all errors. Sending `request_id` again never causes a second charge."""

    reason = "INTERNAL"

    def __init__(self, message: str, metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.metadata = dict(metadata or {})
        self.request_id: str | None = None


class InvalidSettings(AccountantError):
    """The address, token or TLS settings cannot be used. Nothing was sent."""

    reason = "INVALID_SETTINGS"


class InvalidRequest(AccountantError):
    reason = "INVALID_REQUEST"


class Unauthenticated(AccountantError):
    reason = "UNAUTHENTICATED"


class PermissionDenied(AccountantError):
    reason = "PERMISSION_DENIED"


class NotFound(AccountantError):
    reason = "NOT_FOUND"


class RequestIdConflict(AccountantError):
    """The request id was used before, for a different request."""

    reason = "REQUEST_ID_CONFLICT"


class AnswerExpired(AccountantError):
    """The request was answered and charged, and its answer has since been deleted."""

    reason = "ANSWER_EXPIRED"


class BudgetExhausted(AccountantError):
    """The request does not fit, and nothing was charged. `account` is "dataset" or "quota"."""

    reason = "BUDGET_EXHAUSTED"

    def __init__(self, message: str, metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(message, metadata)
        self.dataset = self.metadata.get("dataset", "")
        self.account = self.metadata.get("account", "")
        self.share_asked = float(self.metadata.get("share_asked", "nan"))
        self.share_remaining = float(self.metadata.get("share_remaining", "nan"))
        self.epsilon_remaining = float(self.metadata.get("epsilon_remaining", "nan"))


class LedgerBehind(AccountantError):
    """The ledger has recorded less than was spent, and an administrator must reconcile it."""

    reason = "LEDGER_BEHIND"


class MeasurementFailed(AccountantError):
    """Rows were read and charged, with no answer. The same request id finishes it for free."""

    reason = "MEASUREMENT_FAILED"


class Unavailable(AccountantError):
    """No outcome arrived. The same request id finds out, with at most one charge."""

    reason = "UNAVAILABLE"

    @property
    def retry_after(self) -> float:
        """The seconds to wait, for a caller past its rate. Otherwise 0."""
        return float(self.metadata.get("retry_after", 0))


class NoConnection(Unavailable):
    """The server could not be reached, or the connection was lost."""

    reason = "NO_CONNECTION"


class DeadlineExceeded(Unavailable):
    reason = "DEADLINE_EXCEEDED"


_BY_REASON = {error.reason: error for error in AccountantError.__subclasses__()}


def from_reason(reason: str, message: str, metadata: Mapping[str, str]) -> AccountantError:
    error = _BY_REASON.get(reason, AccountantError)(message, metadata)
    error.reason = reason
    return error


def from_rpc_error(failure: grpc.RpcError, address: str) -> AccountantError:
    """The service's own refusal if there is one, and otherwise what went wrong in gRPC."""
    trailers: Any = failure.trailing_metadata() or ()
    for key, value in trailers:
        if key == "grpc-status-details-bin":
            status = status_pb2.Status.FromString(value)
            info = error_details_pb2.ErrorInfo()
            if any(detail.Unpack(info) for detail in status.details):
                return from_reason(info.reason, status.message, info.metadata)

    code, details = failure.code(), failure.details() or ""
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceeded(f"The server at {address} did not answer before the timeout.")
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        # gRPC has one code for a message over the size limit and for a server that sheds load.
        if "larger than max" in details:
            return InvalidRequest(f"The message is over the size limit: {details}")
        return Unavailable(f"The server at {address} is overloaded: {details}")
    lost = code is grpc.StatusCode.UNKNOWN and details.startswith("Stream removed")
    if lost or code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return NoConnection(
            f"No connection to a server at {address}. Check that `accountant serve` is running "
            f"there, and that both sides agree on TLS. (gRPC: {details})"
        )
    return AccountantError(f"The server at {address} failed with {code.name}: {details}")
