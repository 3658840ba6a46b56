"""All the SQL that may differ between engines.

An engine overrides the templates that it spells otherwise. In a template, {0}, {1}… are operands,
and {int}, {float} and the like are the engine's names for types. Apart from the `read_` templates,
dates are integer days, and timestamps integer microseconds, since 1970.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from accountant_server.kernel.schema import ColumnType
from accountant_server.sql.expression import FIRST_DAY, Constant
from accountant_server.sql.ranges import DAY, TINY

_EPOCH = "DATE '1970-01-01'"
_DATE = f"({_EPOCH} + CAST({{0}} AS INTEGER))"
_TINY = f"CAST('{TINY!r}' AS {{float}})"

# As PostgreSQL has them. No operand can make one fail: `query.operations` has guarded them all.
TEMPLATES = {
    # Live columns of other types. A number too large for its type goes to the nearest, but a
    # unit's key to NULL; a fraction is no int.
    "from_padded": "{0}",
    "from_zoned": "({0} AT TIME ZONE 'UTC')",
    "from_decimal_float": "CASE WHEN ABS({0}) BETWEEN 1e-300 AND 1e300 THEN CAST({0} AS {float})"
    " ELSE CAST(SIGN(TRUNC({0})) AS {float}) * 1e300 END",
    "from_decimal_key": "CASE WHEN {0} = TRUNC({0})"
    f" AND {{0}} BETWEEN {-(2**63)} AND {2**63 - 1} THEN CAST({{0}} AS {{int}}) END",
    "from_decimal_int": "CASE WHEN {0} = TRUNC({0}) AND {0} <> 'NaN'"
    f" THEN CAST(LEAST(GREATEST({{0}}, {-(2**63)}), {2**63 - 1}) AS {{int}}) END",
    "touch": "COUNT({0})",  # an aggregate that computes its operand on every row
    "fence": "{0} OFFSET 0",  # a SELECT with no WHERE, into which no condition can then move
    # A stored column, whatever it holds. Text must compare and sort by code point from here on.
    "read_int": "CAST({0} AS {int})",
    "read_float": "CAST({0} AS {float})",
    "read_bool": "{0}",
    "read_text": '(CAST({0} AS {text}) COLLATE "C")',
    "read_date": "CASE WHEN {0} BETWEEN DATE '0001-01-01' AND DATE '9999-12-31' THEN {0} END",
    "read_timestamp": "CASE WHEN {0} BETWEEN TIMESTAMP '0001-01-01 00:00:00'"
    " AND TIMESTAMP '9999-12-31 23:59:59.999999' THEN {0} END",
    "days": f"CAST({{0}} - {_EPOCH} AS {{int}})",
    "microseconds": "CAST(EXTRACT(EPOCH FROM {0}) * 1000000 AS {int})",
    "row_id": "ROW_NUMBER() OVER ()",
    # A SELECT with `row_id`. Were it run again within a join, its rows could get other numbers.
    "numbered": "WITH numbered AS MATERIALIZED ({0}) SELECT * FROM numbered",
    "text_literal": '({0} COLLATE "C")',
    # Numbers. NaN must sort above infinity.
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "divide_whole": "({0} {div} {1})",
    "remainder": "({0} % {1})",
    "modulo": "(({0} % {1} + {1}) % {1})",
    "clamp": "CASE WHEN {0} BETWEEN {1} AND {2} THEN {0} WHEN {0} < {1} THEN {1}"
    " WHEN {0} > {2} THEN {2} END",
    "clamp_float": "CASE WHEN {0} BETWEEN {1} AND {2} THEN {0} WHEN {0} < {1} THEN {1}"
    " WHEN {0} <= CAST('Infinity' AS {float}) THEN {2} END",
    "unless_nan": "NULLIF({0}, CAST('NaN' AS {float}))",
    "abs": "ABS({0})",
    "square": "({0} * {0})",
    "floor": "FLOOR({0})",  # a float
    "floor_small": "FLOOR({0})",  # of a float below 10¹⁸ in size
    "sign": "SIGN({0})",
    "flush": f"(({{0}} + {_TINY}) - {_TINY})",
    "ln": "LN({0})",
    "exp": "EXP({0})",
    "sqrt": "SQRT({0})",
    # Casts
    "to_float": "CAST({0} AS {float})",
    "to_int": "CAST({0} AS {int})",  # to the nearest; halves to even
    "toward_zero": "CAST(TRUNC({0}) AS {int})",
    "from_bool": "CAST(CAST({0} AS INTEGER) AS {int})",
    "to_text": '(CAST({0} AS {text}) COLLATE "C")',
    "date_to_text": f"(TO_CHAR({_DATE}, 'YYYY-MM-DD') COLLATE \"C\")",
    "parse_int": "CAST({0} AS {int})",
    "parse_float": "CAST({0} AS {float})",
    "retype": "{0}",
    # Conditions and choices. LEAST and GREATEST must skip NULL.
    "equal": "({0} = {1})",
    "less": "({0} < {1})",
    "at_most": "({0} <= {1})",
    "not": "(NOT {0})",
    "is_null": "({0} IS NULL)",
    "in": "({0} IN ({1}))",
    "guard": "CASE WHEN {1} THEN {0} END",
    "nullif": "NULLIF({0}, {1})",
    # Text
    "like": "({0} LIKE {1} ESCAPE {2})",
    "matches": "({0} ~ {1})",  # a regular expression, in which $ is the very end
    # In any alphabet, and letter for letter: ICU alone would turn some letters into two.
    "lower": "(LOWER(TRANSLATE({0}, 'İΣ', 'iσ') COLLATE \"und-x-icu\") COLLATE \"C\")",
    "upper": "(UPPER(REPLACE({0}, 'ß', 'ẞ') COLLATE \"und-x-icu\") COLLATE \"C\")",
    "trim": "TRIM(BOTH ' ' FROM {0})",
    "length": "CAST(LENGTH({0}) AS {int})",
    "substring": "SUBSTRING({0}, {1}, {2})",
    "concatenate": "({0} || {1})",
    # The calendar
    "date_of": f"(({{0}} + {-FIRST_DAY * DAY}) {{div}} {DAY} - {-FIRST_DAY})",
    "date_of_days": _DATE,
    "period": "CAST(DATE_TRUNC({1}, CAST({0} AS TIMESTAMP)) AS DATE)",  # of a date; is a date
    "extract": "CAST(EXTRACT({1} FROM {0}) AS {int})",  # of a date; WEEK is the ISO week
    # Aggregates
    "sum": "SUM({0})",  # of {int}, in a width that cannot overflow
    "count": "COUNT({0})",
    "count_distinct": "COUNT(DISTINCT {0})",
    "min": "MIN({0})",
    "max": "MAX({0})",
}
WORDS = {
    "int": "BIGINT",
    "float": "DOUBLE PRECISION",
    "bool": "BOOLEAN",
    "text": "TEXT",
    "div": "/",  # divides integers, toward zero
}


def enclosed(mark: str, text: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


@dataclass(frozen=True, eq=False)
class Dialect:
    templates: Mapping[str, str] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)
    quote_name: Callable[[str], str] = field(default=partial(enclosed, '"'))
    # A backslash must stand for itself.
    quote_text: Callable[[str], str] = field(default=partial(enclosed, "'"))

    def write(self, template: str, *operands: object) -> str:
        text = self.templates.get(template) or TEMPLATES[template]
        return text.format(*operands, **{**WORDS, **self.words})

    def literal(self, value: Constant, type: ColumnType) -> str:
        """Always typed, as an engine would take a bare number for a narrower or a decimal one."""
        if isinstance(value, str):
            return self.write("text_literal", self.quote_text(value))
        word = type if type in WORDS else "int"
        text = "NULL" if value is None else str(value).upper()
        if value is not None and (type == "float" or value == -(2**63)):
            text = "'" + repr(value).replace("inf", "Infinity") + "'"
        return f"CAST({text} AS {self.words.get(word, WORDS[word])})"
