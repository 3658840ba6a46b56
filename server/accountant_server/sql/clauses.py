"""One SELECT with its FROM and WHERE resolved, and the reading of its GROUP BY."""

import itertools
import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.sql.calls import has_aggregate, has_window
from accountant_server.sql.domains import Domains
from accountant_server.sql.expression import Expression
from accountant_server.sql.parsing import only
from accountant_server.sql.relation import Rows
from accountant_server.sql.scope import Binder, Field
from accountant_server.sql.sources import HeldKey, names_unit

MAX_KEYS = 16
MAX_GROUPING_SETS = 256

GroupingSets = list[frozenset[Expression]]


@dataclass(frozen=True)
class Select:
    schema: Schema
    part: exp.Select
    items: Sequence[tuple[str, exp.Expr]]  # each output's name and definition
    binder: Binder
    rows: Rows
    held_keys: Sequence[HeldKey] = ()
    # Of a correlated subquery: the values that pick the rows for one row of the query around it.
    correlated_on: Sequence[Expression] = ()
    # Where it is joined to that query's private rows: a unit's rows for each of those.
    rows_for_each: float | None = None

    @cached_property
    def domains(self) -> Domains:
        return Domains(self.rows.condition)

    @cached_property
    def unit_fields(self) -> dict[Expression, Field]:
        return {item.value: item for item in self.binder.fields if item.unit_part is not None}

    @property
    def is_aggregated(self) -> bool:
        clauses = any(self.part.args.get(name) for name in ("group", "having"))
        return clauses or any(has_aggregate(item) for _, item in self.items)

    @property
    def most_rows(self) -> float:
        """That a unit within its limits has in one group or window."""
        return self.rows_for_each or (self.rows.limit if self.rows.unit else math.inf)

    def keeps_units_apart(self, keys: Collection[Expression]) -> bool:
        """Whether rows that agree on those keys are public, or all of one unit."""
        if not self.rows.unit or self.rows_for_each:
            return True
        return names_unit(self.schema, self.unit_fields, self.held_keys, keys)

    def unit_advice(self) -> str:
        """The columns that name the unit here, as they can be typed. Empty where none does."""
        fields = self.binder.fields
        names = {f.unit_part: f for f in fields[::-1] if not (f.padded or f.outer or f.merged)}
        chosen = [names.get(part) for part in range(len(self.schema.unit))]
        if not (chosen and all(chosen)):
            values = min((h.values for h in self.held_keys if not h.padded), key=len, default=())
            chosen = [next((f for f in fields if f.value == value), None) for value in values]
        return ", ".join(item.typed_among(fields) for item in chosen if item)

    def item_at(self, part: exp.Expr) -> exp.Expr:
        """The output that an ordinal names; anything else stands for itself."""
        if not (isinstance(part, exp.Literal) and not part.is_string and part.name.isdigit()):
            return part
        if len(part.name) > 9 or not 1 <= int(part.name) <= len(self.items):
            raise InvalidRequest(f"The query has no output column number {part.name[:20]}.")
        return self.items[int(part.name) - 1][1]

    def grouping(self, distinct: bool = True) -> tuple[list[Expression], GroupingSets]:
        """The keys, in the order written, and each set of them that the answer is grouped by."""
        group = self.part.args.get("group") or exp.Group()
        only(group, "expressions", "all", "rollup", "cube", "grouping_sets")
        elements = [
            element
            for name in ("expressions", "rollup", "cube", "grouping_sets")
            for element in group.args.get(name) or ()
        ]
        if self.part.args.get("group") and not (elements or group.args.get("all")):
            raise InvalidRequest("GROUP BY needs at least one key.")
        distinct = distinct and bool(self.part.args.get("distinct"))
        if group.args.get("all") or distinct:
            elements += self._plain_items(bool(elements), distinct)
        keys: list[Expression] = []
        sets: GroupingSets = [frozenset()]
        for element in elements:
            choices = self._sets_of(element, keys)
            sets = _few(sorted({a | b for a in sets for b in choices}, key=len, reverse=True))
        return keys, sets

    def _plain_items(self, grouped: bool, distinct: bool) -> list[exp.Expr]:
        plain = [item for _, item in self.items if not self._aggregates(item)]
        if distinct:
            only(self.part.args["distinct"])
            if grouped or len(plain) < len(self.items):
                raise InvalidRequest(
                    "SELECT DISTINCT cannot go with aggregates or GROUP BY. Drop DISTINCT."
                )
        return [item for item in plain if not isinstance(item, exp.Literal)]

    def _aggregates(self, item: exp.Expr) -> bool:
        """Whether it holds an aggregate, or the alias of one."""
        columns = [c for c in item.find_all(exp.Column) if self.binder.has_alias(c)]
        named = {c.name.casefold() for c in columns if not self.binder.find(c)}
        return any(
            has_aggregate(part) or has_window(part)
            for part in (item, *map(self.binder.aliases.__getitem__, named))
        )

    def _sets_of(self, element: exp.Expr, keys: list[Expression]) -> GroupingSets:
        if isinstance(element, exp.GroupingSets):
            return _few([one for each in element.expressions for one in self._sets_of(each, keys)])
        if not isinstance(element, exp.Rollup | exp.Cube):
            return [self._set_of(element, keys)]
        parts = [self._set_of(each, keys) for each in element.expressions]
        if not parts:
            raise InvalidRequest(
                "List the keys inside ROLLUP or CUBE, as in GROUP BY ROLLUP (a, b)."
            )
        if isinstance(element, exp.Rollup):
            return _few([frozenset(), *itertools.accumulate(parts, operator.or_)])
        sets: GroupingSets = [frozenset()]
        for part in parts:
            sets = _few(sets + [one | part for one in sets])
        return sets

    def _set_of(self, element: exp.Expr, keys: list[Expression]) -> frozenset[Expression]:
        parts = element.expressions if isinstance(element, exp.Tuple) else [element]
        values = [self.binder.bind(self.item_at(part)) for part in parts]
        keys.extend(value for value in dict.fromkeys(values) if value not in keys)
        if len(keys) > MAX_KEYS:
            raise InvalidRequest(f"GROUP BY is past the limit of {MAX_KEYS} keys.")
        return frozenset(values)


def _few(sets: GroupingSets) -> GroupingSets:
    if not 0 < len(sets) <= MAX_GROUPING_SETS:
        raise InvalidRequest(
            f"GROUP BY must come to between 1 and {MAX_GROUPING_SETS} sets of keys."
        )
    return sets
