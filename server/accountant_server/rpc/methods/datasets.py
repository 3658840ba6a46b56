"""The RPCs that change datasets."""

from functools import partial

from accountant_server.rpc.methods.method import ADMINS, STEWARDS, Method
from accountant_server.service.core import Service
from accountant_server.service.erasing import erase
from accountant_server.service.loading import Loads


def methods(service: Service) -> dict[str, Method]:
    datasets = service.datasets
    loads = Loads(datasets.upkeep)
    return {
        "CreateDataset": Method(ADMINS, "administration", datasets.create),
        "UpdateDataset": Method(STEWARDS, "administration", datasets.update),
        "ArchiveDataset": Method(ADMINS, "administration", datasets.archive),
        "GetDefinition": Method(STEWARDS | {"auditor"}, "administration", datasets.definition),
        "LoadTable": Method(STEWARDS, "bulk", loads.load),
        "GetLoad": Method(STEWARDS, "administration", loads.look_up),
        "EraseRows": Method(STEWARDS, "bulk", partial(erase, datasets.upkeep)),
        "RaiseBudget": Method(ADMINS, "administration", datasets.raise_budget),
        "SetQuota": Method(ADMINS, "administration", datasets.set_quota),
    }
