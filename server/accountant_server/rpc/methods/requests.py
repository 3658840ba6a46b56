"""The RPCs of analysts and producers."""

from functools import partial

from accountant_server.errors import InvalidRequest
from accountant_server.ledger.callers import Caller
from accountant_server.rpc.admission import Lane
from accountant_server.rpc.messages.producing import read_charge, read_release
from accountant_server.rpc.messages.queries import answer_query
from accountant_server.rpc.methods.method import ANALYSTS, EVERYONE, PRODUCERS, Method
from accountant_server.rpc.metrics import Metrics
from accountant_server.rpc.status import to_failure
from accountant_server.service.core import Service
from accountant_server.service.producer_stages import Ending, ProducerRequest
from accountant_server.service.producing import MAX_VALUES
from accountant_server.service.reading import describe, describe_each, read_budget
from privacy_accountant.v1 import accountant_pb2 as pb

MAX_BATCH = 1000


def _release(service: Service, credential: str, message: pb.ReleaseRequest) -> bytes:
    return service.produce(read_release(credential, message))


def _charge(service: Service, credential: str, message: pb.ChargeRequest) -> bytes:
    return service.produce(read_charge(credential, message))


def _release_batch(
    service: Service, metrics: Metrics, credential: str, batch: pb.ReleaseBatchRequest
) -> pb.ReleaseBatchResponse:
    service.catalog.current().authenticate(credential)  # a bad token fails the call, not its items
    releases = batch.releases
    if (
        len(releases) > MAX_BATCH
        or sum(len(release.values) + release.vectors.dimension for release in releases) > MAX_VALUES
    ):
        raise InvalidRequest(
            f"A batch has at most {MAX_BATCH:,} releases, and {MAX_VALUES:,} values in all."
        )
    requests: list[ProducerRequest | Ending] = []
    for message in releases:
        try:
            requests.append(read_release(credential, message))
        except InvalidRequest as refusal:
            requests.append(refusal)
    response = pb.ReleaseBatchResponse()
    for ending in service.path.produce(requests):
        if isinstance(ending, bytes):
            response.outcomes.add().release.MergeFromString(ending)
        else:
            failure = to_failure(ending)
            metrics.batch_refusals.labels(failure.reason).inc()
            response.outcomes.add(failure=failure)
    return response


def _calibrate_training(
    service: Service, caller: Caller, asked: pb.CalibrateTrainingRequest
) -> pb.CalibrateTrainingResponse:
    budget = service.catalog.current().dataset(caller, asked.dataset).budget
    found = service.pricer.noise_multiplier(budget, asked.sampling_rate, asked.steps, asked.share)
    return pb.CalibrateTrainingResponse(noise_multiplier=found)


def _get_budget(
    service: Service, caller: Caller, asked: pb.GetBudgetRequest
) -> pb.GetBudgetResponse:
    dataset = service.catalog.current().dataset(caller, asked.dataset, even_archived=True)
    return read_budget(service.ledger, dataset, caller, asked.include_cells, asked.group_size or 2)


def _list_datasets(
    service: Service, caller: Caller, _: pb.ListDatasetsRequest
) -> pb.ListDatasetsResponse:
    catalog = service.catalog.current()
    visible = [each for each in catalog.datasets.values() if catalog.may_see(caller, each)]
    return pb.ListDatasetsResponse(datasets=describe_each(service.ledger, visible))


def _describe_dataset(
    service: Service, caller: Caller, asked: pb.DescribeDatasetRequest
) -> pb.DescribeDatasetResponse:
    dataset = service.catalog.current().dataset(caller, asked.dataset, even_archived=True)
    return pb.DescribeDatasetResponse(dataset=describe(service.ledger, dataset))


def _training(request: pb.ChargeRequest) -> Lane | None:
    return "pricing" if request.HasField("training_run") else None


def _every_cell(request: pb.GetBudgetRequest) -> Lane | None:
    return "cells" if request.include_cells else None


def methods(service: Service, metrics: Metrics) -> dict[str, Method]:
    release_batch, charge = partial(_release_batch, service, metrics), partial(_charge, service)
    return {
        "Query": Method(ANALYSTS, "queries", partial(answer_query, service), on_path=True),
        "Release": Method(PRODUCERS, "quick", partial(_release, service), on_path=True),
        "ReleaseBatch": Method(PRODUCERS, "quick", release_batch, on_path=True),
        "Charge": Method(PRODUCERS, "quick", charge, on_path=True, detour=_training),
        "CalibrateTraining": Method(PRODUCERS, "pricing", partial(_calibrate_training, service)),
        "GetBudget": Method(EVERYONE, "quick", partial(_get_budget, service), detour=_every_cell),
        "ListDatasets": Method(EVERYONE, "quick", partial(_list_datasets, service)),
        "DescribeDataset": Method(EVERYONE, "quick", partial(_describe_dataset, service)),
    }
