"""Derives that an expression is well typed and cannot raise on any row, and what it can cost."""

import math
import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from accountant_server.errors import InvalidRequest
from accountant_server.kernel import ranges
from accountant_server.kernel.facts import Facts, is_constant
from accountant_server.kernel.operators import OPERATORS, Operator, range_of
from accountant_server.kernel.plan import Node
from accountant_server.kernel.schema import ColumnType

_MOST_WRITTEN = 400_000  # operators in one expression, written out as SQL


class UnsoundPlan(InvalidRequest):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The query cannot be shown to be private: {cause}. Nothing was read for it."
            " Rephrase it, or tell an administrator."
        )


def require(holds: object, cause: str) -> None:
    if not holds:
        raise UnsoundPlan(cause)


class Effort(NamedTuple):
    """Of evaluating something for one row."""

    operators: float = 0  # that run for some rows only
    nanoseconds: float = 0  # in those, and on text whose length the query steers
    on_stored_text: float = 0  # nanoseconds, in functions that run for every row

    def plus(self, other: "Effort", times: float = 1) -> "Effort":
        return Effort(*(own + times * more for own, more in zip(self, other, strict=True)))


class Derived(NamedTuple):
    facts: Facts
    written: int
    for_all: Effort  # where it is evaluated for every row alike
    for_some: Effort


@cache
def signature(types: str) -> re.Pattern[str]:
    """The first T or N binds a type, which the later ones must repeat."""
    first = {"T": r"(?P<T>\w+)", "N": "(?P<N>int|float)"}
    return re.compile(re.sub("[TN]", lambda m: first.pop(m[0], f"(?P={m[0]})"), types))


class Expressions:
    """Checks those over one relation's columns."""

    def __init__(self, columns: Sequence[Facts]) -> None:
        self._columns = columns
        # By identity: 1, 1.0 and True are equal in Python, and must each be checked.
        self._known: dict[int, tuple[Node, Derived]] = {}

    def derive(
        self, node: Node, type: ColumnType | None = None, kinds: Collection[str] = ("scalar",)
    ) -> Derived:
        kind = OPERATORS[node.operator].kind if node.operator in OPERATORS else "scalar"
        require(kind in kinds, f"{node.operator} stands in the wrong place")
        require(type in (None, node.type), f"a value is not of type {type}")
        if id(node) not in self._known:
            leaf = node.operator in ("literal", "column")
            derived = Derived(self._leaf(node), 1, Effort(), Effort()) if leaf else self._call(node)
            self._known[id(node)] = node, derived
        return self._known[id(node)][1]

    def _leaf(self, node: Node) -> Facts:
        value = node.setting
        require(node.type in ranges.TYPE_RANGES and not node.arguments, "a leaf is malformed")
        if node.operator == "literal":
            require(value is None or is_constant(value, node.type), "a constant has a wrong type")
            found = ranges.of_type(ranges.of_constant(value), node.type)
            return Facts(node.type, found, length=len(value) if isinstance(value, str) else 0)
        require(type(value) is int and 0 <= value < len(self._columns), "a column does not exist")
        stored: Facts = self._columns[value]
        require(stored.type == node.type, "a column has another type")
        nullable = stored.range._replace(nullable=True)  # as an outer join may make any column
        return _ranged(stored._replace(range=nullable))

    def _call(self, node: Node) -> Derived:
        name = node.operator
        require(name in OPERATORS, "an operator is unknown")
        operator, parts = OPERATORS[name], [self.derive(part) for part in node.arguments]
        operands = [part.facts if operator.skips else _ranged(part.facts) for part in parts]
        types = "".join(f"{each.type} " for each in operands) + f"> {node.type}"
        require(signature(operator.types).fullmatch(types), f"{name} has wrong types")
        require(operator.takes_nan or not any(o.nan for o in operands), f"{name} could meet NaN")
        whole = node.type not in ("float", "text")
        found = range_of(name, [each.range for each in operands], node.setting, whole)
        require(operator.is_total(node, operands, found), f"{name} could fail on some row")
        facts = operator.refine(node, operands, Facts(node.type, found))
        found = facts.range if operator.exact else ranges.widened(facts.range)
        written = 1 + operator.repeats * sum(part.written for part in parts)
        require(written <= _MOST_WRITTEN, "an expression is too large")
        facts = facts._replace(range=ranges.of_type(found, node.type))
        return Derived(facts, written, *_efforts(node, operator, parts))


def _ranged(facts: Facts) -> Facts:
    """Any range is true of a value that is always NULL, and this one troubles no operator."""
    is_null = math.isnan(facts.range.low) and facts.type != "text"
    return facts._replace(range=ranges.ValueRange(1.0, 1.0)) if is_null else facts


def _efforts(node: Node, operator: Operator, parts: Sequence[Derived]) -> tuple[Effort, Effort]:
    """Work that is done for every row alike tells nothing of a row's values, and counts as none."""
    # A text that is longer than the list's own can be compared with it only that far.
    listed = len(node.setting) if node.operator in ("in", "declared") else 0
    own = operator.nanoseconds + min(listed, 100)
    for_all, for_some = Effort(), Effort(1, own)
    if operator.per_character:
        length = sum(part.facts.length for part in parts)
        if node.operator == "substring":
            length = min(length, sum(node.setting))
        require(math.isfinite(length), f"{node.operator} could meet a text of any length")
        own += 20 + length * operator.per_character(node)
        steered = any(part.facts.steered for part in parts)
        for_all, for_some = Effort(0, own) if steered else Effort(0, 0, own), Effort(1, own)
    for part in parts:
        for_some = for_some.plus(part.for_some, operator.repeats)
        if operator.skips:
            for_all = for_all.plus(part.for_some, operator.repeats)
        else:  # a clamp evaluates its operand again for the rows outside it
            for_all = for_all.plus(part.for_all).plus(part.for_some, operator.repeats - 1)
    return for_all, for_some
