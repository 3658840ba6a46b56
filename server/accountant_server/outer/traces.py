"""The interval of an expression, as SQL, from the intervals of its parts.

Adding up the ends of 95% intervals of counts and sums gives at least a 95% interval, however their
noises are related, as the deviation of a sum is at most the sum of the deviations (Minkowski). So
does dividing them: θ is in the quotient of two intervals just where |X − θY| ≤ hx + |θ|·hy, and
that bounds the half-width of X − θY. A monotone function of one interval keeps its coverage.
Whatever else is done to noisy numbers gets no interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

from sqlglot import exp, parse_one

Write = Callable[[exp.Expr], exp.Expr]
LOWEST, HIGHEST = "'-inf'::DOUBLE", "'inf'::DOUBLE"
CELLS_PER_COLUMN = 1 << 32
_MOST_NODES = 5000  # in one end of an interval, which may repeat its parts


class Kind(IntEnum):
    EXACT = 0
    LINEAR = 1  # a count or a sum, or a sum of multiples of such
    BOUNDED = 2  # any other number with an interval
    UNKNOWN = 3


class TooComplex(Exception):
    """The query is answered with no intervals."""


@dataclass(frozen=True)
class Trace:
    """Where the noise of a row is one draw of its own, `cell` names it and `spread` is its size."""

    kind: Kind
    low: exp.Expr | None = None
    high: exp.Expr | None = None
    spread: exp.Expr | None = None  # a half-width
    cell: exp.Expr | None = None
    running: exp.Expr | None = None  # the half-width of a running total that was measured as such

    @property
    def has_interval(self) -> bool:
        return self.kind in (Kind.LINEAR, Kind.BOUNDED)

    @property
    def parts(self) -> tuple[exp.Expr | None, ...]:
        return self.low, self.high, self.spread, self.cell, self.running

    def through(self, write: Write) -> "Trace":
        return Trace(self.kind, *(part and write(part) for part in self.parts))


EXACT, UNKNOWN = Trace(Kind.EXACT), Trace(Kind.UNKNOWN)


@cache
def _template(text: str) -> exp.Expr:
    return exp.Paren(this=parse_one(text, dialect="duckdb"))


def sql(text: str, **parts: exp.Expr | None) -> exp.Expr:
    """The text, with a copy of each part where it says $name."""
    tree, size = _template(text).copy(), 0
    for place in list(tree.find_all(exp.Placeholder)):
        part = parts[place.name] or exp.null()
        if (size := size + sum(1 for _ in part.walk())) > _MOST_NODES:
            raise TooComplex
        is_plain = isinstance(part, exp.Column | exp.Paren)
        place.replace(part.copy() if is_plain else exp.Paren(this=part.copy()))
    return tree


def point(value: exp.Expr) -> Trace:
    """An exact number, where it stands among noisy ones."""
    end = sql("TRY_CAST($x AS DOUBLE)", x=value)
    return Trace(Kind.EXACT, end, end)


def endless() -> Trace:
    return Trace(Kind.EXACT, sql(LOWEST), sql(HIGHEST))


def added(left: Trace, right: Trace) -> Trace:
    exact, other = sorted((left, right), key=lambda side: side.kind)
    if exact.kind != Kind.EXACT and other.kind != Kind.LINEAR:
        return UNKNOWN
    low, high = sql("$a + $b", a=left.low, b=right.low), sql("$a + $b", a=left.high, b=right.high)
    if exact.kind == Kind.EXACT:
        return replace(other, low=low, high=high)
    return Trace(Kind.LINEAR, low, high)


def scaled(value: Trace, factor: exp.Expr) -> Trace:
    """`factor` is exact."""
    text = "CASE WHEN $by < 0 THEN $other * $by ELSE $end * $by END"
    if isinstance(factor, exp.Literal) and factor.is_number and not factor.name.startswith("-"):
        text = "$end * $by"
    low = sql(text, end=value.low, other=value.high, by=factor)
    high = sql(text, end=value.high, other=value.low, by=factor)
    spread = value.spread and sql("$h * ABS($by)", h=value.spread, by=factor)
    return Trace(value.kind, low, high, spread, value.cell)


def negated(value: Trace) -> Trace:
    return replace(value, low=sql("-$x", x=value.high), high=sql("-$x", x=value.low))


def divided(top: Trace, bottom: Trace) -> Trace:
    if top.kind != Kind.EXACT and not top.kind == bottom.kind == Kind.LINEAR:
        return UNKNOWN
    ends = {"a": top.low, "b": top.high, "c": bottom.low, "d": bottom.high}
    text = "CASE WHEN $c > 0 OR $d < 0 THEN {}($a / $c, $a / $d, $b / $c, $b / $d) ELSE {} END"
    low, high = text.format("LEAST", LOWEST), text.format("GREATEST", HIGHEST)
    return Trace(Kind.BOUNDED, sql(low, **ends), sql(high, **ends))


def rising(value: Trace, write: Write) -> Trace:
    """Through a function that never falls."""
    return Trace(Kind.BOUNDED, value.low, value.high).through(write)


def chosen(tests: Sequence[exp.Expr], branches: Sequence[Trace]) -> Trace:
    """The first branch whose exact test holds, or else the last."""

    def case(ends: Sequence[exp.Expr | None]) -> exp.Expr | None:
        *values, default = (sql("$x", x=end) for end in ends)
        ifs = [exp.If(this=t.copy(), true=v) for t, v in zip(tests, values, strict=True)]
        return exp.Case(ifs=ifs, default=default) if any(ends) else None

    parts = zip(*(branch.parts for branch in branches), strict=True)
    return Trace(max(branch.kind for branch in branches), *map(case, parts))


def summed(value: exp.Expr, trace: Trace, over: Write, is_running: bool) -> Trace:
    """`over` gives a call the FILTER and the window of the query's own SUM.

    Where no draw is met twice, the draws are independent, and their half-widths add as squares.
    """

    def total(text: str, part: exp.Expr | None) -> exp.Expr:
        present = sql("CASE WHEN $value IS NOT NULL THEN $x END", value=value, x=part)
        return over(sql(text, x=present).this)

    low, high = total("SUM($x)", trace.low), total("SUM($x)", trace.high)
    if trace.spread and trace.cell:
        own = sql("CASE WHEN $cell IS NOT NULL THEN $h END", cell=trace.cell, h=trace.spread)
        saved = sql(
            f"CASE WHEN $different = $all AND $first // {CELLS_PER_COLUMN} = $last //"
            f" {CELLS_PER_COLUMN} THEN COALESCE($spread - SQRT($squares), 0) ELSE 0 END",
            different=total("COUNT(DISTINCT $x)", trace.cell),
            all=total("COUNT($x)", trace.cell),
            first=total("MIN($x)", trace.cell),
            last=total("MAX($x)", trace.cell),
            spread=total("SUM($x)", own),
            squares=total("SUM(POWER($x, 2))", own),
        )
        if is_running and trace.running:
            spread = total("SUM($x)", trace.spread)
            saved = sql("COALESCE($h - $exact, $x)", h=spread, exact=trace.running, x=saved)
        low, high = sql("$x + $saved", x=low, saved=saved), sql("$x - $saved", x=high, saved=saved)
    return Trace(Kind.LINEAR, low, high)
