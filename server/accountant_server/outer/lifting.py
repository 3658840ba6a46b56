"""Moves what the planner does not do after the noise into a SELECT around the aggregate."""

from collections.abc import Iterator

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.outer.distinct import DistinctCounts
from accountant_server.outer.grouping import (
    aggregates_in,
    group_keys,
    is_aggregate,
    is_over_window,
    item_named,
    own_parts,
)
from accountant_server.outer.survey import Block
from accountant_server.outer.trees import become, column, from_subquery, named
from accountant_server.sql.parsing import shown

_LIFTED = "lifted"  # in the `meta` of a SELECT that is left inside
_OUTER_CLAUSES = ("distinct", "windows", "qualify", "order", "limit", "offset")
# These hold values, and are none themselves.
_CLAUSE_PARTS = (
    *(exp.Alias, exp.Distinct, exp.Having, exp.Interval, exp.Order, exp.Ordered, exp.Qualify),
    *(exp.Tuple, exp.Where, exp.WindowSpec, exp.Limit, exp.Offset, exp.Fetch),
)


def lift(block: Block, alias: str) -> bool:
    """False where the release needs no such thing.

        SELECT site, COUNT(*) / SUM(COUNT(*)) OVER () AS share FROM visits GROUP BY site

        SELECT g.c0 AS site, g.c2 / SUM(g.c2) OVER () AS share
        FROM (SELECT site, 0, COUNT(*) FROM visits GROUP BY site) AS g (c0, c1, c2) ORDER BY g.c0

    As much as possible stays inside, where the planner knows its exact interval.
    """
    select = block.select
    if select.meta.get(_LIFTED):
        return False
    lists_values = not any(aggregates_in(select))
    if lists_values and not select.args.get("group"):  # SELECT DISTINCT
        if any(isinstance(part, exp.Window) for part in own_parts(select)):
            return False
        select.set("distinct", None)
        select.set("group", exp.Group(all=True))
    lifter = _Lifter(block, alias)
    if needed := lifter.outside or lists_values or select.args.get("distinct"):
        lifter.rewrite()
    return bool(needed)


class _Lifter:
    def __init__(self, block: Block, alias: str) -> None:
        self._block, self._select, self._alias = block, block.select, alias
        self._keys = group_keys(block.select, block.column_of) or []
        group = block.select.args.get("group")
        self._grouped = {*self._keys, *(group.find_all(exp.Column) if group else ())}
        self._distinct = DistinctCounts(block, alias)
        self._inner: list[exp.Expr] = []
        self._outer_aliases: set[str] = set()
        self.outside: set[int] = set()  # the nodes that hold a window or a subquery
        for item in self._select.expressions:
            self._mark(item)
            if id(item) in self.outside:
                self._outer_aliases.add(item.alias.casefold())
        for clause in self._clauses("having", *_OUTER_CLAUSES):
            self._mark(clause)

    def _clauses(self, *names: str) -> Iterator[exp.Expr]:
        return (part for part in self._select.iter_expressions() if part.arg_key in names)

    def _is_measured(self, part: exp.Expr) -> bool:
        return part in self._grouped or (is_aggregate(part) and not self._distinct.counts(part))

    def _mark(self, root: exp.Expr) -> None:
        for part in root.dfs(prune=lambda p: self._is_measured(p) or isinstance(p, exp.Query)):
            is_alias = isinstance(part, exp.Column) and not part.table
            if (is_alias and part.name.casefold() in self._outer_aliases) or (
                isinstance(part, exp.Window | exp.Query | exp.Qualify)
                or is_over_window(part)
                or self._distinct.counts(part)
            ):
                holder: exp.Expr | None = None if self._is_measured(part) else part
                while holder and holder is not self._select and id(holder) not in self.outside:
                    self.outside.add(id(holder))
                    holder = holder.parent

    def rewrite(self) -> None:
        select, items = self._select, list(self._select.expressions)
        if star := next((item for item in items if item.is_star), None):
            raise InvalidRequest(f"In place of {shown(star)}, list the columns of {shown(select)}.")
        # Items keep their places and aliases inside, as GROUP BY may refer to either.
        self._inner = [
            exp.Literal.number(0) if id(item) in self.outside else item.copy() for item in items
        ]
        group = select.args.get("group")
        if group and group.args.get("all"):
            keys = set(map(id, self._keys))
            places = [at for at, item in enumerate(items, 1) if id(item.unalias()) in keys]
            ordinals = list(map(exp.Literal.number, places))
            select.set("group", exp.Group(expressions=ordinals) if ordinals else None)
        outer = exp.Select()
        places_of_keys = [self._place(key) for key in self._keys]
        by_key = [exp.Ordered(this=column(self._alias, place)) for place in places_of_keys]
        for item in items:
            renamed = named(item)
            outer.append("expressions", renamed)
            if id(item) in self.outside:
                self._replace_within(renamed)
            else:
                renamed.set("this", self._read(renamed.this))
        having = select.args.get("having")
        if having and id(having) in self.outside:
            self._replace_within(having)
            outer.set("where", exp.Where(this=having.pop().this))
        for clause in list(self._clauses(*_OUTER_CLAUSES)):
            self._replace_within(clause, outer)
        for name in _OUTER_CLAUSES:
            outer.set(name, select.args.pop(name, None))
        if by_key and not (outer.args.get("order") or outer.args.get("distinct")):
            outer.set("order", exp.Order(expressions=by_key))
        inner = exp.Select(**{**select.args, "expressions": self._inner})
        inner.meta.update(select.meta | {_LIFTED: True})
        outer.set("with_", inner.args.pop("with_", None))
        inner = self._distinct.settle(inner, places_of_keys)
        outer.set("from_", from_subquery(inner, self._alias, len(self._inner)))
        become(select, outer)

    def _replace_within(self, root: exp.Expr, outer: exp.Select | None = None) -> None:
        """Has `root` read the inner SELECT. With `outer`, it may sort by that one's aliases."""
        for part in list(root.iter_expressions()):
            if self._distinct.counts(part):
                self._distinct.note(part)
            elif isinstance(part, exp.Query) and not self._is_measured(part):
                inside = set(map(id, part.find_all(exp.Column)))
                for reference in self._block.references:
                    if id(reference.part) in inside:
                        reference.part.replace(self._read(reference.part))
            elif isinstance(root, exp.Ordered) and outer and self._sorts_output(root, outer):
                continue
            elif id(part) in self.outside or not _is_value(part):
                self._replace_within(part, outer)
            elif part.find(exp.Column, exp.AggFunc, exp.Grouping):
                part.replace(self._read(part))

    def _sorts_output(self, ordered: exp.Ordered, outer: exp.Select) -> bool:
        is_last = ordered.parent is self._select.args.get("order")
        return is_last and bool(item_named(outer, ordered.this) or ordered.name.upper() == "ALL")

    def _read(self, value: exp.Expr) -> exp.Column:
        return column(self._alias, self._place(value))

    def _place(self, value: exp.Expr) -> int:
        known = [item.unalias() for item in self._inner]
        if value not in known:
            self._inner.append(value.copy())
            known.append(value)
        return known.index(value)


def _is_value(part: exp.Expr) -> bool:
    is_branch = isinstance(part, exp.If) and isinstance(part.parent, exp.Case)
    return not (is_branch or isinstance(part, _CLAUSE_PARTS))
