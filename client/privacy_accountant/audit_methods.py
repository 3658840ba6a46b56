"""The calls on journals."""

import math
from datetime import datetime

from privacy_accountant.audit_results import JournalPage, Reconciliation, Usage, Verification
from privacy_accountant.calls import Connection, Steps, operation
from privacy_accountant.errors import InvalidRequest
from privacy_accountant.requests import build
from privacy_accountant.results import Receipt
from privacy_accountant.v1 import admin_pb2 as wire


class AuditMethods(Connection):
    @operation
    def journal(
        self,
        dataset: str = "",
        *,
        caller: str = "",
        kind: str = "",
        since: datetime | None = None,
        until: datetime | None = None,
        after: int = 0,
        page_size: int | None = None,
        timeout: float | None = None,
    ) -> Steps[JournalPage]:
        """A page of entries, oldest first. With no dataset, those of changes to tokens."""
        request = build(
            wire.ListJournalRequest,
            dataset=dataset,
            caller=caller,
            kind=kind,
            since=since,
            until=until,
            after=after,
            page_size=page_size,
        )
        return JournalPage.read((yield from self._call("ListJournal", request, timeout)))

    @operation
    def verify(
        self,
        dataset: str = "",
        receipt: Receipt | tuple[int, str] | None = None,
        *,
        timeout: float = math.inf,
    ) -> Steps[Verification]:
        """Checks a journal, and that it holds a receipt, or a receipt's (sequence, entry_hash)."""
        if isinstance(receipt, Receipt):
            receipt = receipt.sequence, receipt.entry_hash
        if receipt is not None and not all(receipt):
            raise InvalidRequest("This receipt names no journal entry, so it cannot be checked.")
        sequence, entry_hash = receipt or (0, "")
        request = build(
            wire.VerifyJournalRequest,
            dataset=dataset,
            receipt_sequence=sequence,
            receipt_hash=entry_hash,
        )
        return Verification.read((yield from self._call("VerifyJournal", request, timeout)))

    @operation
    def reconcile(
        self, dataset: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[Reconciliation]:
        """Charges what a restored ledger has forgotten, so that it may spend again."""
        request = build(wire.ReconcileRequest, dataset=dataset, reason=reason)
        return Reconciliation.read((yield from self._change("Reconcile", request, timeout)))

    @operation
    def usage(self, dataset: str, *, timeout: float | None = None) -> Steps[Usage]:
        """A summary of a dataset's journal."""
        request = build(wire.GetUsageRequest, dataset=dataset)
        return Usage.read((yield from self._call("GetUsage", request, timeout)))
