"""How to rephrase what is not supported."""

from sqlglot import exp

_TODAY = "pass the date as a parameter"
_QUANTILE = "use QUANTILE_CONT(x, 0.5), once for each fraction"
_ELAPSED = "use DATE_DIFF('day', start, end)"
_INTERVAL = "add or subtract one interval at a time, as in day - INTERVAL 3 DAY"
_ONE_ROW = "it would show single rows. Add the value to GROUP BY"
_TWO_QUERIES = "ask for it in a query of its own, and pass the answer as a parameter"

# The first kind that fits is used.
_BY_KIND: dict[type, str] = {
    exp.Window: (
        "for a unit's own rows, use a subquery that is grouped by the unit. For a share of the"
        " total, use GROUP BY ROLLUP and divide by its last row"
    ),
    exp.Qualify: "use HAVING",
    exp.SetOperation: "ask each SELECT on its own, or use FILTER (WHERE …) on each aggregate",
    exp.Subquery: f"join to it in FROM if it is grouped by the unit. Otherwise {_TWO_QUERIES}",
    exp.Exists: "write it as `unit IN (SELECT unit FROM …)`",
    exp.Any: "write it as `x IN (1, 2)`",
    exp.Star: "only aggregates and their groups can be shown, as in SELECT COUNT(*)",
    exp.Order: "only the outermost query can be ordered, so remove it",
    exp.LimitOptions: "give a number of rows, as in LIMIT 10",
    exp.TableSample: "remove it, as fewer rows get no less noise",
    exp.Join: "write JOIN or LEFT JOIN with ON or USING, or `x IN (SELECT …)`",
    exp.Table: "list the tables in FROM, with no parentheses around them",
    exp.Values: "use CASE, or have a public table added to the dataset",
    exp.PercentileDisc: _QUANTILE,
    exp.Quantile: _QUANTILE,
    exp.Array: "list the values one by one",
    exp.ApproxDistinct: "use COUNT(DISTINCT unit)",
    exp.Mode: "GROUP BY the value, with ORDER BY COUNT(*) DESC LIMIT 1",
    exp.Corr: "compute it from AVG(x * y), AVG(x), AVG(y), STDDEV_POP(x) and STDDEV_POP(y)",
    exp.CovarPop: "compute it as AVG(x * y) - AVG(x) * AVG(y)",
    **dict.fromkeys((exp.AnyValue, exp.First, exp.Last, exp.GroupConcat, exp.ArrayAgg), _ONE_ROW),
    exp.AggFunc: "use COUNT, SUM, AVG, VARIANCE, STDDEV, MEDIAN or QUANTILE_CONT, with no DISTINCT",
    **dict.fromkeys((exp.RegexpLike, exp.RegexpFullMatch, exp.SimilarTo), "use LIKE"),
    exp.Replace: "use CASE",
    exp.WidthBucket: "use FLOOR(x / width)",
    exp.Rand: "a row's value cannot be left to chance. Use a condition on its columns",
    exp.IgnoreNulls: "drop IGNORE NULLS, as every aggregate skips NULL",
    **dict.fromkeys((exp.DatetimeDiff, exp.TimestampDiff, exp.TimeDiff), _ELAPSED),
    exp.Interval: _INTERVAL,
    exp.Cast: "cast to INT, DOUBLE, DECIMAL, BOOLEAN, TEXT, DATE or TIMESTAMP",
    exp.ToChar: "use STRFTIME(day, '%Y-%m')",
    exp.DateFromParts: "write DATE '2027-01-31', or use DATE_TRUNC",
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
