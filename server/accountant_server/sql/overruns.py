"""Finds the bounds that could change a value, and a test for the rows on which each one does."""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple, cast

from accountant_server.kernel.schema import MAX_BOUND
from accountant_server.sql import operations as build
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import TRUE, Expression, Origin, node, reference
from accountant_server.sql.grids import NO_BOUND
from accountant_server.sql.relation import BaseTable, Rows, Subquery

BOTH = frozenset([-1, 1])
_KEEPS_VALUE = ("guard", "to_float", "flush", "retype", "min", "max")
_RISES = ("add", "least", "greatest", "coalesce", "floor", "round", "to_int", "ln", "exp", "sqrt")
_COMPARES = {"less": operator.lt, "at_most": operator.le}
_ROUNDING = 1e-9  # a total at its limit may pass the cap by this much of it


class Overrun(NamedTuple):
    test: Expression
    column: str | None  # whose declared bound it is; None for a cap that the planner set
    bound: float
    side: int  # 1 for a greatest value, −1 for a least
    moves: frozenset[int]  # where the true value lies from the computed one
    is_at_bound: bool = True  # the computed value is the bound itself


def overruns(value: Expression, rows: Rows) -> list[Overrun]:
    domains, known = Domains(rows.condition), dict[Expression, list[Overrun]]()

    def of(part: Expression) -> list[Overrun]:
        if part not in known:
            found: dict[Expression, Overrun] = {}
            for each in find(part):
                if (other := found.get(each.test)) and other != each:
                    each = each._replace(moves=each.moves | other.moves, is_at_bound=False)
                found[each.test] = each
            known[part] = list(found.values())
        return known[part]

    def find(part: Expression) -> Iterator[Overrun]:
        if part.operation == "column":
            yield from _from_subquery(part, rows)
        elif part.operation == "clamp":
            yield from _of_clamp(part, domains)
        if part.operation not in ("is_null", "count"):
            for at, argument in enumerate(part.arguments):
                yield from filter(None, (_through(part, at, each) for each in of(argument)))

    return of(value)


def _of_clamp(clamp: Expression, domains: Domains) -> Iterator[Overrun]:
    inner, *ends = clamp.arguments
    is_stored = inner.operation == "column" and not inner.origin
    for side, end in zip((-1, 1), ends, strict=True):
        bound, reach = end.setting, domains.span(clamp)[side > 0]
        if abs(bound) >= MAX_BOUND or side * inner.span[side > 0] <= side * bound:
            continue
        if is_stored and side * reach >= side * bound:  # or else WHERE rejects a clamped value
            read = build.clamp(inner, -MAX_BOUND, MAX_BOUND) if inner.type == "float" else inner
            test = build.less(*(end, read)[::side])
            yield Overrun(test, inner.setting[1], bound, side, frozenset([side]))
        elif not is_stored and (abs(bound) == NO_BOUND or _may_pass(inner, side, bound)):
            past = build.real(bound + side * abs(bound) * _ROUNDING)
            test = build.less(*(past, build.to_float(inner))[::side])
            yield Overrun(test, None, bound, side, frozenset([side]))


def _may_pass(value: Expression, side: int, bound: float) -> bool:
    """More rows take a unit's count or sum further from zero, unless it is turned round."""
    is_turned = any(part.operation in ("subtract", "divide") for part in value.walk())
    return value.is_loose and (side * bound > 0 or is_turned)


def _through(part: Expression, at: int, found: Overrun) -> Overrun | None:
    """What an overrun in one argument does to the result."""
    name, arguments = part.operation, part.arguments
    if found.is_at_bound and _is_unmoved(part, at, found):
        return None
    if (name, at) in (("guard", 0), ("case", 1)):
        found = found._replace(test=build.conjunction([found.test, arguments[1 - at]]))
    is_branch = name == "case" and arguments[at] in part.branches
    if is_branch or (at == 0 and name in _KEEPS_VALUE):
        return found
    if at == 0 and name == "clamp":  # the planner's own, which has a test to itself
        return found._replace(is_at_bound=found.is_at_bound and not arguments[0].is_loose)
    slope = 0
    if name in (*_RISES, "total", "subtract"):
        slope = -1 if (name, at) == ("subtract", 1) else 1
    elif name == "multiply" or (name, at) == ("divide", 0):
        other = arguments[1 - at].span
        slope = 1 if other.low >= 0 else -1 if other.high <= 0 else 0
    moves = frozenset(slope * move for move in found.moves) if slope else BOTH
    return found._replace(moves=moves, is_at_bound=found.is_at_bound and name in _RISES[1:4])


def _is_unmoved(part: Expression, at: int, found: Overrun) -> bool:
    """Whether the result is the same at the bound and anywhere past it, as in `age > 18`."""
    name, side, bound = part.operation, found.side, found.bound
    constants = [each.setting for each in part.arguments if each.is_literal and not each.is_null]
    if name == "in":
        return all(side * listed < side * bound for listed in part.setting)
    if name in _COMPARES and constants:
        pairs = [(end, constants[0])[:: 1 - 2 * at] for end in (bound, side * math.inf)]
        return bool(_COMPARES[name](*pairs[0]) == _COMPARES[name](*pairs[1]))
    is_capped = name == ("least" if side > 0 else "greatest")
    return is_capped and any(side * each <= side * bound for each in constants)


def _from_subquery(column: Expression, rows: Rows) -> Iterator[Overrun]:
    position, name = column.setting
    inner = rows.sources[position].relation
    if isinstance(inner, BaseTable) or name not in inner.outputs:
        return
    value = inner.outputs[name]
    if not isinstance(inner, Subquery):  # a union, whose output has each branch's value
        for at, branch in enumerate(inner.branches):
            for each in overruns(value.arguments[at], branch):
                tests = [build.negation(TRUE)] * len(inner.branches)
                tests[at] = each.test
                output = node(value.operation, "bool", *tests, setting=value.setting)
                yield each._replace(test=exported(output, position, rows))
        return
    keys = {key.digest: key for key in inner.groups or ()}
    value = keys[value.setting] if value.operation == "key" else value
    for each in overruns(value, inner.rows):
        test = each.test
        if inner.groups is not None and not _reads_groups(test):
            count = node("count", "int", build.guard(TRUE, test))
            test = build.less(build.whole(0), count)
        yield each._replace(test=exported(test, position, rows))


def _reads_groups(test: Expression) -> bool:
    names = ("key", "count", "count_distinct", "total", "min", "max")
    return any(part.operation in names for part in test.walk())


def exported(test: Expression, position: int, rows: Rows) -> Expression:
    """One more output of a subquery. No digest covers them, and only those read are computed."""
    inner = cast("Subquery", rows.sources[position].relation)
    cast("dict[str, Expression]", inner.outputs)[test.digest] = test
    return reference("column", (position, test.digest), test, Origin(test.span))
