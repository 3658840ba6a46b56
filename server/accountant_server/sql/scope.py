"""Resolves names, and turns the expressions of one SELECT into checked trees."""

import copy
import difflib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Value
from accountant_server.sql import effort, functions
from accountant_server.sql.calls import Call, read_call
from accountant_server.sql.conversions import from_value
from accountant_server.sql.expression import Expression, grouping_of
from accountant_server.sql.operations import arithmetic, whole
from accountant_server.sql.parsing import only, shown, unsupported


@dataclass(frozen=True)
class Field:
    """A column in FROM. Its tree is built when a query first uses it, as a table may have many."""

    source: str
    name: str
    build: Callable[[], Expression] = field(repr=False)
    unit_part: int | None = None  # its place in the unit key
    padded: bool = False  # an outer join may leave it NULL
    merged: bool = False  # by USING into another, so only its full name finds it
    outer: bool = False  # of the query around this one, so any other of its name hides it

    @cached_property
    def value(self) -> Expression:
        return self.build()

    def typed_among(self, fields: Sequence["Field"]) -> str:
        """Its name for a piece of advice, with its table's where another column has it too."""
        namesakes = sum(f.name.casefold() == self.name.casefold() and not f.merged for f in fields)
        return exp.column(self.name, self.source if namesakes > 1 else None).sql()


def not_found(kind: str, name: str, known: Iterable[str]) -> InvalidRequest:
    spellings = {other.casefold(): other for other in known}
    effort.spend(effort.BUILDING * len(spellings))
    close = difflib.get_close_matches(name.casefold()[:128], spellings, n=1)
    advice = (
        f'Did you mean "{spellings[close[0]]}"?' if close else "Describe the dataset for a list."
    )
    return InvalidRequest(f'There is no {kind} "{name[:128]}". {advice}')


def spelled(kind: str, name: str, known: Collection[str]) -> str:
    """The name as the schema has it."""
    for other in known:
        if other.casefold() == name.casefold():
            return other
    raise not_found(kind, name, known)


class _Quoting(InvalidRequest):
    """A refusal that has been told which part of the query it is about."""


class Binder:
    """For expressions on one row. A name is a column if there is one, and otherwise an alias."""

    within_unit = False  # its aggregates are exact, over one unit's rows or over public ones
    _over: Callable[[exp.Window, "Binder"], Expression] | None = None

    def __init__(
        self,
        fields: Sequence[Field],
        parameters: Mapping[str, Value | None],
        aliases: Mapping[str, exp.Expr] | None = None,
    ) -> None:
        self.fields, self.parameters, self.aliases = fields, parameters, aliases or {}
        self._by_name: dict[str, list[Field]] = {}
        for item in fields:
            self._by_name.setdefault(item.name.casefold(), []).append(item)
        self._bound: dict[int, tuple[exp.Expr, Expression | InvalidRequest]] = {}
        self._open_aliases: set[str] = set()

    def bind(self, part: Any) -> Expression:
        if not isinstance(part, exp.Expr):
            raise InvalidRequest("A function or an operator in the query lacks an argument.")
        if id(part) not in self._bound:  # so an alias is built once, however often it is used
            try:
                self._bound[id(part)] = part, self._bind(part)
            except InvalidRequest as refusal:
                self._bound[id(part)] = part, _quoting(refusal, part)
        result = self._bound[id(part)][1]
        if isinstance(result, InvalidRequest):
            raise result.with_traceback(None)
        return result

    def settle(self, part: exp.Expr, value: Expression) -> None:
        self._bound[id(part)] = part, value

    def with_windows(self, over: Callable[[exp.Window, "Binder"], Expression]) -> "Binder":
        """A copy for SELECT and QUALIFY, where a window may stand."""
        other = copy.copy(self)
        other._over = over
        other._bound = {at: b for at, b in self._bound.items() if isinstance(b[1], Expression)}
        return other

    def _bind(self, part: exp.Expr) -> Expression:
        if isinstance(part, exp.Window) and self._over:
            return self._over(part, self)
        if isinstance(part, exp.Column):
            found = self.find(part)
            return found.value if found else self._alias(part)
        if isinstance(part, exp.Placeholder):
            if part.name not in self.parameters:
                raise InvalidRequest(f'The query has a parameter "{part.name}" with no value.')
            return from_value(self.parameters[part.name])
        if read_call(part) or isinstance(part, exp.Grouping):
            raise InvalidRequest(
                f"{shown(part)} cannot stand in WHERE, ON, GROUP BY or another aggregate."
                " Use HAVING, or a subquery that is grouped by the unit."
            )
        return functions.apply(part, self.bind)

    def find(self, column: exp.Column) -> Field | None:
        only(column, "this", "table")
        if not isinstance(column.this, exp.Identifier):
            raise unsupported(column.this)
        source = column.table.casefold()
        found = [
            item
            for item in self._by_name.get(column.name.casefold(), ())
            if (item.source.casefold() == source if source else not item.merged)
        ]
        found = [item for item in found if not item.outer] or found
        if len(found) > 1:
            raise InvalidRequest(
                f"{shown(column)} could be either of two columns. Put its table's name before it."
            )
        return found[0] if found else None

    def has_alias(self, column: exp.Column) -> bool:
        name = column.name.casefold()
        return not column.table and name in self.aliases and name not in self._open_aliases

    def _alias(self, column: exp.Column) -> Expression:
        if not self.has_alias(column):
            sources = {item.source for item in self.fields}
            if column.table and column.table.casefold() not in map(str.casefold, sources):
                raise not_found("table", column.table, sources)
            refusal = not_found("column", column.name, (item.name for item in self.fields))
            quoted = column.this.args.get("quoted") and not column.table
            raise InvalidRequest(f"{refusal} Text goes in single quotes.") if quoted else refusal
        name = column.name.casefold()
        self._open_aliases.add(name)
        try:
            return self.bind(self.aliases[name])
        finally:
            self._open_aliases.remove(name)


def _quoting(refusal: InvalidRequest, part: exp.Expr) -> InvalidRequest:
    if isinstance(refusal, _Quoting):
        return refusal
    typed, message = shown(part), str(refusal)
    is_quoted = typed in message or isinstance(part, exp.Column | exp.Placeholder)
    return _Quoting(message if is_quoted else f"In {typed}: {message}")


class GroupBinder(Binder):
    """For expressions on a group, which read its keys and its aggregates."""

    def __init__(
        self,
        rows: Binder,
        keys: Mapping[Expression, Expression],
        aggregate: Callable[[Call], Expression],
        within_unit: bool = False,
    ) -> None:
        super().__init__(rows.fields, rows.parameters, rows.aliases)
        self._rows, self._keys = rows, keys
        self._aggregate, self.within_unit = aggregate, within_unit

    def _bind(self, part: exp.Expr) -> Expression:
        if call := read_call(part, self.within_unit):
            return self._aggregate(call)
        if isinstance(part, exp.Grouping):
            return self._grouping(part)
        try:
            value = self._rows.bind(part)
        except InvalidRequest:
            pass  # It holds an aggregate, or else the same refusal follows below.
        else:
            if value in self._keys or value.is_literal:
                return self._keys.get(value, value)
        if not isinstance(part, exp.Column):
            return super()._bind(part)
        if self.has_alias(part) or not (found := self.find(part)):
            return self._alias(part)
        if found.outer:  # it has one value in each group
            return self._aggregate(Call(part, "min", (part,)))
        raise InvalidRequest(
            f"{shown(part)} is neither in GROUP BY nor inside an aggregate, and single rows are"
            " never shown. Add it to GROUP BY, or aggregate it."
        )

    def _grouping(self, part: exp.Grouping) -> Expression:
        """A bit for each argument, the last one lowest."""
        keys = [self._rows.bind(argument) for argument in part.expressions]
        if not keys or not all(key in self._keys for key in keys):
            raise InvalidRequest("GROUPING takes expressions that GROUP BY lists.")
        bits, *others = (grouping_of(self._keys[key]) for key in keys)
        for bit in others:
            bits = arithmetic("add", arithmetic("multiply", bits, whole(2)), bit)
        return bits
