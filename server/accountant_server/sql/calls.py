"""The allow-list of aggregate functions, as they are written."""

from dataclasses import dataclass, replace

from sqlglot import exp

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


@dataclass(frozen=True)
class Call:
    part: exp.Expr
    function: str
    arguments: tuple[exp.Expr, ...]  # none for COUNT(*), and several only after DISTINCT
    distinct: bool = False
    condition: exp.Expr | None = None  # FILTER
    fraction: exp.Expr | None = None
    descending: bool = False


def read_call(part: exp.Expr) -> Call | None:
    """None where it is no aggregate."""
    if isinstance(part, exp.Filter):
        inner = read_call(part.this)
        if inner is None or inner.condition:
            raise unsupported(part)
        return replace(inner, part=part, condition=part.expression.this)
    if isinstance(part, exp.WithinGroup):
        order = part.expression.expressions if part.expression else []
        if not isinstance(part.this, exp.PercentileCont) or part.this.expression or len(order) != 1:
            raise unsupported(part.this)
        descending = bool(order[0].args.get("desc"))
        return Call(part, "quantile", (order[0].this,), False, None, part.this.this, descending)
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
