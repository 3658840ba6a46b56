"""The calls of producers, and those that read budgets."""

from collections.abc import Iterable

from google.protobuf.empty_pb2 import Empty

import privacy_accountant.errors as errors
from privacy_accountant.arrays import Numbers, Vectors, pack_matrix
from privacy_accountant.calls import Attempts, Connection, Steps, operation
from privacy_accountant.dataset_results import Dataset
from privacy_accountant.errors import AccountantError
from privacy_accountant.requests import (
    Cells,
    Mechanism,
    Names,
    NoiseKind,
    Release,
    build,
    id_or_new,
    mechanism_field,
    release_request,
    scope,
)
from privacy_accountant.results import (
    Approval,
    Budget,
    NoisyValues,
    read_approval,
    read_noisy_values,
)
from privacy_accountant.v1 import accountant_pb2 as wire

Outcome = NoisyValues | AccountantError

_SERVING = 1  # in grpc.health.v1


class Methods(Connection):
    @operation
    def release(
        self,
        dataset: Names,
        values: Numbers,
        *,
        sensitivity: float,
        epsilon: float | None = None,
        delta: float | None = None,
        share: float | None = None,
        sigma: float | None = None,
        mechanism: NoiseKind | None = None,
        unit: Names = (),
        cells: Cells | None = None,
        dry_run: bool = False,
        request_id: str | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[NoisyValues]:
        """Adds noise to a number or a vector. Give one of `epsilon`, `share` and `sigma`.

        `sensitivity` is how far adding or removing one unit can move the values: in L2 for
        Gaussian noise, in L1 for Laplace. Several datasets are all debited, or none is.
        """
        release = Release(
            dataset,
            values,
            sensitivity=sensitivity,
            epsilon=epsilon,
            delta=delta,
            share=share,
            sigma=sigma,
            mechanism=mechanism,
            unit=unit,
            cells=cells,
            dry_run=dry_run,
            request_id=request_id,
            reason=reason,
        )
        response = yield from self._call("Release", release_request(release), timeout)
        return read_noisy_values(response)

    @operation
    def release_batch(
        self, releases: Iterable[Release], *, timeout: float | None = None
    ) -> Steps[list[Outcome]]:
        """Up to 1,000 releases, each with its own result or error, in order.

        It raises only if the whole batch is refused. If the server is unavailable, each unanswered
        item gets an error of its own, so that its request id is not lost.
        """
        attempts = self._attempts(timeout)
        outcomes: dict[int, Outcome] = {}
        pending: dict[int, wire.ReleaseRequest] = {}
        for index, release in enumerate(releases):
            try:
                pending[index] = release_request(release)
            except errors.InvalidRequest as error:
                error.request_id = release.request_id
                outcomes[index] = error
        is_first_round = True
        while pending:
            try:
                outcomes |= yield from self._send_batch(pending, attempts)
            except AccountantError as error:
                if is_first_round and not isinstance(error, errors.Unavailable):
                    raise
                for index, request in pending.items():
                    outcomes[index] = _with_id(type(error)(str(error), error.metadata), request)
                break
            unavailable = {
                index: outcome
                for index in pending
                if isinstance(outcome := outcomes[index], errors.Unavailable)
            }
            if not unavailable:
                break
            if (pause := self._pause(attempts, unavailable[min(unavailable)])) is None:
                break
            yield pause
            pending, is_first_round = {index: pending[index] for index in unavailable}, False
        return [outcomes[index] for index in range(len(outcomes))]

    def _send_batch(
        self, requests: dict[int, wire.ReleaseRequest], attempts: Attempts
    ) -> Steps[dict[int, Outcome]]:
        batch = wire.ReleaseBatchRequest(releases=requests.values())
        response = yield from self._send("ReleaseBatch", batch, attempts)
        return {
            index: _read_outcome(outcome, request)
            for (index, request), outcome in zip(requests.items(), response.outcomes, strict=True)
        }

    @operation
    def clipped_sum(
        self,
        dataset: Names,
        vectors: Vectors,
        *,
        clip_norm: float,
        share: float | None = None,
        sigma: float | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        unit: Names = (),
        cells: Cells | None = None,
        dry_run: bool = False,
        request_id: str | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[NoisyValues]:
        """The noisy sum of one vector for each unit, each clipped to the L2 norm `clip_norm`."""
        data, dimension = pack_matrix(vectors)
        request = build(
            wire.ReleaseRequest,
            **scope(dataset, unit, cells),
            vectors=build(wire.UnitVectors, data=data, dimension=dimension, clip_norm=clip_norm),
            share=share,
            sigma=sigma,
            epsilon=epsilon,
            delta=delta,
            dry_run=dry_run,
            request_id=id_or_new(request_id),
            reason=reason,
        )
        return read_noisy_values((yield from self._call("Release", request, timeout)))

    @operation
    def charge(
        self,
        dataset: Names,
        mechanism: Mechanism,
        *,
        delta: float | None = None,
        unit: Names = (),
        cells: Cells | None = None,
        dry_run: bool = False,
        request_id: str | None = None,
        allow_replay: bool = False,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[Approval]:
        """Pays for a mechanism that the caller runs, once, after this returns.

        If an earlier call was approved under `request_id`, its mechanism may have run, so this
        raises RequestIdConflict. With `allow_replay` it returns that approval instead.
        """
        request = build(
            wire.ChargeRequest,
            **scope(dataset, unit, cells),
            **mechanism_field(mechanism),
            delta=delta,
            dry_run=dry_run,
            request_id=id_or_new(request_id),
            reason=reason,
            call_id=id_or_new(None),
        )
        response = yield from self._call("Charge", request, timeout)
        is_own = response.call_id == request.call_id
        if response.receipt.replayed and not (is_own or allow_replay):
            conflict = errors.RequestIdConflict(
                f'An earlier call was approved under the id "{request.request_id}". It paid for one'
                " run of the mechanism, and nothing more was charged. To run it again, use a new"
                " id. If it has never run, pass allow_replay=True."
            )
            conflict.request_id = request.request_id
            raise conflict
        return read_approval(response)

    @operation
    def noise_multiplier(
        self,
        dataset: str,
        *,
        sampling_rate: float,
        steps: int,
        share: float,
        timeout: float | None = None,
    ) -> Steps[float]:
        """The least noise multiplier at which a training run fits `share`. Charges nothing."""
        request = build(
            wire.CalibrateTrainingRequest,
            dataset=dataset,
            sampling_rate=sampling_rate,
            steps=steps,
            share=share,
        )
        response = yield from self._call("CalibrateTraining", request, timeout)
        return float(response.noise_multiplier)

    @operation
    def budget(
        self,
        dataset: str,
        *,
        cells: bool = False,
        group_size: int = 2,
        timeout: float | None = None,
    ) -> Steps[Budget]:
        """What is left, and what the guarantee means for a group of `group_size` units."""
        request = build(
            wire.GetBudgetRequest, dataset=dataset, include_cells=cells, group_size=group_size
        )
        return Budget.read((yield from self._call("GetBudget", request, timeout)))

    @operation
    def datasets(self, *, timeout: float | None = None) -> Steps[list[Dataset]]:
        """The datasets that the caller may use."""
        response = yield from self._call("ListDatasets", wire.ListDatasetsRequest(), timeout)
        return [Dataset.read(dataset) for dataset in response.datasets]

    @operation
    def describe(self, dataset: str, *, timeout: float | None = None) -> Steps[Dataset]:
        """A dataset's public schema."""
        request = build(wire.DescribeDatasetRequest, dataset=dataset)
        return Dataset.read((yield from self._call("DescribeDataset", request, timeout)).dataset)

    @operation
    def is_serving(self, *, timeout: float | None = None) -> Steps[bool]:
        """False while the server cannot use its ledger, or is stopping. Needs no token."""
        status = yield from self._call("Health", Empty(), timeout)
        return bool(status.value == _SERVING)


def _read_outcome(
    outcome: wire.ReleaseBatchResponse.Outcome, request: wire.ReleaseRequest
) -> Outcome:
    if outcome.HasField("release"):
        return read_noisy_values(outcome.release)
    failure = outcome.failure
    return _with_id(errors.from_reason(failure.reason, failure.message, failure.metadata), request)


def _with_id(error: AccountantError, request: wire.ReleaseRequest) -> AccountantError:
    error.request_id = request.request_id
    return error
