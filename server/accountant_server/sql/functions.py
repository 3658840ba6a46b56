"""The allow-list of operators and functions: each of sqlglot's nodes, as a checked expression."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import ColumnType
from accountant_server.sql import dates, texts
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import cast, comparable, from_value, unify
from accountant_server.sql.expression import FALSE, NULL, Expression, literal
from accountant_server.sql.parsing import only, shown, unsupported

Bind = Callable[[Any], Expression]
Rule = Callable[[Any, Bind], Expression]

_DATE_PARTS = ("year", "month", "day")
_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT", "INT128"), "int"),
    **dict.fromkeys(("FLOAT", "DOUBLE", "DECIMAL"), "float"),
    **dict.fromkeys(("TEXT", "VARCHAR", "CHAR"), "text"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ", "DATETIME"), "timestamp"),
    "BOOLEAN": "bool",
    "DATE": "date",
}


def apply(part: exp.Expr, bind: Bind) -> Expression:
    if type(part) not in _RULES:
        raise unsupported(part)
    rule, *known = _RULES[type(part)]
    only(part, "this", *known)
    result: Expression = rule(part, bind)
    return result


def setting(value: Expression, user: str, type: ColumnType, *span: float) -> Any:
    """The value of an argument that must not depend on the row."""
    value = cast(value, "float") if (value.type, type) == ("int", "float") else value
    known = value.is_literal and not value.is_null and value.type == type
    if not known or (span and not span[0] <= value.setting <= span[1]):
        limits = f" from {span[0]} to {span[1]}" if span else ""
        raise InvalidRequest(f"{user} must be a constant {type}{limits}.")
    return value.setting


def _literal(part: exp.Literal, _: Bind) -> Expression:
    if part.is_string:
        return from_value(part.this)
    try:
        return from_value(int(part.this) if part.this.isdigit() else float(part.this))
    except ValueError:
        raise InvalidRequest(f"{shown(part)} is not a valid number.") from None


def _unary(function: Callable[[Expression], Expression]) -> tuple[Rule]:
    return (lambda part, bind: function(bind(part.this)),)


def _binary(function: Callable[..., Expression], *known: str) -> tuple[Any, ...]:
    return (
        lambda part, bind: function(bind(part.this), bind(part.expression)),
        "expression",
        *known,
    )


def _comparison(function: Callable[..., Expression], for_equality: bool = True) -> tuple[Any, ...]:
    return _binary(lambda *sides: function(*comparable(sides, "A comparison", for_equality)))


def _unless_equal(value: Expression, other: Expression) -> Expression:
    return build.make("nullif", (sides := unify([value, other], "NULLIF"))[0].type, *sides)


def _among(operation: str, *known: str) -> tuple[Any, ...]:
    def rule(part: exp.Expr, bind: Bind) -> Expression:
        values = [bind(value) for value in (part.this, *part.expressions)]
        return build.among(operation, unify(values, operation.upper()))

    return rule, "expressions", *known


def _connective(function: Callable[[list[Expression]], Expression]) -> tuple[Any, ...]:
    return lambda part, bind: function(list(map(bind, part.flatten(unnest=False)))), "expression"


def _sum(part: exp.Add | exp.Sub | exp.DateAdd, bind: Bind) -> Expression:
    first, second = part.this.unnest(), part.expression.unnest()
    adds = not isinstance(part, exp.Sub)
    if adds and isinstance(first, exp.Interval):
        first, second = second, first
    left = bind(first)
    if isinstance(second, exp.Interval):
        only(second, "this", "unit")
        right, unit = bind(second.this), second.text("unit")
        if not unit:
            raise unsupported(second)
        right = unify([right, build.whole(0)], "INTERVAL")[0]
    else:
        right, unit = bind(second), "day"
        if adds and right.type == "date":
            left, right = right, left
        if "timestamp" in (left.type, right.type):
            raise InvalidRequest(
                f"In {shown(part)}, add an INTERVAL to a timestamp, or use"
                " DATE_DIFF('hour', start, end) for the time between two."
            )
        if left.type != "date":
            return build.arithmetic("add" if adds else "subtract", left, right)
        if not adds and right.type in ("date", "text"):
            return dates.difference("day", right, left)
    return dates.shift(left, right if adds else build.negative(right), unit)


def _same(left: Expression, right: Expression) -> Expression:
    both_null = build.conjunction([build.is_null(left), build.is_null(right)])
    return build.among("coalesce", [build.equal(left, right), both_null])


def _is(part: exp.Is, bind: Bind) -> Expression:
    value, other = bind(part.this), bind(part.expression)
    if other.is_null:
        return build.is_null(value)
    if other.type != "bool" or not other.is_literal:
        raise unsupported(part)
    return build.among("coalesce", [build.equal(build.expect(value, "IS", "bool"), other), FALSE])


def _in(part: exp.In, bind: Bind) -> Expression:
    if isinstance(part.this, exp.Tuple):
        return build.disjunction(_equal_rows(part.this, row, bind) for row in part.expressions)
    value, *listed = comparable([bind(item) for item in (part.this, *part.expressions)], "IN")
    constants = [item.setting for item in listed if item.is_literal and not item.is_null]
    tests = [build.equal(value, item) for item in listed if item.is_null or not item.is_literal]
    return build.disjunction(tests + ([build.one_of(value, constants)] if constants else []))


def _equal_rows(left: exp.Tuple, right: exp.Expr, bind: Bind) -> Expression:
    if not isinstance(right, exp.Tuple) or len(left.expressions) != len(right.expressions):
        raise InvalidRequest(f"{shown(right)} must have as many values as {shown(left)}.")
    pairs = zip(left.expressions, right.expressions, strict=True)
    return build.conjunction(build.equal(*comparable([bind(a), bind(b)], "IN")) for a, b in pairs)


def _between(part: exp.Between, bind: Bind) -> Expression:
    given = [bind(part.args.get(name)) for name in ("this", "low", "high")]
    value, low, high = comparable(given, "BETWEEN", for_equality=False)
    return build.conjunction([build.at_most(low, value), build.at_most(value, high)])


def _case(part: exp.Case | exp.If, bind: Bind) -> Expression:
    simple = isinstance(part, exp.If)
    branches = [part] if simple else part.args["ifs"]
    conditions = [bind(branch.this) for branch in branches]
    if not simple and part.this:
        subject, *conditions = comparable([bind(part.this), *conditions], "CASE")
        conditions = [build.equal(subject, condition) for condition in conditions]
    default = part.args.get("false" if simple else "default")
    values = [bind(branch.args.get("true")) for branch in branches]
    *values, otherwise = unify([*values, bind(default) if default else NULL], "CASE")
    return build.case(list(zip(conditions, values, strict=True)), otherwise)


def _like(part: exp.Expr, bind: Bind) -> Expression:
    escape = None
    if isinstance(part, exp.Escape):
        escape, part = setting(bind(part.expression), "ESCAPE", "text"), part.this
        if len(escape) != 1 or not isinstance(part, exp.Like | exp.ILike):
            raise InvalidRequest("ESCAPE takes one character, and follows LIKE.")
    value, pattern = bind(part.this), bind(part.expression)
    if pattern.is_null:
        return literal(None, "bool")
    text = setting(pattern, "The pattern of LIKE", "text")
    found = texts.like(value, text, escape, any_case=isinstance(part, exp.ILike))
    return build.negation(found) if part.args.get("negate") else found


def _substring(value: Expression, start: Expression, length: Expression | None) -> Expression:
    first = setting(start, "The start of SUBSTRING", "int", 1, 10**6)
    count = setting(length, "The length of SUBSTRING", "int", 0, 10**9) if length else 10**9
    return texts.function("substring", value, setting=(first, count))


def _holds(form: str) -> tuple[Any, ...]:
    return _binary(
        lambda value, text: texts.holds(value, setting(text, "The text sought", "text"), form)
    )


def _formatted(part: exp.TimeToStr, bind: Bind) -> Expression:
    form = setting(bind(part.args.get("format")), "The format of STRFTIME", "text")
    return texts.formatted(bind(part.this), form)


def _cast(part: exp.Cast, bind: Bind) -> Expression:
    name = getattr(part.to.this, "name", "")
    if name not in _TYPES or (part.to.expressions and name != "DECIMAL"):
        raise unsupported(part)
    value = cast(bind(part.this), _TYPES[name])
    if name != "DECIMAL":
        return value
    digits = [bind(parameter.this) for parameter in part.to.expressions] or [NULL, build.whole(3)]
    return _round(value, digits[1] if len(digits) > 1 else None)


def _round(value: Expression, decimals: Expression | None) -> Expression:
    places = setting(decimals, "The number of decimals", "int", -18, 18) if decimals else 0
    return build.rounded(value, places)


def _power(value: Expression, exponent: Expression) -> Expression:
    value = build.to_float(build.number(value, "POWER"))
    if exponent == build.real(0.5):
        return build.square_root(value)
    count = next((n for n in range(1, 5) if exponent in (build.whole(n), build.real(n))), None)
    if count is None:
        raise InvalidRequest(
            "An exponent must be 0.5, 1, 2, 3 or 4. For another, use EXP(y * LN(x))."
        )
    factors = [build.square(value)] * (count // 2) + [value] * (count % 2)
    return reduce(lambda left, right: build.arithmetic("multiply", left, right), factors)


def _bucket(part: exp.WidthBucket, bind: Bind) -> Expression:
    start, end = (
        setting(bind(part.args.get(n)), "Each end", "float") for n in ("min_value", "max_value")
    )
    count = setting(bind(part.args.get("num_buckets")), "The number of buckets", "int", 1, 10**9)
    if start == end:
        raise InvalidRequest("The two ends must differ.")
    return build.bucket(bind(part.this), start, end, count)


def _log(part: exp.Log, bind: Bind) -> Expression:
    base = bind(part.this) if part.expression else build.whole(10)
    return build.divide(build.logarithm(bind(part.expression or part.this)), build.logarithm(base))


def _optional(part: exp.Expr, name: str, bind: Bind) -> Expression | None:
    return bind(part.args[name]) if part.args.get(name) else None


def _unit(part: Any, bind: Bind) -> str:
    if isinstance(part, exp.Var):
        return part.name
    return str(setting(bind(part), "The part of a date", "text"))


def _named_function(part: exp.Anonymous, bind: Bind) -> Expression:
    if part.name.lower() not in ("date_part", "datepart") or len(part.expressions) != 2:
        raise unsupported(part)
    return dates.extract(_unit(part.expressions[0], bind), bind(part.expressions[1]))


def _part(name: str, *known: str) -> tuple[Any, ...]:
    return *_unary(lambda value: dates.extract(name, value)), *known


def _truncate(part: exp.Expr, bind: Bind) -> Expression:
    return dates.truncate(_unit(part.args.get("unit"), bind), bind(part.this))


def _difference(part: exp.DateDiff, bind: Bind) -> Expression:
    unit = _unit(part.args.get("unit"), bind)
    return dates.difference(unit, bind(part.expression), bind(part.this))


# Each node's rule, then the arguments and options that the rule reads, besides `this`.
_RULES: dict[type, tuple[Any, ...]] = {
    exp.Literal: (_literal, "is_string"),
    exp.Boolean: (lambda part, _: from_value(bool(part.this)),),
    exp.Null: (lambda *_: NULL,),
    exp.Paren: _unary(lambda value: value),
    exp.Neg: _unary(build.negative),
    exp.Add: (_sum, "expression"),
    exp.Sub: (_sum, "expression"),
    exp.DateAdd: (_sum, "expression"),
    exp.Mul: _binary(lambda *sides: build.arithmetic("multiply", *sides)),
    exp.Div: _binary(build.divide),
    exp.IntDiv: _binary(lambda *sides: build.divide_whole("divide_whole", *sides)),
    exp.Mod: _binary(lambda *sides: build.divide_whole("remainder", *sides)),
    exp.Pow: _binary(_power),
    exp.Abs: _unary(build.absolute),
    exp.Floor: _unary(build.floor),
    exp.Ceil: _unary(lambda value: build.negative(build.floor(build.negative(value)))),
    exp.Trunc: _unary(build.truncated),
    exp.Sign: _unary(build.sign),
    exp.Round: (lambda p, bind: _round(bind(p.this), _optional(p, "decimals", bind)), "decimals"),
    exp.Pi: (lambda *_: build.real(math.pi),),
    exp.WidthBucket: (_bucket, "min_value", "max_value", "num_buckets"),
    exp.Ln: _unary(build.logarithm),
    exp.Log: (_log, "expression"),
    exp.Exp: _unary(build.exponential),
    exp.Sqrt: _unary(build.square_root),
    exp.Least: _among("least", "ignore_nulls"),
    exp.Greatest: _among("greatest", "ignore_nulls"),
    exp.Coalesce: _among("coalesce"),
    exp.Nullif: _binary(_unless_equal),
    exp.Case: (_case, "ifs", "default"),
    exp.If: (_case, "true", "false"),
    exp.Cast: (_cast, "to"),
    exp.TryCast: (_cast, "to", "safe"),
    exp.And: _connective(build.conjunction),
    exp.Or: _connective(build.disjunction),
    exp.Not: _unary(build.negation),
    exp.EQ: _comparison(build.equal),
    exp.NEQ: _comparison(lambda *sides: build.negation(build.equal(*sides))),
    exp.LT: _comparison(build.less, False),
    exp.LTE: _comparison(build.at_most, False),
    exp.GT: _comparison(lambda left, right: build.less(right, left), False),
    exp.GTE: _comparison(lambda left, right: build.at_most(right, left), False),
    exp.NullSafeEQ: _comparison(_same),
    exp.NullSafeNEQ: _comparison(lambda *sides: build.negation(_same(*sides))),
    exp.Is: (_is, "expression"),
    exp.In: (_in, "expressions"),
    exp.Between: (_between, "low", "high"),
    exp.Like: (_like, "expression", "negate"),
    exp.ILike: (_like, "expression", "negate"),
    exp.Escape: (_like, "expression"),
    exp.Lower: _unary(lambda value: texts.function("lower", value)),
    exp.Upper: _unary(lambda value: texts.function("upper", value)),
    exp.Trim: _unary(lambda value: texts.function("trim", value)),
    exp.Length: _unary(lambda value: texts.function("length", value, "int")),
    exp.Left: _binary(lambda value, length: _substring(value, build.whole(1), length)),
    exp.Substring: (
        lambda p, bind: _substring(
            bind(p.this), bind(p.args.get("start")), _optional(p, "length", bind)
        ),
        "start",
        "length",
    ),
    exp.DPipe: _binary(texts.concatenate, "safe"),
    exp.Concat: (
        lambda part, bind: texts.skipping_null(list(map(bind, part.expressions))),
        "expressions",
        "safe",
        "coalesce",
    ),
    exp.StartsWith: _holds("{}%"),
    exp.EndsWith: _holds("%{}"),
    exp.Contains: _holds("%{}%"),
    exp.TimeToStr: (_formatted, "format"),
    exp.Monthname: _unary(lambda value: texts.formatted(value, "%B")),
    exp.Dayname: _unary(lambda value: texts.formatted(value, "%A")),
    exp.Extract: (
        lambda part, bind: dates.extract(_unit(part.this, bind), bind(part.expression)),
        "expression",
    ),
    exp.Anonymous: (_named_function, "expressions"),
    exp.Year: _part("year"),
    exp.Quarter: _part("quarter"),
    exp.Month: _part("month"),
    exp.Week: _part("week"),
    exp.WeekOfYear: _part("week"),
    exp.Day: _part("day"),
    exp.DayOfMonth: _part("day"),
    exp.DayOfWeek: _part("dow", "zero_based"),
    exp.DayOfWeekIso: _part("isodow"),
    exp.DayOfYear: _part("doy"),
    exp.Hour: _part("hour"),
    exp.Minute: _part("minute"),
    exp.Date: _unary(lambda value: cast(value, "date")),
    exp.DateFromParts: (
        lambda part, bind: dates.from_parts(*(bind(part.args.get(n)) for n in _DATE_PARTS)),
        *_DATE_PARTS,
    ),
    exp.DateTrunc: (_truncate, "unit"),
    exp.TimestampTrunc: (_truncate, "unit"),
    exp.DateDiff: (_difference, "expression", "unit", "date_part_boundary"),
}
