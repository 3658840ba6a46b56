"""Why a statement cannot be split or run, in words that also make sense in a BI tool."""

import re
from itertools import islice

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.outer.grouping import own_parts
from accountant_server.outer.messages import Reply
from accountant_server.outer.survey import Block, Survey
from accountant_server.outer.workers import Session
from accountant_server.sql.aggregation import MAX_GROUPS
from accountant_server.sql.parsing import shown, spelling, unsupported
from accountant_server.sql.selects import MAX_OUTPUTS

_MOST_CALLS_TRIED = 200
_ASK_FIRST = "Ask for the aggregate first, and put its values in the query with CASE"


def shows_rows(survey: Survey, query: exp.Expr) -> InvalidRequest:
    """For a query whose answer would follow from private rows that no release has aggregated."""
    block = _source_of_rows(survey, query)
    if block is None:
        return InvalidRequest(f"{shown(query)} reads private rows, and must aggregate them.")
    select = block.select
    for item in select.expressions:  # it may be an aggregate that sqlglot does not know
        if unknown := next((p for p in own_parts(item) if isinstance(p, exp.Anonymous)), None):
            return unsupported(unknown)
    if block.is_per_unit:
        return InvalidRequest(
            f"{shown(select.args.get('group') or select)} lists individuals: each row of the answer"
            " would be about one of them, and single rows are never shown. Group by something that"
            " many share, or put this in a subquery and aggregate its rows. Nothing was charged."
        )
    if block.parent and not any(_holds(source.part, select) for source in block.parent.sources):
        return InvalidRequest(
            f"The subquery {shown(select)} would let one individual's rows decide what the answer"
            " shows. Aggregate in it or make it SELECT DISTINCT, or"
            " join the private table in FROM. Nothing was charged."
        )
    rows = next(source for source in block.sources if source.relation.content == "rows")
    return InvalidRequest(
        f"The rows of {shown(rows.part)} are private, so they cannot be previewed or listed: single"
        " rows are never shown. Ask for totals instead, such as COUNT(*) or AVG(x) with GROUP BY."
        " Nothing was charged."
    )


def _source_of_rows(survey: Survey, query: exp.Expr) -> Block | None:
    """The outermost SELECT with private rows in its FROM, or the one within that groups them."""
    blocks = {id(block.select): block for block in survey.blocks}
    found = None
    pending, seen = [query], set()
    while pending:
        part = pending.pop(0)
        block = blocks.get(id(part))
        if block and block.is_release:
            continue
        if block and block.reads_rows:
            if block.is_per_unit and (found or not block.parent):
                return block
            found = found or block
        if isinstance(part, exp.Table) and (name := part.name.casefold()) not in seen:
            seen.add(name)
            pending += [survey.ctes[name]] if name in survey.ctes else []
        pending += [inner for inner in part.iter_expressions() if not isinstance(inner, exp.With)]
    return found


def _holds(part: exp.Expr, inner: exp.Expr) -> bool:
    return any(each is inner for each in part.find_all(exp.Select))


def check_private_from(block: Block) -> None:
    for source in block.sources:
        if source.relation.content == "noisy":
            raise InvalidRequest(
                f"{shown(source.part)} holds noisy aggregates, and cannot be joined to private"
                f" rows. {_ASK_FIRST}, or aggregate those rows too and join the two results."
            )


def noisy_for_each_row(query: exp.Expr) -> InvalidRequest:
    return InvalidRequest(
        f"{shown(query)} looks up a noisy aggregate for each private row. {_ASK_FIRST}."
    )


def compared_with_many(test: exp.Expr) -> InvalidRequest:
    return InvalidRequest(
        f"{shown(test)} compares private rows with many noisy values. Use IN, or compare with"
        " their MIN or MAX in a subquery."
    )


def correlated_release(block: Block) -> InvalidRequest:
    return InvalidRequest(
        f"{shown(block.select)} aggregates private rows anew for each value of"
        f" {shown(block.correlations[0].part)}. Use that only in an equality in WHERE, or aggregate"
        " with GROUP BY in a subquery of FROM and join to it."
    )


def stopped(reply: Reply, query: exp.Expr, session: Session) -> InvalidRequest:
    """For an outer query that DuckDB would not run, or that passed a limit."""
    workers = session.workers
    simplify = "Filter or aggregate before joining, and join on an equality."
    match reply.problem:
        case "forbidden":
            return _forbidden(reply.detail, query)
        case "type":
            text = f"The column {reply.detail}, which an answer cannot hold. CAST it to TEXT."
        case "time":
            text = f"The query took too long; the limit is {session.seconds:g} s. {simplify}"
        case "memory":
            text = f"The query needs more than {workers.memory_bytes // 10**6:,} MB. {simplify}"
        case "size":
            text = (
                f"The answer is past the limit of {MAX_GROUPS:,} rows, {MAX_OUTPUTS:,} columns or"
                f" {workers.answer_bytes >> 20} MiB. Add LIMIT, or ask for fewer columns."
            )
        case _ if "max_expression_depth" in reply.detail:
            text = "The query is nested too deeply. Simplify it."
        case _:
            said = reply.detail.partition("Candidate functions")[0]
            lines = [line.strip() for line in said.splitlines() if "__" not in line]
            text = f"The query cannot be run. {' '.join(lines) or reply.detail}".strip()
    return InvalidRequest(text)


def _forbidden(name: str, query: exp.Expr) -> InvalidRequest:
    calls = list(islice(query.find_all(exp.Func, exp.TableSample), _MOST_CALLS_TRIED))[::-1]
    written = re.compile(rf"\b{re.escape(name)}\b", re.IGNORECASE)
    if call := next((call for call in calls if written.search(spelling(call)[:100])), None):
        return unsupported(call)
    return InvalidRequest(f"{name[:60]} is not supported here. Remove it.")
