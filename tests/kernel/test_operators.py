"""Each operator gives the same on every engine as in the evaluator, and stays in its range."""

import math
import random
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from accountant_server.kernel.check import check
from accountant_server.kernel.facts import is_constant
from accountant_server.kernel.operators import OPERATORS
from accountant_server.kernel.plan import Node, Plan, Scan, Tally, column, constant
from accountant_server.kernel.sums import read_batches
from accountant_server.kernel.totality import Expressions, UnsoundPlan
from accountant_server.sql.evaluation import arrow_type, as_column
from tests.engines.hostile import EXTREME, ORDINARY, to_arrow
from tests.engines.stores import schema_of
from tests.kernel.hostile_plans import COLUMNS, SCALARS, SHAPES, Maker, is_close

HALVES = [0.5, 1.5, 2.5, -0.5, -2.5, 0.49999999999999994, 2.0**52 - 0.5, 2.0**52 + 1, -1e-20]
TYPES = {"id": "int"} | {name * times: type for name, type in COLUMNS.items() for times in (1, 2)}
SCHEMA = schema_of({name: {"type": type} for name, type in TYPES.items()})
SCAN = Scan("t", tuple(TYPES))


@cache
def rows():
    draw = random.Random(0)
    values = {
        type: [None, *(v for v in ORDINARY[type] + EXTREME[type] if is_constant(v, type))]
        for type in ORDINARY
    }
    values["float"] += HALVES
    return [
        {name: draw.choice(values[type]) for name, type in TYPES.items()} | {"id": at}
        for at in range(250)
    ]


@cache
def expressions():
    """Some accepted uses of each operator, and the facts derived of them."""
    maker = Maker(random.Random(1), SCHEMA, recklessness=0)
    columns = maker.columns(SCAN)
    found = [Node(name, "float", (HALF_CLAMP,)) for name in ("round", "floor")]
    for name in SCALARS:
        for type in sorted({result for _, result in SHAPES[name]}) * 3:
            made = maker.expression(columns, type, 1, [name])
            found += [made] * (made.operator == name)
    derived = {node: Expressions(columns).derive(node).facts for node in found}
    return {node: facts for node, facts in derived.items() if not facts.nan}


X = column(list(TYPES).index("x"), "float")
HALF_CLAMP = Node("clamp", "float", (X, constant(-1e300, "float"), constant(1e300, "float")))


def evaluated(node):
    type = arrow_type(node.type)
    if node.operator == "literal":
        return pa.scalar(node.setting, type)
    if node.operator == "column":
        return pa.array([row[SCAN.columns[node.setting]] for row in rows()], type)
    operands = [*map(evaluated, node.arguments), *[node.setting] * (node.setting is not None)]
    return pc.cast(OPERATORS[node.operator].evaluate(*operands), type, safe=False)


def test_every_operator_is_tried():
    assert {node.operator for node in expressions()} == set(SCALARS)


def test_engines_agree_with_the_evaluator_and_with_the_derived_range(store):
    nodes, wrong = list(expressions()), []
    every_row = (Tally((constant(1, "int"),), 1, "rows", 1, 1),)
    with store.put(SCHEMA, to_arrow(SCHEMA, {"t": rows()})).open() as reader:
        for start in range(0, len(nodes), 25):
            some = nodes[start : start + 25]
            plan = Plan(SCAN, every_row, (column(0, "int"), *some), None)
            batches = read_batches(reader, check(reader.schema, plan, reader.fan_out))
            found = sorted(
                (
                    row
                    for batch in batches
                    for row in zip(*batch.keys, strict=True)
                    if row[0] is not None
                ),
                key=lambda row: row[0],
            )
            for node, values in zip(some, list(zip(*found, strict=True))[1:], strict=True):
                expected = as_column(evaluated(node), len(rows())).to_pylist()
                same = is_close if not OPERATORS[node.operator].exact else lambda a, b: a == b
                pairs = zip(values, expected, strict=True)
                wrong += [(node, *pair) for pair in pairs if not same(*pair)][:1]
                facts = expressions()[node]
                wrong += [(node, value, facts) for value in values if not fits(value, facts)][:1]
    assert wrong == []


def fits(value, facts):
    if value is None:
        return facts.range.nullable
    if isinstance(value, str):
        return len(value) <= facts.length
    is_large_enough = abs(value) >= facts.least_size if value else not facts.never_zero
    return facts.range.low <= value <= facts.range.high and is_large_enough


I = column(list(TYPES).index("i"), "int")  # noqa: E741
SMALL = Node("clamp", "float", (X, constant(-1.0, "float"), constant(1.0, "float")))


@pytest.mark.parametrize(
    "node",
    [
        Node("add", "int", (I, constant(1, "int"))),
        Node("abs", "int", (I,)),
        Node("divide_whole", "int", (constant(1, "int"), I)),
        Node("divide_whole", "int", (I, constant(-1, "int"))),
        Node("multiply", "float", (SMALL, SMALL)),  # PostgreSQL raises where it underflows
        Node("multiply", "float", (HALF_CLAMP, constant(1e10, "float"))),
        Node("ln", "float", (SMALL,)),
        Node("sqrt", "float", (SMALL,)),
        Node("exp", "float", (HALF_CLAMP,)),
        Node("floor", "float", (X,)),
        Node("to_int", "int", (HALF_CLAMP,)),
        Node("retype", "date", (I,)),
        Node("parse_int", "int", (constant("x", "text"),)),
        Node("like", "bool", (constant("x", "text"),), "x\\"),
        Node("lower", "text", (column(list(TYPES).index("t"), "text"),)),
        Node("in", "bool", (I,), ("1) OR (1",)),
        Node("count", "int", (I,)),
        Node("random", "float"),
        constant("1; DROP TABLE t", "int"),
        constant(math.nan, "float"),
        column(99, "int"),
        column(0, "text"),
    ],
    ids=lambda node: node.operator,
)
def test_what_could_fail_on_some_row_is_refused(node):
    plan = Plan(SCAN, (Tally((I,), 1, "rows", 1, 1),), (node,), None)
    with pytest.raises(UnsoundPlan):
        check(SCHEMA, plan, lambda *_: 1)
