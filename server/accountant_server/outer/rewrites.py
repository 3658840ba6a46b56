"""Restates two common forms in terms of plain releases and scalar subqueries."""

from sqlglot import exp

from accountant_server.outer.survey import Block, Source, Survey
from accountant_server.outer.trees import become, column, conjuncts, from_subquery, named
from accountant_server.sql.parsing import typed_as


def read_single_rows(survey: Survey, block: Block, name: str) -> bool:
    """Takes the tables of one row out of a private FROM. False where there is none.

    SELECT COUNT(*) FROM visits, (SELECT AVG(age) AS mean FROM visits) m WHERE age > m.mean

    WITH m AS (SELECT AVG(age) AS mean FROM visits)
    SELECT COUNT(*) FROM visits WHERE age > (SELECT mean FROM m)
    """
    joins = block.select.args.get("joins") or []
    if not block.reads_rows or any(join.side in ("RIGHT", "FULL") for join in joins):
        return False
    changed = False
    for at, source in enumerate(block.sources):
        is_single = source.relation.has_one_row and source.relation.content != "rows"
        if is_single and not survey.is_correlated(source.part) and _leave_from(block, source):
            _read_by_subqueries(block, source, f"{name}_{at}")
            changed = True
    return changed


def _leave_from(block: Block, source: Source) -> bool:
    select, holder = block.select, source.part.parent
    if holder is None or holder.parent is not select:
        return False
    join = holder if isinstance(holder, exp.Join) else next(iter(select.args["joins"]))
    if join.side or join.method or join.args.get("using") or join.kind in ("SEMI", "ANTI"):
        return False
    join.pop()
    if join is not holder:
        holder.set("this", join.this)
    if condition := join.args.get("on"):
        select.where(condition, copy=False)
    return True


def _read_by_subqueries(block: Block, source: Source, name: str) -> None:
    select, table = block.select, source.part
    if not isinstance(table, exp.Table):
        select.with_(name, as_=table.this, copy=False)
        table = exp.Table(this=exp.to_identifier(name), alias=table.args.get("alias"))
    for reference in block.references:
        if reference.source is source:
            part = reference.part
            value = exp.column(reference.column.name, quoted=True)
            read = exp.Subquery(this=exp.select(value).from_(table.copy(), copy=False))
            typed_as(read, part)
            is_item = part.arg_key == "expressions" and isinstance(part.parent, exp.Select)
            part.replace(exp.Alias(this=read, alias=part.this) if is_item else read)


def group_by_correlation(block: Block, alias: str) -> bool:
    """Makes one release of an aggregate that is asked for each row of a public or noisy table.

    SELECT (SELECT COUNT(*) FROM visits v WHERE v.site = s.site) FROM sites s

    SELECT (SELECT g.c0 FROM (SELECT COUNT(*), v.site FROM visits v GROUP BY 2) g (c0, c1)
            WHERE g.c1 = s.site) FROM sites s
    """
    select = block.select
    outside = {id(reference.part) for reference in block.correlations}
    if not outside or any(select.args.get(name) for name in ("group", "distinct", "limit")):
        return False
    kept, pairs = [], []
    for test in conjuncts(select.args.get("where")):
        if not _columns(test) & outside:
            kept.append(test)
        elif isinstance(test, exp.EQ):
            own, other = sorted((test.left, test.right), key=lambda s: bool(_columns(s) & outside))
            if _columns(other) <= outside and not _columns(own) & outside:
                pairs.append((own, other))
    if outside != {each for _, other in pairs for each in _columns(other)}:
        return False
    items = list(map(named, select.expressions))
    places = range(len(items), len(items) + len(pairs))
    inner = exp.Select(**{**select.args, "expressions": [*items, *(own for own, _ in pairs)]})
    inner.meta.update(select.meta)
    inner.set("where", exp.Where(this=exp.and_(*kept, copy=False)) if kept else None)
    inner.set("group", exp.Group(expressions=[exp.Literal.number(at + 1) for at in places]))
    outputs = [column(alias, at).as_(item.alias, quoted=True) for at, item in enumerate(items)]
    matches = [column(alias, at).eq(other) for at, (_, other) in zip(places, pairs, strict=True)]
    outer = exp.Select(expressions=outputs, from_=from_subquery(inner, alias, places.stop))
    become(select, outer.where(*matches, copy=False))
    return True


def _columns(part: exp.Expr) -> set[int]:
    return set(map(id, part.find_all(exp.Column)))
