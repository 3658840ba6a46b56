"""The RPCs on journals."""

from accountant_server.rpc.methods.method import ADMINS, Method
from accountant_server.service.catalog import OVERSEERS
from accountant_server.service.core import Service


def methods(service: Service) -> dict[str, Method]:
    audit = service.audit
    return {
        "ListJournal": Method(OVERSEERS, "bulk", audit.list),
        "VerifyJournal": Method(OVERSEERS, "bulk", audit.verify),
        "Reconcile": Method(ADMINS, "administration", audit.reconcile),
        "GetUsage": Method(OVERSEERS, "bulk", audit.usage),
    }
