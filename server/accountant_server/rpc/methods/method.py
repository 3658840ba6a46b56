"""What the server knows of an RPC."""

from collections.abc import Callable
from typing import Any, NamedTuple

from accountant_server.rpc.admission import Lane
from accountant_server.service.catalog import OVERSEERS

ADMINS = frozenset({"admin"})
PRODUCERS = ADMINS | {"producer"}
ANALYSTS = PRODUCERS | {"analyst"}
STEWARDS = ADMINS | {"steward"}
EVERYONE = ANALYSTS | STEWARDS | OVERSEERS


class Method(NamedTuple):
    roles: frozenset[str]
    lane: Lane
    # Takes the caller and the request, and gives a message or its bytes. Where the contract has a
    # stream, it takes an iterator of requests, or gives an iterator of replies.
    answer: Callable[..., Any]
    # The request path takes the token's hash in place of the caller, and checks it again itself.
    on_path: bool = False
    # Names a second, narrower lane for a request that turns out to be slow, so that few such
    # requests are ever in the first.
    detour: Callable[[Any], Lane | None] | None = None
    # The size of one request message, where the lane's usual limit does not suit.
    max_bytes: int | None = None
    # Whether `answer` also takes the call's gRPC context, as for its headers.
    takes_context: bool = False
