"""From exceptions to what a caller is told."""

import logging
import traceback
from pathlib import Path
from typing import NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from accountant_server.errors import Refusal
from privacy_accountant.v1.accountant_pb2 import Failure

log = logging.getLogger(__name__)

DOMAIN = "privacy-accountant"
# Clients take 8 KiB of trailers by default, and past that report RESOURCE_EXHAUSTED. A message
# travels there twice: percent-encoded, at up to three times its bytes, and in base64.
_MESSAGE_BYTES = 1400
_METADATA_VALUE_BYTES = 200
_CODES = {code.value[0]: code for code in grpc.StatusCode}
CANCELLED = Failure(code=grpc.StatusCode.CANCELLED.value[0], reason="CANCELLED")


def _shortened(text: str, most_bytes: int) -> str:
    """Cuts from the middle, since a message ends with its remedy."""
    encoded = text.encode(errors="replace")
    if len(encoded) > most_bytes:
        kept = most_bytes // 2 - 2
        encoded = encoded[:kept] + "…".encode() + encoded[-kept:]
    return encoded.decode(errors="ignore")


def to_failure(error: Exception) -> Failure:
    if isinstance(error, Refusal):
        return Failure(
            code=grpc.StatusCode[error.status].value[0],
            reason=error.reason,
            message=_shortened(str(error), _MESSAGE_BYTES),
            metadata={k: _shortened(v, _METADATA_VALUE_BYTES) for k, v in error.metadata.items()},
        )
    if type(error) is grpc.RpcError:  # what reading a cancelled call raises
        error.__traceback__ = None  # gRPC keeps it in a cycle, with the messages in its frames
        return CANCELLED
    # The text of an unforeseen error could hold anything, so only its kind and place are logged.
    frames = [
        f"{Path(f.filename).name}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)
    ]
    log.error("internal error", extra={"error": type(error).__name__, "at": frames})
    return Failure(
        code=grpc.StatusCode.INTERNAL.value[0],
        reason="INTERNAL",
        message="The server failed. Its log has the place. A retry with the same id is safe.",
    )


def abort(context: grpc.ServicerContext, failure: Failure) -> NoReturn:
    status = status_pb2.Status(code=failure.code, message=failure.message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=failure.reason, domain=DOMAIN, metadata=failure.metadata)
    )
    context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
    context.abort(_CODES[failure.code], failure.message)
