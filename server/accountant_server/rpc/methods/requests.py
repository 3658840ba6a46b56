"""The RPCs of analysts and producers."""

from functools import partial

from accountant_server.rpc.admission import Lane
from accountant_server.rpc.methods.method import ANALYSTS, EVERYONE, PRODUCERS, Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.rpc.status import to_failure
from accountant_server.service.core import Service
from privacy_accountant.v1 import accountant_pb2 as pb


def _release_batch(
    service: Service, metrics: Metrics, token_hash: str, batch: pb.ReleaseBatchRequest
) -> pb.ReleaseBatchResponse:
    response = pb.ReleaseBatchResponse()
    for request in service.release_batch(token_hash, batch):
        try:
            answer = request.answer()
        except Exception as error:
            failure = to_failure(error)
            metrics.batch_refusals.labels(failure.reason).inc()
            response.outcomes.add(failure=failure)
        else:
            response.outcomes.add().release.MergeFromString(answer)
    return response


def _training(request: pb.ChargeRequest) -> Lane | None:
    return "pricing" if request.HasField("training_run") else None


def _every_cell(request: pb.GetBudgetRequest) -> Lane | None:
    return "cells" if request.include_cells else None


def methods(service: Service, metrics: Metrics) -> dict[str, Method]:
    release_batch = partial(_release_batch, service, metrics)
    return {
        "Query": Method(ANALYSTS, "queries", service.query, on_path=True),
        "Release": Method(PRODUCERS, "quick", service.release, on_path=True),
        "ReleaseBatch": Method(PRODUCERS, "quick", release_batch, on_path=True),
        "Charge": Method(PRODUCERS, "quick", service.charge, on_path=True, detour=_training),
        "CalibrateTraining": Method(PRODUCERS, "pricing", service.calibrate_training),
        "GetBudget": Method(EVERYONE, "quick", service.get_budget, detour=_every_cell),
        "ListDatasets": Method(EVERYONE, "quick", service.list_datasets),
        "DescribeDataset": Method(EVERYONE, "quick", service.describe_dataset),
    }
