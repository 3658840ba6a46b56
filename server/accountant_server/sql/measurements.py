"""Chooses the tally behind each measurement, and the limits on what one unit adds to it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from accountant_server.answers.quantiles import Tree
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.plan import Tally, constant
from accountant_server.kernel.schema import Schema
from accountant_server.sql.aggregation import ContributionBounds, Key, Kind, Measurement
from accountant_server.sql.cell_digest import cell_digest
from accountant_server.sql.expression import Expression, digest_of
from accountant_server.sql.relation import Rows, digests

MAX_MEASUREMENTS = 64
_WEIGHT_BITS = 20
_HIGHEST_CEILING = 2**52
_PLACEHOLDER = constant(None, "int")


def limits_for(
    rows: Rows,
    keys: Sequence[Key],
    mechanism: NoiseKind,
    max_groups: int | None,
    max_rows_per_group: int | None,
) -> ContributionBounds:
    power = 2 if mechanism == "gaussian" else 1
    most_groups = min(rows.limit, math.prod(len(k.values or range(rows.limit)) for k in keys))
    groups = min(max_groups or most_groups, most_groups)
    most = rows.limit**power
    allowed = min(most, groups * (max_rows_per_group or rows.limit) ** power)
    return ContributionBounds(
        power, allowed, groups, lowered=allowed < most or groups < most_groups
    )


def groups_digest(schema: Schema, rows: Rows, cells: int | None, keys: Sequence[Key]) -> str:
    listed = [(key.expression.digest, key.values) for key in keys]
    return digest_of(rows.digest, cell_digest(schema, cells), listed)


class Measurements:
    """Collects those of one query. Aggregates that ask for the same one share it."""

    def __init__(
        self, rows: Rows, groups: str, keys: Sequence[Key], limits: ContributionBounds, clips: bool
    ) -> None:
        self._limits, self._weighted = limits, not rows.single
        self._selects_keys = any(key.values is None for key in keys)
        self._groups, self._clips = groups, clips
        self._found: list[Measurement] = []
        if self._selects_keys:
            self.add("selection", ())

    def add(
        self,
        kind: Kind,
        terms: tuple[Expression, ...],
        reach: int = 1,
        tree: Tree | None = None,
        step: float = 1.0,
    ) -> tuple[int, int]:
        """Its index and its scale. `reach` bounds the sum of the sizes of one row's terms."""
        wanted = self.described(kind, terms, reach, tree, step)
        for index, other in enumerate(self._found):
            if other.fingerprint == wanted.fingerprint:
                return index, wanted.scale
        if len(self._found) >= MAX_MEASUREMENTS:
            raise InvalidRequest(
                f"The query needs more than {MAX_MEASUREMENTS} measurements. Split it, or use"
                " GROUP BY in place of many similar aggregates."
            )
        self._found.append(wanted)
        return len(self._found) - 1, wanted.scale

    def described(
        self,
        kind: Kind,
        terms: tuple[Expression, ...],
        reach: int = 1,
        tree: Tree | None = None,
        step: float = 1.0,
    ) -> Measurement:
        limits = self._limits
        scale = 2 ** max(_WEIGHT_BITS + 1 - reach.bit_length(), 0) if self._weighted else 1
        # A count of units sees a 0/1 vector over at most `groups` groups. A selection's vector has
        # norm 1.
        norm = {"units": limits.groups, "selection": 1}.get(kind, limits.rows)
        kept_keys = limits.groups if self._selects_keys else None
        fingerprint = digest_of(
            self._groups, kind, digests(terms), scale, tree, limits.power, norm, kept_keys
        )
        tally = Tally((_PLACEHOLDER,), reach, "rows", limits.power, norm, scale)
        if kind in ("units", "selection"):
            tally = tally._replace(size_by="presence")
        elif len(terms) > 1:
            clip = norm * reach**limits.power
            tally = tally._replace(terms=tally.terms * len(terms), size_by="values", clip=clip)
        finds_clip = self._clips and tally.size_by == "rows"
        if finds_clip and not tree:
            ceiling = min(norm * reach**limits.power, _HIGHEST_CEILING**limits.power)
            tally = tally._replace(size_by="values", clip=ceiling)
        if finds_clip := finds_clip and (self._weighted or reach > 1):
            fingerprint = digest_of(fingerprint, "clip")
        return Measurement(
            kind, terms, tally, fingerprint, Fraction(1), tree, None, finds_clip, step
        )

    def weighted(self) -> tuple[Measurement, ...]:
        """Equal parts of the budget, but a third at least for selection, which gates the rest."""
        count = len(self._found)
        weights = [Fraction(1, count)] * count
        if self._selects_keys and count > 3:
            weights = [Fraction(1, 3)] + [Fraction(2, 3 * (count - 1))] * (count - 1)
        return tuple(replace(m, weight=w) for m, w in zip(self._found, weights, strict=True))
