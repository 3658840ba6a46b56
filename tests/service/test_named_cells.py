"""The cells that a release or a charge names."""

from datetime import date

import pytest

from privacy_accountant import InvalidRequest, PureEpsilon
from tests.harness import budget_only

MONTHS = """
[tables.t.columns.month]
type = "date"
min = 2026-01-01
max = 2026-03-31
period = "month"
required = true
immutable = true
"""
MANY = """
[tables.t.columns]
k = { type = "int", min = 1, max = 100000, required = true, immutable = true }
"""


def test_future_periods_are_spent_only_on_request(admin, name):
    plain, ask = f"{name}_plain", {"sensitivity": 1, "share": 0.25}
    admin.create_dataset(budget_only(name, partition_by=["month"]) + MONTHS)
    admin.create_dataset(budget_only(plain))
    for datasets in (name, [plain, name]):
        with pytest.raises(InvalidRequest, match='cells="all"'):
            admin.release(datasets, 1, **ask)
        with pytest.raises(InvalidRequest, match='cells="all"'):
            admin.charge(datasets, PureEpsilon(0.1))
    admin.release(name, 1, cells=[{"month": date(2026, 1, 1)}], **ask)
    admin.release([plain, name], 1, cells="all", **ask)
    left = [cell.fraction_remaining for cell in admin.budget(name, cells=True).cells]
    assert left == [0.5, 0.75, 0.75]


def test_a_release_may_name_fifty_thousand_cells(admin, name):
    admin.create_dataset(budget_only(name, partition_by=["k"]) + MANY)
    cells = [{"k": k} for k in range(2, 100_001, 2)]
    assert admin.release(name, 1, sensitivity=1, share=1, cells=cells).receipt.cells == 50_000
    assert admin.release(name, 1, sensitivity=1, share=1, cells=[{"k": 1}]).receipt.cells == 1
