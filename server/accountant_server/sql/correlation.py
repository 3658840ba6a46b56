"""Restates a correlated subquery as one that is grouped by what it reads from the query around it.

Where it only equates its own values with that query's, those values are its keys. Otherwise it is
joined to the distinct outer values, and grouped by them (Neumann & Kemper 2015).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.calls import conjuncts, has_aggregate, own_parts
from accountant_server.sql.clauses import Select
from accountant_server.sql.conversions import comparable
from accountant_server.sql.expression import TRUE, Expression, literal
from accountant_server.sql.from_clause import Tables
from accountant_server.sql.members import Member
from accountant_server.sql.parsing import shown
from accountant_server.sql.scope import Binder, Field
from accountant_server.sql.sources import SubqueryInput
from accountant_server.sql.subqueries import Projection, subquery

if TYPE_CHECKING:
    from accountant_server.sql.selects import Reader

_ZEROS: dict[str, str | bool] = {"text": "", "bool": False}
_MIRRORED: dict[type, type] = {exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE}
_MIRRORED |= {exp.EQ: exp.EQ, exp.NEQ: exp.NEQ}


@dataclass(frozen=True)
class Correlated:
    input: SubqueryInput  # its last outputs are its keys
    select: Select | None = None  # where it is a single SELECT
    outer: Sequence[Expression] = ()  # what each key must equal
    condition: Expression = TRUE  # on the outer row alone
    tied: bool = False
    # For EXISTS: how its first output must compare with a value of the outer row.
    compared: tuple[type, Expression] | None = None


def read(
    reader: "Reader", query: exp.Expr, tables: Tables, binder: Binder, only_exists: bool = False
) -> Correlated:
    """`tables` and `binder` are of the query around it."""
    part = query.unnest() if isinstance(query, exp.Subquery) and query.is_wrapper else query
    if not isinstance(part, exp.Select):
        return Correlated(reader.query(query))
    reader = reader.entering(part)
    own = reader.tables(part)
    columns = [c for c in _free_columns(reader, part, own) if binder.find(c)]
    is_plain = not any(
        part.args.get(name) for name in ("group", "having", "qualify", "limit", "offset")
    )
    only_exists = only_exists and is_plain and not any(map(has_aggregate, part.expressions))
    if only_exists:  # what it selects does not matter
        unread = {id(c) for item in part.expressions for c in item.find_all(exp.Column)}
        columns = [column for column in columns if id(column) not in unread]
    found = _by_equalities(reader, part, own, binder, set(map(id, columns)), only_exists)
    fields = list(dict.fromkeys(filter(None, map(binder.find, columns))))
    return found or _by_outer_values(reader, part, tables, fields, only_exists)


def _free_columns(reader: "Reader", part: exp.Select, tables: Tables) -> Iterator[exp.Column]:
    """Those in it, at any depth, that its own FROM does not have."""
    binder, sources = Binder(tables.fields, {}), {f.source.casefold() for f in tables.fields}
    aliases = {item.alias.casefold() for item in part.expressions}
    for inner in own_parts(part):
        columns = [inner] if isinstance(inner, exp.Column) and not inner.is_star else []
        is_nested = inner is not part and isinstance(inner, exp.Query) and not is_table(inner)
        if is_nested and isinstance(nested := inner.unnest(), exp.Select):
            within = reader.entering(nested)
            columns = list(_free_columns(within, nested, within.tables(nested)))
        for column in columns:
            is_alias = column.name.casefold() in aliases and column.find_ancestor(
                exp.Order, exp.Group
            )
            is_own = column.table.casefold() in sources if column.table else is_alias
            if not (is_own or binder.find(column)):
                yield column


def is_table(query: exp.Expr) -> bool:
    """Whether it stands in FROM."""
    return query.arg_key == "this" and isinstance(
        query.parent, exp.From | exp.Join | exp.Lateral | exp.CTE
    )


def _by_equalities(
    reader: "Reader",
    part: exp.Select,
    tables: Tables,
    binder: Binder,
    outer: set[int],
    only_exists: bool,
) -> Correlated | None:
    """None where it is correlated in another way. EXISTS may have one inequality too."""

    def reads(value: exp.Expr) -> set[int]:
        return set(map(id, value.find_all(exp.Column, exp.Query)))

    where = part.args.get("where")
    kept, on_outer, pairs, covered = [], [], [], set()
    for test in conjuncts(where.this) if where else ():
        if not reads(test) & outer:
            kept.append(test)
        elif reads(test) <= outer:
            on_outer.append(test)
            covered |= reads(test)
        elif isinstance(test, exp.Binary) and type(test) in _MIRRORED:
            ways = (
                (type(test), test.left, test.right),
                (_MIRRORED[type(test)], test.right, test.left),
            )
            for kind, own, other in ways:
                if reads(other) <= outer and not reads(own) & outer:
                    pairs.append((kind, own, other))
                    covered |= reads(other)
    pairs.sort(key=lambda pair: pair[0] is exp.EQ)
    unequal = sum(kind is not exp.EQ for kind, *_ in pairs)
    if covered != outer or unequal > only_exists:
        return None
    select = reader.select(part, tables, kept, with_items=not only_exists)
    sides = [
        comparable([select.binder.bind(own), binder.bind(other)], shown(own.parent or own))
        for _, own, other in pairs
    ]
    select = replace(select, correlated_on=[own for own, _ in sides])
    return Correlated(
        subquery(select),
        select,
        [other for _, other in sides[unequal:]],
        build.conjunction(map(binder.bind, on_outer)),
        compared=(pairs[0][0], sides[0][1]) if unequal else None,
    )


def _by_outer_values(
    reader: "Reader", part: exp.Select, around: Tables, read: Sequence[Field], only_exists: bool
) -> Correlated:
    source = _distinct_values(reader, around, read)
    fields = [
        replace(own, source=field.source, merged=field.merged, outer=True)
        for own, field in zip(source.fields("", 0, padded=False), read, strict=True)
    ]
    tables = reader.tables(part, Member(source, "", "inner", fields, part=part))
    first, *_ = own = tables.members[1:]
    first.tied = not (first.input.private and source.private)  # so it needs no equality
    select = reader.select(part, tables, with_items=not only_exists)
    if select.rows.unit and not source.private:
        raise InvalidRequest(
            f"{shown(part)} would read the rows of many units for each public row. Aggregate them"
            " with GROUP BY, and join the public table to the result."
        )
    # The unit needs no key, as the kernel matches it.
    places = [at for at, field in enumerate(fields) if field.unit_part is None or field.padded]
    most = math.prod(member.input.limit for member in own if member.input.private)
    most_for_each = min(most, select.rows.limit) if any(m.input.private for m in own) else math.inf
    select = replace(
        select,
        correlated_on=[key for at in places for key in _never_null(fields[at].value)],
        rows_for_each=most_for_each if source.private else None,
    )
    outer = [key for at in places for key in _never_null(read[at].value)]
    return Correlated(subquery(select), select, outer, tied=source.private)


def _never_null(value: Expression) -> list[Expression]:
    """Keys that are equal just where the values are not distinct."""
    zero = literal(_ZEROS.get(value.type, 0), value.type)
    return [build.among("coalesce", [value, zero]), build.make("is_null", "bool", value)]


def _distinct_values(reader: "Reader", around: Tables, read: Sequence[Field]) -> SubqueryInput:
    """From one table of the outer query where that has them all, and else from all its FROM."""
    values = [field.value for field in read]
    positions = {position for value in values for position in value.positions}
    member = around.members[min(positions, default=0)]
    places = {field.build: at for at, field in enumerate(member.fields) if not field.padded}
    if all(field.build in places for field in read):
        rows, fields = member.input.alone()
        values = [fields[places[field.build]].value for field in read]
        held_keys = member.input.held_in(fields)
    else:
        rows, fields, held_keys = around.rows(around.links()), around.fields, around.held_keys
    found = Projection(reader.schema, rows, fields, held_keys, values)
    return found.input((f.name, found.leaves[v]) for f, v in zip(read, values, strict=True))
