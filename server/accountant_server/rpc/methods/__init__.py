"""Every RPC: who may call it, which lane it takes, and what answers it."""

from accountant_server.rpc.methods import audit, batches, datasets, flight, requests, tokens
from accountant_server.rpc.methods.method import Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.service.core import Service
from privacy_accountant.calls import SERVICES

SERVED = [*SERVICES, flight.SERVICE]

_USUAL_BYTES = 64 << 10
_BYTES_BY_LANE = {"queries": 1 << 20, "bulk": 8 << 20, "administration": 8 << 20}
_CARRY_DATA = {"Release", "ReleaseBatch", "Charge", "LoadTable"}


def message_limit(name: str, method: Method, server_limit: int) -> int:
    usual = server_limit if name in _CARRY_DATA else _BYTES_BY_LANE.get(method.lane, _USUAL_BYTES)
    return min(method.max_bytes or usual, server_limit)


def methods_of(service: Service, metrics: Metrics) -> dict[str, Method]:
    """The server refuses to start where the contract has an RPC that is not here."""
    areas = (area.methods(service) for area in (batches, datasets, tokens, audit, flight))
    return requests.methods(service, metrics) | {n: m for area in areas for n, m in area.items()}
