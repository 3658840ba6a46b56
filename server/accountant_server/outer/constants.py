"""Puts the answers of subqueries into the private SELECTs that wait for them."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import NamedTuple

from sqlglot import exp

from accountant_server.answers.result import ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import ColumnType, Value
from accountant_server.outer.parts import Constant, Release
from accountant_server.outer.results import arrow_of
from accountant_server.outer.trees import SQL_TYPES, conjuncts, literal
from accountant_server.sql.aggregation import OutputColumn
from accountant_server.sql.parsing import shown, typed_as

MAX_LISTED = 1000  # values of a constant that is a list
_STAND_INS: dict[ColumnType, Sequence[Value]] = {
    "bool": (True, False),
    "int": (1, 3, 5),
    "float": (1.5, 2.5, 3.5),
    "text": ("a", "b", "c"),
    "date": [date(2020, 1, day) for day in (1, 3, 5)],
    "timestamp": [datetime(2020, 1, day) for day in (1, 3, 5)],
}


class Values(NamedTuple):
    """What a constant came to."""

    type: ColumnType
    values: Sequence[Value | None]


def values_of(constant: Constant, column: ResultColumn) -> Values:
    array = arrow_of(column).unique() if constant.is_list else arrow_of(column)
    check_count(constant, len(array))
    return Values(column.type, array.to_pylist())


def check_count(constant: Constant, count: int) -> None:
    if count > (most := MAX_LISTED if constant.is_list else 1):
        raise InvalidRequest(
            f"The subquery {shown(constant.query.tree)} has {count:,} values, where it may have"
            f" {most:,}. Aggregate them, or add ORDER BY and LIMIT {most}."
        )


def stand_in_for(constant: Constant, columns: Sequence[OutputColumn]) -> Values:
    if len(columns) != 1:
        raise InvalidRequest(f"The subquery {shown(constant.query.tree)} must have one column.")
    return Values(columns[0].type, _STAND_INS[columns[0].type])


def with_constants(release: Release, values: Mapping[Constant, Values]) -> exp.Expr:
    return _filled(release.tree.copy(), release, values)


def with_stand_ins(release: Release, values: Mapping[Constant, Values]) -> exp.Expr:
    """A tree to price and check before the constants are known, which reads at least as much.

    Each condition that holds one is made true of every row, so it narrows no cell, key or bound.
    """
    tree, names = release.tree.copy(), {constant.name for constant in release.constants}
    tests = [test for where in tree.find_all(exp.Where) for test in conjuncts(where.this)]
    tests += [test for join in tree.find_all(exp.Join) for test in conjuncts(join.args.get("on"))]
    for test in tests:
        parts = test.walk(prune=lambda part: isinstance(part, exp.Query))
        if any(isinstance(part, exp.Placeholder) and part.name in names for part in parts):
            either = exp.or_(test.copy(), exp.not_(test.copy()))
            test.replace(exp.Coalesce(this=either, expressions=[exp.true()]))
    return _filled(tree, release, values)


def _filled(tree: exp.Expr, release: Release, values: Mapping[Constant, Values]) -> exp.Expr:
    by_name = {constant.name: constant for constant in release.constants}
    for part in list(tree.find_all(exp.Placeholder)):
        if constant := by_name.get(part.name):
            type, found = values[constant]
            null = exp.cast(exp.null(), SQL_TYPES[type])
            parts = [typed_as(null.copy() if v is None else literal(v), part) for v in found]
            if not constant.is_list:
                part.replace(parts[0] if parts else null)
            elif part.parent and parts:
                part.parent.set("expressions", parts)
            elif part.parent:
                part.parent.replace(exp.false())
    return tree
