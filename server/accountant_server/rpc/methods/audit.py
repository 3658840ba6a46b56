"""The RPCs on journals."""

from functools import partial

from accountant_server.rpc.methods.method import ADMINS, Method
from accountant_server.service.catalog import OVERSEERS
from accountant_server.service.core import Service
from accountant_server.service.usage import read_usage


def methods(service: Service) -> dict[str, Method]:
    audit = service.audit
    return {
        "ListJournal": Method(OVERSEERS, "bulk", audit.list),
        "VerifyJournal": Method(OVERSEERS, "bulk", audit.verify),
        "Reconcile": Method(ADMINS, "administration", audit.reconcile),
        "GetUsage": Method(OVERSEERS, "bulk", partial(read_usage, audit)),
    }
