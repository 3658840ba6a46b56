"""All that is known of each operator: types, range, when it is total, cost, SQL and evaluation.

In SQL, {0}, {1}… are operands and {all} their list; {int}, {float} and the like are the engine's
words. A date is an integer of days there. NaN sorts above infinity on every engine.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import pyarrow.compute as pc

from accountant_server.kernel import arrays, facts, ranges
from accountant_server.kernel.facts import LARGEST_INT, NUMERALS, Facts, Operands
from accountant_server.kernel.periods import DAY, FIRST_DAY, LAST_DAY, PERIODS, period_start
from accountant_server.kernel.plan import Node
from accountant_server.kernel.ranges import ANY, ValueRange, rising

ENGINES = ("duckdb", "postgres", "spark")
# (x + TINY) − TINY is x for all but the smallest x, and is either 0 or at least 2⁻⁴⁹³ in size.
TINY = 2.0**-440
_BELOW_HALF = 0.49999999999999994  # adding 0.5 itself would round this very number up

RangeRule = Callable[[Sequence[ValueRange], Any, bool], ValueRange]  # operands, setting, is whole
Template = str | Callable[[Node], str]


def _strict(ends: Callable[..., ranges.Ends]) -> RangeRule:
    """For an operator that is NULL just where an operand is."""
    return lambda found, *_: ValueRange(*ends(*found), any(each.nullable for each in found))


_UNKNOWN = _strict(lambda *_: ANY[:2])


def _on_all(template: Template) -> Mapping[str, Template]:
    return dict.fromkeys(ENGINES, template)


def _on_each(duckdb: Template, postgres: Template, spark: Template) -> Mapping[str, Template]:
    return dict(zip(ENGINES, (duckdb, postgres, spark), strict=True))


@dataclass(frozen=True)
class Operator:
    # A pattern for "operand types > result type". T is any one type, and N is int or float.
    types: str
    sql: Mapping[str, Template]
    evaluate: Callable[..., Any] | None  # on Arrow arrays, then the setting; no guarantee needs it
    range: RangeRule = _UNKNOWN
    is_total: Callable[[Node, Operands, ValueRange], bool] = lambda *_: True
    refine: Callable[[Node, Operands, Facts], Facts] = lambda _node, _operands, found: found
    kind: Literal["scalar", "aggregate", "rank", "position"] = "scalar"
    takes_nan: bool = False
    exact: bool = True  # engines agree to the last bit
    repeats: int = 1  # how often its SQL writes an operand, at most
    skips: bool = False  # an engine may evaluate an operand for some rows only
    nanoseconds: float = 3  # for a row
    per_character: Callable[[Node], float] | None = None  # more of them, by its operands' length


def _arithmetic(sign: str, evaluate: Any, ends: Callable[..., ranges.Ends]) -> Operator:
    sql = _on_all(f"({{0}} {sign} {{1}})")
    return Operator("N N > N", sql, evaluate, _strict(ends), facts.cannot_overflow)


def _comparison(sign: str, evaluate: Any) -> Operator:
    return Operator("T T > bool", _on_all(f"({{0}} {sign} {{1}})"), evaluate, takes_nan=True)


def _connective(word: str, evaluate: Any) -> Operator:
    def sql(node: Node) -> str:
        return "(" + f" {word} ".join(f"{{{at}}}" for at in range(len(node.arguments))) + ")"

    return Operator("(bool )+> bool", _on_all(sql), lambda *x: reduce(evaluate, x), skips=True)


def _chosen(_: Node, operands: Operands, found: Facts) -> Facts:
    return found._replace(length=max(each.length for each in operands), steered=True)


def _choice(name: str, evaluate: Any, rule: Callable[..., ValueRange]) -> Operator:
    sql, types = _on_all(f"{name}({{all}})"), "T (T )+> T"
    return Operator(types, sql, evaluate, lambda x, *_: rule(x), refine=_chosen, skips=True)


def _case(node: Node) -> str:
    count = len(node.arguments)
    branches = " ".join(f"WHEN {{{at}}} THEN {{{at + 1}}}" for at in range(0, count - 1, 2))
    return f"CASE {branches}{f' ELSE {{{count - 1}}}' * (count % 2)} END"


def _clamp(whole: str, real: str) -> Template:
    return lambda node: real if node.type == "float" else whole


_CLAMP = "CASE WHEN {0} BETWEEN {1} AND {2} THEN {0} WHEN {0} < {1} THEN {1} WHEN {0} "
_CLAMP_BY_CASE = _clamp(
    _CLAMP + "> {2} THEN {2} END", _CLAMP + "<= CAST('Infinity' AS {float}) THEN {2} END"
)


def _has_constant_ends(node: Node, operands: Operands, _: ValueRange) -> bool:
    _value, low, high = node.arguments
    are_constants = all(
        end.operator == "literal" and end.setting is not None for end in (low, high)
    )
    return node.type not in ("text", "bool") and are_constants and low.setting <= high.setting


def _like(by_like: str, by_regex: str) -> Template:
    """Matching after two wildcards can backtrack, so it is left to an expression that cannot."""
    return lambda node: by_regex if node.setting.rstrip("%").count("%") > 1 else by_like


def like_as_regex(pattern: str, search: str) -> str:
    """`search` finds the first place where the part put in it matches."""
    parts = [""]
    for piece in re.findall(r"(?s)\\.|.", pattern):
        if piece == "%":
            parts.append("")
        else:
            parts[-1] += "." if piece == "_" else f"\\x{{{ord(piece[-1]):x}}}"
    first, *middle, last = parts
    return rf"(?s)\A{first}{''.join(map(search.format, middle))}.*{last}\z"


def _text(sql: Mapping[str, Template], evaluate: Any, nanoseconds: int) -> Operator:
    def refine(_: Node, operands: Operands, found: Facts) -> Facts:
        return found._replace(length=operands[0].length, steered=operands[0].steered)

    return Operator(
        "text > text", sql, evaluate, refine=refine, per_character=lambda _: nanoseconds
    )


def _with(**known: Any) -> Callable[[Node, Operands, Facts], Facts]:
    return lambda _node, _operands, found: found._replace(**known)


def _parse(type: str, most: float) -> Operator:
    sql, known = _on_all(f"CAST({{0}} AS {{{type}}})"), _with(range=ValueRange(-most, most))
    return Operator(
        f"text > {type}", sql, arrays.same, is_total=facts.is_numeral, refine=known, nanoseconds=100
    )


_DATE = "(DATE '1970-01-01' + CAST({0} AS INTEGER))"
_SPARK_DATE = "DATE_FROM_UNIX_DATE(CAST({0} AS INT))"
_PERIOD = f"CAST(CAST(DATE_TRUNC({{setting}}, CAST({_DATE} AS TIMESTAMP)) AS DATE)"
_PERIOD += " - DATE '1970-01-01' AS {int})"
# Spark's FLOOR gives a 64-bit integer. The function names its operand so as to write it once.
_SPARK_FLOOR = "TRANSFORM(ARRAY({}), f -> IF(ABS(f) < 1E18, CAST(FLOOR(f) AS DOUBLE), f))[0]"
_NEAR_HALF = f"ABS({{0}}) + CAST('{_BELOW_HALF!r}' AS {{float}})"
_TINY = f"CAST('{TINY!r}' AS {{float}})"
_COUNTS = ValueRange(0.0, 2.0**52, False)


def _calendar(part: str, evaluate: Any, ends: Callable[..., ranges.Ends]) -> Operator:
    sql = [f"CAST(EXTRACT({part} FROM {day}) AS {{int}})" for day in (_DATE, _DATE, _SPARK_DATE)]
    return Operator(
        "date > int",
        _on_each(*sql),
        lambda x: evaluate(arrays.date(x)),
        _strict(ends),
        nanoseconds=30,
    )


def _period_range(found: Sequence[ValueRange], period: str, _: bool) -> ValueRange:
    if period not in PERIODS:
        return ANY
    ends = np.clip(found[0][:2], FIRST_DAY, LAST_DAY)
    low, high = np.where(np.isnan(ends), np.nan, period_start(ends, period))
    return ValueRange(float(low), float(high), found[0].nullable)


def _of_rows(sql: str, kind: Any = "aggregate", **more: Any) -> Operator:
    """One of the values of a group or of a window, or NULL."""

    def refine(_: Node, operands: Operands, found: Facts) -> Facts:
        return operands[0]._replace(range=found.range._replace(nullable=True), steered=True)

    return Operator(
        "T > T", _on_all(sql), None, _strict(lambda x: x[:2]), refine=refine, kind=kind, **more
    )


def _counter(types: str, sql: str, kind: Any = "aggregate") -> Operator:
    sql = f"CAST({sql}{{over}} AS {{int}})"
    return Operator(types, _on_all(sql), None, refine=_with(range=_COUNTS), kind=kind)


def _is_offset(node: Node, *_: object) -> bool:
    return type(node.setting) is int and 0 <= node.setting <= 10**6


OPERATORS: dict[str, Operator] = {
    # Numbers
    "add": _arithmetic("+", pc.add, lambda a, b: (a.low + b.low, a.high + b.high)),
    "subtract": _arithmetic("-", pc.subtract, lambda a, b: (a.low - b.high, a.high - b.low)),
    "multiply": _arithmetic("*", pc.multiply, lambda a, b: ranges.corners(np.multiply, a, b)),
    "square": Operator(
        "float > float",
        _on_all("({0} * {0})"),
        lambda x: pc.multiply(x, x),
        _strict(lambda x: tuple(end * end for end in ranges.absolute(x))),
        facts.cannot_overflow,
        repeats=2,
    ),
    "divide": Operator(
        "float float > float",
        _on_all("({0} / {1})"),
        pc.divide,
        _strict(ranges.quotient),
        facts.can_divide,
    ),
    "divide_whole": Operator(
        "int int > int",
        _on_all("({0} {div} {1})"),
        pc.divide,
        _strict(ranges.whole_quotient),
        facts.can_divide,
    ),
    "remainder": Operator(
        "int int > int",
        _on_all("({0} % {1})"),
        arrays.remainder,
        _strict(ranges.remainder),
        facts.can_divide,
    ),
    "modulo": Operator(
        "int int > int",
        _on_all("(({0} % {1} + {1}) % {1})"),
        arrays.modulo,
        _strict(lambda _, divisor: (0.0, divisor.high - 1)),
        lambda node, x, _: node.arguments[1].operator == "literal" and 0 < x[1].range.low < 2**53,
    ),
    "abs": Operator(
        "N > N",
        _on_all("ABS({0})"),
        pc.abs,
        _strict(ranges.absolute),
        lambda node, x, _: node.type == "float" or x[0].range.low > -(2.0**63),
    ),
    "floor": Operator(
        "float > float",
        _on_each("FLOOR({0})", "FLOOR({0})", _SPARK_FLOOR.format("{0}")),
        pc.floor,
        _strict(rising(np.floor)),
    ),
    "round": Operator(  # halves away from zero
        "float > float",
        _on_each(
            duckdb=f"(SIGN({{0}}) * FLOOR({_NEAR_HALF}))",
            postgres=f"(SIGN({{0}}) * FLOOR({_NEAR_HALF}))",
            spark=f"(SIGN({{0}}) * {_SPARK_FLOOR.format(_NEAR_HALF)})",
        ),
        lambda x: pc.multiply(pc.sign(x), pc.floor(pc.add(pc.abs(x), _BELOW_HALF))),
        _strict(rising(lambda x: np.trunc(x + np.sign(x) * _BELOW_HALF))),
        repeats=2,
    ),
    "flush": Operator(
        "float > float",
        _on_all(f"(({{0}} + {_TINY}) - {_TINY})"),
        lambda x: pc.subtract(pc.add(x, TINY), TINY),
        _strict(rising(lambda x: (x + TINY) - TINY)),
        refine=_with(least=2.0**-493),
    ),
    "ln": Operator(
        "float > float",
        _on_all("LN({0})"),
        pc.ln,
        _strict(rising(lambda x: np.log(np.maximum(x, 0)))),
        lambda _, x, __: x[0].range.low >= 0 and x[0].never_zero,
        exact=False,
        nanoseconds=30,
    ),
    "exp": Operator(
        "float > float",
        _on_all("EXP({0})"),
        pc.exp,
        _strict(rising(np.exp)),
        lambda _, x, __: x[0].range.magnitude <= 700,
        exact=False,
        nanoseconds=30,
    ),
    "sqrt": Operator(
        "float > float",
        _on_all("SQRT({0})"),
        pc.sqrt,
        _strict(rising(lambda x: np.sqrt(np.maximum(x, 0)))),
        lambda _, x, __: x[0].range.low >= 0,
    ),
    "clamp": Operator(  # NULL and NaN give NULL
        "T T T > T",
        _on_each(
            _CLAMP_BY_CASE,
            # These functions, behind MIN and MAX, keep NULL and compute their operand once.
            _clamp(
                "INT8LARGER(INT8SMALLER({0}, {2}), {1})",
                "FLOAT8LARGER(FLOAT8SMALLER(NULLIF({0}, 'NaN'), {2}), {1})",
            ),
            _CLAMP_BY_CASE,
        ),
        arrays.clamp,
        _strict(lambda x, a, b: (np.clip(x.low, a.low, b.high), np.clip(x.high, a.low, b.high))),
        _has_constant_ends,
        lambda node, x, found: found._replace(
            range=found.range._replace(nullable=x[0].nan or found.range.nullable)
        ),
        takes_nan=True,
        repeats=4,
    ),
    # Casts
    "to_float": Operator(
        "int > float",
        _on_all("CAST({0} AS {float})"),
        arrays.same,
        _strict(lambda x: x[:2]),
        refine=lambda _, x, found: found._replace(least=1, zero=x[0].zero),
    ),
    "to_int": Operator(  # halves to even
        "float > int",
        _on_each("CAST({0} AS {int})", "CAST({0} AS {int})", "CAST(RINT({0}) AS {int})"),
        lambda x: pc.round(x, round_mode="half_to_even"),
        _strict(rising(np.rint)),
        lambda _, x, __: x[0].range.magnitude < LARGEST_INT * 1.01,
    ),
    "from_bool": Operator(
        "bool > int",
        _on_all("CAST(CAST({0} AS INTEGER) AS {int})"),
        arrays.same,
        _strict(lambda _: (0.0, 1.0)),
    ),
    "retype": Operator(
        "(date|timestamp) > int|int > (date|timestamp)",
        _on_all("{0}"),
        arrays.same,
        _strict(lambda x: x[:2]),
        facts.is_in_calendar,
    ),
    "to_text": Operator(
        "int > text",
        _on_all("(CAST({0} AS {text}){collate})"),
        arrays.same,
        refine=_with(length=20),
        nanoseconds=50,
    ),
    "date_to_text": Operator(
        "date > text",
        _on_each(
            f"CAST({_DATE} AS {{text}})",
            f"(TO_CHAR({_DATE}, 'YYYY-MM-DD'){{collate}})",
            f"CAST({_SPARK_DATE} AS {{text}})",
        ),
        arrays.date,
        refine=_with(length=10),
        nanoseconds=50,
    ),
    "parse_int": _parse("int", 1e18),
    "parse_float": _parse("float", 1e30),
    # Conditions and choices
    "equal": _comparison("=", pc.equal),
    "less": _comparison("<", pc.less),
    "at_most": _comparison("<=", pc.less_equal),
    "and": _connective("AND", pc.and_kleene),
    "or": _connective("OR", pc.or_kleene),
    "not": Operator("bool > bool", _on_all("(NOT {0})"), pc.invert),
    "is_null": Operator(
        "T > bool",
        _on_all("({0} IS NULL)"),
        pc.is_null,
        lambda *_: ValueRange(0.0, 1.0, False),
        takes_nan=True,
    ),
    "in": Operator("T > bool", _on_all("{listed}"), arrays.is_in, is_total=facts.is_list),
    "declared": Operator(  # the value where it is listed, and NULL elsewhere
        "T > T",
        _on_all("CASE WHEN {listed} THEN {0} END"),
        lambda x, listed: arrays.when(arrays.is_in(x, listed), x),
        lambda *_: ANY,
        facts.is_list,
        facts.listed_only,
        takes_nan=True,
        repeats=2,
    ),
    "guard": Operator(  # the value where the condition is true, and NULL elsewhere
        "T bool > T",
        _on_all("CASE WHEN {1} THEN {0} END"),
        lambda x, condition: arrays.when(condition, x),
        lambda x, *_: ValueRange(*x[0][:2]),
        refine=facts.guarded,
        skips=True,
    ),
    "nullif": Operator(
        "T T > T",
        _on_all("NULLIF({0}, {1})"),
        lambda x, other: arrays.when(pc.equal(x, other), None, x),
        lambda x, _, whole: ranges.without(x[0], x[1], whole),
        refine=facts.unless_equal,
        repeats=2,
        skips=True,
    ),
    "case": Operator(
        "bool T (bool T )*(T )?> T",
        _on_all(_case),
        arrays.case,
        lambda x, *_: ranges.of_case(x),
        refine=_chosen,
        skips=True,
    ),
    "coalesce": _choice("COALESCE", pc.coalesce, ranges.of_coalesce),
    "least": _choice("LEAST", partial(arrays.extreme, pc.min_element_wise), ranges.of_least),
    "greatest": _choice(
        "GREATEST", partial(arrays.extreme, pc.max_element_wise), ranges.of_greatest
    ),
    # Text. Case changes letter for letter, in any alphabet: ICU alone would turn some into two.
    "lower": _text(
        _on_each(
            "LOWER({0})",
            "(LOWER(TRANSLATE({0}, 'İΣ', 'iσ') COLLATE \"und-x-icu\"){collate})",
            "LOWER(TRANSLATE({0}, 'İΣ', 'iσ'))",
        ),
        pc.utf8_lower,
        nanoseconds=8,
    ),
    "upper": _text(
        _on_each(
            "UPPER({0})",
            "(UPPER(REPLACE({0}, 'ß', 'ẞ') COLLATE \"und-x-icu\"){collate})",
            "UPPER(TRANSLATE({0}, 'ß', 'ẞ'))",
        ),
        pc.utf8_upper,
        nanoseconds=8,
    ),
    "trim": _text(_on_all("TRIM(BOTH ' ' FROM {0})"), lambda x: pc.utf8_trim(x, " "), 3),
    "substring": Operator(
        "text > text",
        _on_all(lambda node: "SUBSTRING({{0}}, {}, {})".format(*node.setting)),
        lambda x, at: pc.utf8_slice_codeunits(x, at[0] - 1, at[0] - 1 + at[1]),
        is_total=lambda node, *_: (
            list(map(type, node.setting)) == [int, int]
            and 1 <= node.setting[0] <= 10**6
            and 0 <= node.setting[1] <= 10**9
        ),
        refine=lambda node, x, found: found._replace(
            length=min(x[0].length, node.setting[1]), steered=x[0].steered
        ),
        per_character=lambda _: 1,
    ),
    "length": Operator(
        "text > int",
        _on_all("CAST(LENGTH({0}) AS {int})"),
        pc.utf8_length,
        _strict(lambda _: (0.0, np.inf)),
        per_character=lambda _: 1,
    ),
    "concatenate": Operator(
        "text text > text",
        _on_all("({0} || {1})"),
        lambda left, right: pc.binary_join_element_wise(left, right, ""),
        refine=lambda _, x, found: found._replace(length=x[0].length + x[1].length, steered=True),
        per_character=lambda _: 1,
    ),
    "like": Operator(
        "text > bool",
        _on_each(
            _like("({0} LIKE {setting} ESCAPE '\\')", "REGEXP_MATCHES({0}, {regex})"),
            "({0} LIKE {setting} ESCAPE '\\')",  # which gives up where the rest cannot match
            _like("({0} LIKE {setting})", "({0} RLIKE {atomic_regex})"),
        ),
        pc.match_like,
        is_total=facts.is_pattern,
        per_character=lambda node: len(node.setting) / 2 if "%" in node.setting[:-1] else 1,
    ),
    "matches": Operator(
        "text > bool",
        _on_each(
            "REGEXP_MATCHES({0}, {setting})",
            "({0} ~ {setting})",
            "({0} RLIKE CONCAT({setting}, CHR(92), 'z'))",  # or $ would match before a newline
        ),
        pc.match_substring_regex,
        is_total=lambda node, *_: node.setting in NUMERALS.values(),
        nanoseconds=300,  # a numeral is short, so matching ends early
    ),
    # The calendar
    "date_of": Operator(
        "timestamp > date",
        _on_all(f"(({{0}} + {-FIRST_DAY * DAY}) {{div}} {DAY} - {-FIRST_DAY})"),
        lambda x: pc.divide(pc.subtract(x, arrays.modulo(x, DAY)), DAY),
        _strict(rising(lambda x: np.floor_divide(np.clip(x, -1e30, 1e30), DAY))),
    ),
    "period": Operator(
        "date > date",
        _on_each(
            _PERIOD, _PERIOD, f"CAST(UNIX_DATE(TRUNC({_SPARK_DATE}, {{setting}})) AS {{int}})"
        ),
        arrays.period,
        _period_range,
        lambda node, *_: node.setting in PERIODS[1:],
        nanoseconds=30,
    ),
    "year": _calendar("YEAR", pc.year, rising(ranges.year_of)),
    "month": _calendar("MONTH", pc.month, lambda _: (1.0, 12.0)),
    "day": _calendar("DAY", pc.day, lambda _: (1.0, 31.0)),
    "week": _calendar("WEEK", pc.iso_week, lambda _: (1.0, 53.0)),
    # Over one unit's rows. Only integers are summed, so the order of the rows cannot matter.
    "count": _counter("T > int", "COUNT({0})"),
    "count_distinct": _counter("T > int", "COUNT(DISTINCT {0})"),
    "total": Operator(
        "int > int",
        _on_all(f"CAST(CASE WHEN ABS({{sum}}) <= {int(LARGEST_INT)} THEN {{sum}} END AS {{int}})"),
        None,
        refine=_with(range=ValueRange(-LARGEST_INT, LARGEST_INT)),
        kind="aggregate",
        repeats=2,
    ),
    "min": _of_rows("MIN({0}){over}", is_total=lambda node, *_: node.type != "bool"),
    "max": _of_rows("MAX({0}){over}", is_total=lambda node, *_: node.type != "bool"),
    "rank": _counter("> int", "RANK()", "rank"),
    "dense_rank": _counter("> int", "DENSE_RANK()", "rank"),
    "row_number": _counter("> int", "ROW_NUMBER()", "position"),
    "lag": _of_rows("LAG({0}, {setting}){over}", "position", is_total=_is_offset),
    "lead": _of_rows("LEAD({0}, {setting}){over}", "position", is_total=_is_offset),
    "first_value": _of_rows("FIRST_VALUE({0}){over}", "position"),
    "last_value": _of_rows("LAST_VALUE({0}){over}", "position"),
}


def range_of(
    operator: str, operands: Sequence[ValueRange], setting: Any, whole: bool
) -> ValueRange:
    """Where an operator's result lies. `whole` says that it is an integer."""
    with np.errstate(all="ignore"):
        return OPERATORS[operator].range(operands, setting, whole)
