"""From the front end's trees to the kernel's plan, which keeps none of their claims."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from accountant_server.kernel import plan
from accountant_server.kernel.facts import CALENDAR, LONGEST_TEXT
from accountant_server.kernel.operators import OPERATORS
from accountant_server.kernel.plan import Node, Relation, constant
from accountant_server.sql import operations as build
from accountant_server.sql.expression import TRUE, Expression, node
from accountant_server.sql.relation import ROW_ID, BaseTable, FromItem, Rows, Subquery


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
    conditions = [_own_condition(item) for item in rows.sources]
    used = [*values, rows.condition, *conditions]
    found = _item(rows, 0, used)
    is_private = _is_private(rows.sources[0])
    for position, item in enumerate(rows.sources[1:], start=1):
        # The kernel keeps the left side of an outer join, and wants private rows there.
        swapped = item.kind == "right" or (_is_private(item) and not is_private)
        left, right = (found, _item(rows, position, used))[:: -1 if swapped else 1]
        equal, others = [], []
        for test in conditions[position].conjuncts:
            if pair := linked_sides(test, position):
                first, second = pair[:: -1 if swapped else 1]
                equal.append((*left.nodes([first]), *right.nodes([second])))
            else:
                others.append(test)
        both = Lowered(left.relation, [*left.columns, *right.columns])
        join = plan.Join(
            left.relation,
            right.relation,
            "left" if item.kind == "right" else item.kind,
            tuple((first, second) for first, second in equal),
            *both.nodes([build.conjunction(others)]),
        )
        found, is_private = both._replace(relation=join), is_private or _is_private(item)
    return found.where(rows.condition)


def linked_sides(test: Expression, position: int) -> tuple[Expression, Expression] | None:
    """Where it equates something of the items before that one with something of that one."""
    if test.operation == "equal":
        for earlier, later in (test.arguments, test.arguments[::-1]):
            before = _positions(earlier)
            if _positions(later) == {position} and before and max(before) < position:
                return earlier, later
    return None


def _positions(value: Expression) -> set[int]:
    return {part.setting[0] for part in value.walk() if part.operation == "column"}


def _own_condition(item: FromItem) -> Expression:
    """Without the equality of the units, which the kernel adds itself."""
    return build.conjunction(
        test for test in item.condition.conjuncts if test not in item.same_unit
    )


def _is_private(item: FromItem) -> bool:
    inner = item.relation
    return (inner.limit if isinstance(inner, BaseTable) else inner.rows.unit) is not None


def _found(
    values: Iterable[Expression], is_it: Callable[[Expression], Hashable]
) -> list[Expression]:
    """The largest parts that pass the test."""
    parts = (part for value in values for part in value.walk(lambda part: bool(is_it(part))))
    return list(dict.fromkeys(part for part in parts if is_it(part)))


def _item(rows: Rows, position: int, used: Sequence[Expression]) -> Lowered:
    item = rows.sources[position]
    columns = _found(used, lambda part: part.operation == "column" and part.setting[0] == position)
    if isinstance(item.relation, Subquery):
        outputs = [item.relation.outputs[column.setting[1]] for column in columns]
        found = _subquery(item.relation, outputs).project(outputs, columns)
    else:
        columns = [column for column in columns if column.setting[1] != ROW_ID]
        names = tuple(column.setting[1] for column in columns)
        found = Lowered(plan.Scan(item.relation.table, names), columns)
    if item.cut:
        found = found._replace(relation=plan.Truncate(found.relation, item.cut.limit))
    later = {other.kind for other in rows.sources[position + 1 :]}
    is_padded = item.kind in ("left", "full") or bool(later & {"right", "full"})

    def is_costly(part: Expression) -> bool:
        """Text is worked on once for every row, and not just for those that a query picks."""
        if not (_works_on_text(part) and _positions(part) == {position}):
            return False
        return not (is_padded and any(p.operation in build.SKIPS_NULL for p in part.walk()))

    if costly := _found(used, is_costly):
        return found.project([*columns, *costly], [*columns, *costly])
    return found


def _subquery(subquery: Subquery, outputs: Sequence[Expression]) -> Lowered:
    if subquery.groups is None:
        return lower(subquery.rows, outputs)
    leaves = _found([*outputs, subquery.having], lambda p: p.operation == "key" or _aggregates(p))
    by_digest = {key.digest: key for key in subquery.groups}
    # The kernel groups by the unit itself, and then knows where that leaves a unit one row.
    unit = [part for part in subquery.rows.unit or () if part.type not in ("bool", "float")]
    keys = [key for key in subquery.groups if key not in unit]
    named = {leaf.setting: leaf for leaf in leaves if leaf.operation == "key"}
    calls = {leaf: leaf for leaf in leaves if leaf.operation != "key"}
    for part in unit:
        if part.digest in named:
            calls[named[part.digest]] = node("min", part.type, by_digest[part.digest])
    inner = lower(subquery.rows, [*keys, *(call.arguments[0] for call in calls.values())])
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
