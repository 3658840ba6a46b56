"""The calls that change datasets. A change is sent once, and never retried."""

import math
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import date
from pathlib import Path
from typing import Any

from privacy_accountant.calls import Connection, Steps, operation
from privacy_accountant.dataset_results import Dataset, ErasureReport, LoadReport
from privacy_accountant.errors import AccountantError, DeadlineExceeded, Unavailable
from privacy_accountant.requests import build
from privacy_accountant.results import Budget
from privacy_accountant.transport import FilePath
from privacy_accountant.upload import Progress, Upload, as_one_file
from privacy_accountant.v1 import admin_pb2 as wire


def _iso(day: date | str | None) -> str | None:
    return day.isoformat() if isinstance(day, date) else day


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
        replace: bool = False,
        upsert: bool = False,
        again: bool = False,
        level: bool = False,
        through: date | str | None = None,
        restate: bool = False,
        since: date | str | None = None,
        until: date | str | None = None,
        load_id: str = "",
        delimiter: str = "",
        decimal: str = "",
        date_order: str = "",
        encoding: str = "",
        sheet: str = "",
        no_header: bool = False,
        no_quoting: bool = False,
        progress: Progress | None = None,
        reason: str = "",
        timeout: float = math.inf,
    ) -> Steps[LoadReport]:
        """Imports a file or a folder of parts, all or nothing, and once for each `load_id`.

        A table that has rows needs `append`, `replace` or `upsert`. `progress` is called with the
        bytes read and in all.
        """
        options = build(
            wire.FileOptions,
            delimiter=delimiter,
            decimal=decimal,
            date_order=date_order,
            encoding=encoding,
            sheet=sheet,
            no_header=no_header,
            no_quoting=no_quoting,
        )
        header = build(
            wire.LoadTableRequest.Header,
            dataset=dataset,
            table=table,
            append=append,
            replace=replace,
            upsert=upsert,
            again=again,
            level=level,
            loaded_through=_iso(through),
            restate=restate,
            since=_iso(since),
            until=_iso(until),
            load_id=load_id or uuid.uuid4().hex,
            options=options,
            reason=reason,
        )
        with as_one_file(Path(path)) as file:
            upload = Upload(wire.LoadTableRequest(header=header), file, progress)
            try:
                return LoadReport.read((yield from self._upload("LoadTable", upload, timeout)))
            except (Unavailable, DeadlineExceeded) as error:
                error.request_id = header.load_id
                error.args = (f'{error} It is safe to repeat under its id, "{header.load_id}".',)
                raise

    @operation
    def load_outcome(
        self, dataset: str, load_id: str, *, timeout: float | None = None
    ) -> Steps[LoadReport]:
        """The report of a load that took effect, without its notes. Raises NotFound otherwise."""
        request = build(wire.GetLoadRequest, dataset=dataset, load_id=load_id)
        return LoadReport.read((yield from self._call("GetLoad", request, timeout)).report)

    @operation
    def erase(
        self,
        dataset: str,
        *,
        unit: object = None,
        file: FilePath | None = None,
        all_rows: bool = False,
        table: str = "",
        reason: str,
        timeout: float = math.inf,
    ) -> Steps[ErasureReport]:
        """Erases a unit, the units in a file of keys, or all rows. It is safe to repeat.

        `unit` is a key, or a list of its parts without any period. Further keys may follow.
        """
        parts: Sequence[object] = unit if isinstance(unit, (list, tuple)) else [unit]
        header = build(
            wire.EraseRowsRequest.Header,
            dataset=dataset,
            unit=[] if unit is None else list(map(str, parts)),
            all_rows=all_rows,
            table=table,
            reason=reason,
        )
        with nullcontext() if file is None else as_one_file(Path(file)) as keys:
            upload = Upload(wire.EraseRowsRequest(header=header), keys)
            return ErasureReport.read((yield from self._upload("EraseRows", upload, timeout)))

    def _upload(self, method: str, upload: Upload, timeout: float) -> Steps[Any]:
        try:
            return (yield from self._change(method, upload.messages(), timeout))
        except AccountantError as error:
            raise upload.failure or error from None

    @operation
    def definition(self, dataset: str, *, timeout: float | None = None) -> Steps[str]:
        """The dataset file in force, as `update_dataset` takes it."""
        request = build(wire.GetDefinitionRequest, dataset=dataset)
        return str((yield from self._call("GetDefinition", request, timeout)).definition)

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
