"""SQL text to sqlglot's tree, in bounded time. The dialect is DuckDB's."""

import sys
from typing import Any

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel, ParseError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from accountant_server.errors import InvalidRequest
from accountant_server.sql.hints import hint_for

MAX_SQL_BYTES = 64 << 10
MAX_NESTING = 64
_STEPS_PER_TOKEN = 20
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_ONLY_SELECT = "Only one SELECT statement is accepted."

# sqlglot takes some thirty Python frames for each level of nesting.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 4000))


class _BoundedParser(DuckDBParser):
    """sqlglot backtracks, which takes exponential time on some nested input."""

    steps_left = 0

    def _advance(self, times: int = 1) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise InvalidRequest("The query takes too long to parse. Nest it less deeply.")
        super()._advance(times)

    def validate_expression(self, expression: Any, args: list[Any] | None = None) -> Any:
        """sqlglot drops the spare arguments of some functions, such as DATE_TRUNC's time zone."""
        if args and len(args) > len(list(expression.iter_expressions())):
            raise InvalidRequest(f"A call has too many arguments. Write {shown(expression)}.")
        return super().validate_expression(expression, args)

    def _parse_cube_or_rollup(self, with_prefix: bool = False) -> exp.Cube | exp.Rollup | None:
        """sqlglot takes no condition as a key here, as in ROLLUP (age >= 18)."""
        if not self._match_set((TokenType.CUBE, TokenType.ROLLUP)):
            return None
        make = exp.Cube if self._prev.token_type == TokenType.CUBE else exp.Rollup
        return make(
            expressions=[] if with_prefix else self._parse_wrapped_csv(self._parse_disjunction)
        )

    def _warn_unsupported(self) -> None:
        raise InvalidRequest(_ONLY_SELECT)


def parse(sql: str) -> exp.Expr:
    try:
        if len(sql.encode()) > MAX_SQL_BYTES:
            raise InvalidRequest(f"The query is past the limit of {MAX_SQL_BYTES >> 10} KiB.")
        dialect = DuckDB()
        tokens = _prepared(dialect.tokenize(sql))
        parser = _BoundedParser(dialect=dialect)
        parser.steps_left = 20_000 + _STEPS_PER_TOKEN * len(tokens)
        (statement,) = parser.parse(tokens, sql)
    except InvalidRequest:
        raise
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = f" near {place['highlight'][:40]!r}" if place.get("highlight") else ""
        line = f" (line {place['line']}, column {place['col']})" if place.get("line") else ""
        raise InvalidRequest(
            f"The query is not valid SQL{near}{line}. The dialect is DuckDB's: \"name\", 'text',"
            " LIMIT 10, and $name or ? for a parameter."
        ) from None
    except Exception:  # sqlglot raises many kinds of error on malformed input
        raise InvalidRequest(
            "The query is not valid SQL. Look for an unclosed quote or comment, or deep nesting."
        ) from None
    if not isinstance(statement, exp.Query):
        raise InvalidRequest(_ONLY_SELECT)
    return statement


def _prepared(tokens: list[Token]) -> list[Token]:
    """One statement, nested within the limit, with `?` and `:name` written as `$n` and `$name`."""
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens or any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise InvalidRequest(_ONLY_SELECT)
    prepared: list[Token] = []
    depth = marks = 0
    for token in tokens:
        depth = max(depth + (token.token_type in _OPENING) - (token.token_type in _CLOSING), 0)
        if depth > MAX_NESTING:
            raise InvalidRequest(f"The query is nested past the limit of {MAX_NESTING} levels.")
        spelled = [(token.token_type, token.text)]
        if token.token_type in (TokenType.PLACEHOLDER, TokenType.QDCOLON):
            marks += 1
            spelled = [(TokenType.PARAMETER, "$"), (TokenType.NUMBER, str(marks))]
            spelled += [(TokenType.DCOLON, "::")] * (token.token_type == TokenType.QDCOLON)
        elif token.token_type == TokenType.COLON:
            spelled = [(TokenType.PARAMETER, "$")]
        elif prepared and prepared[-1].token_type == TokenType.PARAMETER:
            spelled = [(TokenType.VAR, token.text)]  # a parameter may be named as a keyword is
        prepared += [Token(*new, token.line, token.col, token.start, token.end) for new in spelled]
    return prepared


def shown(part: exp.Expr) -> str:
    """A piece of the caller's own query, for a message."""
    text = spelling(part)
    return text if len(text) <= 60 else text[:59] + "…"


def spelling(part: exp.Expr) -> str:
    try:
        return part.sql(dialect="duckdb", unsupported_level=ErrorLevel.IGNORE) or part.key.upper()
    except Exception:  # as in `parse`
        return part.key.upper()


def unsupported(part: exp.Expr) -> InvalidRequest:
    return InvalidRequest(f"{shown(part)} is not supported: {hint_for(part)}.")


def only(part: exp.Expr, *known: str) -> None:
    """Refuses any clause or option that the caller would otherwise see ignored."""
    for name, value in part.args.items():
        if name not in known and value is not None and value is not False and value != []:
            if isinstance(part, exp.Func | exp.Star | exp.Distinct | exp.Between):
                raise InvalidRequest(
                    f"{shown(part)} has an argument or an option that is not supported. Remove it."
                )
            clause: Any = value[0] if isinstance(value, list) else value
            raise unsupported(clause if isinstance(clause, exp.Expr) else part)
