import random

from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.ledger.accounts import Account
from accountant_server.ledger.cell_spend import (
    PAGE_CELLS,
    cells_from_text,
    cells_to_text,
    page_from_text,
    page_to_text,
)


def test_pages_add_up_as_one_sum_a_cell_would():
    draw, count = random.Random(1), 2 * PAGE_CELLS + 50
    account, expected = Account("d"), [FREE] * count
    for _ in range(200):
        start = draw.randrange(count)
        members = range(
            start, draw.randrange(start, count + 1), draw.choice([1, 2, PAGE_CELLS + 2])
        )
        mask = sum(1 << cell for cell in members)
        if draw.random() < 0.1:
            members, mask = range(count), None
        cost = Cost(draw.randrange(1, 4), draw.randrange(3))
        account.debit(cost, mask, "caller")
        for cell in members:
            expected[cell] = expected[cell].plus(cost)
        if members:
            assert account.spent(mask) == tuple(
                max(expected[c][i] for c in members) for i in (0, 1)
            )
        assert account.spent() == tuple(map(max, zip(*expected, strict=True)))
        assert mask is None or cells_from_text(cells_to_text(mask)) == mask
    assert [account.everywhere.plus(own) for own in account.cells.each(count)] == expected
    assert all(page_from_text(page_to_text(p)) == p for p in account.cells.changed.values())
