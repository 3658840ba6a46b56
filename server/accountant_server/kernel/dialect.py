"""Writes checked expressions as one engine's SQL. Names are made up, and constants are quoted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from string import Formatter

from accountant_server.kernel.operators import ENGINES, OPERATORS, like_as_regex
from accountant_server.kernel.plan import Constant, Node
from accountant_server.kernel.schema import ColumnType


def enclosed(mark: str, text: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


@cache
def _fields(template: str) -> frozenset[str | None]:
    return frozenset(name for _, name, _, _ in Formatter().parse(template))


@dataclass(frozen=True, eq=False, kw_only=True)
class Dialect:
    """All that differs between engines, apart from the operators. Nothing has a default."""

    engine: str  # one of `ENGINES`
    quote_name: Callable[[str], str]
    quote_text: Callable[[str], str]  # a backslash must stand for itself
    types: dict[ColumnType, str]  # of int, float, bool and text
    divide_whole: str  # the operator that divides integers, toward zero
    collate: str  # makes a text compare and sort by code point
    read: dict[ColumnType, str]  # a stored column, whatever it holds; past the calendar is NULL
    sum: str  # of the integers {0}, then {over}, in a width that cannot overflow
    toward_zero: str  # a float to an integer
    bounded: str  # an integer column {0} held from {1} to {2}, and 0 for NULL
    fence: str  # around a SELECT, whose columns are then computed for every row
    row_number: str  # any that is distinct
    materialized: str  # before a common table that is computed once, however often it is read

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise ValueError(f"the table of operators has no SQL for {self.engine}")

    def cast(self, sql: str, type: ColumnType) -> str:
        return f"CAST({sql} AS {self.types.get(type, self.types['int'])})"

    def literal(self, value: Constant, type: ColumnType) -> str:
        """Always typed, as an engine would take a bare number for a narrower or a decimal one."""
        if isinstance(value, str):
            return f"({self.quote_text(value)}{self.collate})"
        if value is None:
            return f"({self.cast('NULL', type)}{self.collate * (type == 'text')})"
        if type == "float" or value == -(2**63):
            return self.cast("'" + repr(value).replace("inf", "Infinity") + "'", type)
        return str(value).upper() if type == "bool" else self.cast(str(value), type)

    def total(self, sql: str, over: str = "") -> str:
        return self.sum.format(sql, over=over)

    def write(self, node: Node, columns: Sequence[str]) -> str:
        if node.operator == "literal":
            return self.literal(node.setting, node.type)
        if node.operator == "column":
            return str(columns[node.setting])
        return self.call(node, [self.write(argument, columns) for argument in node.arguments])

    def call(self, node: Node, operands: Sequence[str], over: str = "") -> str:
        template = OPERATORS[node.operator].sql[self.engine]
        template = template if isinstance(template, str) else template(node)
        words = {str(name): sql for name, sql in self.types.items()}
        words |= {"div": self.divide_whole, "collate": self.collate, "over": over}
        setting = node.setting
        for name in _fields(template):
            match name:
                case "all":
                    words[name] = ", ".join(operands)
                case "sum":
                    words[name] = self.total(operands[0], over)
                case "listed":
                    words[name] = self._is_listed(operands[0], setting, node.arguments[0].type)
                case "setting":
                    is_text = isinstance(setting, str)
                    words[name] = self.quote_text(setting) if is_text else str(int(setting))
                case "regex" | "atomic_regex":
                    search = ".*{}" if name == "regex" else "(?>.*?{})"
                    words[name] = self.quote_text(like_as_regex(setting, search))
        return template.format(*operands, **words)

    def _is_listed(self, operand: str, listed: Sequence[Constant], type: ColumnType) -> str:
        whole = sorted(item for item in listed if type != "bool" and isinstance(item, int))
        if len(whole) > 2 and whole == list(range(whole[0], whole[0] + len(whole))):
            low, high = (self.literal(end, type) for end in (whole[0], whole[-1]))
            return f"({operand} BETWEEN {low} AND {high})"
        return f"({operand} IN ({', '.join(self.literal(item, type) for item in listed)}))"
