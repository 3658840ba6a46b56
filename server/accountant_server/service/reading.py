"""What callers may read for free: budgets, public schemas and journal entries."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import product

from accountant_server.errors import Refusal
from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.schema import Column, Schema
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.journal import Entry
from accountant_server.ledger.limits import lowest
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.catalog import OVERSEERS
from accountant_server.service.dataset import Dataset
from privacy_accountant.v1 import accountant_pb2 as pb
from privacy_accountant.v1.admin_pb2 import JournalEntry
from privacy_accountant.values import to_value

_FALSE_POSITIVE_RATE = 0.01


def column_type(name: str) -> pb.ColumnType.ValueType:
    return pb.ColumnType.Value(f"COLUMN_TYPE_{name.upper()}")


def unit_in_words(schema: Schema) -> str:
    """A period in the unit is spelled out, as the guarantee is then for one period at a time."""
    periods = dict.fromkeys(schema.unit) | {n: c.period for n, c in schema.unit_columns.items()}
    words = [name for name, period in periods.items() if not period]
    return " per ".join([*words, *filter(None, periods.values())]) or "row"


def read_budget(
    ledger: Ledger, dataset: Dataset, caller: Caller, cells: bool = False, group_size: int = 2
) -> pb.GetBudgetResponse:
    budget, schema = dataset.budget, dataset.schema
    with ledger.balance(dataset.name) as account:
        own_spend = (
            list(account.cells.each(schema.cell_count)) if cells and schema.partition else []
        )
    left = budget.limit.minus(account.spent())
    limits = dataset.limits(caller.name)
    room = limits.room(account, caller.name)
    group_epsilon, group_delta = budget.group_guarantee(group_size)

    @cache
    def figures(own: Cost) -> dict[str, float]:
        spent = account.everywhere.plus(own)
        rest = budget.limit.minus(spent)
        return {
            "fraction_remaining": budget.share_left(rest),
            "epsilon_spent": budget.epsilon_spent(spent),
            "epsilon_remaining": budget.largest_epsilon(lowest(room | {"dataset": rest})),
        }

    response = pb.GetBudgetResponse(
        dataset=dataset.name,
        policy=budget.policy,
        epsilon=budget.epsilon,
        delta=budget.delta,
        unit=schema.unit,
        unit_description=unit_in_words(schema),
        partition_by=schema.budget.partition_by,
        total_cells=schema.cell_count,
        max_share=schema.budget.max_share,
        reserve_remaining=left.delta / budget.limit.delta if budget.limit.delta else 0,
        guarantee=pb.GetBudgetResponse.Guarantee(
            group_size=group_size,
            group_epsilon=group_epsilon,
            group_delta=group_delta,
            true_positive_rate=budget.true_positive_rate(_FALSE_POSITIVE_RATE),
        ),
        **figures(account.peak),  # type: ignore[arg-type]
    )
    for name, share in sorted(dataset.record.quotas.items()):
        if name == caller.name or caller.role in OVERSEERS:
            unspent = dataset.limits(name).room(account, name)["quota"]
            response.quotas.add(
                caller=name, share=share, share_remaining=budget.share_left(unspent)
            )
    if own_spend:
        every_key = product(*([to_value(key) for key in keys] for keys in schema.cell_keys))
        for keys, own in zip(every_key, own_spend, strict=True):
            response.cells.add(keys=keys, **figures(own))
    return response


def describe(ledger: Ledger, dataset: Dataset) -> pb.Dataset:
    with ledger.balance(dataset.name) as account:
        left = dataset.budget.limit.minus(account.spent())
    return _description(dataset, left)


def describe_each(ledger: Ledger, datasets: Iterable[Dataset]) -> Iterator[pb.Dataset]:
    """A dataset whose mark cannot be read is listed with that problem, and with nothing left."""
    for dataset in datasets:
        try:
            ledger.marks.read(dataset.name)
        except Refusal as problem:
            description = _description(dataset, FREE)
            description.problem = str(problem)
            yield description
        else:
            yield describe(ledger, dataset)


def _description(dataset: Dataset, left: Cost) -> pb.Dataset:
    budget, schema = dataset.budget, dataset.schema
    return pb.Dataset(
        name=dataset.name,
        description=schema.description,
        unit=schema.unit,
        unit_description=unit_in_words(schema),
        policy=budget.policy,
        epsilon=budget.epsilon,
        delta=budget.delta,
        fraction_remaining=budget.share_left(left),
        partition_by=schema.budget.partition_by,
        archived=dataset.record.archived,
        loaded_through=str(schema.budget.loaded_through or ""),
        tables=[
            pb.Dataset.Table(
                name=name,
                columns=[_describe_column(*item) for item in table.columns.items()],
                max_rows_per_unit=table.max_rows_per_unit or 0,
                public=table.public,
                live=bool(table.source),
                loaded=bool(table.source) or name in dataset.versions,
            )
            for name, table in schema.tables.items()
        ],
    )


def _describe_column(name: str, column: Column) -> pb.Dataset.Column:
    return pb.Dataset.Column(
        name=name,
        type=column_type(column.type),
        min=None if column.min is None else to_value(column.min),
        max=None if column.max is None else to_value(column.max),
        values=map(to_value, column.values or ()),
        required=column.required,
        period=column.period or "",
    )


def entry_message(entry: Entry, budget: Budget | None) -> JournalEntry:
    message = JournalEntry(
        sequence=entry.sequence,
        kind=entry.kind,
        caller=entry.caller,
        request_id=entry.request_id,
        summary=entry.summary,
        reason=entry.reason,
        detail=entry.detail,
        entry_hash=entry.hash,
        loss=entry.loss,
        delta=entry.delta,
    )
    if budget:
        with suppress(ValueError):  # an auditor must be able to see an entry that was tampered with
            message.share = budget.share_of(entry.cost)
    message.at.FromMicroseconds(entry.at)
    return message
