"""Reading, checking and reconciling a journal."""

from dataclasses import dataclass

from accountant_server.errors import InvalidRequest, LedgerBehind
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.ledger import journal
from accountant_server.ledger.accounts import SERVICE
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.cell_spend import cost_to_text, highest
from accountant_server.ledger.journal import Event
from accountant_server.ledger.marks import DamagedMark
from accountant_server.ledger.transaction import Ledger
from accountant_server.ledger.verify import verify
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.dataset import Dataset
from accountant_server.service.datasets import Datasets, require_remembered_promise
from accountant_server.service.reading import entry_message
from accountant_server.service.refusals import RefusalLog
from accountant_server.service.text import checked_reason, checked_text
from accountant_server.service.training import Pricer
from privacy_accountant.v1 import admin_pb2 as pb

MAX_PAGE = 10_000
_DEFAULT_PAGE = 100
_PAGE_BYTES = 32 << 20  # a page of long entries ends early, well within the limit on a message


@dataclass(frozen=True)
class Audit:
    ledger: Ledger
    catalog: CatalogCache
    refusals: RefusalLog
    pricer: Pricer
    datasets: Datasets

    def _dataset(self, by: Caller, name: str) -> Dataset:
        dataset = self.catalog.current().dataset(by, name, even_archived=True)
        self.refusals.flush()
        return dataset

    def _budget(self, by: Caller, name: str) -> Budget | None:
        """None for the service's own journal."""
        return None if (name, by.role) == (SERVICE, "admin") else self._dataset(by, name).budget

    def list(self, by: Caller, request: pb.ListJournalRequest) -> pb.ListJournalResponse:
        budget, size = self._budget(by, request.dataset), request.page_size or _DEFAULT_PAGE
        if size > MAX_PAGE:
            raise InvalidRequest(f"A page has at most {MAX_PAGE:,} entries.")
        try:
            since = request.since.ToMicroseconds() if request.HasField("since") else None
            until = request.until.ToMicroseconds() if request.HasField("until") else None
        except ValueError:
            raise InvalidRequest(
                "since and until must be times from the years 1 to 9999."
            ) from None
        caller, kind = (
            checked_text("filter", text, 1000) for text in (request.caller, request.kind)
        )
        after = min(request.after, 2**63 - 1)
        with self.ledger.database.reading() as session:
            entries = journal.read_page(
                session, request.dataset, after, size + 1, caller, kind, since, until
            )
        page, room = pb.ListJournalResponse(), _PAGE_BYTES
        for entry in entries:
            if len(page.entries) == size or room < 0:
                page.next_after = page.entries[-1].sequence
                break
            page.entries.append(message := entry_message(entry, budget))
            room -= message.ByteSize()
        return page

    def verify(self, by: Caller, request: pb.VerifyJournalRequest) -> pb.VerifyJournalResponse:
        self._budget(by, request.dataset)
        receipt = request.receipt_sequence, request.receipt_hash
        entries, problems = verify(
            self.ledger, request.dataset, self.pricer.reprice, receipt if any(receipt) else None
        )
        if not problems and (stoppage := self.ledger.stoppage(request.dataset)):
            problems = [str(stoppage)]
        if request.dataset != SERVICE:
            problems += self.datasets.problems(request.dataset)
        return pb.VerifyJournalResponse(entries=entries, problems=problems)

    def reconcile(self, by: Caller, request: pb.ReconcileRequest) -> pb.ReconcileResponse:
        """The one charge that may pass the limit, as it only records what has been spent."""
        name, budget = request.dataset, self._budget(by, request.dataset)
        with self.ledger.transaction([name]) as transaction:
            account, mark = transaction.accounts[name], transaction.marks[name]
            if name not in transaction.stopped:
                return pb.ReconcileResponse()
            if not isinstance(stoppage := transaction.stopped[name], LedgerBehind | DamagedMark):
                raise stoppage  # a mark that cannot be opened just now may still know more
            require_remembered_promise(transaction, name)
            owed, lost = mark.owed_by(account), max(mark.sequence - account.sequence, 0)
            total = highest([account.total, mark.total])
            account.sequence += lost  # so that no receipt's number is given out twice
            summary = f"charged what {lost:,} lost entries had spent"
            if name in transaction.unmarked:
                summary = "took the ledger as whole, in place of a missing, older or damaged mark"
            event = Event("reconcile", by.name, summary, checked_reason(request.reason))
            transaction.post(name, event, {"total": cost_to_text(total)}, owed)
            account.total = total
        if name in transaction.unmarked:
            self.ledger.marks.replace(account)
        share = budget.share_of(owed) if budget else 0
        return pb.ReconcileResponse(entries_lost=lost, share_charged=share)
