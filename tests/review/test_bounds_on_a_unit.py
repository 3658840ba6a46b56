"""What `check` derives must hold of the statement that runs, dead rows and edges included."""

import pyarrow as pa
import pytest

from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.kernel.check import check
from accountant_server.kernel.compile_rows import RowWriter
from accountant_server.kernel.periods import DAY, FIRST_DAY
from accountant_server.kernel.plan import Filter, Group, Join, Node, Plan, Scan, Tally
from accountant_server.kernel.plan import column as typed_column
from accountant_server.kernel.plan import constant as typed_constant
from accountant_server.kernel.totality import UnsoundPlan
from tests.query.support import schema_of

ROWS = 8
SCHEMA = schema_of({"u": 'type = "int"', "v": 'type = "int"'}, unit='["u"]', limit=ROWS)
SCAN, V = Scan("t", ("v",)), typed_column(0, "int")


def whole(number):
    return typed_constant(number, "int")


def checked(rows, term):
    return check(SCHEMA, Plan(rows, (Tally((term,), 1, "rows", 1, 1),)), lambda *_: 1)


def one_unit():
    return in_memory(SCHEMA, {"t": pa.table({"u": [1] * ROWS, "v": list(range(ROWS))})}).open()


def has_bit(place):
    shifted = Node("divide_whole", "int", (V, whole(1 << place)))
    return Node("equal", "bool", (Node("modulo", "int", (shifted, whole(2))), whole(1)))


ZERO_OR_NULL = tuple(Node("guard", "int", (whole(0), has_bit(place))) for place in range(3))
ON_ZEROS = tuple((whole(0), typed_column(place, "int")) for place in range(3))


@pytest.mark.parametrize(
    ("right", "equal"),
    [(Group(SCAN, ZERO_OR_NULL), ON_ZEROS), (Group(Filter(SCAN, has_bit(0)), ()), ())],
    ids=["null keys", "filtered rows"],
)
def test_joins_make_no_more_rows_of_a_unit_than_its_time_is_bounded_by(right, equal):
    rows = SCAN
    for _ in range(3):
        rows = Join(rows, right, "inner", equal)
    plan = checked(rows, whole(1))
    with one_unit() as reader:
        written = RowWriter(reader.dialect, SCHEMA, reader.tables, plan.cell_filter)
        sql = f"SELECT COUNT(*) FROM ({written.write(rows, 'light').sql})"
        [[[made]]] = reader.run(sql, is_short=True)
    assert ROWS <= made <= plan.light_rows


def test_a_timestamp_just_before_the_calendar_cannot_make_a_row_raise():
    first = FIRST_DAY * DAY
    moment = Node("case", "int", (has_bit(0), whole(first - 800), whole(first + 10**6)))
    moment = Node("retype", "int", (Node("retype", "timestamp", (moment,)),))
    may_be_negative = Node("subtract", "int", (moment, whole(first - 400)))
    root = Node("sqrt", "float", (Node("to_float", "float", (may_be_negative,)),))
    with pytest.raises(UnsoundPlan, match="could fail"):
        checked(SCAN, Node("to_int", "int", (root,)))
