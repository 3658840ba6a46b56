"""How one query could be measured, whatever is stored and whatever it may cost."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from accountant_server.errors import InvalidRequest
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.shared import room
from accountant_server.strategies.shared.blockwise import Blockwise
from accountant_server.strategies.shared.prefix_sums import PrefixRoot
from accountant_server.strategies.shared.running import root_for
from accountant_server.strategies.shared.tables import Workload
from accountant_server.strategies.shared.views import View, view_of


@dataclass(frozen=True)
class Ways:
    """It is kept with the query."""

    query: Aggregation

    @classmethod
    def of(cls, query: Aggregation) -> "Ways":
        ways: Ways = query.derived.setdefault(cls, cls(query))
        return ways

    @property
    def is_many(self) -> bool:
        return len(self.query.presentation.grouping_sets) > 1

    @cached_property
    def root(self) -> PrefixRoot | None:
        return root_for(self.query)

    @cached_property
    def workload(self) -> Workload | None:
        query = self.query
        if query.is_linear and room.fits(view := view_of(query), is_alone=not self.is_many):
            return Workload([view], [1.0])
        if query.groups > query.most_groups and not query.selects_keys:
            raise InvalidRequest(
                f"The declared keys make {query.groups:,} groups, and the grouping sets are too"
                " large to be measured apart. Ask for fewer sets, or for keys with fewer values."
            )
        return None

    @cached_property
    def other_workloads(self) -> list[Workload]:
        """The table as a part of larger ones: of more values, of all cells, or by period."""
        query, columns = self.query, set(self.query.rows.condition.origins)
        own, views = view_of(query), [view_of(query, columns)]
        if query.schema.partition:
            views.append(view_of(query, columns, all_cells=True))
        if query.schema.has_periods:
            views.append(replace(own, blocks=replace(own.blocks, each_period=True)))
        distinct = {_identity(view): view for view in views if _identity(view) != _identity(own)}
        return [Workload([v], [1.0]) for v in distinct.values() if room.fits(v, is_alone=True)]

    @cached_property
    def blockwise(self) -> Blockwise | None:
        query = self.query
        if not query.schema.has_periods or query.selects_keys or query.clips:
            return None
        blockwise = Blockwise.of(query)
        keys = len(blockwise.blocks) * len(query.measurements)
        return blockwise if 0 < keys <= room.MOST_KEYS else None


def _identity(view: View) -> object:
    return view.name, view.blocks.cells, view.blocks.each_period, view.tables[0].choices


def subtotal_factor(query: Aggregation) -> int:
    """The most groups that one row adds up. With private keys, that is not known beforehand."""
    sets = query.presentation.grouping_sets
    shown = min(math.prod(query.shape[place] for place in kept) for kept in sets)
    return 1 if query.selects_keys else query.groups // shown
