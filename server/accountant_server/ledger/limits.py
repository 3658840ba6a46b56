"""Whether a cost fits: McSherry's accountant. An exact fit passes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from accountant_server.errors import BudgetExhausted
from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.ledger.accounts import Account
from accountant_server.ledger.cell_spend import Cells
from accountant_server.ledger.journal import Event
from accountant_server.percentages import asked_and_left, is_used_up


class SpendLimits(NamedTuple):
    """All that bounds one caller on one dataset."""

    budget: Budget
    quota: Cost | None
    cap: Cost | None  # on any one request

    def room(self, account: Account, caller: str, cells: Cells = None) -> dict[str, Cost]:
        room = {"dataset": self.budget.limit.minus(account.spent(cells))}
        if self.quota is not None:
            room["quota"] = self.quota.minus(account.quotas[caller])
        if self.cap is not None:
            room["request"] = self.cap
        return room


class Debit(NamedTuple):
    dataset: str
    revision: str  # of the catalog entry that the limits and the plan came from
    limits: SpendLimits
    cost: Cost
    cells: Cells
    detail: Mapping[str, object]  # for the journal
    loss_saved: int = 0
    noise: NoiseKind | None = None  # so that a refusal can say which epsilon would fit


def fits(account: Account, debit: Debit, caller: str) -> bool:
    return debit.cost.fits_within(lowest(debit.limits.room(account, caller, debit.cells)))


def check_limits(account: Account, debit: Debit, event: Event) -> None:
    if debit.cost == FREE:
        return
    room = debit.limits.room(account, event.caller, debit.cells)
    for name, left in room.items():
        if not debit.cost.fits_within(left):
            raise _refusal(debit, event, name, left, lowest(room))


def lowest(room: Mapping[str, Cost]) -> Cost:
    return Cost(*map(min, zip(*room.values(), strict=True)))


def _refusal(debit: Debit, event: Event, account: str, left: Cost, least: Cost) -> BudgetExhausted:
    budget, cost = debit.limits.budget, debit.cost
    what, part = f'the budget of "{debit.dataset}"', "budget"
    if cost.loss <= left.loss:
        asked, remaining = (each.delta / (budget.limit.delta or 1) for each in (cost, left))
        what, part = f'the delta that "{debit.dataset}" has to spend', "delta"
    else:
        asked = budget.share_of(cost)
        # A request that needs no delta is not held back by how little of that is left.
        remaining = budget.share_left(
            left if cost.delta else left._replace(delta=budget.limit.delta)
        )
    needs, rest = asked_and_left(asked, remaining)
    has = {
        "dataset": f"{rest} is left{'' if debit.cells is None else ' in the cells that it reads'}",
        "quota": f'{rest} is left of the quota of "{event.caller}"',
        "request": f"one request may take at most {rest}",
    }[account]
    is_spent = account != "request" and is_used_up(left.loss / budget.limit.loss)
    epsilon = 0.0 if is_spent else budget.largest_epsilon(least, debit.noise)
    advice = f"The most that fits is epsilon={_rounded_down(epsilon):g}. " if epsilon else ""
    return BudgetExhausted(
        f"Refused: this {event.kind} needs {needs} of {what} and {has}."
        f" {advice}Nothing was charged.",
        dataset=debit.dataset,
        account=account,
        share_of=part,
        share_asked=repr(asked),
        share_remaining=repr(remaining),
        epsilon_remaining=repr(epsilon),
    )


def _rounded_down(epsilon: float) -> float:
    """To three digits, so that the figure in the message does fit."""
    step = 10.0 ** (math.floor(math.log10(epsilon)) - 2)
    nearest = float(f"{epsilon:.3g}")
    return nearest if nearest <= epsilon else nearest - step
