"""Release and Charge, on the wire."""

import numpy as np

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import mechanisms
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.rpc.messages.common import NOISE_KINDS, encoding_as, noise_kind
from accountant_server.service.producer_stages import ProducerRequest
from accountant_server.service.producing import Charge, NoisyValues, Release, Scope, check_length
from accountant_server.service.request import Answer, Encoding, Request
from accountant_server.service.stages import MAX_REQUEST_ID
from accountant_server.service.text import checked_text
from privacy_accountant.results import optional
from privacy_accountant.v1 import accountant_pb2 as pb
from privacy_accountant.values import from_value

Message = pb.ReleaseRequest | pb.ChargeRequest


def _encode_release(answer: NoisyValues) -> bytes:
    values, noise, max_error = answer
    return pb.ReleaseResponse(
        values=None if values is None else values.tolist(),
        sigma=noise.scale,
        max_error=max_error,
        mechanism=NOISE_KINDS[noise.kind],
    ).SerializeToString()


_RELEASE = encoding_as(pb.ReleaseResponse, _encode_release)


def read_release(credential: str, message: pb.ReleaseRequest) -> ProducerRequest:
    values, sensitivity = _vectors(message) if message.HasField("vectors") else _values(message)
    release = Release(
        _scope(message),
        values,
        sensitivity,
        noise_kind(message.mechanism),
        optional(message, "epsilon"),
        optional(message, "delta"),
        optional(message, "share"),
        optional(message, "sigma"),
    )
    return ProducerRequest(_request("release", credential, message, _RELEASE), release)


def read_charge(credential: str, message: pb.ChargeRequest) -> ProducerRequest:
    kind = message.WhichOneof("mechanism")
    if kind is None:
        raise InvalidRequest("Give the mechanism to charge.")
    # The contract names kinds and parameters as the journal does.
    stated = getattr(message, kind)
    parameters = {name: getattr(stated, name) for name in stated.DESCRIPTOR.fields_by_name}
    mechanism = mechanisms.from_record({"kind": kind, **parameters})
    charge = Charge(_scope(message), mechanism, optional(message, "delta"))
    approval = pb.ChargeResponse(call_id=checked_text("call_id", message.call_id, MAX_REQUEST_ID))
    message.ClearField("call_id")  # which is no part of what was asked
    encoding: Encoding[None] = encoding_as(
        pb.ChargeResponse, lambda _: approval.SerializeToString()
    )
    return ProducerRequest(_request("charge", credential, message, encoding), charge)


def _request(kind: str, credential: str, message: Message, encoding: Encoding[Answer]) -> Request:
    return Request(
        kind,
        credential,
        message.request_id,
        message.reason,
        [message.dataset, *message.other_datasets],
        message.SerializeToString(deterministic=True),
        encoding,
        message.dry_run,
    )


def _scope(message: Message) -> Scope:
    try:
        cells = [
            {column: from_value(value) for column, value in selector.keys.items()}
            for selector in message.cells
        ]
    except ValueError:
        raise InvalidRequest("A cell's date or timestamp is not in ISO 8601 form.") from None
    return Scope(message.unit[:], cells)


def _values(message: pb.ReleaseRequest) -> tuple[Floats, float]:
    if not message.HasField("sensitivity"):
        raise InvalidRequest("Give the sensitivity: how far one unit can move the values.")
    values = message.values
    check_length(len(values), least=not message.dry_run)
    # One value is the usual case, and a list of it is the quicker to convert.
    return np.asarray(values[:] if len(values) == 1 else values, np.float64), message.sensitivity


def _vectors(message: pb.ReleaseRequest) -> tuple[Floats, float]:
    vectors = message.vectors
    if message.values or message.HasField("sensitivity"):
        raise InvalidRequest("A clipped sum takes vectors alone, with no values or sensitivity.")
    check_length(vectors.dimension, least=1)
    data = vectors.data
    if len(data) % (8 * vectors.dimension):
        raise InvalidRequest(f"The data is not whole vectors of {vectors.dimension:,} doubles.")
    return np.frombuffer(data, "<f8").reshape(-1, vectors.dimension), vectors.clip_norm
