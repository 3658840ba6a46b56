"""What a strategy has found for one query, before it is finished."""

from collections.abc import Sequence
from typing import NamedTuple

from accountant_server.answers.finish import Noisy
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.sql.aggregation import Aggregation
from accountant_server.strategies.shared.periods import Blocks


class Figures(NamedTuple):
    noises: Sequence[Noise]  # of each measurement's least exact row
    noisy: Noisy | None = None  # a dry run has none


class Source(NamedTuple):
    """Which rows a query's figures rest on."""

    query: Aggregation
    blocks: Blocks
    filters_first: bool  # before a unit's rows are counted against their limit
