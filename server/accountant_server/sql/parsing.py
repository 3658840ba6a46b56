"""SQL text to sqlglot's tree, in bounded time. Each part of the tree knows how it was typed."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ErrorLevel, ParseError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType

from accountant_server.errors import InvalidRequest
from accountant_server.sql.hints import hint_for

DIALECTS = ("duckdb", "postgres", "tsql", "bigquery", "snowflake", "spark")
MAX_SQL_BYTES = 64 << 10
MAX_FILE_BYTES = 1 << 20
MAX_NESTING = 64
_STEPS_PER_TOKEN = 20
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_ONLY_SELECT = "Only one SELECT statement is accepted."
_TYPED = "typed"  # in a node's `meta`: the statement, and where the node starts and ends in it
# The rules of sqlglot's grammar whose results a refusal may quote.
_QUOTED_RULES = """
    column disjunction group having interval join lateral limit limit_options offset order ordered
    pivot primary qualify range select table table_sample type types unary where with
"""

# sqlglot takes some forty Python frames for each level of nesting.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 4000))


class _Bounded(Parser):
    """Goes before a dialect's parser, which backtracks for exponential time on some input."""

    steps_left = 0
    call_starts: tuple[int, ...] = ()

    def _advance(self, times: int = 1) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise InvalidRequest("The query takes too long to parse. Nest it less deeply.")
        super()._advance(times)

    def note_typed(self, part: Any, start: int) -> Any:
        if isinstance(part, exp.Expr):
            part.meta.setdefault(_TYPED, (self.sql, start, self._prev.end + 1))
        return part

    def _parse_function_call(self, *args: Any, **options: Any) -> Any:
        start, outer = self._curr.start, self.call_starts
        self.call_starts = (*outer, start)
        try:
            return self.note_typed(super()._parse_function_call(*args, **options), start)
        finally:
            self.call_starts = outer

    def _parse_window(self, this: exp.Expr | None, alias: bool = False) -> exp.Expr | None:
        """A call ends here, before any FILTER or OVER."""
        if self.call_starts and not alias:
            self.note_typed(this, self.call_starts[-1])
        return super()._parse_window(this, alias)

    def _parse_placeholder(self) -> exp.Expr | None:
        """`_prepared` has given the parameters of every dialect one form."""
        if not self._match_pair(TokenType.PARAMETER, TokenType.VAR):
            return None
        return exp.Placeholder(this=self._prev.text)

    def validate_expression(self, expression: Any, args: list[Any] | None = None) -> Any:
        """sqlglot drops the spare arguments of some functions, such as DATE_TRUNC's time zone."""
        if args and self.call_starts and len(args) > _arguments_kept(expression, args):
            call = _abridged(self.sql[self.call_starts[-1] : self._curr.end + 1])
            raise InvalidRequest(f"{call} has too many arguments. Remove the last.")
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


def _arguments_kept(call: exp.Expr, arguments: list[Any]) -> int:
    """An argument is kept if the call holds it, perhaps wrapped, or a setting made from it."""
    given = set(map(id, arguments))
    parts = call.walk(prune=lambda part: id(part) in given)
    return max(len(list(call.iter_expressions())), len(given & set(map(id, parts))))


def _noting_typed(rule: Callable[..., Any]) -> Callable[..., Any]:
    def parse_rule(parser: _Bounded, *args: Any, **options: Any) -> Any:
        start = parser._curr.start
        if rule.__name__ == "_parse_range" and args and (left := _place(args[0])):
            start = left[1]  # it goes on from an operand that was read before
        return parser.note_typed(rule(parser, *args, **options), start)

    return parse_rule


@cache
def _parser_class(dialect: str) -> type[_Bounded]:
    base = _dialect(dialect).parser_class
    names = [f"_parse_{rule}" for rule in _QUOTED_RULES.split()]
    rules = {name: _noting_typed(getattr(base, name)) for name in names}
    return type(base.__name__, (_Bounded, base), rules)


def _dialect(name: str) -> Dialect:
    if name not in DIALECTS:
        raise InvalidRequest(
            f'There is no dialect "{name[:40]}". Choose one of {", ".join(DIALECTS)}.'
        )
    return Dialect.get_or_raise(name)


def parse(sql: str, dialect: str = "duckdb") -> exp.Expr:
    """One SELECT. `dialects.in_duckdb_terms` restates a tree that is of another dialect."""
    statement = parse_fragment(sql, dialect)
    if not isinstance(statement, exp.Query):
        raise InvalidRequest(_ONLY_SELECT)
    return statement


def parse_fragment(sql: str, dialect: str = "duckdb") -> exp.Expr | None:
    with _refusing_bad_syntax(dialect):
        if len(sql.encode()) > MAX_SQL_BYTES:
            raise InvalidRequest(f"The query is past the limit of {MAX_SQL_BYTES >> 10} KiB.")
        grammar = _dialect(dialect)
        tokens = _prepared(grammar.tokenize(sql))
        parser = _parser_class(dialect)(dialect=grammar)
        parser.steps_left = 20_000 + _STEPS_PER_TOKEN * len(tokens)
        (statement,) = parser.parse(tokens, sql)
    return statement


def split_statements(text: str, dialect: str = "duckdb") -> list[str]:
    """The statements of a file as they were typed, less the comments between them.

    >>> split_statements("SELECT ';' ; -- two\\n SELECT 2;;")
    ["SELECT ';'", 'SELECT 2']
    """
    with _refusing_bad_syntax(dialect):
        if len(text.encode()) > MAX_FILE_BYTES:
            raise InvalidRequest(f"The SQL is past the limit of {MAX_FILE_BYTES >> 20} MiB.")
        text = text.removeprefix("\ufeff")
        tokens = _dialect(dialect).tokenize(text)
    runs = itertools.groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON)
    statements = [list(run) for is_separator, run in runs if not is_separator]
    return [text[run[0].start : run[-1].end + 1] for run in statements]


@contextmanager
def _refusing_bad_syntax(dialect: str) -> Iterator[None]:
    try:
        yield
    except InvalidRequest:
        raise
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = f" near {place['highlight'][:40]!r}" if place.get("highlight") else ""
        line = f" (line {place['line']}, column {place['col']})" if place.get("line") else ""
        advice = (
            "The dialect is DuckDB's: \"name\", 'text', LIMIT 10, and $name or ? for a parameter."
            " The dialect option reads others."
            if dialect == "duckdb"
            else f"It was read in the dialect {dialect}."
        )
        raise InvalidRequest(f"The query is not valid SQL{near}{line}. {advice}") from None
    except Exception:  # sqlglot raises many kinds of error on malformed input
        raise InvalidRequest(
            "The query is not valid SQL. Look for an unclosed quote or comment, or deep nesting."
        ) from None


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
            spelled = [(TokenType.PARAMETER, "$"), (TokenType.VAR, str(marks))]
            spelled += [(TokenType.DCOLON, "::")] * (token.token_type == TokenType.QDCOLON)
        elif token.token_type == TokenType.COLON:
            spelled = [(TokenType.PARAMETER, "$")]
        elif prepared and prepared[-1].token_type == TokenType.PARAMETER:
            spelled = [(TokenType.VAR, token.text)]  # a parameter may be named as a keyword is
        prepared += [Token(*new, token.line, token.col, token.start, token.end) for new in spelled]
    return prepared


def shown(part: exp.Expr, most: int = 60) -> str:
    """A piece of the caller's own query as it was typed, for a message."""
    place = _place(part)
    return _abridged(place[0][place[1] : place[2]] if place else spelling(part), most)


def _abridged(text: str, most: int = 60) -> str:
    text = " ".join(text[:1000].split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _place(part: exp.Expr | None) -> tuple[str, int, int] | None:
    """Where a node was typed. One that sqlglot made up stands for the nearest that holds it."""
    while part is not None:
        first = last = part
        if _TYPED not in part.meta and isinstance(part, exp.Binary | exp.SetOperation):
            while _TYPED not in first.meta and isinstance(first, exp.Binary | exp.SetOperation):
                first = first.this
            while _TYPED not in last.meta and isinstance(last, exp.Binary | exp.SetOperation):
                last = last.expression
        start, end = first.meta.get(_TYPED), last.meta.get(_TYPED)
        if start and end and start[1] < end[2]:
            return start[0], start[1], end[2]
        part = part.parent
    return None


def typed_as(new: exp.Expr, old: exp.Expr) -> exp.Expr:
    """Has refusals of `new` quote `old`, which it stands for."""
    new.meta[_TYPED] = _place(old)
    return new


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
