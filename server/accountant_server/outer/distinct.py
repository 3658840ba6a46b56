"""COUNT(DISTINCT x), where x is not the unit, as a count of the groups of x.

Where x is a table's key, those groups are one unit's each, so their count is a release like any
other. Otherwise the groups are the release, and the count misses those that are too rare to show.
"""

from collections.abc import Sequence

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.outer.grouping import called, is_over_window
from accountant_server.outer.survey import Block
from accountant_server.outer.trees import column, from_subquery

MAX_DISTINCT_COUNTS = 8


class DistinctCounts:
    """Those of one SELECT that is being lifted."""

    def __init__(self, block: Block, alias: str) -> None:
        self._block, self._alias = block, alias
        self._calls: list[exp.Expr] = []
        group = block.select.args.get("group")
        self._has_subtotals = bool(group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets))

    def counts(self, part: exp.Expr) -> bool:
        """Whether it is such a count. Any other is left to the planner."""
        call = called(part)
        if not (isinstance(call, exp.Count) and isinstance(call.this, exp.Distinct)):
            return False
        if self._has_subtotals or is_over_window(part) or len(call.this.expressions) != 1:
            return False
        value, _ = _counted(part)
        found = self._block.column_of(value)
        is_unit = found and any(table == "" for table, _ in found.key_parts)
        return not (is_unit or isinstance(value, exp.Tuple))

    def note(self, call: exp.Expr) -> None:
        self._calls.append(call)
        if len(self._calls) > MAX_DISTINCT_COUNTS:
            raise InvalidRequest(
                f"A SELECT may count distinct values {MAX_DISTINCT_COUNTS} times. Give a count an"
                " alias to use it again, or ask for some in another query."
            )

    def settle(self, inner: exp.Select, keys: Sequence[int]) -> exp.Select:
        """Replaces each call by a subquery, and gives what the outer SELECT should read.

        `keys` are the places of the group keys among the items of `inner`.
        """
        items = [item.unalias() for item in inner.expressions]
        needs_inner = not all(
            at in keys or isinstance(i, exp.Literal) for at, i in enumerate(items)
        )
        source = inner
        for call in self._calls:
            counts = self._counts(inner, keys, call)
            if not (needs_inner or _counted(call)[1] or inner.args.get("having")):
                source = counts.copy()  # the same release again, so nothing more is measured
            matches = [
                exp.NullSafeEQ(this=column("__counts", at), expression=column(self._alias, at))
                for at in keys
            ]
            found = exp.select(column("__counts", len(items))).where(*matches)
            found.set("from_", from_subquery(counts, "__counts", len(items) + 1))
            zero = [exp.Literal.number(0)]
            call.replace(exp.Coalesce(this=exp.Subquery(this=found), expressions=zero))
        if self._calls and source is inner and not (keys or needs_inner):
            return exp.Select(expressions=inner.expressions)
        return source

    def _counts(self, inner: exp.Select, keys: Sequence[int], call: exp.Expr) -> exp.Select:
        """With the keys and constants of `inner` in their places, and then the count."""
        value, conditions = _counted(call)
        values, width = inner.copy(), len(inner.expressions)
        items = [
            item if at in keys or isinstance(item.unalias(), exp.Literal) else exp.Literal.number(0)
            for at, item in enumerate(values.expressions)
        ]
        values.set("expressions", [*items, value.copy()])
        values.set("having", None)
        values.where(*(each.copy() for each in conditions), copy=False)
        values.group_by(exp.Literal.number(width + 1), copy=False)
        outputs = [
            column("__values", at) if at in keys else item.unalias().copy()
            for at, item in enumerate(items)
        ]
        counts = exp.select(*outputs, exp.Count(this=column("__values", width)))
        counts.set("from_", from_subquery(values, "__values", width + 1))
        return counts.group_by(*(column("__values", at) for at in keys), copy=False)


def _counted(call: exp.Expr) -> tuple[exp.Expr, list[exp.Expr]]:
    """The value, and the conditions of FILTER and of CASE WHEN c THEN x END."""
    value = called(call).this.expressions[0].unnest()
    conditions = [call.expression.this] if isinstance(call, exp.Filter) else []
    branches = value.args["ifs"] if isinstance(value, exp.Case) and not value.this else []
    if len(branches) == 1 and value.args.get("default") in (None, exp.null()):
        return branches[0].args["true"], [*conditions, branches[0].this]
    return value, conditions
