"""Draws the missing precision of residuals, from as few tables as hold them all.

Privacy does not rest on any of this: the purse works out each map's sensitivity from the tally's
own clipping, and refuses to spend more than was paid.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accountant_server.kernel.check import Checked
from accountant_server.kernel.plan import Plan
from accountant_server.kernel.purse import Purse
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Measurement
from accountant_server.sql.expression import Expression
from accountant_server.sql.lowering import lower
from accountant_server.strategies.proposal import Context
from accountant_server.strategies.shared import residuals
from accountant_server.strategies.shared.families import TopUp
from accountant_server.strategies.shared.stock import Stock
from accountant_server.strategies.shared.views import Axes, View

Draws = dict[TopUp, dict[Axes, float]]  # for each tally, the scale of each residual


class Reading(NamedTuple):
    checked: Checked
    axes: Axes
    draws: Draws


def readings_for(top_ups: Iterable[TopUp], context: Context) -> list[Reading]:
    together: dict[tuple[object, ...], tuple[View, int | None, Axes, Draws]] = {}
    for each in top_ups:
        view, waiting = each.family.view, each.drawn
        cells = view.blocks.cells_of(each.lacking) if waiting else 0
        for axes in sorted(waiting, key=len, reverse=True):
            if axes in waiting:
                name = view.name, view.blocks.keys, cells, axes
                *_, draws = together.setdefault(name, (view, cells, axes, {}))
                draws[each] = {p: waiting.pop(p) for p in residuals.subsets(axes) if p in waiting}
    return [
        Reading(context.check(_plan(view, cells, axes, draws)), axes, draws)
        for view, cells, axes, draws in together.values()
    ]


def _term(measurement: Measurement) -> Expression:
    return build.number(measurement.terms[0], "COUNT")


def _plan(view: View, cells: int | None, axes: Axes, draws: Draws) -> Plan:
    """A unit's weight comes from all its rows, and so is the same in every table."""
    measurements = [each.family.measurement for each in draws]
    tallied = [(each.terms, each.tally) for each in measurements]
    name, derived = (
        (Reading, view.name, view.blocks.keys, cells, axes, *tallied),
        view.query.derived,
    )
    if name not in derived:
        derived[name] = _lowered(view, cells, axes, measurements)
    plan: Plan = derived[name]
    return plan


def _lowered(view: View, cells: int | None, axes: Axes, measurements: list[Measurement]) -> Plan:
    keys = [key.expression for key in view.blocks.keys] + [axis.expression for axis in axes]
    rows = lower(view.rows, [*keys, *map(_term, measurements)])
    tallies = tuple(
        each.tally._replace(terms=rows.nodes([_term(each)]), power=1, clip=view.rows.limit)
        for each in measurements
    )
    listed = [key.values or () for key in view.blocks.keys] + [axis.values for axis in axes]
    return Plan(rows.relation, tallies, rows.nodes(keys), tuple(listed), cells=cells)


def measure(
    purse: Purse, top_ups: Iterable[TopUp], readings: Sequence[Reading]
) -> dict[TopUp, list[Stock]]:
    stocks = {each: list(each.stocks) for each in top_ups}
    for checked, axes, draws in readings:
        table = purse.tabulate(checked)
        for tally, (each, scales) in enumerate(draws.items()):
            family, blocks = each.family, each.family.view.blocks
            for part, scale in scales.items():
                size, at = residuals.size(part), family.parts[part]
                noisy = purse.release(
                    table,
                    tally,
                    scale * size * family.measurement.sensitivity,
                    residuals.centring(axes, part, len(blocks.keys)),
                )
                noisy = noisy.reshape(math.prod(blocks.shape), *map(len, part))[blocks.places]
                new = residuals.centred(noisy) / size
                stocks[each][at] = stocks[each][at].after(each.lacking, new, scale, refines=True)
    return stocks
