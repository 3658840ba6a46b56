"""Seeded plans that no front end would write: any operator, any join, any claim of a bound."""

import math
from datetime import date

from accountant_server.errors import InvalidRequest
from accountant_server.kernel import plan
from accountant_server.kernel.facts import NUMERALS, is_constant
from accountant_server.kernel.operators import OPERATORS
from accountant_server.kernel.ownership import SURPLUS, Ownership
from accountant_server.kernel.periods import to_constant
from accountant_server.kernel.plan import Node, Plan, Tally, column, constant
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.totality import Expressions, signature
from tests.engines.hostile import EXTREME, ORDINARY

TYPES = list(ORDINARY)
COLUMNS = {"i": "int", "x": "float", "f": "bool", "t": "text", "e": "date", "s": "timestamp"}
SETTINGS = {
    "like": ["a%", "%a%b%", "_", "%\\%", "%_%2", "a_b", "%é%\\\\%", "\\", "'"],
    "matches": [*NUMERALS.values(), "(a*)*b"],
    "substring": [(1, 1000), (2, 1), (0, 1), (1, -1)],
    "period": ["week", "month", "quarter", "year", "'; --"],
    "lag": [1, 2, -1],
    "lead": [1],
}
DAYS = [to_constant(date(2020, *day)) for day in [(1, 1), (1, 31), (2, 1), (2, 29), (3, 1), (4, 1)]]


def random_schema(draw):
    """Private tables a and b, and a public table p. Units have a site h, and perhaps a period m."""
    unit = draw.choice(["row", ["u"], ["u", "h"], ["u", "h", "m"]])
    sites = draw.choice([{"values": [1, 2, 3]}, {"min": 1, "max": 3}])
    period = draw.choice(["week", "month"])
    columns = {name: {"type": type} for name, type in COLUMNS.items()} | {
        "id": {"type": "int"},
        "u": {"type": "int"},
        "h": {"type": "int", "immutable": True} | sites,
        "m": {"type": "date", "min": "2020-01-15", "max": "2020-03-15", "period": period},
    }
    columns["m"]["immutable"] = True
    budget = {"epsilon": 1.0, "delta": 1e-6}
    budget["partition_by"] = ["h", "m"] if unit == "row" else unit[1:]
    tables = {
        name: {
            "columns": columns,
            "public": name == "p",
            "max_rows_per_unit": None if name == "p" or unit == "row" else draw.choice([1, 2, 3]),
            "key": draw.choice([[], ["id"]]),
        }
        for name in "abp"
    }
    return Schema(name="hostile", unit=unit, budget=budget, tables=tables)


def random_unit(draw, schema, number, most_rows):
    """Its rows, by table."""
    key = {"u": number, "h": draw.choice([1, 2, 3, 9]), "m": draw.choice(DAYS)}
    rows = {}
    for name in "ab" if schema.unit else draw.choice("ab"):
        count = draw.choice([0, 1, 2, 3, most_rows]) if schema.unit else 1
        kinds = [random_row(draw) for _ in range(draw.choice([1, 2, 5]))]
        rows[name] = [draw.choice(kinds) | key | {"id": number * 100 + at} for at in range(count)]
    return rows


def random_row(draw):
    return {
        name: draw.choice([None, *EXTREME[type]] if draw.random() < 0.4 else ORDINARY[type])
        for name, type in COLUMNS.items()
    }


def random_rows(draw, schema):
    rows = {"a": [], "b": []}
    rows["p"] = [random_row(draw) | {"id": at, "u": at % 3, "h": at % 4} for at in range(6)]
    for number in range(12):
        rows = with_unit(draw, rows, random_unit(draw, schema, number, 7))
    return rows


def with_unit(draw, rows, unit):
    mixed = {name: own + unit.get(name, []) for name, own in rows.items()}
    return {name: draw.sample(own, len(own)) for name, own in mixed.items()}


def _shapes(operator):
    pattern = signature(OPERATORS[operator].types)
    operands = [(), *((a,) for a in TYPES), *((a, b) for a in TYPES for b in TYPES)]
    operands += [each for a in TYPES for each in [(a, a, a), ("bool", a, a)]]
    return [
        (own, result)
        for own in operands
        for result in TYPES
        if pattern.fullmatch("".join(f"{type} " for type in own) + f"> {result}")
    ]


SHAPES = {name: _shapes(name) for name in OPERATORS}
SCALARS = [name for name, operator in OPERATORS.items() if operator.kind == "scalar"]


class Maker:
    """It mostly keeps what the checker accepts so far, or few plans would ever run."""

    def __init__(self, draw, schema, recklessness=0.01):
        self.draw, self.schema, self.recklessness = draw, schema, recklessness

    def columns(self, relation):
        return Ownership(self.schema, lambda *_: 6).of(relation).columns

    def attempt(self, make, test, otherwise):
        for _ in range(30):
            made = make()
            try:
                return made if self.draw.random() < self.recklessness else test(made) and made
            except InvalidRequest:
                continue
        return otherwise

    def constant(self, type):
        values = [value for value in ORDINARY[type] + EXTREME[type] if is_constant(value, type)]
        return constant(self.draw.choice(values), type)

    def expression(self, columns, type, depth, operators=SCALARS):
        own = [column(at, type) for at, each in enumerate(columns) if each.type == type]
        leaf = self.draw.choice(own) if own and self.draw.random() < 0.8 else self.constant(type)
        calls = [
            (name, own) for name in operators for own, result in SHAPES[name] if result == type
        ]
        if not depth or not calls:
            return leaf

        def call():
            name = self.draw.choice(sorted({name for name, _ in calls}))
            types = self.draw.choice([own for other, own in calls if other == name])
            operands = [self.tamed(self.expression(columns, each, depth - 1)) for each in types]
            setting = self.draw.choice(SETTINGS.get(name, [None]))
            if name in ("in", "declared"):
                setting = tuple({self.constant(types[0]).setting for _ in range(4)})
                setting = tuple(sorted(setting))
            elif name == "clamp":
                operands[1:] = [self.constant(type), self.constant(type)]
            elif name.startswith("parse") and self.draw.random() < 0.9:
                test = Node("matches", "bool", tuple(operands), NUMERALS[type])
                operands = [Node("guard", "text", (*operands, test))]
            return Node(name, type, tuple(operands), setting)

        kinds = ["scalar", "aggregate", "rank", "position"]
        return self.attempt(call, lambda node: Expressions(columns).derive(node, None, kinds), leaf)

    def tamed(self, node):
        """With a guard that may or may not be the one that its user needs."""
        draw, type = self.draw, node.type
        if type == "text":
            return Node("substring", type, (node,), (1, 1000)) if draw.random() < 0.7 else node
        if type not in ("int", "float") or draw.random() < 0.2:
            return node
        number = float if type == "float" else int
        ends = draw.choice([(-9e18, 9e18), (0, 700), (1, 5), (-3e9, 3e9), (-700_000, 2_000_000)])
        low, high = (constant(number(end), type) for end in ends)
        if draw.random() < 0.5 or type == "float":
            node = Node("clamp", type, (node, low, high))
        else:
            tests = Node("at_most", "bool", (low, node)), Node("at_most", "bool", (node, high))
            node = Node("guard", type, (node, Node("and", "bool", tests)))
        if type == "float" and draw.random() < 0.5:
            node = Node("flush", type, (node,))
        zero = constant(number(0), type)
        return Node("nullif", type, (node, zero)) if draw.random() < 0.3 else node

    def several(self, columns, most, depth=1, operators=SCALARS):
        count = self.draw.randint(0, most)
        return tuple(
            self.expression(columns, self.draw.choice(TYPES), depth, operators)
            for _ in range(count)
        )

    def relation(self, depth):
        table = self.draw.choice("aabp")
        names = [*COLUMNS, "id", "u", "h", "m", *[SURPLUS] * (table != "p")]
        scan = plan.Scan(table, tuple(self.draw.sample(names, self.draw.randint(2, 6))))
        return self.attempt(lambda: self.step(depth), self.columns, scan) if depth else scan

    def step(self, depth):
        draw, inner = self.draw, self.relation(depth - 1)
        try:
            columns = self.columns(inner)
        except InvalidRequest:
            return inner
        kept = tuple(column(at, each.type) for at, each in enumerate(columns))
        match draw.choice(["project", "filter", "join", "join", "group", "window", "union", "cut"]):
            case "project":
                return plan.Project(inner, kept + self.several(columns, 2))
            case "filter":
                return plan.Filter(inner, self.expression(columns, "bool", 2))
            case "join":
                return self.join(inner, columns, self.relation(draw.randrange(depth)))
            case "group":
                names = [name for name, each in OPERATORS.items() if each.kind == "aggregate"]
                aggregates = self.several(columns, 3, 1, names)
                return plan.Group(inner, self.several(columns, 2, draw.randrange(2)), aggregates)
            case "window":
                names = [name for name in OPERATORS if name not in SCALARS]
                order = (
                    plan.Order(key, draw.random() < 0.5) for key in self.several(columns, 2, 0)
                )
                frame = draw.choice([None, (None, 0), (-1, 1), (None, None), (1, 2), (2, 1)])
                call = self.expression(columns, draw.choice(["int", *TYPES]), 1, names)
                return plan.Window(inner, call, self.several(columns, 1, 0), tuple(order), frame)
            case "union":
                other = draw.choice([inner, self.relation(0)])
                theirs = self.columns(other)
                alike = tuple(self.expression(theirs, each.type, 0) for each in columns)
                return plan.Union((inner, plan.Project(other, alike)))
        return plan.Truncate(inner, draw.choice([1, 2, 4]))

    def join(self, left, columns, right):
        theirs = self.columns(right)
        types = self.draw.choices(["int", "int", "text", "bool"], k=self.draw.randint(0, 2))
        equal = tuple(
            tuple(self.expression(side, type, self.draw.randrange(2)) for side in (columns, theirs))
            for type in types
        )
        condition = self.draw.choice(
            [constant(True, "bool"), self.expression(columns + theirs, "bool", 1)]
        )
        return plan.Join(left, right, self.draw.choice(["inner", "left", "full"]), equal, condition)

    def tally(self, columns, binned):
        draw = self.draw
        size_by = "rows" if binned else draw.choice(["rows", "rows", "values", "presence"])
        count = draw.randint(1, 3) if size_by == "values" else 1
        terms = tuple(self.expression(columns, "int", draw.randrange(3)) for _ in range(count))
        edges = () if binned else draw.choice([(), (), (), (0, 3), (4, 9, 10**12)])
        bound = draw.choice([1, 1, 5, 2**30])
        clip = draw.choice([1, 2, 3, 4, 9, 2000]) * (bound if size_by == "values" else 1)
        scale = draw.choice([1, 2**10])
        return Tally(terms, bound, size_by, draw.choice([1, 2]), clip, scale, edges)

    def plan(self):
        draw, rows = self.draw, self.relation(self.draw.randint(0, 3))
        try:
            columns = self.columns(rows)
        except InvalidRequest:
            columns = ()
        keys = self.several(columns, 2, draw.randrange(2))
        # Lists that are cut short, and that have nothing to do with what the key can be.
        listed = tuple(
            tuple(draw.sample([*ORDINARY[key.type], None], draw.randint(1, 3))) for key in keys
        )
        bins = (self.expression(columns, "int", 1), 3) if draw.random() < 0.15 else None
        count = self.schema.cell_count
        return Plan(
            rows,
            tuple(self.tally(columns, bool(bins)) for _ in range(draw.randint(1, 3))),
            keys,
            None if keys and draw.random() < 0.4 else listed,
            bins,
            draw.choice([None, 1, 2]),
            draw.choice([None, draw.getrandbits(count), draw.getrandbits(count)]),
        )


def cell_of(schema, row):
    """Worked out from the calendar, with none of the kernel's code. None: it is in no cell."""
    place = 0
    for name, declared in schema.partition.items():
        keys, value = declared.cell_keys, row[name]
        if declared.period:
            day = date.fromordinal(date(1970, 1, 1).toordinal() + value)
            starts = [key for key in keys if key is not None]
            last = starts[-1]
            end = last.toordinal() + (7 if declared.period == "week" else 31)
            if day.toordinal() >= end:
                return None
            value = max([starts[0], *(start for start in starts if start <= day)])
        elif declared.values:
            value = value if value in declared.values else None
        else:
            value = min(max(value, declared.min), declared.max)
        place = place * len(keys) + keys.index(value)
    return place


def is_close(one, other):
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-14)
    return one == other
