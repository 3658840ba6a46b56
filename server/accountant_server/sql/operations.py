"""Builds typed expressions that cannot fail. Overflow and division by zero give NULL.

A guard goes on an operand, never around the operation, since optimisers reorder conditions. It is
left out where the operands' spans, which hold on any data, show it to be needless. Equal spellings
build equal trees where that is cheap, so that their measurements can be reused.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.facts import LARGEST_INT, LONGEST_TEXT
from accountant_server.kernel.plan import Constant
from accountant_server.kernel.ranges import ValueRange
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql.evaluation import evaluate
from accountant_server.sql.expression import FALSE, TRUE, Expression, literal, node

MAX_CONDITIONS = 256  # engines take time to plan that grows faster than their number
_LARGEST_OPERAND = 1e150  # a product or a quotient of two such floats is finite
SKIPS_NULL = ("case", "coalesce", "least", "greatest", "nullif", "and", "or", "is_null")
_COMMUTES = ("add", "multiply", "equal", "least", "greatest", "and", "or")
_DECIMAL = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def make(
    operation: str,
    type: ColumnType,
    *arguments: Expression,
    setting: Any = None,
    span: ValueRange | None = None,
) -> Expression:
    """A node whose operands are checked and guarded already; or its value, if they are constant."""
    if operation not in SKIPS_NULL and any(argument.is_null for argument in arguments):
        return literal(None, type)
    if operation in _COMMUTES:
        arguments = tuple(sorted(arguments, key=lambda part: (part.is_literal, part.digest)))
    built = node(operation, type, *arguments, setting=setting, span=span)
    if all(argument.is_literal for argument in arguments):
        return constant(evaluate(built, {}).as_py(), type)
    return built


def constant(value: Constant, type: ColumnType) -> Expression:
    if isinstance(value, str) and (len(value) > LONGEST_TEXT or "\0" in value):
        raise InvalidRequest(
            f"Text in a query has at most {LONGEST_TEXT:,} characters, and no NUL."
        )
    return literal(value, type)


def whole(value: int) -> Expression:
    return literal(value, "int")


def real(value: float) -> Expression:
    return literal(value, "float")


def expect(value: Expression, user: str, *types: ColumnType) -> Expression:
    if value.is_null and value.type not in types:
        return literal(None, types[0])
    if value.type == "int" and types == ("bool",):
        return negation(equal(value, whole(0)))
    if value.type not in types:
        raise InvalidRequest(
            f"{user} needs a value of type {' or '.join(types)}, not {value.type}. Use CAST."
        )
    return value


def number(value: Expression, user: str) -> Expression:
    """A condition counts as 1 or 0."""
    if value.type == "bool":
        return make("from_bool", "int", value)
    return expect(value, user, "int", "float")


def to_float(value: Expression) -> Expression:
    return value if value.type == "float" else make("to_float", "float", value)


def guard(value: Expression, condition: Expression, span: ValueRange | None = None) -> Expression:
    """The value where the condition is true, and NULL elsewhere."""
    if condition.is_literal:
        return value if condition == TRUE else literal(None, value.type)
    return make("guard", value.type, value, condition, span=span)


def within(value: Expression, low: float, high: float) -> Expression:
    if value.is_null or (low <= value.span.low and value.span.high <= high):
        return value
    typed = float if value.type == "float" else int
    tests = [at_most(literal(typed(low), value.type), value)] if value.span.low < low else []
    tests += [at_most(value, literal(typed(high), value.type))] if value.span.high > high else []
    span = ValueRange(min(max(value.span.low, low), high), max(min(value.span.high, high), low))
    return guard(value, conjunction(tests), span)


def clamp(value: Expression, low: Constant, high: Constant) -> Expression:
    """NULL and NaN give NULL. Its span is its own ends, so it trusts no analysis of the value."""
    first, last = literal(low, value.type), literal(high, value.type)
    span = ValueRange(first.span.low, last.span.high, value.span.nullable)
    return make("clamp", value.type, value, first, last, span=span)


def arithmetic(operation: str, left: Expression, right: Expression) -> Expression:
    """Add, subtract or multiply."""
    left, right = number(left, "Arithmetic"), number(right, "Arithmetic")
    if left.type == right.type == "int":
        return _whole_arithmetic(operation, left, right)
    left, right = _tame(to_float(left)), _tame(to_float(right))
    if left.is_literal and right.is_literal and not (left.is_null or right.is_null):
        # In SQL, 0.06 − 0.01 is 0.05.
        exact = _DECIMAL[operation](Fraction(repr(left.setting)), Fraction(repr(right.setting)))
        return real(float(exact))
    if operation == "multiply" and not (_enlarges(left) or _enlarges(right)):
        left, right = _flush(left), _flush(right)
    return make(operation, "float", left, right)


def _whole_arithmetic(operation: str, left: Expression, right: Expression) -> Expression:
    if left.is_null or right.is_null:
        return literal(None, "int")
    if node(operation, "int", left, right).span.magnitude >= LARGEST_INT:
        rough = make("abs", "float", make(operation, "float", to_float(left), to_float(right)))
        fits = less(rough, real(LARGEST_INT))
        if (left.size > right.size and not right.is_literal) or left.is_literal:
            right = guard(right, fits)
        else:
            left = guard(left, fits)
    return make(operation, "int", left, right)


def _tame(value: Expression) -> Expression:
    return within(value, -_LARGEST_OPERAND, _LARGEST_OPERAND)


def _enlarges(value: Expression) -> bool:
    return value.operation == "to_float" or value.span.low >= 1 or value.span.high <= -1


def _flush(value: Expression) -> Expression:
    """PostgreSQL raises an error where a product or a quotient underflows to zero."""
    return value if _enlarges(value) else make("flush", "float", value)


def _nonzero(value: Expression) -> Expression:
    if value.span.low > 0 or value.span.high < 0:
        return value
    return make("nullif", value.type, value, literal(0, value.type))


def divide(left: Expression, right: Expression) -> Expression:
    left, right = number(left, "Division"), number(right, "Division")
    divisor = to_float(_nonzero(right) if right.type == "int" else _nonzero(_flush(_tame(right))))
    return make("divide", "float", _flush(_tame(to_float(left))), divisor)


def divide_whole(operation: str, left: Expression, right: Expression) -> Expression:
    """The quotient, truncated, or the remainder."""
    left, right = number(left, "Division"), number(right, "Division")
    if "float" in (left.type, right.type):
        raise InvalidRequest(
            "// and % take integers only. Use FLOOR(x / y), or x - y * FLOOR(x / y)."
        )
    if right.span.low <= -1 <= right.span.high:  # −2⁶³ ÷ −1 overflows
        left = within(left, -LARGEST_INT, math.inf)
    return make(operation, "int", left, _nonzero(right))


def negative(value: Expression) -> Expression:
    value = number(value, "A minus sign")
    if value.is_literal and not value.is_null and value.setting != -(2**63):
        return literal(-value.setting, value.type)
    return arithmetic("subtract", whole(0), value)


def absolute(value: Expression) -> Expression:
    value = number(value, "ABS")
    if value.type == "int":
        value = within(value, -LARGEST_INT, math.inf)
    return make("abs", value.type, value)


def square(value: Expression) -> Expression:
    return make("square", "float", _flush(_tame(to_float(value))))


def floor(value: Expression) -> Expression:
    return make("floor", "float", to_float(number(value, "FLOOR")))


def truncated(value: Expression) -> Expression:
    value = number(value, "TRUNC")
    if value.type == "int":
        return value
    if value.span.low >= 0:
        return floor(value)
    return case([(less(value, real(0)), negative(floor(negative(value))))], floor(value))


def sign(value: Expression) -> Expression:
    value = number(value, "SIGN")
    zero = literal(0, value.type)
    tests = less(value, zero), equal(value, zero), less(zero, value)
    return case(list(zip(tests, map(whole, (-1, 0, 1)), strict=True)))


def rounded(value: Expression, decimals: int = 0) -> Expression:
    value = number(value, "ROUND")
    if value.type == "int" and decimals >= 0:
        return value
    if decimals == 0:
        return make("round", "float", value)
    factor = real(10.0 ** abs(decimals))
    if decimals > 0:
        return divide(rounded(arithmetic("multiply", value, factor)), factor)
    result = arithmetic("multiply", rounded(divide(value, factor)), factor)
    return to_int(result) if value.type == "int" else result


def bucket(value: Expression, start: float, end: float, count: int) -> Expression:
    """From 1 to `count` between the two ends; 0 before the start, and one more from the end on."""
    passed = arithmetic("subtract", to_float(number(value, "WIDTH_BUCKET")), real(start))
    place = floor(divide(arithmetic("multiply", passed, whole(count)), real(end - start)))
    return arithmetic("add", to_int(clamp(place, -1, count)), whole(1))


def to_int(value: Expression) -> Expression:
    """To the nearest integer."""
    return make("to_int", "int", within(value, -LARGEST_INT, LARGEST_INT))


def logarithm(value: Expression) -> Expression:
    value = number(value, "LN")
    if not value.span.low > 0:
        value = _nonzero(make("greatest", value.type, value, literal(0, value.type)))
    return make("ln", "float", to_float(value))


def exponential(value: Expression) -> Expression:
    value = within(to_float(number(value, "EXP")), -math.inf, 700)
    return make("exp", "float", value if value.span.low >= -700 else clamp(value, -700, 700))


def square_root(value: Expression) -> Expression:
    return make("sqrt", "float", within(to_float(number(value, "SQRT")), 0, math.inf))


# The operands of all that follows are of one type already.


def less(left: Expression, right: Expression) -> Expression:
    return make("less", "bool", left, right)


def at_most(left: Expression, right: Expression) -> Expression:
    return make("at_most", "bool", left, right)


def equal(left: Expression, right: Expression) -> Expression:
    if left.is_literal:
        left, right = right, left
    if right.is_literal and not right.is_null:
        return one_of(left, [right.setting])
    return make("equal", "bool", left, right)


def one_of(value: Expression, constants: Iterable[Any]) -> Expression:
    listed = tuple(sorted(set(constants)))
    if value.type == "bool" and len(listed) == 1:
        return value if listed[0] else negation(value)
    return make("in", "bool", value, setting=listed)


def is_null(value: Expression) -> Expression:
    return make("is_null", "bool", value) if value.span.nullable else FALSE


def negation(value: Expression) -> Expression:
    value = expect(value, "NOT", "bool")
    match value.operation:
        case "not":
            return value.arguments[0]
        case "less":
            return at_most(*value.arguments[::-1])
        case "at_most":
            return less(*value.arguments[::-1])
    return make("not", "bool", value)


def conjunction(conditions: Iterable[Expression]) -> Expression:
    return _connect("and", _flattened("and", conditions), TRUE, FALSE)


def disjunction(conditions: Iterable[Expression]) -> Expression:
    others, lists = [], dict[Expression, list[Any]]()
    for condition in _flattened("or", conditions):
        if condition.operation == "in":
            lists.setdefault(condition.arguments[0], []).extend(condition.setting)
        else:
            others.append(condition)
    return _connect("or", others + [one_of(*item) for item in lists.items()], FALSE, TRUE)


def _flattened(operation: str, conditions: Iterable[Expression]) -> list[Expression]:
    parts: list[Expression] = []
    for condition in conditions:
        checked = expect(condition, "A condition", "bool")
        parts.extend(checked.arguments if checked.operation == operation else [checked])
    return parts


def check_conditions(count: int) -> None:
    if count > MAX_CONDITIONS:
        raise InvalidRequest(
            f"The query is past the limit of {MAX_CONDITIONS} conditions joined by AND or OR."
            " Use IN or NOT IN for a list."
        )


def _connect(
    operation: str, parts: list[Expression], neutral: Expression, decisive: Expression
) -> Expression:
    kept = set(parts) - {neutral}
    if decisive in kept:
        return decisive
    check_conditions(len(kept))
    return make(operation, "bool", *kept) if len(kept) > 1 else next(iter(kept), neutral)


def case(
    branches: Sequence[tuple[Expression, Expression]], otherwise: Expression | None = None
) -> Expression:
    type, arguments = branches[0][1].type, list[Expression]()
    for condition, value in branches:
        if expect(condition, "WHEN", "bool") == TRUE:
            otherwise = value
            break
        if not condition.is_literal:
            arguments += [condition, value]
    otherwise = otherwise or literal(None, type)
    if all(value == otherwise for value in arguments[1::2]):
        return otherwise
    return make("case", type, *arguments, *[otherwise] * (not otherwise.is_null))


def among(operation: str, values: Sequence[Expression]) -> Expression:
    """COALESCE, LEAST or GREATEST, all of which skip NULL."""
    kept = list(dict.fromkeys(value for value in values if not value.is_null))
    return make(operation, values[0].type, *kept) if len(kept) > 1 else (kept or values)[0]
