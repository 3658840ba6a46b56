"""How the server's one memory setting is shared out."""

from typing import NamedTuple, Self

from privacy_accountant.transport import MAX_MESSAGE_BYTES

MIB = 1 << 20
DEFAULT_OUTSIDE_ENGINE = 6 << 30
LEAST_OUTSIDE_ENGINE = 1_500_000_000
RECEIVING_PLACES = 16  # messages that may be arriving at once, each of any size up to the limit
_COPIES_OF_AN_ANSWER = 8  # sums, noise, estimates, intervals, the message and its stored form


class MemoryShares(NamedTuple):
    """Of what the engine leaves, queries get a half, and requests and replies a sixth each.

    The last sixth is for the program itself, and for copies of a message on its way in.
    """

    total_bytes: int
    engine_bytes: int  # DuckDB's, for all its queries together
    spill_bytes: int  # on disk, for what does not fit in the engine
    query_bytes: int  # what one running query may hold outside the engine
    answer_bytes: int  # the largest answer, as it is sent
    message_bytes: int  # the largest request message
    reply_bytes: int  # all the replies that callers have yet to read

    @classmethod
    def of(cls, total: int, engine: int, query_workers: int) -> Self:
        sixth = (total - engine) // 6
        query = 3 * sixth // query_workers
        return cls(
            total_bytes=total,
            engine_bytes=engine,
            spill_bytes=total,
            query_bytes=query,
            answer_bytes=_message_size(query // _COPIES_OF_AN_ANSWER),
            message_bytes=_message_size(sixth // RECEIVING_PLACES),
            reply_bytes=sixth,
        )


def _message_size(room: int) -> int:
    """Whole mebibytes, and no more than clients send or take."""
    return min(max(room // MIB, 1) * MIB, MAX_MESSAGE_BYTES)
