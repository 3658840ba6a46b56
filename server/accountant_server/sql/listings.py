"""Rows that a query writes out, and joins to a table: VALUES, UNNEST, or SELECTs with no FROM."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.calls import conjuncts
from accountant_server.sql.conversions import comparable, unify
from accountant_server.sql.expression import Expression
from accountant_server.sql.parsing import only, shown
from accountant_server.sql.relation import Rows
from accountant_server.sql.scope import Binder, Field
from accountant_server.sql.sources import HeldKey, SubqueryInput
from accountant_server.sql.unions import Branch, united


class Listing(NamedTuple):
    part: exp.Expr
    names: Sequence[str]
    rows: Sequence[Sequence[exp.Expr]]

    def named_by(self, part: exp.Expr) -> "Listing":
        names = part.alias_column_names
        return self._replace(part=part, names=[*names, *self.names[len(names) :]])

    def columns(self, binder: Binder) -> list[list[Expression]]:
        if any(len(row) != len(self.names) for row in self.rows):
            raise InvalidRequest(f"Name each column of {shown(self.part)}, as in AS t (a, b).")
        columns = zip(*self.rows, strict=True)
        return [unify(list(map(binder.bind, column)), shown(self.part)) for column in columns]


def listing_of(part: exp.Expr) -> Listing | None:
    given = {name for name, value in part.args.items() if value}
    found = None
    if isinstance(part, exp.Lateral | exp.Subquery | exp.CTE) and given <= {
        "this",
        "alias",
        "cross_apply",
    }:
        found = listing_of(part.this)
    elif isinstance(part, exp.Values):
        rows = [
            row.expressions if isinstance(row, exp.Tuple) else [row] for row in part.expressions
        ]
        found = Listing(part, [f"col{at}" for at in range(len(rows[0]))], rows)
    elif isinstance(part, exp.Unnest) and [type(each) for each in part.expressions] == [exp.Array]:
        only(part, "expressions", "alias")
        found = Listing(part, ["unnest"], [[item] for item in part.expressions[0].expressions])
    elif isinstance(part, exp.Select) and given == {"expressions"}:
        items = part.expressions
        found = Listing(part, [i.output_name for i in items], [[i.unalias() for i in items]])
    elif isinstance(part, exp.Select) and given == {"expressions", "from_"}:
        is_whole = part.expressions == [exp.Star()]
        found = listing_of(part.args["from_"].this) if is_whole else None
    elif isinstance(part, exp.Union) and given == {"this", "expression"}:  # UNION ALL
        left, right = listing_of(part.this), listing_of(part.expression)
        found = left and right and left._replace(rows=[*left.rows, *right.rows])
    return found.named_by(part) if found and found.rows else None


def looked_up(
    listing: Listing, alias: str, on: exp.Expr | None, binder: Binder
) -> list[Field] | None:
    """Its columns as expressions, where each row of the tables can match only one of its rows.

    That is so where it has one row, or ON equates a column of distinct constants with a value.
    """
    columns = listing.columns(binder)
    if len(listing.rows) == 1 and on in (None, exp.true()):
        pairs = zip(listing.names, columns, strict=True)
        return [Field(alias, name, partial(column.__getitem__, 0)) for name, column in pairs]
    places = {name.casefold(): at for at, name in enumerate(listing.names)}

    def place(part: exp.Expr) -> int | None:
        is_own = isinstance(part, exp.Column) and part.table.casefold() in ("", alias.casefold())
        return places.get(part.name.casefold()) if is_own else None

    for test in conjuncts(on) if on else ():
        sides = [test.left, test.right] if isinstance(test, exp.EQ) else []
        for own, other in zip(sides, sides[::-1], strict=True):
            at = place(own)
            if at is None or any(place(c) is not None for c in other.find_all(exp.Column)):
                continue
            value, *keys = comparable([binder.bind(other), *columns[at]], shown(test))
            if len({key for key in keys if key.is_literal and not key.is_null}) == len(keys):
                pairs = zip(listing.names, columns, strict=True)
                return [Field(alias, n, partial(_chosen, value, keys, c)) for n, c in pairs]
    return None


def _chosen(
    value: Expression, keys: Sequence[Expression], column: Sequence[Expression]
) -> Expression:
    if list(keys) == list(column):
        return build.guard(value, build.one_of(value, [key.setting for key in keys]))
    keys_of: dict[Expression, list[object]] = {}
    for key, result in zip(keys, column, strict=True):
        keys_of.setdefault(result, []).append(key.setting)
    return build.case([(build.one_of(value, own), result) for result, own in keys_of.items()])


def repeated(
    listing: Listing, alias: str, rows: Rows, binder: Binder, held_keys: Sequence[HeldKey]
) -> SubqueryInput:
    """Each row once for each of the listed rows, with those values as more columns."""
    fields = binder.fields
    kept = [field.value for field in fields]
    listed = zip(*listing.columns(binder), strict=True)
    branches = [Branch(rows, fields, held_keys, [*kept, *row]) for row in listed]
    found = united(listing.part, [*(field.name for field in fields), *listing.names], branches)
    places = [(f.source, f.merged) for f in fields] + [(alias, False)] * len(listing.names)
    outputs = [
        replace(output, source=source, merged=merged)
        for output, (source, merged) in zip(found.outputs, places, strict=True)
    ]
    return replace(found, outputs=outputs)
