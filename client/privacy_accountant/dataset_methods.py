"""The calls that change datasets. A change is sent once, and never retried."""

import math
from datetime import date
from pathlib import Path

from privacy_accountant.calls import Connection, Steps, operation
from privacy_accountant.dataset_results import Dataset, LoadReport
from privacy_accountant.errors import AccountantError
from privacy_accountant.requests import build
from privacy_accountant.results import Budget
from privacy_accountant.transport import FilePath
from privacy_accountant.upload import Progress, Upload, file_size
from privacy_accountant.v1 import admin_pb2 as wire


class DatasetMethods(Connection):
    @operation
    def create_dataset(
        self, toml_text: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[Dataset]:
        """Creates a dataset from the text of its dataset file."""
        request = build(wire.CreateDatasetRequest, definition=toml_text, reason=reason)
        return Dataset.read((yield from self._change("CreateDataset", request, timeout)).dataset)

    @operation
    def update_dataset(
        self, toml_text: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[Dataset]:
        """Replaces a dataset's schema. What was spent stays spent."""
        request = build(wire.UpdateDatasetRequest, definition=toml_text, reason=reason)
        return Dataset.read((yield from self._change("UpdateDataset", request, timeout)).dataset)

    @operation
    def archive_dataset(
        self, name: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[None]:
        """Stops all requests on a dataset, and keeps its ledger."""
        request = build(wire.ArchiveDatasetRequest, dataset=name, reason=reason)
        yield from self._change("ArchiveDataset", request, timeout)

    @operation
    def load(
        self,
        dataset: str,
        path: FilePath,
        *,
        table: str = "",
        append: bool = False,
        through: date | str | None = None,
        delimiter: str = "",
        decimal: str = "",
        date_order: str = "",
        encoding: str = "",
        sheet: str = "",
        progress: Progress | None = None,
        reason: str = "",
        timeout: float = math.inf,
    ) -> Steps[LoadReport]:
        """Imports a file, all or nothing. `progress` is called with the bytes read and in all."""
        file = Path(path)
        options = build(
            wire.FileOptions,
            delimiter=delimiter,
            decimal=decimal,
            date_order=date_order,
            encoding=encoding,
            sheet=sheet,
        )
        header = build(
            wire.LoadTableRequest.Header,
            dataset=dataset,
            table=table,
            file_name=file.name,
            size=file_size(file),
            append=append,
            options=options,
            loaded_through=through.isoformat() if isinstance(through, date) else through,
            reason=reason,
        )
        upload = Upload(file, header, progress)
        try:
            response = yield from self._change("LoadTable", upload.messages(), timeout)
        except AccountantError as error:
            raise upload.failure or error from None
        return LoadReport.read(response)

    @operation
    def raise_budget(
        self,
        dataset: str,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        rho: float | None = None,
        reason: str,
        timeout: float | None = None,
    ) -> Steps[Budget]:
        """Raises a budget to the given totals, which weakens its guarantee."""
        request = build(
            wire.RaiseBudgetRequest,
            dataset=dataset,
            epsilon=epsilon,
            delta=delta,
            rho=rho,
            reason=reason,
        )
        return Budget.read((yield from self._change("RaiseBudget", request, timeout)).budget)

    @operation
    def set_quota(
        self,
        dataset: str,
        caller: str,
        share: float | None,
        *,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[Budget]:
        """Limits a caller to a share of the whole budget. None lifts the limit."""
        request = build(
            wire.SetQuotaRequest, dataset=dataset, caller=caller, share=share, reason=reason
        )
        return Budget.read((yield from self._change("SetQuota", request, timeout)).budget)
