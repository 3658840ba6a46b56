"""The RPCs that change callers."""

from accountant_server.rpc.methods.method import ADMINS, Method
from accountant_server.service.core import Service


def methods(service: Service) -> dict[str, Method]:
    tokens = service.tokens
    return {
        "CreateToken": Method(ADMINS, "administration", tokens.create),
        "RotateToken": Method(ADMINS, "administration", tokens.rotate),
        "RevokeToken": Method(ADMINS, "administration", tokens.revoke),
        "ListTokens": Method(ADMINS, "administration", tokens.list),
    }
