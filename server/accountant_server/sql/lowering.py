"""From the front end's trees to the kernel's plan, which keeps none of their claims."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from accountant_server.kernel import plan
from accountant_server.kernel.facts import CALENDAR, LONGEST_TEXT
from accountant_server.kernel.operators import OPERATORS
from accountant_server.kernel.plan import Node, Relation, constant
from accountant_server.sql import operations as build
from accountant_server.sql.expression import TRUE, Expression, node
from accountant_server.sql.relation import ROW_ID, BaseTable, FromItem, Over, Rows, Subquery, Union


class Lowered(NamedTuple):
    """A relation, and what each of its columns stands for."""

    relation: Relation
    columns: Sequence[Expression]

    def nodes(self, values: Iterable[Expression]) -> tuple[Node, ...]:
        known = {each: plan.column(at, each.type) for at, each in enumerate(self.columns)}

        def node_of(value: Expression) -> Node:
            if value not in known:
                known[value] = _node(value, tuple(map(node_of, value.arguments)))
            return known[value]

        return tuple(map(node_of, values))

    def where(self, condition: Expression) -> "Lowered":
        if condition == TRUE:
            return self
        return self._replace(relation=plan.Filter(self.relation, *self.nodes([condition])))

    def project(self, values: Sequence[Expression], named: Sequence[Expression]) -> "Lowered":
        return Lowered(plan.Project(self.relation, self.nodes(values)), named)


def lower(rows: Rows, values: Iterable[Expression]) -> Lowered:
    """The rows, with just the columns from which those values can be computed."""
    used = [*values, rows.condition]
    for step in rows.steps:
        used += [*(side for pair in step.equal for side in pair), step.condition, step.then]
    first, *steps = rows.steps
    found = _item(rows, first.position, used).where(first.then)
    is_private = _is_private(rows.sources[first.position])
    for step in steps:
        item = rows.sources[step.position]
        # The kernel keeps the left side of an outer join, and wants private rows there.
        turn = -1 if item.kind == "right" or (_is_private(item) and not is_private) else 1
        left, right = (found, _item(rows, step.position, used))[::turn]
        pairs = [pair[::turn] for pair in step.equal]
        both = Lowered(left.relation, [*left.columns, *right.columns])
        join = plan.Join(
            left.relation,
            right.relation,
            "left" if item.kind == "right" else item.kind,
            tuple((left.nodes([a])[0], right.nodes([b])[0]) for a, b in pairs),
            *both.nodes([step.condition]),
        )
        found = both._replace(relation=join).where(step.then)
        is_private = is_private or _is_private(item)
    return found.where(rows.condition)


def _is_private(item: FromItem) -> bool:
    inner = item.relation
    return (inner.limit if isinstance(inner, BaseTable) else inner.branches[0].unit) is not None


def _found(
    values: Iterable[Expression], is_it: Callable[[Expression], Hashable]
) -> list[Expression]:
    """The largest parts that pass the test."""
    parts = (part for value in values for part in value.walk(lambda part: bool(is_it(part))))
    return list(dict.fromkeys(part for part in parts if is_it(part)))


def _item(rows: Rows, position: int, used: Sequence[Expression]) -> Lowered:
    item = rows.sources[position]
    narrowing, most = item.at_most or (TRUE, None)
    columns = _found(
        [*used, narrowing], lambda part: part.operation == "column" and part.setting[0] == position
    )
    if isinstance(item.relation, Subquery):
        outputs = [item.relation.outputs[column.setting[1]] for column in columns]
        found = _subquery(item.relation, outputs).project(outputs, columns)
        most = most or item.relation.at_most
    elif isinstance(item.relation, Union):
        outputs = [item.relation.outputs[column.setting[1]] for column in columns]
        found = Lowered(_union(item.relation, outputs), columns)
    else:
        columns = [column for column in columns if column.setting[1] != ROW_ID]
        names = tuple(column.setting[1] for column in columns)
        found = Lowered(plan.Scan(item.relation.table, names), columns)
    found = found.where(narrowing)
    if most := most or (item.cut.limit if item.cut else None):
        found = found._replace(relation=plan.Truncate(found.relation, most))
    later = {other.kind for other in rows.sources[position + 1 :]}
    is_padded = item.kind in ("left", "full") or bool(later & {"right", "full"})

    def is_costly(part: Expression) -> bool:
        """Text is worked on once for every row, and not just for those that a query picks."""
        is_slow = _works_on_text(part) or part.operation in ("parse_int", "parse_float")
        if not (is_slow and part.positions == {position}):
            return False
        return not (is_padded and any(p.operation in build.SKIPS_NULL for p in part.walk()))

    if costly := _found(used, is_costly):
        return found.project([*columns, *costly], [*columns, *costly])
    return found


def _union(union: Union, outputs: Sequence[Expression]) -> Relation:
    branches = []
    for at, rows in enumerate(union.branches):
        values = [output.arguments[at] for output in outputs]
        branches.append(lower(rows, values).project(values, values).relation)
    return plan.Union(tuple(branches))


def _subquery(subquery: Subquery, outputs: Sequence[Expression]) -> Lowered:
    below = partial(lower, subquery.rows) if subquery.groups is None else partial(_groups, subquery)
    return _with_windows(below, [*outputs, subquery.qualify]).where(subquery.qualify)


def _with_windows(
    below: Callable[[Sequence[Expression]], Lowered], values: Sequence[Expression]
) -> Lowered:
    """`below` gives the rows for values that hold no window."""
    tops = _found(values, lambda part: part.operation == "window" or _aggregates(part))
    windows = [part for part in tops if part.operation == "window"]
    if not windows:
        return below(values)

    @cache
    def is_plain(part: Expression) -> bool:
        is_leaf = _aggregates(part) or not part.arguments
        return part.operation != "window" and (is_leaf or all(map(is_plain, part.arguments)))

    operands = [operand for window in windows for operand in window.arguments]
    plain = _found(values, lambda part: is_plain(part) or part in windows)
    found = _with_windows(below, [*operands, *(part for part in plain if part not in windows)])
    for window in windows:
        over: Over = window.setting
        nodes = found.nodes(window.arguments)
        start = len(nodes) - len(over.directions)
        relation = plan.Window(
            found.relation,
            Node(over.operator, window.type, nodes[: over.operands], over.offset),
            nodes[over.operands : start],
            tuple(
                plan.Order(n, *way) for n, way in zip(nodes[start:], over.directions, strict=True)
            ),
            over.frame,
        )
        found = Lowered(relation, [*found.columns, window])
    return found


def _groups(subquery: Subquery, outputs: Sequence[Expression]) -> Lowered:
    leaves = _found([*outputs, subquery.having], lambda p: p.operation == "key" or _aggregates(p))
    # The kernel groups by the unit itself, and then knows where that leaves a unit one row.
    unit = [part for part in subquery.rows.unit or () if part.type not in ("bool", "float")]
    keys = [key for key in subquery.groups or () if key not in unit]
    named = {leaf.setting: leaf for leaf in leaves if leaf.operation == "key"}
    calls = {leaf: leaf for leaf in leaves if leaf.operation != "key"}
    for part in unit:
        if part.digest in named:
            calls[named[part.digest]] = node("min", part.type, part)
    if not (keys or calls or subquery.rows.unit):  # SQL has no grouping without a column
        calls = {(count := node("count", "int", TRUE)): count}
    operands = [*keys, *(call.arguments[0] for call in calls.values())]
    inner = _with_windows(partial(lower, subquery.rows), operands)
    group = plan.Group(inner.relation, inner.nodes(keys), inner.nodes(calls.values()))
    unread = [node("key", key.type, setting=key.digest) for key in keys]
    return Lowered(group, [*unread, *calls]).where(subquery.having)


def _aggregates(value: Expression) -> bool:
    return value.operation in OPERATORS and OPERATORS[value.operation].kind == "aggregate"


def _works_on_text(value: Expression) -> bool:
    return value.operation in OPERATORS and bool(OPERATORS[value.operation].per_character)


def _node(value: Expression, arguments: tuple[Node, ...]) -> Node:
    if value.operation == "column" and value.setting[1] == ROW_ID:
        return constant(0, "int")  # only the kernel can tell rows apart
    if _works_on_text(value):
        arguments = tuple(map(_shortened, arguments))
    if value.operation == "retype" and value.type in CALENDAR:
        (first, last), (low, high, _) = CALENDAR[value.type], value.arguments[0].span
        if not first <= low <= high <= last:
            ends = constant(first, "int"), constant(last, "int")
            arguments = (Node("clamp", "int", (*arguments, *ends)),)
    return Node(value.operation, value.type, arguments, value.setting)


def _shortened(text: Node) -> Node:
    if text.type != "text" or text.operator in ("literal", "declared", "substring"):
        return text
    if text.operator == "column":
        return Node("substring", "text", (text,), (1, LONGEST_TEXT))
    return Node(text.operator, "text", tuple(map(_shortened, text.arguments)), text.setting)
