"""The RPCs of Arrow Flight SQL. Those that work on SQL take the lane of queries."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import grpc

from accountant_server.flight import protocol_pb2 as pb
from accountant_server.flight.browsing import LISTINGS
from accountant_server.flight.executions import own_headers
from accountant_server.flight.service import ACTIONS, FlightSql
from accountant_server.flight.wire import unpack
from accountant_server.rpc.admission import Lane
from accountant_server.rpc.headers import bearer_token
from accountant_server.rpc.methods.method import ANALYSTS, Method
from accountant_server.service.core import Service

SERVICE = pb.DESCRIPTOR.services_by_name["FlightService"]

_MOST_BYTES = 256 << 10  # SQL and parameters together
_TICKET_BYTES = 8 << 10  # what a ticket adds to them


def _handshake(_: object, _requests: object, context: grpc.ServicerContext) -> Iterator[pb.Empty]:
    """A driver that was given a password asks here for the token to use. It is the password."""
    context.send_initial_metadata((("authorization", f"Bearer {bearer_token(context)}"),))
    yield pb.Empty()


def _list_actions(*_: object) -> list[pb.ActionType]:
    return [pb.ActionType(type=name, description=text) for name, text in ACTIONS.items()]


def _with_headers(answer: Callable[..., Any]) -> Any:
    return lambda credential, request, context: answer(
        credential, request, own_headers(context.invocation_metadata())
    )


def _statement(descriptor: pb.FlightDescriptor) -> Lane | None:
    return None if unpack(descriptor.cmd).name in LISTINGS else "queries"


def _preparing(action: pb.Action) -> Lane | None:
    return "queries" if action.type == "CreatePreparedStatement" else None


def methods(service: Service) -> dict[str, Method]:
    flight = FlightSql(service)
    method = partial(Method, ANALYSTS, "quick", on_path=True, max_bytes=_MOST_BYTES)
    with_headers = partial(method, takes_context=True, detour=_statement)

    def fetching(ticket: pb.Ticket) -> Lane | None:
        return None if flight.is_at_hand(ticket) else "queries"

    return {
        "Handshake": Method(ANALYSTS, "quick", _handshake, takes_context=True),
        "ListActions": Method(ANALYSTS, "quick", _list_actions),
        "GetFlightInfo": with_headers(_with_headers(flight.get_flight_info)),
        "GetSchema": with_headers(_with_headers(flight.get_schema)),
        "DoAction": with_headers(_with_headers(flight.do_action), detour=_preparing),
        "DoGet": method(flight.do_get, detour=fetching, max_bytes=_MOST_BYTES + _TICKET_BYTES),
        "DoPut": method(flight.do_put),
    }
