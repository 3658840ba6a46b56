"""Refuses, for free, a query whose answer the schema already gives."""

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import MAX_BOUND
from accountant_server.sql.expression import Expression

_MOST_LISTED = 8


def require_possible(condition: Expression, user: str) -> None:
    for test in condition.conjuncts:
        if cause := _why_never(test):
            raise InvalidRequest(
                f"No row can pass the condition of {user}: {cause}. Nothing was charged."
            )


def _why_never(test: Expression) -> str | None:
    match test.operation, test.arguments:
        case "or", parts:
            causes = list(map(_why_never, parts))
            return causes[0] if all(causes) else None
        case "and", parts:
            return next(filter(None, map(_why_never, parts)), None)
        case "in", (value,) if value.operation == "declared":
            if set(value.setting).isdisjoint(test.setting):
                listed = ", ".join(map(repr, value.setting[:_MOST_LISTED]))
                more = ", …" * (len(value.setting) > _MOST_LISTED)
                given = f"{test.setting[0]!r:.80}"
                return f"{given} is not among the values of {_name(value)} ({listed}{more})"
        case "in", (value,):
            ends = _declared_range(value)
            if ends and not any(ends[0] <= each <= ends[1] for each in test.setting):
                return _outside(value, ends)
        case "less" | "at_most", (left, right) if left.is_literal != right.is_literal:
            value = right if left.is_literal else left
            if ends := _declared_range(value):
                least, most = (
                    (left.setting, ends[1]) if left.is_literal else (ends[0], right.setting)
                )
                if least > most or (least == most and test.operation == "less"):
                    return _outside(value, ends)
    return None


def _declared_range(value: Expression) -> tuple[float, float] | None:
    """Of a column, which queries read clamped."""
    value = value.arguments[0] if value.operation == "to_float" else value
    is_declared = value.origin and value.operation in ("clamp", "declared") and value.type != "text"
    return value.span[:2] if is_declared and value.span.magnitude < MAX_BOUND else None


def _outside(value: Expression, ends: tuple[float, float]) -> str:
    between = f", {ends[0]:,g} to {ends[1]:,g}" if value.type in ("int", "float") else ""
    return f"{_name(value)} is read as within its declared bounds{between}"


def _name(value: Expression) -> str:
    return next(f'"{part.setting[1]}"' for part in value.walk() if part.operation == "column")
