"""The `dataset.` before a table's name, and the names of CTEs, which could be mistaken for it."""

from collections.abc import Collection, Iterator, Mapping

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql.parsing import parse, shown

_DEFAULT_SCHEMAS = ("", "main", "public", "dbo")  # what other databases put before any table


def dataset_named(sql: str, known: Collection[str], dialect: str = "duckdb") -> str | None:
    """The dataset that a statement's prefixes point to, or None where it has no prefix.

    The name is spelled as in `known`, the caller's datasets, or else as it was typed.
    """
    names = {_dataset_of(table, known) for table in parse(sql, dialect).find_all(exp.Table)}
    found = sorted(name for name in names if name)
    if len(found) > 1:
        raise InvalidRequest(
            f'The query reads both "{found[0][:64]}" and "{found[1][:64]}", and a query can'
            " read only one dataset. Ask each in a query of its own."
        )
    return found[0] if found else None


def _dataset_of(part: exp.Table | exp.Column, known: Collection[str]) -> str | None:
    """Of `catalog.schema.table`, the dataset is the schema, unless that is only a default."""
    schema, catalog = part.text("db"), part.text("catalog")
    spellings = {name.casefold(): name for name in known}
    typed = [f"{catalog}.{schema}", schema]  # a dataset's name may hold a dot
    if schema.casefold() in _DEFAULT_SCHEMAS:
        typed.append(catalog)
    for name in typed:
        if name.casefold() in spellings:
            return name if name in known else spellings[name.casefold()]
    return typed[-1] or None


def remove_prefixes(query: exp.Expr, dataset: str, tables: Collection[str]) -> None:
    """Afterwards, no two of the query's CTEs and the dataset's `tables` have the same name."""
    taken = {name.casefold() for name in tables}
    for number, (definition, uses) in enumerate(_definitions(query)):
        name = definition.alias
        while name.casefold() in taken:
            name += f"_{number}"
        taken.add(name.casefold())
        if name != definition.alias:
            definition.args["alias"].set("this", exp.to_identifier(name, quoted=True))
            for use in uses:
                alias = use.args.get("alias") or exp.TableAlias(this=use.this)
                use.set("alias", alias)
                use.set("this", exp.to_identifier(name, quoted=True))
    for part in query.find_all(exp.Table, exp.Column):
        if not isinstance(part, exp.Table | exp.Column) or not (part.db or part.catalog):
            continue
        if _dataset_of(part, [dataset]) not in (dataset, None):
            raise InvalidRequest(
                f'{shown(part)} is not in the dataset "{dataset}", which this query reads.'
                " Remove the prefix, or send the query to the dataset that it names."
            )
        part.set("db", None)
        part.set("catalog", None)


def _definitions(query: exp.Expr) -> Iterator[tuple[exp.CTE, list[exp.Table]]]:
    """Each CTE, with the names in FROM that mean it."""
    uses: dict[int, tuple[exp.CTE, list[exp.Table]]] = {}
    pending: list[tuple[exp.Expr, Mapping[str, exp.CTE]]] = [(query, {})]
    while pending:
        part, visible = pending.pop()
        if clause := part.args.get("with_"):
            for definition in clause.expressions:
                uses[id(definition)] = definition, []
                before, visible = visible, {**visible, definition.alias.casefold(): definition}
                pending.append((definition, visible if clause.args.get("recursive") else before))
        if isinstance(part, exp.Table) and not part.db and part.name.casefold() in visible:
            uses[id(visible[part.name.casefold()])][1].append(part)
        pending += [(inner, visible) for inner in part.iter_expressions() if inner is not clause]
    return iter(uses.values())
