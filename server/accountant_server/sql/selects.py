"""Reads WITH, FROM and WHERE, and so the subqueries within them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema, Value
from accountant_server.sql import operations as build
from accountant_server.sql import unions
from accountant_server.sql.clauses import Select
from accountant_server.sql.from_clause import Tables, is_join
from accountant_server.sql.listings import Listing, listing_of
from accountant_server.sql.lookups import Lookups
from accountant_server.sql.members import Member
from accountant_server.sql.parsing import only, shown, spelling, unsupported
from accountant_server.sql.relation import JoinKind
from accountant_server.sql.scope import Binder, Field, not_found, spelled
from accountant_server.sql.sources import Input, SubqueryInput, TableInput
from accountant_server.sql.subqueries import subquery
from accountant_server.sql.unpivots import unpivoted

MAX_SELECTS = 48
MAX_OUTPUTS = 1000
_CLAUSES = (
    *("with_", "expressions", "distinct", "from_", "joins", "where", "group", "having"),
    *("order", "limit", "offset"),
)


def read_query(schema: Schema, query: exp.Expr, parameters: Mapping[str, Value | None]) -> Select:
    if sum(1 for _ in query.find_all(exp.Select)) > MAX_SELECTS:
        raise InvalidRequest(f"The query is past the limit of {MAX_SELECTS} SELECTs.")
    if not isinstance(part := _bare(query), exp.Select):
        raise unsupported(part)
    only(part, *_CLAUSES)
    reader = Reader(schema, parameters).entering(part)
    return reader.select(part, reader.tables(part))


@dataclass(frozen=True)
class Reader:
    """What is in reach at one place in a query."""

    schema: Schema
    parameters: Mapping[str, Value | None]
    named: Mapping[str, SubqueryInput] = field(default_factory=dict)  # by WITH
    listings: Mapping[str, Listing] = field(default_factory=dict)  # by WITH too
    _read: dict[int, SubqueryInput] = field(default_factory=dict)  # so that each is read once

    def entering(self, part: exp.Expr) -> "Reader":
        reader = self
        if clause := part.args.get("with_"):
            only(clause, "expressions")
            for definition in clause.expressions:
                only(definition, "this", "alias", "materialized")
                name = definition.alias.casefold()
                if listing := listing_of(definition):
                    reader = replace(reader, listings={**reader.listings, name: listing})
                else:
                    found = _renamed(reader.query(definition.this), definition)
                    reader = replace(reader, named={**reader.named, name: found})
        return reader

    def listing(self, part: exp.Expr) -> Listing | None:
        if isinstance(part, exp.Table) and part.name.casefold() in self.listings:
            only(part, "this", "alias")
            return self.listings[part.name.casefold()].named_by(part)
        return listing_of(part)

    def query(self, part: exp.Expr) -> SubqueryInput:
        """One that is not correlated."""
        if id(part := _bare(part)) not in self._read:
            reader = self.entering(part)
            if isinstance(part, exp.SetOperation):
                sides = list(map(reader.query, unions.operands(part)))
                found = unions.set_operation(self.schema, part, sides)
            elif isinstance(part, exp.Pivot):
                found = unpivoted(reader.input(part.this), part)
            elif isinstance(part, exp.Select):
                found = subquery(reader.select(part, reader.tables(part)))
            else:
                raise unsupported(part)
            self._read[id(part)] = found
        return self._read[id(part)]

    def input(self, part: exp.Expr) -> Input:
        if isinstance(part, exp.Subquery | exp.Table):
            only(part, "this", "alias", "joins", "pivots", "db")
        found: Input
        if isinstance(part, exp.Subquery) and (
            isinstance(part.this, exp.Table) or is_join(part.this)
        ):
            found = _renamed(Tables(self, part.this, ()).as_input(), part)
        elif isinstance(part, exp.Subquery):
            found = _renamed(self.query(part.this), part)
        elif not (isinstance(part, exp.Table) and isinstance(part.this, exp.Identifier)):
            raise unsupported(part)
        elif part.name.casefold() in self.named and not part.db:
            found = _renamed(self.named[part.name.casefold()], part)
        elif part.db or part.alias_column_names:
            raise InvalidRequest(
                f"In place of {shown(part)}, give the table's name in the dataset."
            )
        else:
            found = TableInput(self.schema, spelled("table", part.name, self.schema.tables))
        for pivot in part.args.get("pivots") or ():
            found = _renamed(unpivoted(found, pivot), pivot)
        return found

    def tables(self, part: exp.Select, outer: Member | None = None) -> Tables:
        only(part, *_CLAUSES, "windows", "qualify")
        if not part.args.get("from_"):
            raise InvalidRequest(f"{shown(part)} needs FROM, with one of the dataset's tables.")
        return Tables(self, part.args["from_"].this, part.args.get("joins") or (), outer)

    def lateral(
        self, tables: Tables, part: exp.Lateral, kind: JoinKind
    ) -> tuple[Member, list[Field]]:
        return Lookups(self, tables, Binder(tables.fields, self.parameters)).lateral(part, kind)

    def select(
        self,
        part: exp.Select,
        tables: Tables,
        tests: Sequence[exp.Expr] | None = None,
        with_items: bool = True,
    ) -> Select:
        """`tests` stand in place of its WHERE."""
        items = _items(part, tables.fields) if with_items else []
        aliases = {
            item.alias.casefold(): item.this for item in part.expressions[::-1] if item.alias
        }
        binder, where = Binder(tables.fields, self.parameters, aliases), part.args.get("where")
        if tests is None:
            tests = [where.this] if where else []
        tables.where = [*tests, *tables.moved]
        Lookups(self, tables, binder).add_all(part, () if with_items else part.expressions)
        condition = build.conjunction(
            build.expect(binder.bind(t), "WHERE", "bool") for t in tables.where
        )
        return Select(self.schema, part, items, binder, tables.rows(condition), tables.held_keys)


def _bare(part: exp.Expr) -> exp.Expr:
    while isinstance(part, exp.Subquery):
        only(part, "this")
        part = part.this
    return part


def _renamed(found: SubqueryInput, part: exp.Expr) -> SubqueryInput:
    names = part.alias_column_names
    if len(names) > len(found.outputs):
        raise InvalidRequest(f'"{part.alias}" names more columns than its query has.')
    renamed = [replace(old, name=name) for old, name in zip(found.outputs, names, strict=False)]
    return replace(found, outputs=[*renamed, *found.outputs[len(names) :]])


def _items(part: exp.Select, fields: Sequence[Field]) -> list[tuple[str, exp.Expr]]:
    items: list[tuple[str, exp.Expr]] = []
    for item in part.expressions:
        if isinstance(item, exp.Alias):
            items.append((item.alias, item.this))
        elif isinstance(item, exp.Star | exp.Column) and item.is_star:
            only(item if isinstance(item, exp.Star) else item.this)
            source = item.text("table").casefold()
            chosen = [
                f
                for f in fields
                if not f.outer and (f.source.casefold() == source if source else not f.merged)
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
