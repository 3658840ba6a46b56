"""Every RPC: who may call it, which lane it takes, and what answers it."""

from accountant_server.rpc.methods import audit, datasets, requests, tokens
from accountant_server.rpc.methods.method import Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.service.core import Service


def methods_of(service: Service, metrics: Metrics) -> dict[str, Method]:
    """The server refuses to start where the contract has an RPC that is not here."""
    areas = (area.methods(service) for area in (datasets, tokens, audit))
    return requests.methods(service, metrics) | {n: m for area in areas for n, m in area.items()}
