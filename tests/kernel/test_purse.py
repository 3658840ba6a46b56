"""A purse gives no more than was paid for, and draws once."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.kernel.accounting.mechanisms import Measurements
from accountant_server.kernel.check import Checked, check
from accountant_server.kernel.maps import LinearMap, apply
from accountant_server.kernel.plan import Plan, Scan, Tally, column, constant
from accountant_server.kernel.purse import Allowance, Purse
from accountant_server.kernel.totality import UnsoundPlan
from tests.query.support import schema_of

COLUMNS = {"h": 'type = "int", values = [1, 2], required = true, immutable = true'}
SCHEMA = schema_of(COLUMNS | {"k": 'type = "int"'}, budget='partition_by = ["h"]')
ONE = (constant(1, "int"),)
COUNT = Plan(
    Scan("t", ("k",)), (Tally(ONE, 1, "rows", 1, 1),), (column(0, "int"),), ((0, 1),), cells=1
)
KEYS = COUNT._replace(tallies=(Tally(ONE, 1, "presence", 2, 1),), listed=None, max_groups=1)
PAID = Allowance(SCHEMA, Measurements("gaussian", (1.0,), (1.0,), 0.0, 1e-6), 1, 1.0)


def checked(plan, schema=SCHEMA):
    return check(schema, plan, lambda *_: 1)


@pytest.fixture(scope="module")
def reader():
    keys = np.arange(3000) % 30
    with in_memory(SCHEMA, {"t": pa.table({"h": keys * 0 + 1, "k": keys})}).open() as reader:
        yield reader


def test_rounds_add_up_to_what_was_paid_and_no_further(reader):
    purse = Purse(PAID, reader, b"secret")
    table = purse.tabulate(checked(COUNT))
    purse.release(table, 0, 2.0)
    assert purse.left == Fraction(3, 4)
    doubled = LinearMap([np.array([[2, 2]])])
    with pytest.raises(UnsoundPlan, match="more than was paid"):
        purse.release(table, 0, 2.0, doubled)
    assert purse.release(table, 0, 4.0, doubled).item() == pytest.approx(400, abs=28)
    assert purse.left == Fraction(1, 2)


@pytest.mark.parametrize(
    ("allowance", "plan", "cause"),
    [
        (PAID, COUNT._replace(cells=3), "unpaid cells"),
        (PAID, COUNT._replace(cells=None), "unpaid cells"),
        (PAID._replace(seconds=0.0), COUNT, "more work"),
        (PAID._replace(schema=SCHEMA.model_copy()), COUNT, "another dataset"),
        (PAID, KEYS, "groups"),
    ],
)
def test_what_was_not_paid_for_is_not_read(allowance, plan, cause):
    with pytest.raises(UnsoundPlan, match=cause):
        Purse(allowance, None, b"secret").tabulate(checked(plan))


def test_keys_are_selected_only_by_a_tally_that_the_threshold_covers_and_within_delta(reader):
    purse = Purse(PAID, reader, b"secret")
    for plan in (KEYS._replace(max_groups=None), KEYS._replace(tallies=COUNT.tallies)):
        with pytest.raises(UnsoundPlan, match="cannot be selected"):
            purse.select(checked(plan), 2.0, 1e-6, 100)
    assert purse.select(checked(KEYS), 2.0, 1e-6, 100).keys == (list(range(30)),)
    with pytest.raises(UnsoundPlan, match="no delta"):
        purse.select(checked(KEYS), 2.0, 1e-9, 100)


class Reversed:
    def __init__(self, reader):
        self._reader = reader

    def read(self, plan):
        for columns in self._reader.read(plan):
            yield [column[::-1][:7] for column in columns]
            yield [column[::-1][7:] for column in columns]


def test_one_secret_gives_one_draw_in_any_order_of_rows(reader):
    def drawn(source, secret):
        purse = Purse(PAID, source, secret)
        table, _, counts = purse.select(checked(KEYS), 2.0, 1e-6, 100)
        return [*counts, *purse.release(table, 0, 2.0).ravel()]

    assert drawn(reader, b"a") == drawn(Reversed(reader), b"a") != drawn(reader, b"b")
    assert len(set(drawn(reader, b"a"))) > 45


def test_another_measurement_under_the_same_secret_gets_other_noise(reader):
    def drawn(plan):
        purse = Purse(PAID, reader, b"secret")
        return purse.release(purse.tabulate(checked(plan)), 0, 2.0).tolist()

    assert drawn(COUNT) == drawn(COUNT) != drawn(COUNT._replace(listed=((2, 3),)))


def test_only_the_checker_makes_a_checked_plan():
    with pytest.raises(TypeError, match="only `check`"):
        Checked(**{**vars(checked(COUNT)), "seal": object()})


def test_a_map_of_large_sums_is_exact():
    sums = np.array([[2**62 + 1], [2**62 + 3]])
    mapped = apply(LinearMap([np.array([[999, 1000], [1, -1]])]), sums, [2])
    assert mapped.tolist() == [[1999 * 2**62 + 3999], [-2]]
