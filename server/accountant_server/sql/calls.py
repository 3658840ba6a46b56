"""The allow-list of aggregate functions, as they are written."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sqlglot import exp

from accountant_server.sql.paired import PAIRED
from accountant_server.sql.parsing import only, unsupported

_NAMES: dict[type, str] = {
    exp.Count: "count",
    exp.CountIf: "count_if",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Variance: "var_samp",
    exp.VariancePop: "var_pop",
    exp.Stddev: "stddev_samp",
    exp.StddevSamp: "stddev_samp",
    exp.StddevPop: "stddev_pop",
    exp.Median: "median",
    exp.PercentileCont: "quantile",
    exp.Min: "min",
    exp.Max: "max",
    exp.LogicalAnd: "min",
    exp.LogicalOr: "max",
}
_AROUND_A_CALL = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)


@dataclass(frozen=True)
class Call:
    part: exp.Expr
    function: str
    arguments: tuple[exp.Expr, ...]  # none for COUNT(*), and several only after DISTINCT
    distinct: bool = False
    condition: exp.Expr | None = None  # FILTER
    fraction: exp.Expr | None = None
    descending: bool = False
    by: exp.Expr | None = None  # of ARG_MIN and ARG_MAX: what is least or greatest


def own_parts(root: exp.Expr) -> Iterator[exp.Expr]:
    """It and the nodes below it, level by level, down to each subquery."""
    return root.walk(prune=lambda part: part is not root and isinstance(part, exp.Query))


def conjuncts(test: exp.Expr) -> list[exp.Expr]:
    while isinstance(test, exp.Paren):
        test = test.this
    return [*conjuncts(test.left), *conjuncts(test.right)] if isinstance(test, exp.And) else [test]


def has_aggregate(item: exp.Expr) -> bool:
    """Those of its subqueries and the functions of its windows do not count."""

    def is_over_window(part: exp.Expr) -> bool:
        while isinstance(part.parent, _AROUND_A_CALL) and part.arg_key == "this":
            part = part.parent
        return isinstance(part.parent, exp.Window) and part.arg_key == "this"

    parts = () if isinstance(item, exp.Query) else own_parts(item)
    return any(isinstance(part, exp.AggFunc) and not is_over_window(part) for part in parts)


def has_subquery(item: exp.Expr) -> bool:
    return item.find(exp.Query) is not None


def has_window(item: exp.Expr) -> bool:
    parts = () if isinstance(item, exp.Query) else own_parts(item)
    return any(isinstance(part, exp.Window) for part in parts)


def read_call(part: exp.Expr, within_unit: bool = False) -> Call | None:
    """None where it is no aggregate."""
    if isinstance(part, exp.ArgMin | exp.ArgMax):
        only(part, "this", "expression")
        function = "min" if isinstance(part, exp.ArgMin) else "max"
        return Call(part, function, (part.this,), by=part.expression)
    call = part.this if isinstance(part, exp.IgnoreNulls) else part
    if within_unit and isinstance(call, exp.AnyValue):
        only(call, "this")
        return Call(part, "min", (call.this,))
    if isinstance(part, exp.Filter):
        inner = read_call(part.this, within_unit)
        if inner is None or inner.condition:
            raise unsupported(part)
        return replace(inner, part=part, condition=part.expression.this)
    if isinstance(part, exp.WithinGroup):
        order = part.expression.expressions if part.expression else []
        if not isinstance(part.this, exp.PercentileCont) or part.this.expression or len(order) != 1:
            raise unsupported(part.this)
        descending = bool(order[0].args.get("desc"))
        return Call(part, "quantile", (order[0].this,), False, None, part.this.this, descending)
    if isinstance(part, exp.AggFunc) and (name := part.sql_name().lower()) in PAIRED:
        only(part, "this", "expression", "null_on_zero_variance")
        return Call(part, name, (part.this, part.expression))
    if type(part) not in _NAMES:
        return None
    function, argument = _NAMES[type(part)], part.this
    only(part, "this", "big_int", *["expression"] * (function == "quantile"))
    if function == "count" and (argument is None or isinstance(argument, exp.Star)):
        only(argument or part, "big_int")
        return Call(part, function, ())
    if not isinstance(argument, exp.Distinct):
        return Call(part, function, (argument,), fraction=part.expression)
    only(argument, "expressions")
    arguments = argument.expressions
    if function != "count" or not arguments:
        raise unsupported(part)
    if len(arguments) == 1 and isinstance(arguments[0], exp.Tuple) and arguments[0].expressions:
        arguments = arguments[0].expressions
    return Call(part, function, tuple(arguments), distinct=True)
