"""The limits that could change a query's answer. Each gets a noisy count of the units past it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accountant_server.answers.losses import Check, Exposure
from accountant_server.kernel.ownership import ROWS_KEPT, SURPLUS
from accountant_server.kernel.schema import Column
from accountant_server.sql import columns
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.expression import TRUE, Expression, digest_of
from accountant_server.sql.grids import NO_BOUND
from accountant_server.sql.overruns import Overrun, overruns
from accountant_server.sql.relation import BaseTable, FromItem, Rows

_RAISE_LIMIT = "Ask the dataset's steward to raise max_rows_per_unit"


def checks_for(query: Aggregation, exposures: Sequence[Exposure]) -> tuple[Check, ...]:
    bounds = list(_of_bounds(query.rows, exposures))
    keys = [each for key in query.keys for each in overruns(key.expression, query.rows)]
    capped = {each.test: _of_overrun(each) for each in keys if each.column is None}
    for check in bounds:
        capped.pop(check.test, None)
    return (*_of_rows(query, exposures), *bounds, *capped.values())


def _of_rows(query: Aggregation, exposures: Sequence[Exposure]) -> Iterator[Check]:
    rows, limits = query.rows, query.limits
    every = dict.fromkeys(range(len(exposures)), frozenset[int]())
    of_units = {at: every[at] for at in every if exposures[at].function == "units"}
    of_rows = {at: every[at] for at in every if at not in of_units}
    for item in _truncated(rows):
        inner = item.relation
        if isinstance(inner, BaseTable) and item.cut:
            alone = Rows((FromItem(inner),), TRUE, item.cut.unit, item.cut.limit, single=False)
            limit = f'the {item.cut.limit:,} rows of "{inner.table}" that a join keeps'
            text = f"have more than {limit}. {_RAISE_LIMIT}, or aggregate before the join"
            yield Check("past_limit", "joined", alone.digest, text, every, rows=alone)
    if rows.single or not exposures:
        return
    if of_rows and not query.clips:  # a search for a clip counts the units past its ceiling
        text = f"have more than the limit of {rows.limit:,} rows. {_RAISE_LIMIT}"
        if limits.rows < rows.limit**limits.power:
            text = "have more rows than max_rows_per_group and max_groups allow. Raise those"
        yield Check("past_limit", "rows", "rows", text, of_rows)
    if query.selects_keys or (of_units and limits.groups < query.groups):
        remedy = "Raise max_groups" if limits.groups < rows.limit else _RAISE_LIMIT
        text = f"are in more than the limit of {limits.groups:,} groups. {remedy}"
        yield Check(
            "past_limit", "groups", "groups", text, every if query.selects_keys else of_units
        )
    if not (query.keys or rows.condition != TRUE):  # the count of rows sees them, then
        return
    for position, item in enumerate(rows.sources):
        if isinstance(inner := item.relation, BaseTable) and inner.limit and query.schema.unit:
            surplus = columns.stored(position, SURPLUS, Column(type="int"))
            test = build.less(build.whole(0), surplus)
            text = (
                f"have more than {ROWS_KEPT} times the limit of {inner.limit:,} rows in"
                f' "{inner.table}", and their further rows are not read. {_RAISE_LIMIT}'
            )
            yield Check("past_limit", "cut", test.digest, text, every, test)


def _truncated(rows: Rows) -> Iterator[FromItem]:
    for item in rows.sources:
        yield item
        for branch in item.relation.branches:
            yield from _truncated(branch)


def _of_bounds(rows: Rows, exposures: Sequence[Exposure]) -> Iterator[Check]:
    found: dict[Expression, Check] = {}
    for index, exposure in enumerate(exposures):
        if exposure.function in ("sum", "mean", "quantile"):
            for each in overruns(exposure.value, rows):
                check = found.get(each.test) or _of_overrun(each)
                found[each.test] = replace(check, moves={**check.moves, index: each.moves})
    return iter(found.values())


def _of_overrun(overrun: Overrun) -> Check:
    test, column, bound, side, _, _ = overrun
    past, name = ("above", "max") if side > 0 else ("below", "min")
    code, text = "clamped", f'have a value of "{column}" {past} its {name}, which is read as the'
    text += f" {name}. Ask the dataset's steward for wider bounds; with clip=True they cost little"
    if column is None and abs(bound) == NO_BOUND:
        text = f"have a value {past} {bound:g}, the most that clip=True reads. Divide the value"
    elif column is None:
        code = "past_limit"
        text = (
            f"have a count or a sum {past} {bound:,g}, where the row limit caps it. {_RAISE_LIMIT}"
        )
    return Check(code, "values", digest_of(test.digest), text, {}, test)
