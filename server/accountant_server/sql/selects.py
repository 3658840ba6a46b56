"""Reads WITH, FROM and WHERE, and so the subqueries within them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql import operations as build
from accountant_server.sql.clauses import Select
from accountant_server.sql.conversions import unify
from accountant_server.sql.expression import TRUE
from accountant_server.sql.joins import MAX_TABLES, Member, join, merge_using
from accountant_server.sql.parsing import only, shown, spelling, unsupported
from accountant_server.sql.relation import JoinKind
from accountant_server.sql.scope import Binder, Field, not_found, spelled
from accountant_server.sql.sources import Input, SubqueryInput, TableInput
from accountant_server.sql.subqueries import distinct_values, subquery

MAX_SELECTS = 16
MAX_OUTPUTS = 1000
_CLAUSES = ("with_", "expressions", "distinct", "from_", "joins", "where", "group", "having")
_SIDES: dict[str, JoinKind] = {"": "inner", "LEFT": "left", "RIGHT": "right", "FULL": "full"}


@dataclass(frozen=True)
class _Context:
    schema: Schema
    parameters: Mapping[str, Value | None]
    named: Mapping[str, SubqueryInput] = field(default_factory=dict)  # by WITH; each is read once


def read_query(schema: Schema, query: exp.Expr, parameters: Mapping[str, Value | None]) -> Select:
    if sum(1 for _ in query.find_all(exp.Select)) > MAX_SELECTS:
        raise InvalidRequest(f"The query is past the limit of {MAX_SELECTS} SELECTs.")
    return _select(query, _Context(schema, parameters), "order", "limit", "offset")


def _select(part: exp.Expr, context: _Context, *more_clauses: str) -> Select:
    while isinstance(part, exp.Subquery):
        only(part, "this")
        part = part.this
    if not isinstance(part, exp.Select):
        raise unsupported(part)
    if "limit" not in more_clauses and (part.args.get("limit") or part.args.get("offset")):
        raise InvalidRequest(
            "A subquery cannot have LIMIT or OFFSET: one unit's rows would push out another's."
        )
    only(part, *_CLAUSES, *more_clauses)
    if not part.args.get("from_"):
        raise InvalidRequest("The query needs FROM, with one of the dataset's tables.")
    context = _with(part, context)
    members, fields = _members(part, context)
    items = _items(part, fields)
    aliases = {item.alias.casefold(): item.this for item in part.expressions[::-1] if item.alias}
    binder = Binder(fields, context.parameters, aliases)
    for test in _memberships(part):
        members.append(_membership(test, binder, context, len(members)))
    where = part.args.get("where")
    condition = build.expect(binder.bind(where.this), "WHERE", "bool") if where else TRUE
    return Select(context.schema, part, items, binder, join(context.schema, members, condition))


def _with(part: exp.Select, context: _Context) -> _Context:
    if clause := part.args.get("with_"):
        only(clause, "expressions")
        for definition in clause.expressions:
            only(definition, "this", "alias", "materialized")
            named = {definition.alias.casefold(): _subquery(definition, context)}
            context = replace(context, named={**context.named, **named})
    return context


def _subquery(part: exp.Expr, context: _Context) -> SubqueryInput:
    found = subquery(_select(part.this, context))
    names = part.alias_column_names
    if len(names) > len(found.outputs):
        raise InvalidRequest(f'"{part.alias}" names more columns than its query has.')
    renamed = [replace(old, name=name) for old, name in zip(found.outputs, names, strict=False)]
    return replace(found, outputs=[*renamed, *found.outputs[len(names) :]])


def _input(part: exp.Expr, context: _Context) -> Input:
    if isinstance(part, exp.Subquery):
        only(part, "this", "alias")
        return _subquery(part, context)
    if not (isinstance(part, exp.Table) and isinstance(part.this, exp.Identifier)):
        raise unsupported(part)
    if part.db or part.alias_column_names:
        raise InvalidRequest(f"In place of {shown(part)}, give the table's name in the dataset.")
    only(part, "this", "alias")
    if part.name.casefold() in context.named:
        return context.named[part.name.casefold()]
    return TableInput(context.schema, spelled("table", part.name, context.schema.tables))


def _members(part: exp.Select, context: _Context) -> tuple[list[Member], list[Field]]:
    joins = [exp.Join(), *(part.args.get("joins") or ())]
    if len(joins) > 2 * MAX_TABLES:
        raise InvalidRequest(f"FROM is past the limit of {2 * MAX_TABLES} tables.")
    for clause in joins:
        only(clause, "this", "on", "using", "side", "kind")
        if clause.kind not in ("", "INNER", "OUTER", "CROSS") or clause.side not in _SIDES:
            raise unsupported(clause)
    kinds = [_SIDES[clause.side] for clause in joins]
    members: list[Member] = []
    fields: list[Field] = []
    for position, clause in enumerate(joins):
        item = clause.this if position else part.args["from_"].this
        source = _input(item, context)
        alias = item.alias or (item.name if isinstance(item, exp.Table) else f"subquery {position}")
        if any(alias.casefold() == other.alias.casefold() for other in members):
            raise InvalidRequest(f'FROM has "{alias}" twice. Give each an alias of its own.')
        padded_later = not {"right", "full"}.isdisjoint(kinds[position + 1 :])
        padded = padded_later or kinds[position] in ("left", "full")
        member = Member(source, alias, kinds[position], source.fields(alias, position, padded))
        if using := clause.args.get("using"):
            names = [name.name for name in using]
            fields, member.condition = merge_using(fields, member, names, padded_later)
        else:
            fields = [*fields, *member.fields]
        if on := clause.args.get("on"):
            condition = Binder(fields, context.parameters).bind(on)
            member.condition = build.conjunction([member.condition, condition])
        members.append(member)
    return members, fields


def _items(part: exp.Select, fields: Sequence[Field]) -> list[tuple[str, exp.Expr]]:
    items: list[tuple[str, exp.Expr]] = []
    for item in part.expressions:
        if isinstance(item, exp.Alias):
            items.append((item.alias, item.this))
        elif isinstance(item, exp.Star | exp.Column) and item.is_star:
            only(item if isinstance(item, exp.Star) else item.this)
            source = item.text("table").casefold()
            chosen = [
                f for f in fields if (f.source.casefold() == source if source else not f.merged)
            ]
            if not chosen:
                raise not_found("table", source, (f.source for f in fields))
            items += [(f.name, exp.column(f.name, f.source or None, quoted=True)) for f in chosen]
        else:
            items.append((item.name if isinstance(item, exp.Column) else spelling(item), item))
        if len(items) > MAX_OUTPUTS:
            raise InvalidRequest(f"SELECT is past the limit of {MAX_OUTPUTS:,} columns.")
    if not items:
        raise InvalidRequest("SELECT needs at least one column, such as COUNT(*).")
    return items


def _memberships(part: exp.Select) -> Iterator[exp.In]:
    for inner in part.walk(prune=lambda inner: inner is not part and isinstance(inner, exp.Query)):
        if isinstance(inner, exp.In) and inner.args.get("query"):
            yield inner


def _takes_null_for_false(test: exp.Expr) -> bool:
    while isinstance(test.parent, exp.Paren | exp.And | exp.Or):
        test = test.parent
    return isinstance(test.parent, exp.Where | exp.If | exp.CountIf) and test.arg_key == "this"


def _membership(test: exp.In, binder: Binder, context: _Context, position: int) -> Member:
    """`x IN (SELECT y …)` is a left join to the distinct values of y."""
    only(test, "this", "query")
    source = distinct_values(subquery(_select(test.args["query"], context)))
    parts = test.this.expressions if isinstance(test.this, exp.Tuple) else [test.this]
    fields = source.fields("", position, padded=True)
    if len(parts) != len(fields):
        raise InvalidRequest(f"The two sides of {shown(test)} differ in their number of columns.")
    may_be_null = (
        o.origin.span.nullable and (o.unit_part is None or o.padded) for o in source.outputs
    )
    if any(may_be_null) and not _takes_null_for_false(test):
        raise InvalidRequest(
            f"One NULL from its subquery would make {shown(test)} NULL in place of false, for every"
            " row. Add WHERE … IS NOT NULL to the subquery."
        )
    pairs = [unify([binder.bind(a), b.value], "IN") for a, b in zip(parts, fields, strict=True)]
    known = build.conjunction(build.negation(build.is_null(value)) for value, _ in pairs)
    binder.settle(test, build.guard(build.negation(build.is_null(fields[0].value)), known))
    condition = build.conjunction(build.equal(*pair) for pair in pairs)
    unique = all(pair[1] == item.value for pair, item in zip(pairs, fields, strict=True))
    return Member(source, "the subquery of IN", "left", fields, condition, unique)
