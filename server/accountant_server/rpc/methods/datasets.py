"""The RPCs that change datasets."""

from functools import partial

from accountant_server.rpc.methods.method import ADMINS, Method
from accountant_server.service.core import Service
from accountant_server.service.loading import load_table


def methods(service: Service) -> dict[str, Method]:
    datasets = service.datasets
    return {
        "CreateDataset": Method(ADMINS, "administration", datasets.create),
        "UpdateDataset": Method(ADMINS, "administration", datasets.update),
        "ArchiveDataset": Method(ADMINS, "administration", datasets.archive),
        "LoadTable": Method(ADMINS, "bulk", partial(load_table, datasets)),
        "RaiseBudget": Method(ADMINS, "administration", datasets.raise_budget),
        "SetQuota": Method(ADMINS, "administration", datasets.set_quota),
    }
