"""Which expressions of one SELECT are exact, and which have an interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from accountant_server.outer import traces
from accountant_server.outer.grouping import called, is_aggregate, own_parts
from accountant_server.outer.parts import RUNNING
from accountant_server.outer.traces import EXACT, UNKNOWN, Kind, Trace, sql

_RISING = (exp.Round, exp.Floor, exp.Ceil, exp.Trunc, exp.Exp)
_FROM_ONE_ROW = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue)


@dataclass
class Expressions:
    """A sum over rows that the noise picked has no interval: it misses those that were left out."""

    column: Callable[[exp.Column], Trace]
    subquery: Callable[[exp.Expr], Trace]
    rows_are_picked: bool  # by noisy values, among those that aggregates read
    groups_are_picked: bool = False  # among those that windows read

    def are_exact(self, *parts: exp.Expr | None) -> bool:
        """It meets every subquery, which is how each comes to be traced."""
        inner = [each for part in parts if part for each in (part, *_below(part))]
        return all(list(map(self._is_exact_itself, inner)))

    def _is_exact_itself(self, part: exp.Expr) -> bool:
        if isinstance(part, exp.Column):
            return self.column(part).kind == Kind.EXACT
        if isinstance(part, exp.Query):
            return self.subquery(part).kind == Kind.EXACT
        if isinstance(part, exp.Window):
            return not (self.rows_are_picked or self.groups_are_picked)
        return not (self.rows_are_picked and is_aggregate(part))

    def trace(self, part: exp.Expr) -> Trace:
        return EXACT if self.are_exact(part) else self._noisy(part)

    def _number(self, part: exp.Expr) -> Trace:
        return traces.point(part) if self.are_exact(part) else self._noisy(part)

    def _noisy(self, part: exp.Expr) -> Trace:
        match part:
            case exp.Column():
                return self.column(part)
            case exp.Query():
                return self.subquery(part)
            case exp.Paren() | exp.Alias():
                return self._noisy(part.this)
            case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
                return self._arithmetic(part)
            case exp.Case() | exp.If() | exp.Coalesce():
                return self._choice(part)
            case exp.Window():
                return self._across_rows(part)
        return self._across_rows(part) if is_aggregate(part) else self._function(part)

    def _arithmetic(self, part: exp.Add | exp.Sub | exp.Mul | exp.Div) -> Trace:
        first, second = part.left, part.right.unnest()
        if isinstance(part, exp.Div) and isinstance(second, exp.Nullif):
            second = second.this if second.expression == exp.Literal.number(0) else second
        second = part.right if isinstance(second, exp.Query) else second
        left, right = self._number(first), self._number(second)
        if Kind.UNKNOWN in (left.kind, right.kind):
            return UNKNOWN
        if isinstance(part, exp.Add | exp.Sub):
            return traces.added(left, right if isinstance(part, exp.Add) else traces.negated(right))
        if right.kind == Kind.EXACT:
            is_product = isinstance(part, exp.Mul)
            return traces.scaled(left, second if is_product else sql("1 / $x", x=right.low))
        if isinstance(part, exp.Div):
            return traces.divided(left, right)
        return traces.scaled(right, first) if left.kind == Kind.EXACT else UNKNOWN

    def _function(self, part: exp.Expr) -> Trace:
        noisy = [inner for inner in part.iter_expressions() if not self.are_exact(inner)]
        if len(noisy) != 1 or not (value := self._noisy(noisy[0])).has_interval:
            return UNKNOWN

        def call(end: exp.Expr) -> exp.Expr:
            copy = part.copy()
            copy.set(noisy[0].arg_key or "", sql("$x", x=end), noisy[0].index)
            return copy

        match part:
            case exp.Neg():
                return traces.negated(value)
            case exp.Cast() if part.to.is_type("DOUBLE", "FLOAT"):
                return value
            case exp.Cast() if part.to.is_type(*exp.DataType.INTEGER_TYPES, "DECIMAL"):
                sizes = [size.this for size in part.to.expressions]
                places = 3 if part.to.is_type("DECIMAL") and not sizes else 0
                decimals = sizes[1] if len(sizes) > 1 else exp.Literal.number(places)
                return traces.rising(value, lambda end: sql("ROUND($x, $n)", x=end, n=decimals))
            case exp.Sqrt() | exp.Ln():
                return traces.rising(value, lambda end: call(sql("GREATEST($x, 0)", x=end)))
            case exp.Greatest() | exp.Least() if not self.rows_are_picked:
                return traces.rising(value, call)
        is_rising = isinstance(part, _RISING) and noisy[0].arg_key == "this"
        return traces.rising(value, call) if is_rising else UNKNOWN

    def _choice(self, part: exp.Case | exp.If | exp.Coalesce) -> Trace:
        tests: Sequence[exp.Expr]
        if isinstance(part, exp.Coalesce):
            values = [part.this, *part.expressions]
            tests = [sql("$x IS NOT NULL", x=value) for value in values[:-1]]
        else:
            branches = part.args.get("ifs") or [part]
            subject = part.this if isinstance(part, exp.Case) else None
            tests = [branch.this for branch in branches]
            if not self.are_exact(subject, *tests):
                return UNKNOWN
            tests = [sql("$a = $b", a=subject, b=test) if subject else test for test in tests]
            default = part.args.get("default") or part.args.get("false") or exp.null()
            values = [*(branch.args["true"] for branch in branches), default]
        found = list(map(self._number, values))
        if not tests or any(each.kind == Kind.UNKNOWN for each in found):
            return UNKNOWN
        if self.rows_are_picked:  # as in COALESCE(n, 0), for a group that was too small to show
            found = [traces.endless() if each.kind == Kind.EXACT else each for each in found]
        return traces.chosen(tests, found)

    def _across_rows(self, part: exp.Expr) -> Trace:
        is_window = isinstance(part, exp.Window)
        call = called(part.this if is_window else part)
        argument = call.this
        if not isinstance(argument, exp.Expr) or isinstance(argument, exp.Distinct | exp.Order):
            return UNKNOWN
        others = [
            p for p in own_parts(part, skip=[argument]) if isinstance(p, exp.Column | exp.Query)
        ]
        value = self.trace(argument)
        if not value.has_interval or not self.are_exact(*others):
            return UNKNOWN

        def over(new: exp.Expr) -> exp.Expr:
            if call is part:
                return new
            copy = part.copy()
            called(copy.this if is_window else copy).replace(new)
            return copy

        if isinstance(call, _FROM_ONE_ROW) and is_window and not call.args.get("default"):
            rest = call.copy().args
            return value.through(lambda end: over(type(call)(**{**rest, "this": end}).copy()))
        picked = self.rows_are_picked or (is_window and self.groups_are_picked)
        if picked or value.kind != Kind.LINEAR or not isinstance(call, exp.Sum | exp.Avg):
            return UNKNOWN
        total = traces.summed(argument, value, over, RUNNING in part.meta)
        if isinstance(call, exp.Sum):
            return total
        count = over(exp.Count(this=argument.copy()))
        return total.through(lambda end: sql("$x / $n", x=end, n=count))


def _below(part: exp.Expr) -> list[exp.Expr]:
    return [] if isinstance(part, exp.Query) else list(own_parts(part))
