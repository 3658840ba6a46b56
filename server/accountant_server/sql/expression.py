"""The front end's typed tree, which `lowering` turns into the kernel's.

Dates are days, and timestamps microseconds, since 1970. Trees come from `operations`, which guards
every operand, so that the kernel finds the tree total.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.operators import OPERATORS, range_of
from accountant_server.kernel.plan import Constant
from accountant_server.kernel.ranges import ANY, ValueRange, of_constant, of_type, widened
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import effort

MAX_SIZE = 20_000
MAX_DEPTH = 200

# What the size of a tree counts more than once. Joining text counts double, to keep it short.
_REPEATS = {name: each.repeats for name, each in OPERATORS.items()} | {"concatenate": 2}


@dataclass(frozen=True)
class Origin:
    """What the schema leads one to expect of a column. No guard or sensitivity relies on it."""

    span: ValueRange
    values: Callable[[], Any] = lambda: None  # an Arrow array of them all, if they can be listed
    in_cell: "Expression | None" = None  # what it equals, for the analysis of cells
    loose: bool = False  # a unit past its limit can take it beyond `span`


@dataclass(frozen=True, eq=False, slots=True)
class Expression:
    operation: str
    type: ColumnType
    arguments: tuple["Expression", ...]
    setting: Any  # a literal's value, a column's place, a list, a pattern or a period
    span: ValueRange  # holds on any data
    digest: str  # of the four fields above `span`
    size: int  # in nodes, once written out as SQL
    depth: int
    is_noisy: bool  # it reads an estimate
    is_loose: bool  # it reads a column whose origin is loose
    origin: Origin | None = field(default=None, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def is_literal(self) -> bool:
        return self.operation == "literal"

    @property
    def is_null(self) -> bool:
        return self.is_literal and self.setting is None

    def walk(self, stop: Callable[["Expression"], bool] | None = None) -> Iterator["Expression"]:
        """Each distinct node once, leaving out what lies under those that `stop` picks."""
        seen, waiting = {self}, [self]
        while waiting:
            yield (current := waiting.pop())
            if not (stop and stop(current)):
                fresh = [a for a in dict.fromkeys(current.arguments) if a not in seen]
                effort.spend(1 + len(current.arguments))
                seen.update(fresh)
                waiting.extend(fresh)

    def having(self, origin: Origin) -> "Expression":
        return replace(self, origin=origin, is_loose=origin.loose)

    @property
    def origins(self) -> list["Expression"]:
        """The columns that it reads."""
        return [part for part in self.walk(lambda part: bool(part.origin)) if part.origin]

    @property
    def positions(self) -> set[int]:
        """In FROM, of the sources that it reads."""
        return {part.setting[0] for part in self.walk() if part.operation == "column"}

    @property
    def branches(self) -> tuple["Expression", ...]:
        """The values that a CASE chooses among."""
        return self.arguments[1::2] + self.arguments[len(self.arguments) & ~1 :]

    @property
    def conjuncts(self) -> tuple["Expression", ...]:
        if self.operation == "and":
            return self.arguments
        return () if self == TRUE else (self,)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def node(
    operation: str,
    type: ColumnType,
    *arguments: Expression,
    setting: Any = None,
    span: ValueRange | None = None,
) -> Expression:
    """One node, as given: unchecked, unguarded and unsimplified."""
    size = 1 + _REPEATS.get(operation, 1) * sum(argument.size for argument in arguments)
    listed = len(setting) if operation in ("in", "declared") else 0
    size += min(listed // 20, MAX_SIZE // 100)
    if operation == "literal" and isinstance(setting, str):
        size += len(setting) // 8
    effort.spend(effort.BUILDING + len(arguments) + listed // 10)
    depth = 1 + max((argument.depth for argument in arguments), default=0)
    if size > MAX_SIZE or depth > MAX_DEPTH:
        raise InvalidRequest(
            f"An expression is too complex: written out, it is past {MAX_SIZE:,} operations or"
            f" {MAX_DEPTH} levels. Simplify it, or declare bounds for the columns that it uses."
        )
    if span is None and operation in OPERATORS:
        ranges = [argument.span for argument in arguments]
        span = range_of(operation, ranges, setting, type not in ("float", "text"))
        span = span if OPERATORS[operation].exact else widened(span)
    span = of_type(span or ANY, type)
    digest = digest_of(operation, type, setting, [argument.digest for argument in arguments])
    noisy = operation == "estimate" or any(argument.is_noisy for argument in arguments)
    loose = any(argument.is_loose for argument in arguments)
    return Expression(operation, type, arguments, setting, span, digest, size, depth, noisy, loose)


def literal(value: Constant, type: ColumnType) -> Expression:
    if type == "float" and value is not None:
        value = float(value) + 0.0
    return node("literal", type, setting=value, span=of_constant(value))


def reference(operation: str, setting: Any, target: Expression, origin: Origin) -> Expression:
    """Stands for a value computed elsewhere. It keeps its size, as engines may write it out."""
    leaf = node(operation, target.type, setting=setting, span=target.span._replace(nullable=True))
    return replace(leaf, size=target.size, depth=target.depth).having(origin)


def grouping_of(key: Expression) -> Expression:
    """1 in the rows that add up all values of that key."""
    return node("grouping", "int", setting=key.setting, span=ValueRange(0.0, 1.0, False))


TRUE, FALSE, NULL = literal(True, "bool"), literal(False, "bool"), literal(None, "int")
