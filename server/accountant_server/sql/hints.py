"""How to rephrase what is not supported."""

from sqlglot import exp

_TODAY = "pass the date as a parameter"
_QUANTILE = "use QUANTILE_CONT(x, 0.5), once for each fraction"
_ELAPSED = "use DATE_DIFF('day', start, end)"
_INTERVAL = "add or subtract one interval at a time, as in day - INTERVAL 3 DAY"
_ONE_ROW = "it would show single rows. Add the value to GROUP BY"

# The first kind that fits is used.
_BY_KIND: dict[type, str] = {
    exp.Window: "put it in the SELECT list of a subquery, with PARTITION BY the unit",
    exp.Qualify: "move it into a subquery, and aggregate that subquery's rows",
    exp.SetOperation: "list the same columns in the same order, and put it in a subquery of FROM",
    **dict.fromkeys((exp.Subquery, exp.Exists), "compute it in a CTE on single rows, and use that"),
    **dict.fromkeys((exp.Any, exp.All), "use IN or EXISTS, or compare with a MIN or a MAX"),
    exp.Star: "only aggregates and their groups can be shown, as in SELECT COUNT(*)",
    exp.Order: "remove it, as these rows have no order",
    exp.LimitOptions: "give a number of rows, as in LIMIT 10",
    exp.TableSample: "remove it, as fewer rows get no less noise",
    exp.Join: "write JOIN or LEFT JOIN with ON or USING, or use EXISTS",
    **dict.fromkeys(
        (exp.First, exp.Last), "in a subquery grouped by the unit, use ARG_MIN or ARG_MAX"
    ),
    exp.Pivot: "unpivot plain columns into one name and one value, or use UNION ALL",
    **dict.fromkeys((exp.Values, exp.Unnest), "list its values, and put it after a table in FROM"),
    exp.PercentileDisc: _QUANTILE,
    exp.Quantile: _QUANTILE,
    exp.Array: "list the values one by one",
    exp.ApproxDistinct: "use COUNT(DISTINCT unit)",
    exp.Mode: "GROUP BY the value, with ORDER BY COUNT(*) DESC LIMIT 1",
    **dict.fromkeys((exp.AnyValue, exp.GroupConcat, exp.ArrayAgg), _ONE_ROW),
    exp.AggFunc: "use COUNT, SUM, AVG, VARIANCE, STDDEV, MEDIAN or QUANTILE_CONT, with no DISTINCT",
    **dict.fromkeys((exp.RegexpLike, exp.RegexpFullMatch, exp.SimilarTo), "use LIKE"),
    exp.Replace: "use CASE",
    exp.Rand: "a row's value cannot be left to chance. Use a condition on its columns",
    exp.IgnoreNulls: "drop IGNORE NULLS, as every aggregate skips NULL",
    **dict.fromkeys((exp.DatetimeDiff, exp.TimestampDiff, exp.TimeDiff), _ELAPSED),
    exp.Interval: _INTERVAL,
    exp.Cast: "cast to INT, DOUBLE, DECIMAL, BOOLEAN, TEXT, DATE or TIMESTAMP",
    exp.ToChar: "use STRFTIME(day, '%Y-%m')",
    exp.AtTimeZone: "timestamps are in UTC. Add an INTERVAL for another zone",
    exp.CurrentDate: _TODAY,
    exp.CurrentTimestamp: _TODAY,
}
_BY_NAME = {
    "now": _TODAY,
    "today": _TODAY,
    "age": _ELAPSED,
    "date_sub": _ELAPSED,
    "dateadd": _INTERVAL,
    "mean": "use AVG",
}


def hint_for(part: exp.Expr) -> str:
    if isinstance(part, exp.IgnoreNulls) and isinstance(part.this, exp.AnyValue):
        part = part.this  # sqlglot wraps it so, though the caller typed no IGNORE NULLS
    if isinstance(part, exp.Anonymous) and part.name.lower() in _BY_NAME:
        return _BY_NAME[part.name.lower()]
    found = (hint for kind, hint in _BY_KIND.items() if isinstance(part, kind))
    return next(found, "remove it, or see the SQL page of the manual for what is")
