"""The RPCs that change callers."""

from accountant_server.rpc.methods.method import ADMINS, Method
from accountant_server.service.core import Service
from accountant_server.service.groups import Groups


def methods(service: Service) -> dict[str, Method]:
    tokens, groups = service.tokens, Groups(service.ledger, service.catalog)
    return {
        "CreateToken": Method(ADMINS, "administration", tokens.create),
        "RotateToken": Method(ADMINS, "administration", tokens.rotate),
        "RevokeToken": Method(ADMINS, "administration", tokens.revoke),
        "ListTokens": Method(ADMINS, "administration", tokens.list),
        "LiftCaller": Method(ADMINS, "administration", tokens.lift),
        "MapGroup": Method(ADMINS, "administration", groups.map),
        "UnmapGroup": Method(ADMINS, "administration", groups.unmap),
        "ListGroups": Method(ADMINS, "administration", groups.list),
    }
