"""An outer query as DuckDB's SQL, which like a private one fails on no value."""

from collections.abc import Mapping

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Value
from accountant_server.outer.trees import literal
from accountant_server.sql.dialects import replace_upward
from accountant_server.sql.parsing import shown


def with_parameters(query: exp.Expr, parameters: Mapping[str, Value | None]) -> exp.Expr:
    def value(part: exp.Expr) -> exp.Expr | None:
        if not isinstance(part, exp.Placeholder):
            return None
        if part.name not in parameters:
            raise InvalidRequest(f'The query has a parameter "{part.name}" with no value.')
        return literal(parameters[part.name])

    query = query.copy()
    replace_upward(query, value)
    return query


def duckdb_sql(query: exp.Expr) -> str:
    total = query.copy()
    replace_upward(total, _total)
    try:
        return total.sql("duckdb", copy=False, unsupported_level=ErrorLevel.RAISE)
    except (SqlglotError, ValueError, TypeError, AttributeError):  # as on a call that lacks a part
        raise InvalidRequest(f"{shown(query)} has a part that DuckDB cannot run.") from None


def _total(part: exp.Expr) -> exp.Expr | None:
    """A noisy count can be negative or zero, and the query is paid for by the time that it is."""
    if isinstance(part, exp.Div | exp.IntDiv | exp.Mod):
        part.set("expression", exp.Nullif(this=part.right, expression=exp.Literal.number(0)))
    elif isinstance(part, exp.DataType) and part.is_type(exp.DType.FLOAT):
        return exp.DataType.build("DOUBLE")
    elif type(part) is exp.Cast and not isinstance(part.this, exp.Literal):
        return exp.TryCast(this=part.this, to=part.to)
    return None
