"""What the checker derives of a value, and the conditions under which an operator cannot raise.

Each condition is written so that a range with NaN ends fails it.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from accountant_server.kernel.periods import DAY, FIRST_DAY, LAST_DAY
from accountant_server.kernel.plan import Node, constant
from accountant_server.kernel.ranges import ValueRange
from accountant_server.kernel.schema import ColumnType

LARGEST_INT = 9e18  # guards keep integers within this, and 2⁶³ is 2% further
LONGEST_TEXT = 1000  # characters in a pattern, and that a function sees of a stored text
NUMERALS = {"int": "^-?[0-9]{1,18}$", "float": "^-?[0-9]{1,30}([.][0-9]{1,30})?$"}
# The integers that may be read as a date or a timestamp.
CALENDAR = {
    "date": (FIRST_DAY, LAST_DAY),
    "timestamp": (FIRST_DAY * DAY, (LAST_DAY + 1) * DAY - 1_000_000),
}


class Facts(NamedTuple):
    """True of the value in every row of any data."""

    type: ColumnType
    range: ValueRange
    nan: bool = False  # it may be NaN, as only a stored float may
    zero: bool = True  # it may be zero, if its range allows
    least: float = 5e-324  # its least size, unless it is zero
    length: float = 0  # of a text, at most
    steered: bool = False  # a text whose length the query can choose, row by row

    @property
    def never_zero(self) -> bool:
        return bool(not self.zero or self.range.low > 0 or self.range.high < 0)

    @property
    def least_size(self) -> float:
        if self.range.magnitude == 0:  # it is never anything but zero
            return 1
        return max(self.least if self.type == "float" else 1, self.range.low, -self.range.high)


Operands = Sequence[Facts]


def cannot_overflow(node: Node, operands: Operands, result: ValueRange) -> bool:
    """PostgreSQL also raises where a product of floats underflows to zero."""
    if node.type == "int":
        return result.magnitude < LARGEST_INT * 1.01 or _is_tried_in_floats(node)
    finite = all(math.isfinite(each.magnitude) for each in (result, *(o.range for o in operands)))
    is_product = node.operator in ("multiply", "square")
    return finite and (not is_product or operands[0].least_size * operands[-1].least_size > 0)


def _is_tried_in_floats(node: Node) -> bool:
    """An operand is NULL unless the same operation on floats gives a result that fits."""

    def as_float(whole: Node) -> Node:
        if whole.operator == "literal" and whole.setting is not None:
            return constant(float(whole.setting), "float")
        return Node("to_float", "float", (whole,))

    for at, guarded in enumerate(node.arguments):
        if guarded.operator == "guard":
            value, test = guarded.arguments
            sides = tuple(as_float(value if i == at else a) for i, a in enumerate(node.arguments))
            # Swapping the sides changes the size of no sum, difference or product.
            for order in (sides, sides[::-1]):
                size = Node("abs", "float", (Node(node.operator, "float", order),))
                if test == Node("less", "bool", (size, constant(LARGEST_INT, "float"))):
                    return True
    return False


def can_divide(node: Node, operands: Operands, _: ValueRange) -> bool:
    left, right = operands
    if not right.never_zero:
        return False
    if node.type == "int":  # −2⁶³ ÷ −1 overflows
        return bool(left.range.low > -(2.0**63) or right.range.low > -1 or right.range.high < -1)
    largest = left.range.magnitude / float(right.least_size)
    return largest < 1e308 and left.least_size / max(right.range.magnitude, 1) > 1e-320


def is_in_calendar(node: Node, operands: Operands, result: ValueRange) -> bool:
    """Every date and timestamp lies in the years 1 to 9999, as the calendar functions need."""
    if node.type not in CALENDAR:
        return True
    first, last = CALENDAR[node.type]
    slack = 1000 * (node.type == "timestamp")  # that of `of_type`; it reaches no other day
    return bool(first - slack <= result.low and result.high <= last + slack)


def is_numeral(node: Node, *_: object) -> bool:
    (text,) = node.arguments
    return text.operator == "guard" and text.arguments[1] == Node(
        "matches", "bool", text.arguments[:1], NUMERALS[node.type]
    )


def is_pattern(node: Node, *_: object) -> bool:
    """Of LIKE, with a backslash before nothing but itself and the wildcards."""
    pattern = node.setting
    return (
        isinstance(pattern, str)
        and len(pattern) <= 2 * LONGEST_TEXT + 2
        and bool(re.fullmatch(r"(?:[^\\\0]|\\[\\%_])*", pattern))
    )


def is_constant(value: object, type: ColumnType) -> bool:
    """Not NULL, and of just that type, so that writing it as SQL can make nothing else."""
    match value:
        case bool():
            return type == "bool"
        case str():
            return type == "text" and "\0" not in value
        case float():
            return type == "float" and not math.isnan(value)
        case int():
            first, last = {
                "int": (-(2**63), 2**63 - 1),
                "date": (FIRST_DAY, LAST_DAY),
                "timestamp": (FIRST_DAY * DAY, (LAST_DAY + 1) * DAY - 1),
            }.get(type, (1, 0))
            return first <= value <= last
    return False


def is_list(node: Node, operands: Operands, _: ValueRange) -> bool:
    listed = node.setting
    return (
        isinstance(listed, tuple)
        and bool(listed)
        and all(is_constant(item, operands[0].type) for item in listed)
    )


def guarded(node: Node, operands: Operands, found: Facts) -> Facts:
    """A guard's constant bounds on its own value narrow that value."""
    (value, test), (low, high, _) = node.arguments, found.range
    for part in test.arguments if test.operator == "and" else (test,):
        if part.operator == "at_most" and value.type != "text":
            left, right = part.arguments
            if right == value and left.operator == "literal" and left.setting is not None:
                low, high = max(low, float(left.setting)), max(high, float(left.setting))
            if left == value and right.operator == "literal" and right.setting is not None:
                low, high = min(low, float(right.setting)), min(high, float(right.setting))
    return operands[0]._replace(range=ValueRange(low, high), steered=True)


def unless_equal(node: Node, operands: Operands, found: Facts) -> Facts:
    other = node.arguments[1]
    zero = operands[0].zero and not (other.operator == "literal" and other.setting == 0)
    return operands[0]._replace(range=found.range, zero=zero, steered=True)


def listed_only(node: Node, _: Operands, found: Facts) -> Facts:
    if node.type == "text":
        return found._replace(length=max(map(len, node.setting)))
    return found._replace(range=ValueRange(float(min(node.setting)), float(max(node.setting))))
