"""The checks of limits behind shared figures. Queries of the same rows share these too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import orjson

from accountant_server.answers.losses import Finding
from accountant_server.kernel.purse import Purse
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.expression import TRUE, digest_of
from accountant_server.strategies.checks import CheckRound
from accountant_server.strategies.combined import best_of
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal
from accountant_server.strategies.shared.figures import Source
from accountant_server.strategies.shared.periods import by_version_of_periods
from accountant_server.strategies.shared.stock import keys_for

Found = Mapping[
    str, tuple[float, float]
]  # by a check's name, the units past it and their lost rows


def rows_checked(source: Source) -> object:
    rows = source.query.rows
    return replace(rows, condition=TRUE).digest, source.blocks.cells, source.blocks.keys


def _over(sources: Sequence[Source], cells: int | None) -> Aggregation:
    """One query with the checks of all."""
    query = sources[0].query
    if len(sources) == 1 and cells == query.cells:
        return query
    checks = {check.name: check for source in sources for check in source.query.checks}
    return replace(query, cells=cells, checks=tuple(checks.values()))


def _round(
    sources: Sequence[Source], cells: int | None, context: Context, offer: Offer
) -> CheckRound:
    query = _over(sources, cells)
    context = by_version_of_periods(query, context)
    return CheckRound(query, context, offer, whole_table=not sources[0].filters_first)


def limit_bites(source: Source, context: Context, offer: Offer) -> bool:
    """As far as checks that were paid for have shown."""
    found = propose_checks([source], 0, context, offer).preview()
    return any(check.counts == "rows" and check.name in found for check in source.query.checks)


def propose_checks(
    sources: Sequence[Source], drawn: int | None, context: Context, offer: Offer
) -> Proposal[Found]:
    """`drawn` has the cells that are measured anyway. Without any, no check is paid for."""
    blocks = sources[0].blocks
    if drawn is not None and blocks.cells is not None:
        drawn &= blocks.cells
    is_by_period = bool(blocks.keys) or blocks.each_period
    cells = drawn if is_by_period and drawn not in (0, None) else blocks.cells
    checks = _round(sources, cells, context, offer)
    if drawn == 0 or not covers(drawn, cells):
        checks.skip()
    proposal = checks.proposal().then(_by_name)
    return _with_records(proposal, sources, context) if is_by_period else proposal


def covers(cells: int | None, others: int | None) -> bool:
    return cells is None or (others is not None and not others & ~cells)


def _by_name(findings: Sequence[Finding]) -> Found:
    return {check.name: (units, lost) for check, units, lost in findings}


def _with_records(
    proposal: Proposal[Found], sources: Sequence[Source], context: Context
) -> Proposal[Found]:
    """A period is checked when it is measured, so what was found is stored with the period."""
    blocks = sources[0].blocks
    rows, names = replace(sources[0].query.rows, condition=TRUE).digest, blocks.names(context)
    checks = {check.name for source in sources for check in source.query.checks}
    keys = {check: keys_for(digest_of("finding", rows, check), names) for check in sorted(checks)}
    stored = context.find([key for own in keys.values() for key in own])

    def found(records: Mapping[str, tuple[float, bytes]]) -> Found:
        """Periods that were checked together have the same record."""
        totals = {}
        for check, own in keys.items():
            if bodies := sorted({records[key][1] for key in own if key in records}):
                units, lost = zip(*(map(float, orjson.loads(body)) for body in bodies), strict=True)
                totals[check] = sum(units), sum(lost)
        return totals

    def run(purse: Purse | None) -> Outcome[Found]:
        if not purse:
            return Outcome(found(stored))
        outcome, drawn = proposal.run(purse), blocks.within(proposal.work.cells)
        # The store keeps the least scale, and so here the most units.
        records = {
            key: (1 / figures[0], orjson.dumps(list(map(str, figures))))
            for check, figures in outcome.answer.items()
            for key, is_drawn in zip(keys[check], drawn, strict=False)
            if is_drawn
        }
        kept = best_of([stored, records])
        return Outcome({**outcome.answer, **found(kept)}, {**outcome.kept, **records})

    return replace(proposal, preview=lambda: found(stored), run=run)
