"""Restates a statement of another dialect in DuckDB's terms, keeping what that dialect means.

sqlglot translates each call. It leaves alone what depends on types, such as the division of two
integers, and a few things that differ silently. Those are put right here, or refused.
"""

import contextlib
import logging
from collections.abc import Callable, Mapping

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql.parsing import parse_fragment, shown, typed_as, unsupported

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of malformed SQL by quoting it

_MOST_COPIED = 20_000  # nodes, as a translation may repeat an argument
_TYPES = {"bool": "BOOLEAN", "int": "BIGINT", "float": "DOUBLE", "str": "TEXT"}
_NUMBER = "number"  # in a node's `meta`, to find it in a copy
_CASTS_TRUNCATE = ("tsql", "spark")
_UNSIZED_DECIMALS = {"tsql": "DECIMAL(18, 0)", "spark": "DECIMAL(10, 0)"}
_NUMERIC_IN_POSTGRES = (exp.Extract, exp.Floor, exp.Ceil, exp.Round, exp.Trunc)
_PERIODS = {"MM": "MONTH", "MON": "MONTH", "YY": "YEAR", "YYYY": "YEAR"}
# sqlglot's trees for these are the same in every dialect.
_COMMON = (exp.Connector, exp.Case, exp.If, exp.Exists, exp.Count, exp.Sum, exp.Avg, exp.Cast)
# A translation looks at these arguments, or only passes them on.
_SETTINGS = (exp.Literal, exp.Boolean, exp.Null, exp.Var, exp.WeekStart, exp.DataType, exp.Star)
_WRAPPERS = (exp.Interval, exp.Distinct, exp.Order, exp.Ordered, exp.Neg)


def in_duckdb_terms(
    statement: exp.Expr, dialect: str, schema: Schema, parameters: Mapping[str, Value | None]
) -> None:
    if dialect == "duckdb":
        return
    translator = _Translator(dialect, _types(statement, dialect, schema, parameters))
    replace_upward(statement, translator.translate)


def replace_upward(tree: exp.Expr, replacement: Callable[[exp.Expr], exp.Expr | None]) -> None:
    """Replaces nodes below the root, each after its arguments. None keeps a node.

    sqlglot's own `replace` takes quadratic time over a long list.
    """

    def replaced(part: object) -> object:
        if isinstance(part, exp.Expr) and (new := replacement(part)):
            return typed_as(new, part)
        return part

    for holder in reversed(list(tree.dfs())):
        for name, old in list(holder.args.items()):
            new = list(map(replaced, old)) if isinstance(old, list) else replaced(old)
            if new is not old:
                holder.set(name, new)


def _types(
    statement: exp.Expr, dialect: str, schema: Schema, parameters: Mapping[str, Value | None]
) -> dict[int, exp.DataType]:
    """By the number that it gives each node. A type that sqlglot cannot infer is left out."""
    for number, part in enumerate(statement.walk()):
        part.meta[_NUMBER] = number
    if dialect not in ("postgres", "tsql", "spark"):
        return {}
    copy = statement.copy()

    def of_its_type(part: exp.Expr) -> exp.Expr | None:
        if isinstance(part, exp.Placeholder):
            name = _TYPES.get(type(parameters.get(part.name)).__name__, "DATE")
            value = exp.cast(exp.null(), name)
        elif dialect == "postgres" and isinstance(part, _NUMERIC_IN_POSTGRES):
            value = exp.Cast(this=part, to=exp.DataType.build("DOUBLE"))
        else:
            return None
        value.meta[_NUMBER] = part.meta.pop(_NUMBER)
        return value

    replace_upward(copy, of_its_type)
    for identifier in copy.find_all(exp.Identifier):  # names match in any letter case
        identifier.set("this", identifier.name.lower())
    read = {table.name for table in copy.find_all(exp.Table)}
    tables: dict[str, object] = {
        _quoted(name): {_quoted(n): _TYPES.get(c.type, c.type) for n, c in table.columns.items()}
        for name, table in schema.tables.items()
        if name.lower() in read
    }
    with contextlib.suppress(SqlglotError):  # the planner says what is wrong
        qualify(copy, schema=tables, expand_alias_refs=False, validate_qualify_columns=False)
        annotate_types(copy, schema=tables)
    typed = [p for p in copy.walk() if p.type and not p.is_type(exp.DType.UNKNOWN)]
    return {part.meta[_NUMBER]: part.type for part in typed if part.type and _NUMBER in part.meta}


def _quoted(name: str) -> str:
    return exp.to_identifier(name.lower(), quoted=True).sql()


class _Translator:
    def __init__(self, dialect: str, types: dict[int, exp.DataType]) -> None:
        self._dialect, self._types = dialect, types
        self._copied = 0

    def translate(self, part: exp.Expr) -> exp.Expr | None:
        """What stands for a node whose arguments are translated already. None: the node does."""
        new = self._corrected(part)
        if new is None and isinstance(part, exp.Func) and not isinstance(part, _COMMON):
            new = self._transpiled(part)
        if new is not None:
            new.meta[_NUMBER] = part.meta.get(_NUMBER)
        return new

    def _is(self, part: exp.Expr, kinds: set[exp.DType]) -> bool | None:
        found = self._types.get(part.meta.get(_NUMBER, -1))
        return found.is_type(*kinds) if found else None

    def _are_whole(self, user: exp.Expr, *parts: exp.Expr) -> bool:
        known = [self._is(part, exp.DataType.INTEGER_TYPES) for part in parts]
        if None in known and False not in known:
            raise InvalidRequest(
                f"In {self._dialect}, {shown(user)} drops the fraction if it is of integers, and"
                f" the type of {shown(parts[known.index(None)])} is not known. Check its spelling,"
                " or CAST it to INT or FLOAT."
            )
        return all(known)

    def _corrected(self, part: exp.Expr) -> exp.Expr | None:
        is_tsql = self._dialect == "tsql"
        match part:
            case exp.Column(this=exp.Identifier(quoted=False)) if part.name.startswith("$"):
                return exp.Placeholder(this=part.name[1:])
            case exp.National() | exp.RawString():
                return exp.Literal.string(part.name)
            case exp.Is() if part.args.get("negate"):
                return exp.Not(this=exp.Is(this=part.this, expression=part.expression))
            case exp.Div():
                sides = part.left, part.right
                if part.args.get("typed") and self._are_whole(part, *sides):
                    # A noisy count is fractional, and the dialect takes it for an integer.
                    left, right = (exp.cast(side, "BIGINT", copy=False) for side in sides)
                    return exp.IntDiv(this=left, expression=right)
                return exp.Div(this=part.left, expression=part.right)
            case exp.Add() if is_tsql:
                if all(self._is(side, exp.DataType.TEXT_TYPES) for side in (part.left, part.right)):
                    return exp.DPipe(this=part.left, expression=part.right)
            case exp.Avg() | exp.Window(this=exp.Avg()) if is_tsql:
                mean = part.this if isinstance(part, exp.Window) else part
                is_last = mean is not part or not isinstance(part.parent, exp.Window)
                if is_last and self._are_whole(mean, mean.this):
                    return exp.cast(exp.Trunc(this=part.copy()), "BIGINT", copy=False)
            case exp.Cast():
                return self._cast(part, part.this, part.to)
            case exp.Convert() if not part.args.get("style"):
                return self._cast(part, part.expression, part.this)
            case exp.Convert():
                raise InvalidRequest(
                    f"{shown(part)} has a style, which is not supported. Use CAST."
                )
            case exp.Quantile() if self._dialect == "spark":
                return exp.PercentileCont(this=part.this, expression=part.args["quantile"])
        return self._corrected_date(part)

    def _corrected_date(self, part: exp.Expr) -> exp.Expr | None:
        unit = part.text("this" if isinstance(part, exp.Extract) else "unit").upper()
        if isinstance(part, exp.Extract) and part.expression.is_string:
            part.set("expression", exp.cast(part.expression, "TIMESTAMP"))
        match self._dialect, part:
            case "tsql", exp.Extract() if unit == "DAYOFWEEK":  # Sunday is 1
                return exp.paren(exp.Extract(this=exp.var("DOW"), expression=part.expression) + 1)
            case "tsql", exp.Extract() | exp.DateDiff() if unit == "WEEK":
                raise InvalidRequest(
                    f"{shown(part)} is not supported, as its weeks start on Sunday. Count days, and"
                    " divide by 7."
                )
            case "spark", exp.DateDiff() if unit not in ("", "DAY"):
                raise InvalidRequest(f"{shown(part)} is not supported. Use DATEDIFF(end, start).")
            case "spark", exp.DateTrunc() | exp.TimestampTrunc() if unit in _PERIODS:
                return exp.TimestampTrunc(this=part.this, unit=exp.var(_PERIODS[unit]))
        return None

    def _cast(self, part: exp.Expr, value: exp.Expr, to: exp.DataType) -> exp.Expr:
        if to.is_type(exp.DType.BIT):
            to = exp.DataType.build("BOOLEAN")
        elif to.is_type(exp.DType.DECIMAL, exp.DType.BIGDECIMAL) and not to.expressions:
            to = exp.DataType.build(_UNSIZED_DECIMALS.get(self._dialect, "DOUBLE"))
        elif to.is_type(*exp.DataType.TEXT_TYPES):
            text = exp.Cast(this=value, to=exp.DataType.build("TEXT"))
            sizes = [size.this for size in to.expressions if size.this.is_int]
            cuts = sizes and self._dialect != "spark"
            return exp.Left(this=text, expression=sizes[0]) if cuts else text
        elif to.is_type(*exp.DataType.INTEGER_TYPES) and self._dialect in _CASTS_TRUNCATE:
            is_text = self._is(value, {*exp.DataType.TEXT_TYPES, exp.DType.BOOLEAN})
            if not is_text and not self._is(value, exp.DataType.INTEGER_TYPES):
                value = exp.Trunc(this=value)
        elif to.is_type(exp.DType.DATETIME2, exp.DType.SMALLDATETIME):
            to = exp.DataType.build("TIMESTAMP")
        if part.args.get("format"):
            raise unsupported(part)
        return exp.Cast(this=value, to=to)

    def _transpiled(self, call: exp.Expr) -> exp.Expr:
        """Has sqlglot write the call alone, with a name in place of each argument."""
        refusal = unsupported(call)
        arguments: list[exp.Expr] = []
        for part in list(call.dfs(prune=lambda p: p is not call and not isinstance(p, _WRAPPERS))):
            if part is not call and not isinstance(part, _SETTINGS + _WRAPPERS):
                name = exp.column(f"__argument_{len(arguments)}")
                name.type = self._types.get(part.meta.get(_NUMBER, -1))
                arguments.append(part)
                part.replace(name)
        try:
            new = parse_fragment(call.sql("duckdb", unsupported_level=ErrorLevel.RAISE))
        except (SqlglotError, InvalidRequest, ValueError):
            raise refusal from None
        holder = exp.Paren(this=new)
        for part in holder.walk():
            part.meta.clear()  # refusals quote the call as it was typed
        used = set()
        for name in list(holder.find_all(exp.Column)):
            if name.name.startswith("__argument_"):
                argument = arguments[int(name.name.removeprefix("__argument_"))]
                if name.name in used:
                    argument = self._copy(argument)
                used.add(name.name)
                is_operand = isinstance(name.parent, exp.Binary | exp.Unary | exp.Interval)
                name.replace(exp.Paren(this=argument) if is_operand else argument)
        is_operation = isinstance(holder.this, exp.Binary | exp.Unary)
        return holder if is_operation and not isinstance(holder.this, exp.Func) else holder.this

    def _copy(self, argument: exp.Expr) -> exp.Expr:
        self._copied += sum(1 for _ in argument.walk())
        if self._copied > _MOST_COPIED:
            raise InvalidRequest("The query is too large in DuckDB's terms. Nest fewer calls.")
        return argument.copy()
