"""The aggregates and the group keys of one SELECT, as they are written."""

from collections.abc import Callable, Iterable, Iterator

from sqlglot import exp

_AROUND_A_CALL = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)


def own_parts(root: exp.Expr, skip: Iterable[exp.Expr] = ()) -> Iterator[exp.Expr]:
    """The nodes below `root`, down to each subquery, and less its CTEs and what is skipped."""
    skipped = {id(root.args.get("with_")), *map(id, skip)}
    pending = list(root.iter_expressions(reverse=True))
    while pending:
        part = pending.pop()
        if id(part) in skipped:
            pending += reversed(part.args.get("joins") or ())
        elif isinstance(part, exp.Subquery) and id(part.unnest()) in skipped:
            pending += part.iter_expressions(reverse=True)  # a join in parentheses
        else:
            yield part
            if not isinstance(part, exp.Query):
                pending += part.iter_expressions(reverse=True)


def called(part: exp.Expr) -> exp.Expr:
    """The function, without FILTER and the like."""
    while isinstance(part, _AROUND_A_CALL):
        part = part.this
    return part


def is_over_window(part: exp.Expr) -> bool:
    while isinstance(part.parent, _AROUND_A_CALL) and part.arg_key == "this":
        part = part.parent
    return isinstance(part.parent, exp.Window) and part.arg_key == "this"


def is_aggregate(part: exp.Expr) -> bool:
    """In SUM(COUNT(*)) OVER (), only the count is one."""
    return isinstance(called(part), exp.AggFunc | exp.Grouping) and not is_over_window(part)


def aggregates_in(root: exp.Expr) -> Iterator[exp.Expr]:
    return filter(is_aggregate, own_parts(root))


def item_named(select: exp.Select, part: exp.Expr) -> exp.Expr | None:
    """The item of the SELECT list that an ordinal or an alias stands for."""
    items: list[exp.Expr] = select.expressions
    if isinstance(part, exp.Literal) and not part.is_string and part.name.isdecimal():
        return items[int(part.name[:9]) - 1] if 1 <= int(part.name[:9]) <= len(items) else None
    if isinstance(part, exp.Column) and not part.table:
        return next((i for i in items if i.alias.casefold() == part.name.casefold()), None)
    return None


def group_keys(
    select: exp.Select, column_of: Callable[[exp.Expr], object]
) -> list[exp.Expr] | None:
    """The keys of GROUP BY or DISTINCT, less those of subtotals. None where it has neither."""
    group, distinct = select.args.get("group"), select.args.get("distinct")
    if group and not group.args.get("all"):
        written = [key for part in group.expressions for key in _listed(part)]
        items = [None if column_of(key) else item_named(select, key) for key in written]
        return [(item or key).unalias() for item, key in zip(items, written, strict=True)]
    if not group and (not distinct or distinct.args.get("on") or any(aggregates_in(select))):
        return None
    keys: list[exp.Expr] = []
    computed = set()  # the aliases of items that are no keys
    for item in select.expressions:
        parts = [item, *own_parts(item)]
        columns = [part for part in parts if isinstance(part, exp.Column)]
        if any(is_aggregate(part) or isinstance(part, exp.Window) for part in parts) or any(
            column.name.casefold() in computed and not column_of(column) for column in columns
        ):
            computed.add(item.alias.casefold())
        elif columns or item.is_star:
            keys.append(item.unalias())
    return keys


def _listed(part: exp.Expr) -> list[exp.Expr]:
    if isinstance(part, exp.Rollup | exp.Cube | exp.GroupingSets):
        return []
    return part.expressions if isinstance(part, exp.Tuple) else [part]
