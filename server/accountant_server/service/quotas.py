"""Changing one caller's quota, inside a transaction that has the dataset's account locked."""

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import FREE
from accountant_server.ledger.catalog import read_datasets, save_dataset
from accountant_server.ledger.journal import Event
from accountant_server.ledger.transaction import Transaction


def put_quota(
    transaction: Transaction,
    dataset: str,
    caller: str,
    share: float | None,
    by: str,
    reason: str,
    *,
    even_if_spent: bool = False,
) -> None:
    """A caller's spend is counted from its first quota on, even while that quota is lifted."""
    record = read_datasets(transaction.session, dataset)[dataset]
    spent = transaction.accounts[dataset].quotas.setdefault(caller, FREE)
    quotas = {name: kept for name, kept in record.quotas.items() if name != caller}
    if share is not None:
        if not (spent.fits_within(record.budget.portion(share)) or even_if_spent):
            raise InvalidRequest(
                f'"{caller}" has already spent {record.budget.share_of(spent):.6g} of the'
                " budget, and its quota cannot be less. To stop it, revoke its token."
            )
        quotas[caller] = share
    save_dataset(transaction, record._replace(quotas=quotas))
    summary = f"set the quota of {caller} to {'none' if share is None else share}"
    event = Event("quota", by, summary, reason)
    transaction.post(dataset, event, {"caller": caller, "share": share})
