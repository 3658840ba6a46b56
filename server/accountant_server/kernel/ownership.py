"""Derives that each private row belongs to one unit, and how many rows and how much work it makes.

The lemma, by induction on a relation: the rows of a unit are a function of that unit's stored rows
and the public tables alone. A scan gives each row its stored unit. Projecting and filtering see
one row. Grouping, windows and truncation see one unit's rows, since `compile_rows` adds the unit
to their keys, and are deterministic, since it breaks ties on every column. A join pairs a private
row with public rows or with rows of its own unit, and never keeps a public row for want of a
match. A union keeps each row's unit. So adding a unit adds its own rows and changes no other.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from accountant_server.kernel import ranges
from accountant_server.kernel.facts import LONGEST_TEXT, Facts
from accountant_server.kernel.plan import (
    Filter,
    Group,
    Join,
    Node,
    Project,
    Relation,
    Scan,
    Truncate,
    Union,
    Window,
)
from accountant_server.kernel.schema import ColumnType, Schema
from accountant_server.kernel.totality import Effort, Expressions, UnsoundPlan, require

ROWS_KEPT = 16  # times the declared limit: a unit's further rows are cut before anything reads them
SURPLUS = "__surplus"  # a column of every private table: how many of its unit's rows were cut
_MOST_RELATIONS = 500
_PAIRING_NANOSECONDS, _SORTING_NANOSECONDS = 40, 100  # for a row

# The most rows of a public relation that have one value of these keys. It bounds time alone.
FanOut = Callable[[Relation, tuple[Node, ...]], int]


class Owned(NamedTuple):
    columns: tuple[Facts, ...]
    private: bool
    light_rows: float = 1  # that a unit has, if it is within the limit of each imported table
    rows: float = 1  # that any unit has
    certain: bool = True  # those two hold on any data, and not only on today's public rows
    unique: frozenset[frozenset[int]] = frozenset()  # columns that no two rows of a unit share
    joined: bool = False  # a unit's values may decide how many rows it has


class Ownership:
    def __init__(self, schema: Schema, fan_out: FanOut) -> None:
        self._schema, self._fan_out, self._relations = schema, fan_out, 0
        self.scans: list[Scan] = []
        self.efforts: list[tuple[float, Effort]] = []  # how many rows of a unit, and for each

    def evaluate(
        self,
        owned: Owned,
        nodes: Iterable[Node],
        type: ColumnType | None = None,
        kinds: Sequence[str] = ("scalar",),
    ) -> tuple[Facts, ...]:
        """Checks expressions over a relation, and notes their cost."""
        expressions = Expressions(owned.columns)
        derived = [expressions.derive(node, type, kinds) for node in nodes]
        if owned.private:
            self.efforts += [
                (owned.rows, each.for_some if owned.joined else each.for_all) for each in derived
            ]
            # Such a text is then copied, hashed or sorted, for some rows only.
            steered = sum(min(e.facts.length, LONGEST_TEXT) for e in derived if e.facts.steered)
            self.efforts.append((owned.rows, Effort(0, steered / 4)))
        return tuple(each.facts for each in derived)

    def of(self, relation: Relation) -> Owned:
        self._relations += 1
        require(self._relations <= _MOST_RELATIONS, "it has too many steps")
        match relation:
            case Scan():
                return self._scan(relation)
            case Project(source, columns):
                inner = self.of(source)
                places = {_kept_column(node): at for at, node in enumerate(columns)}
                unique = (key for key in inner.unique if key <= places.keys())
                return inner._replace(
                    columns=self.evaluate(inner, columns),
                    unique=frozenset(frozenset(places[at] for at in key) for key in unique),
                )
            case Filter(source, condition):
                self.evaluate(inner := self.of(source), [condition], "bool")
                return inner
            case Join():
                return self._join(relation)
            case Group(source, keys, aggregates):
                inner = self.of(source)
                facts = self.evaluate(inner, keys)
                facts += self.evaluate(inner, aggregates, kinds=["aggregate"])
                require(facts or inner.private, "a grouping has no columns")
                by_keys = frozenset([frozenset(range(len(keys)))])
                if not keys:
                    return Owned(facts, inner.private, unique=by_keys, joined=inner.joined)
                return inner._replace(columns=facts, unique=by_keys, joined=True)
            case Window():
                return self._window(relation)
            case Union(branches):
                return _united([self.of(branch) for branch in branches])
            case Truncate(source, limit):
                inner = self.of(source)
                require(inner.private and type(limit) is int and limit > 0, "a cut is malformed")
                self.efforts.append((inner.rows, Effort(0, _SORTING_NANOSECONDS)))
                light_rows = min(inner.light_rows, limit) if inner.certain else limit
                rows = min(inner.rows, limit) if inner.certain else limit
                return inner._replace(light_rows=light_rows, rows=rows, certain=True)
        raise UnsoundPlan("a relation is of no known kind")

    def _scan(self, scan: Scan) -> Owned:
        schema = self._schema
        require(scan.table in schema.tables, "a table does not exist")
        table = schema.tables[scan.table]
        types = {name: column.type for name, column in schema.stored_columns(scan.table).items()}
        types |= {} if table.public else {SURPLUS: "int"}
        require(set(scan.columns) <= types.keys(), "a column does not exist")
        self.scans.append(scan)
        columns = tuple(_stored(types[name]) for name in scan.columns)
        unique: frozenset[frozenset[int]] = frozenset()
        if table.key and not table.source:  # loading enforces it; nothing does in a live table
            # Rows are compared within one unit, which settles those columns unless by a period.
            settled = () if table.public else schema.unit_columns.items()
            key = set(table.key) - {
                schema.stored_name(scan.table, n) for n, c in settled if not c.period
            }
            if key <= set(scan.columns):
                unique = frozenset([frozenset(map(scan.columns.index, key))])
        if table.public or not schema.unit or frozenset() in unique:
            return Owned(columns, not table.public, unique=unique)
        limit = table.max_rows_per_unit or 1
        light_rows = limit * ROWS_KEPT if table.source else limit
        return Owned(columns, True, light_rows, limit * ROWS_KEPT, unique=unique)

    def _join(self, join: Join) -> Owned:
        left, right = self.of(join.left), self.of(join.right)
        require(join.kind in ("inner", "left", "full"), "a join is of no known kind")
        require(left.private or not right.private, "a public table comes before a private one")
        # A public row kept for want of a match would appear when a unit is removed.
        require(join.kind != "full" or left.private == right.private, "a join keeps public rows")
        left_keys, right_keys = (tuple(pair[side] for pair in join.equal) for side in (0, 1))
        self.evaluate(left, left_keys)
        self.evaluate(right, right_keys)
        require(all(a.type == b.type for a, b in join.equal), "a join compares unlike types")
        left_is_one, right_is_one = _is_unique(left, left_keys), _is_unique(right, right_keys)
        certain = left.certain and (right.certain if right.private else right_is_one)
        shifted = {frozenset(at + len(left.columns) for at in key) for key in right.unique}
        unique = set(left.unique) if right_is_one and join.kind != "full" else set()
        if right.private and left_is_one and join.kind == "inner":
            unique |= shifted
        fan_out = 1
        if left.private and not (right.private or right_is_one):
            fan_out = max(self._fan_out(join.right, right_keys), 1)

        def pairs(left_rows: float, right_rows: float) -> float:
            if not right.private:
                return left_rows * fan_out
            most = left_rows * (1 if right_is_one else right_rows)
            most = min(most, left_rows + right_rows) if left_is_one else most
            return most + right_rows * (join.kind == "full")

        rows = pairs(left.light_rows, right.light_rows), pairs(left.rows, right.rows)
        columns = left.columns + right.columns
        owned = Owned(columns, left.private, *rows, certain, frozenset(unique), joined=True)
        self.evaluate(owned, [join.condition], "bool")
        if owned.private:
            self.efforts.append((owned.rows, Effort(0, _PAIRING_NANOSECONDS)))
        return owned

    def _window(self, window: Window) -> Owned:
        inner = self.of(window.input)
        self.evaluate(inner, [*window.partition, *(order.value for order in window.order)])
        result = self.evaluate(inner, [window.call], kinds=["aggregate", "rank", "position"])
        require(window.call.operator != "count_distinct", "a window counts distinct values")
        ends = window.frame or (None, None)
        require(all(e is None or (type(e) is int and abs(e) <= 10**6) for e in ends), "a bad frame")
        start, end = (-math.inf if ends[0] is None else ends[0]), ends[1]
        require(end is None or start <= end, "a frame ends before it starts")
        if inner.private:  # a frame whose start moves may be added up anew for each row
            moving = inner.rows * 5 * (ends[0] is not None)
            self.efforts.append((inner.rows, Effort(0, _SORTING_NANOSECONDS + moving)))
        return inner._replace(columns=inner.columns + result)


def _stored(type: ColumnType) -> Facts:
    length = math.inf if type == "text" else 0
    return Facts(type, ranges.TYPE_RANGES[type], nan=type == "float", length=length)


def _kept_column(node: Node) -> int | None:
    """The column whose different values stay different, or become NULL, in that expression."""
    if node.operator == "declared":
        return _kept_column(node.arguments[0])
    return node.setting if node.operator == "column" else None


def _is_unique(owned: Owned, keys: Sequence[Node]) -> bool:
    """Whether at most one row, of a unit if they are private, has given values of these keys."""
    if owned.private and owned.certain and owned.rows == 1:
        return True
    compared = set(map(_kept_column, keys))
    return any(key <= compared for key in owned.unique)


def _united(branches: Sequence[Owned]) -> Owned:
    require(len({branch.private for branch in branches}) == 1, "a union mixes in public rows")
    layouts = {tuple(each.type for each in branch.columns) for branch in branches}
    require(len(layouts) == 1, "the branches of a union have unlike columns")
    columns = tuple(
        Facts(
            alike[0].type,
            ranges.hull([each.range for each in alike], True),
            nan=any(each.nan for each in alike),
            length=max(each.length for each in alike),
            steered=any(each.steered for each in alike),
        )
        for alike in zip(*(branch.columns for branch in branches), strict=True)
    )
    return Owned(
        columns,
        branches[0].private,
        sum(branch.light_rows for branch in branches),
        sum(branch.rows for branch in branches),
        all(branch.certain for branch in branches),
        joined=any(branch.joined for branch in branches),
    )
