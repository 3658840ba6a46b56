"""What each SELECT of a statement reads: private rows, noisy results, or public tables alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema
from accountant_server.outer.grouping import aggregates_in, group_keys, own_parts
from accountant_server.sql.scope import spelled

MAX_COLUMNS = 20_000  # in one FROM, or in one SELECT with its stars written out

Content = Literal["public", "noisy", "rows"]
_BY_CARE: tuple[Content, ...] = ("public", "noisy", "rows")
_AFTER_WINDOWS = ("qualify", "distinct", "limit", "offset")
KeyPart = tuple[str, str]  # a table, or "" for the unit, and one column of its key


@dataclass(frozen=True)
class Column:
    name: str
    key_parts: frozenset[KeyPart] = frozenset()
    release: "tuple[Block, int] | None" = None  # the output of a release that it is, with every row


@dataclass(frozen=True)
class Relation:
    content: Content
    columns: Sequence[Column] = ()
    has_one_row: bool = False

    def renamed(self, names: Sequence[str]) -> "Relation":
        columns = [*self.columns, *[Column("")] * (len(names) - len(self.columns))]
        columns[: len(names)] = [replace(c, name=n) for c, n in zip(columns, names, strict=False)]
        return replace(self, columns=columns)


@dataclass(frozen=True, eq=False)
class Source:
    """One item of FROM."""

    part: exp.Expr
    alias: str
    relation: Relation


@dataclass(frozen=True)
class Reference:
    part: exp.Column
    block: "Block"
    source: Source
    column: Column


@dataclass(eq=False)
class Block:
    """One SELECT."""

    select: exp.Select
    parent: "Block | None"
    sources: list[Source] = field(default_factory=list)
    subqueries: list[exp.Expr] = field(default_factory=list)  # those in its expressions
    references: list[Reference] = field(default_factory=list)  # to its sources, from any depth
    correlations: list[Reference] = field(default_factory=list)  # from within it, to outer blocks
    is_per_unit: bool = False  # it is grouped so that each group is one unit's
    is_release: bool = False  # it aggregates the private rows of many units
    by_name: dict[str, list[tuple[Source, Column]]] = field(default_factory=dict, repr=False)

    @property
    def reads_rows(self) -> bool:
        return any(source.relation.content == "rows" for source in self.sources)

    @property
    def keeps_rows(self) -> bool:
        """Its windows see just the rows of its one source."""
        return len(self.sources) == 1 and not any(map(self.select.args.get, ("where", "group")))

    def find(self, part: exp.Column) -> Reference | None:
        for source, column in self.by_name.get(part.name.casefold(), ()):
            if part.table.casefold() in ("", source.alias.casefold()):
                return Reference(part, self, source, column)
        return None

    def column_of(self, part: exp.Expr) -> Column | None:
        """The column of a source that the expression is, if it is no more than that."""
        part = part.unalias().unnest()
        found = self.find(part) if isinstance(part, exp.Column) else None
        return found.column if found else None


class Survey:
    """Of a statement whose CTEs all have names of their own. It changes nothing.

    A name that it cannot place is left for the planner or DuckDB to refuse.
    """

    def __init__(self, schema: Schema, statement: exp.Expr) -> None:
        self._schema = schema
        self._unit_keys = _unit_keys(schema)
        self._relations: dict[int, Relation] = {}
        self._named: dict[str, Relation] = {}
        self.blocks: list[Block] = []  # each comes after those that it reads
        self.ctes: dict[str, exp.CTE] = {}  # likewise
        self._query(statement, None)

    def relation(self, query: exp.Expr) -> Relation:
        return self._relations[id(query)]

    def is_correlated(self, query: exp.Expr) -> bool:
        inside = set(map(id, query.find_all(exp.Select)))
        blocks = [block for block in self.blocks if id(block.select) in inside]
        return any(id(c.block.select) not in inside for b in blocks for c in b.correlations)

    def _query(self, part: exp.Expr, parent: Block | None) -> Relation:
        if clause := part.args.get("with_"):
            for definition in clause.expressions:
                name, names = definition.alias.casefold(), definition.alias_column_names
                if clause.args.get("recursive"):
                    self._named[name] = Relation("public").renamed(names)
                self._named[name] = self._query(definition.this, parent).renamed(names)
                self.ctes[name] = definition
        if isinstance(part, exp.Select):
            found = self._select(Block(part, parent))
        elif isinstance(part, exp.Table) and isinstance(part.this, exp.Identifier):
            found = self._table(part.name)
        else:  # parentheses, a union, VALUES, a table function and so on
            inner = [self._query(each, parent) for each in _queries_in(part)]
            found = Relation(_content(inner))
            if isinstance(part, exp.SetOperation) and len(inner) > 1:
                found = replace(found, columns=_united(inner[0].columns, inner[1].columns))
            elif isinstance(part, exp.Subquery | exp.Lateral) and len(inner) == 1:
                found = inner[0]
        self._relations[id(part)] = found
        return found

    def _table(self, name: str) -> Relation:
        if name.casefold() in self._named:
            return self._named[name.casefold()]
        name = spelled("table", name, self._schema.tables)
        table = self._schema.tables[name]
        if table.public:
            return Relation("public", [Column(each) for each in table.columns])
        parts: dict[str, set[KeyPart]] = {each: {(name, each)} for each in table.columns}
        for unit in self._schema.unit:
            parts.get(self._schema.stored_name(name, unit), set()).add(("", unit))
        if link := table.belongs_to:
            for own, theirs in link.on.items():
                parts.get(own, set()).add((link.table, theirs))
        return Relation("rows", [Column(each, frozenset(parts[each])) for each in table.columns])

    def _select(self, block: Block) -> Relation:
        select = block.select
        clause = select.args.get("from_")
        items = [clause.this] if clause else []
        for item in _from_items([*items, *(join.this for join in select.args.get("joins") or ())]):
            relation = self._query(item, block).renamed(item.alias_column_names)
            source = Source(item, item.alias_or_name, relation)
            block.sources.append(source)
            for column in relation.columns:
                block.by_name.setdefault(column.name.casefold(), []).append((source, column))
            _check_width(sum(len(each.relation.columns) for each in block.sources))
        aliases = {item.alias.casefold() for item in select.expressions}
        for part in own_parts(select, skip=[source.part for source in block.sources]):
            if isinstance(part, exp.Query):
                block.subqueries.append(part)
            elif isinstance(part, exp.Column):
                _resolve(part, block, is_alias=not part.table and part.name.casefold() in aliases)
        read = [source.relation for source in block.sources]
        content = _content([*read, *(self._query(part, block) for part in block.subqueries)])

        aggregates = any(aggregates_in(select)) or bool(select.args.get("having"))
        keys, columns = group_keys(select, block.column_of), list(self._outputs(block))
        if block.reads_rows and (aggregates or keys is not None):
            key_columns = filter(None, map(block.column_of, keys or ()))
            parts = {part for column in key_columns for part in column.key_parts}
            block.is_per_unit = any(key <= parts for key in self._unit_keys)
            per_row = any(each.block.reads_rows for each in block.correlations)
            block.is_release = not (block.is_per_unit or per_row)
        if block.is_release:
            content = "noisy"
            columns = [Column(c.name, release=(block, at)) for at, c in enumerate(columns)]
        elif not block.keeps_rows or any(map(select.args.get, _AFTER_WINDOWS)):
            columns = [replace(column, release=None) for column in columns]
        self.blocks.append(block)
        cutting = ("group", "having", "qualify", "limit", "offset", *["where"] * (not aggregates))
        uncut = not any(select.args.get(name) for name in cutting)
        one_row = uncut and (aggregates or all(relation.has_one_row for relation in read))
        return Relation(content, columns, one_row)

    def _outputs(self, block: Block) -> Iterator[Column]:
        width = 0
        for item in block.select.expressions:
            if isinstance(item, exp.Star | exp.Column) and item.is_star:
                wanted = item.text("table").casefold()
                sources = [s for s in block.sources if wanted in ("", s.alias.casefold())]
                columns = [column for source in sources for column in source.relation.columns]
            else:
                columns = [replace(block.column_of(item) or Column(""), name=item.output_name)]
            _check_width(width := width + len(columns))
            yield from columns


def _unit_keys(schema: Schema) -> list[set[KeyPart]]:
    """Each set of columns whose values name one unit, or one of its rows."""
    keys = [{("", name) for name in schema.unit}]
    for name, table in schema.private_tables.items():
        keys.append({(name, column) for column in table.key})
        if link := table.belongs_to:
            keys.append({(link.table, column) for column in link.on.values()})
    return [key for key in keys if key]


def _resolve(part: exp.Column, start: Block, is_alias: bool) -> None:
    passed: list[Block] = []
    block: Block | None = start
    while block:
        if found := block.find(part):
            block.references.append(found)
            for inner in passed:
                inner.correlations.append(found)
            return
        passed.append(block)
        block = None if is_alias else block.parent


def _from_items(items: Sequence[exp.Expr]) -> Iterator[exp.Expr]:
    """With the tables of a join in parentheses listed one by one."""
    for item in items:
        inner = item.this if isinstance(item, exp.Subquery) and not item.alias else None
        if isinstance(inner, exp.Table | exp.Subquery):
            yield from _from_items([inner])
        else:
            yield item
        yield from _from_items([join.this for join in item.args.get("joins") or ()])


def _queries_in(part: exp.Expr) -> list[exp.Expr]:
    kinds = (exp.Query, exp.Table, exp.With)
    found = part.dfs(prune=lambda inner: inner is not part and isinstance(inner, kinds))
    return [inner for inner in found if inner is not part and isinstance(inner, kinds[:2])]


def _content(relations: Sequence[Relation]) -> Content:
    return max((each.content for each in relations), key=_BY_CARE.index, default="public")


def _united(left: Sequence[Column], right: Sequence[Column]) -> list[Column]:
    return [Column(a.name, a.key_parts & b.key_parts) for a, b in zip(left, right, strict=False)]


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InvalidRequest(f"A SELECT reads more than {MAX_COLUMNS:,} columns. Name fewer.")
