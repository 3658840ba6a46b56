"""Window functions on one unit's rows, or on public ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.ranges import ValueRange
from accountant_server.sql import operations as build
from accountant_server.sql.calls import read_call
from accountant_server.sql.clauses import Select
from accountant_server.sql.conversions import unify
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression, Origin
from accountant_server.sql.functions import setting
from accountant_server.sql.parsing import only, shown
from accountant_server.sql.scope import Binder, not_found
from accountant_server.sql.unit_aggregates import COUNTS, Ordering, UnitAggregates, Window

MAX_WINDOWS = 32  # in one SELECT
_FURTHEST = 10**6  # rows
_RANKS = {exp.RowNumber: "row_number", exp.Rank: "rank", exp.DenseRank: "dense_rank"}
_ENDS = {exp.FirstValue: "first_value", exp.LastValue: "last_value"}


class Windows:
    """Those of one SELECT. `stands_for` gives the row's value behind a key of its groups."""

    def __init__(
        self, select: Select, domains: Domains, stands_for: dict[Expression, Expression]
    ) -> None:
        self._select, self._domains, self._stands_for = select, domains, stands_for
        leaves = {value: leaf for leaf, value in stands_for.items()}
        self._correlated_on = [leaves.get(value, value) for value in select.correlated_on]
        self._count = 0
        self.keys: set[frozenset[Expression]] = set()  # each row number, with its partition

    def bind(self, part: exp.Window, binder: Binder) -> Expression:
        clauses = self._clauses(part)
        partition = list(map(binder.bind, clauses.get("partition_by") or ()))
        order = orderings(clauses.get("order"), binder.bind)
        window = self.over(part, partition, order, "Use PARTITION BY {}")
        window, call = replace(window, frame=_frame(clauses.get("spec"), binder)), part.this
        call = call.this if isinstance(call, exp.RespectNulls) else call
        if type(call) in _RANKS:
            only(call)
            return self.rank(window, _RANKS[type(call)])
        if type(call) in _ENDS:
            only(call, "this")
            return window.picked(_ENDS[type(call)], binder.bind(call.this), self._domains)
        if isinstance(call, exp.Lag | exp.Lead):
            return self._neighbour(replace(window, frame=None), call, binder)
        aggregate = read_call(call)
        if not aggregate or aggregate.distinct or aggregate.by:
            raise InvalidRequest(
                f"{shown(part)} is not supported on private rows. A window can use ROW_NUMBER,"
                " RANK, DENSE_RANK, LAG, LEAD, FIRST_VALUE, LAST_VALUE, COUNT, SUM, AVG, MIN and"
                " MAX, with no DISTINCT or IGNORE NULLS."
            )
        most = self._select.most_rows
        if window.frame and window.frame[0] is not None and window.frame[1] is not None:
            most = min(most, window.frame[1] - window.frame[0] + 1)
        aggregates = UnitAggregates(self._domains, most, window.call, bool(window.frame))
        return aggregates.bind(binder, (), aggregate)

    def over(
        self,
        part: exp.Expr,
        partition: Sequence[Expression],
        order: Sequence[Ordering],
        advice: str,
    ) -> Window:
        """`advice` has a place for the columns that name the unit."""
        if (count := self._count + 1) > MAX_WINDOWS:
            raise InvalidRequest(f"A SELECT is past the limit of {MAX_WINDOWS} windows.")
        self._count, select = count, self._select
        partition = list(dict.fromkeys([*self._correlated_on, *partition]))
        if not select.keeps_units_apart([self._stands_for.get(key, key) for key in partition]):
            names = select.unit_advice()
            raise InvalidRequest(
                f"{shown(part)} would mix units: one unit's rows would push out another's, or"
                " change their values. "
                + (f"{advice.format(names)}, or aggregate" if names else "Aggregate")
                + " first and use it on the result."
            )
        return Window(partition, order)

    def rank(self, window: Window, operator: str = "row_number") -> Expression:
        origin = Origin(ValueRange(1.0, self._select.most_rows, False), loose=True)
        rank = replace(window, frame=None).call(operator, "int", span=COUNTS).having(origin)
        if operator == "row_number":
            self.keys.add(frozenset([*window.partition, rank]))
        return rank

    def _neighbour(self, window: Window, call: exp.Lag | exp.Lead, binder: Binder) -> Expression:
        only(call, "this", "offset", "default")
        given = call.args.get("offset")
        offset = setting(binder.bind(given), "The offset", "int", 0, _FURTHEST) if given else 1
        value = window.picked(call.key, binder.bind(call.this), self._domains, offset)
        if not call.args.get("default"):
            return value
        value, default = unify([value, binder.bind(call.args["default"])], call.key.upper())
        has_none = build.is_null(window.picked(call.key, TRUE, self._domains, offset))
        return build.case([(has_none, default)], value)

    def _clauses(self, part: exp.Window) -> dict[str, exp.Expr]:
        """With those of the named windows that it builds on."""
        named = {w.name.casefold(): w for w in self._select.part.args.get("windows") or ()}
        clauses: dict[str, exp.Expr] = {}
        while True:
            only(part, "this", "partition_by", "order", "spec", "alias", "over")
            clauses = {name: value for name, value in part.args.items() if value} | clauses
            if not (name := part.text("alias")):
                return clauses
            if name.casefold() not in named:
                raise not_found("window", name, named)
            part = named.pop(name.casefold())


def orderings(clause: exp.Expr | None, bind: Callable[[exp.Expr], Expression]) -> list[Ordering]:
    only(clause := clause or exp.Order(), "expressions")
    for item in clause.expressions:
        only(item, "this", "desc", "nulls_first")
    return [
        (bind(item.this), bool(item.args.get("desc")), bool(item.args.get("nulls_first")))
        for item in clause.expressions
    ]


def _frame(spec: exp.Expr | None, binder: Binder) -> tuple[int | None, int | None] | None:
    if spec is None:
        return None
    only(spec, "kind", "start", "start_side", "end", "end_side")

    def offset(name: str) -> int | None:
        given = spec.args.get(name) or "CURRENT ROW"
        if isinstance(given, str):
            return None if given.upper() == "UNBOUNDED" else 0
        if spec.text("kind").upper() != "ROWS":
            raise InvalidRequest(
                "A frame can reach only over a number of ROWS. For a span of days or values, use a"
                " correlated subquery with BETWEEN."
            )
        rows: int = setting(binder.bind(given), "The length of a frame", "int", 0, _FURTHEST)
        return -rows if spec.text(f"{name}_side").upper() == "PRECEDING" else rows

    start, end = frame = offset("start"), offset("end")
    if start is not None and end is not None and start > end:
        raise InvalidRequest("The frame ends before it starts. Swap its ends.")
    if spec.text("kind").upper() == "ROWS" or frame == (None, None):
        return frame
    if frame != (None, 0):
        raise InvalidRequest("Write this frame with ROWS.")
    return None
