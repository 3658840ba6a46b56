"""What the messages of queries, releases and charges have in common."""

from collections.abc import Callable, Sequence
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.service.request import Answer, Encoding, Receipt
from privacy_accountant.v1 import accountant_pb2 as pb

NOISE_KINDS: dict[NoiseKind, pb.NoiseKind.ValueType] = {
    "gaussian": pb.NOISE_KIND_GAUSSIAN,
    "laplace": pb.NOISE_KIND_LAPLACE,
}


def noise_kind(asked: int) -> NoiseKind | None:
    if asked == pb.NOISE_KIND_UNSPECIFIED:
        return None
    for kind, number in NOISE_KINDS.items():
        if asked == number:
            return kind
    raise InvalidRequest("The mechanism must be Gaussian or Laplace.")


def encoding_as(response_type: Any, encode: Callable[[Answer], bytes]) -> Encoding[Answer]:
    """For a response with a `receipt`, and perhaps `other_receipts`.

    Protobuf reads two messages, one after the other, as their merger. So a long answer is never
    parsed to be given its receipt.
    """
    has_others = "other_receipts" in response_type.DESCRIPTOR.fields_by_name
    replayed: bytes = response_type(receipt=pb.Receipt(replayed=True)).SerializeToString()

    def add_receipts(answer: bytes, receipts: Sequence[Receipt]) -> bytes:
        response = response_type(receipt=receipts[0]._asdict())
        for other in receipts[1:]:
            response.other_receipts.add(**other._asdict())
        return answer + bytes(response.SerializeToString())

    def mark_replayed(answer: bytes) -> bytes:
        if has_others and (response := response_type.FromString(answer)).other_receipts:
            for other in response.other_receipts:
                other.replayed = True
            answer = response.SerializeToString()
        return answer + replayed

    return Encoding(encode, add_receipts, mark_replayed)
