"""Measures a query's checks: noisy counts of the units that pass a limit or a bound."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import orjson

from accountant_server.answers.losses import Check, Finding
from accountant_server.kernel import maps
from accountant_server.kernel.accounting.pricing import scale_for, strength_at
from accountant_server.kernel.maps import LinearMap
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.plan import Plan, Tally
from accountant_server.kernel.purse import Purse, Table
from accountant_server.kernel.sums import Keys
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation, ContributionBounds, Measurement
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.measurements import groups_digest
from accountant_server.sql.relation import Rows
from accountant_server.strategies.plans import over_all_groups, plan_of
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal, Stored, Work
from accountant_server.strategies.stored import Known, combine, decode, draw_for, encode

_FALSE_ALARM = 0.004  # for all the checks of an answer together
_SCALE = 2**20
# Units are counted above these multiples of the row limit, and lose at most these multiples of it.
# The last bin has no end, so there is no estimate where it stands out.
_MULTIPLES, _LOSSES = (1, 2, 4, 8, 15), np.array([1, 3, 7, 14, 31])
_TOTAL_WEIGHT = 2  # their total decides whether to warn, so it gets most of the precision
_TOTAL_AND_BINS = np.vstack([np.full(len(_LOSSES), _TOTAL_WEIGHT), np.eye(len(_LOSSES), dtype=int)])


class Probe(NamedTuple):
    """One release, with a value for each of its checks, or several for a single check."""

    checks: Sequence[Check]
    query: Aggregation  # whose rows and keys it reads
    measurement: Measurement
    unit: int  # what one unit adds to a count
    within: Any = None
    alone: Plan | None = None  # where it cannot be a tally of the query's own plan


class CheckRound:
    """With `whole_table` the checks ignore WHERE and keys, so many queries share them."""

    def __init__(
        self, query: Aggregation, context: Context, offer: Offer, whole_table: bool = False
    ) -> None:
        if (Probe, whole_table) not in query.derived:
            query.derived[Probe, whole_table] = _probes(query, whole_table)
        self._probes: Sequence[Probe] = query.derived[Probe, whole_table][0]
        self._query, self._context, self._kind = query, context, offer.kind
        self._keys: dict[Check, str] = {}
        if query.tables <= context.versions.keys():
            data = sorted((table, context.versions[table]) for table in query.tables)
            for check, name in query.derived[Probe, whole_table][1].items():
                self._keys[check] = hashlib.sha256(
                    orjson.dumps([data, offer.kind, name])
                ).hexdigest()
        stored = context.find(list(self._keys.values()))
        self._held = {c: decode(stored[key])[0] for c, key in self._keys.items() if key in stored}
        self._draws: list[tuple[Probe, float]] = []
        self.strength = Fraction(0)
        for probe in self._probes:
            moved = maps.sensitivity(
                probe.measurement.tally, offer.kind, LinearMap(within=probe.within)
            )
            part = query.check_share * probe.measurement.weight * offer.strength
            scales = [self._held[c].scale * probe.unit for c in probe.checks if c in self._held]
            held = max(scales) if len(scales) == len(probe.checks) else None
            draw = draw_for(held, scale_for(offer.kind, moved, part), context.may_refine)
            if draw.scale:
                self._draws.append((probe, draw.scale))
                self.strength += strength_at(offer.kind, moved, draw.scale)

    def skip(self) -> None:
        """Makes do with what is stored."""
        self._draws, self.strength = [], Fraction(0)

    @property
    def riders(self) -> list[Measurement]:
        """To be tallied with the query's own measurements."""
        return [probe.measurement for probe, _ in self._draws if not probe.alone]

    @property
    def plans(self) -> list[Plan]:
        return [probe.alone for probe, _ in self._draws if probe.alone]

    @property
    def scales_seen(self) -> dict[str, float]:
        drawn = [check for probe, _ in self._draws for check in probe.checks if check in self._keys]
        return {self._keys[c]: self._held[c].scale if c in self._held else math.inf for c in drawn}

    @property
    def pin(self) -> bytes:
        return repr([([c.name for c in probe.checks], s) for probe, s in self._draws]).encode()

    def measure(
        self, purse: Purse, ridden: Table | None, first: int, keys: Keys | None
    ) -> dict[Check, Known]:
        """The riders are the tallies of `ridden` from `first` on."""
        known, places = {}, iter(range(first, first + len(self._draws)))
        for probe, scale in self._draws:
            groups = keys if probe.query.selects_keys else None
            if probe.alone:
                table, place = purse.tabulate(self._context.check(probe.alone), groups), 0
            elif ridden:
                table, place = ridden, next(places)
            shape = (len(groups[0]),) if groups else probe.query.shape
            linear = over_all_groups(shape)._replace(within=probe.within)
            counts = purse.release(table, place, scale, linear)[0] / probe.unit
            for check, own in zip(probe.checks, np.split(counts, len(probe.checks)), strict=True):
                known[check] = self._merged(self._held.get(check), Known(own, scale / probe.unit))
        return known

    def _merged(self, held: Known | None, new: Known) -> Known:
        if held is None or not self._context.may_refine:
            return new if held is None or new.scale < held.scale else held
        scale = held.scale * new.scale / math.hypot(held.scale, new.scale)
        return Known(combine(held.values, held.scale, new.values, new.scale), scale)

    def kept(self, measured: Mapping[Check, Known]) -> dict[str, Stored]:
        return {self._keys[c]: encode([known]) for c, known in measured.items() if c in self._keys}

    def findings(self, measured: Mapping[Check, Known] | None = None) -> tuple[Finding, ...]:
        known, found = {**self._held, **(measured or {})}, []
        tests = [(probe, check) for probe in self._probes for check in probe.checks]
        for probe, check in tests:
            if check in known:
                (units, *bins), noise = known[check].values, Noise(self._kind, known[check].scale)
                if units > max(noise.half_width(1 - 2 * _FALSE_ALARM / len(tests)), 0.25):
                    limit = probe.query.limits.rows ** (1 / probe.query.limits.power)
                    found.append(Finding(check, units, limit * _lost(units, bins, noise)))
        return tuple(found)

    def proposal(self) -> Proposal[tuple[Finding, ...]]:
        """The checks on their own."""
        riders = [(probe.query, probe.measurement) for probe, _ in self._draws if not probe.alone]
        ridden = [plan_of(riders[0][0], [each for _, each in riders])] if riders else []
        checked = [self._context.check(plan) for plan in (*ridden, *self.plans)]

        def run(purse: Purse | None) -> Outcome[tuple[Finding, ...]]:
            table = purse.tabulate(checked[0]) if purse and ridden else None
            measured = self.measure(purse, table, 0, None) if purse else {}
            return Outcome(self.findings(measured), self.kept(measured))

        work = Work.of(checked)
        return Proposal(self.strength, False, work, self.scales_seen, self.pin, self.findings, run)


def _lost(units: float, bins: Sequence[float], noise: Noise) -> float:
    """In multiples of the limit, with three deviations to spare."""
    if not bins or bins[-1] > max(3 * noise.scale, 0.1):
        return math.inf
    most = _LOSSES @ bins + 3 * noise.scale * np.linalg.norm(_LOSSES)
    return max(_TOTAL_WEIGHT * float(most), units)


def _probes(query: Aggregation, whole_table: bool) -> tuple[list[Probe], dict[Check, list[Any]]]:
    """With weights that add up to 1, and the name under which each check is stored."""
    checks = query.checks
    if whole_table:
        query = _over(query, replace(query.rows, condition=TRUE))
        checks = tuple(check for check in checks if check.counts not in ("cut", "groups"))
    probes = list(_unweighted(query, checks))
    total = sum(probe.measurement.weight for probe in probes)
    names = {}
    for at, probe in enumerate(probes):
        own, weight = probe.query, probe.measurement.weight / total
        probes[at] = probe._replace(measurement=replace(probe.measurement, weight=weight))
        groups = groups_digest(own.schema, own.rows, own.cells, own.keys)
        for check in probe.checks:
            edges = probe.measurement.tally.edges
            names[check] = [
                "check",
                groups,
                check.name,
                edges,
                own.selects_keys * own.limits.groups,
            ]
    return probes, names


def _over(query: Aggregation, rows: Rows) -> Aggregation:
    limits = ContributionBounds(query.limits.power, rows.limit**query.limits.power, 1, False)
    return replace(query, rows=rows, keys=(), limits=limits)


def _counting(tally: Tally, terms: Sequence[Expression], weight: Fraction) -> Measurement:
    return Measurement("sum", tuple(build.number(t, "COUNT") for t in terms), tally, "", weight)


def _unweighted(query: Aggregation, checks: Sequence[Check]) -> Iterator[Probe]:
    limits, one = query.limits, Fraction(1)
    for check in checks:
        if check.counts == "rows":
            has_bins = query.mechanism == "gaussian"  # Laplace noise has no precision to spare
            edges = tuple(limits.rows * each**2 for each in _MULTIPLES[: None if has_bins else 1])
            sizes = _counting(
                Tally((), 1, "rows", limits.power, limits.rows, 1, edges), [TRUE], one
            )
            unit, within = (_TOTAL_WEIGHT, _TOTAL_AND_BINS) if has_bins else (1, None)
            yield Probe([check], query, sizes, unit, within)
        elif check.counts == "groups":
            tally = Tally((), 1, "presence", 1, limits.groups, 1, (limits.groups,))
            groups, alone = _counting(tally, [TRUE], one), None
            if query.selects_keys:  # the query's own plan cuts a unit's groups before any tally
                alone = plan_of(query, [groups])._replace(max_groups=limits.groups + 1)
            yield Probe([check], query, groups, 1, alone=alone)
        elif check.rows:
            limit, own = check.rows.limit, _over(query, check.rows)
            sizes = _counting(Tally((), 1, "rows", 1, limit, 1, (limit,)), [TRUE], one)
            yield Probe([check], own, sizes, 1, alone=plan_of(own, [sizes]))
    flags = [check for check in checks if check.counts in ("cut", "values")]
    if all(check.counts == "cut" for check in flags):
        # Such a unit has rows to spare, and a count of rows needs no work on the others.
        for check in flags:
            tally = Tally((), 1, "rows", 1, query.rows.limit, _SCALE)
            rows = _counting(tally, [check.test], one / 3)
            yield Probe([check], query, rows, _SCALE * query.rows.limit)
        return
    # A unit spreads 1 over the tests that it passes, so many cost no more than one. Where each unit
    # has one row, a tally of one test is quicker, as it need not group by unit.
    is_apart = query.rows.single and len(flags) <= 2
    for together in [[check] for check in flags] if is_apart else [flags]:
        tally, weight = Tally((), 1, "values", 1, 1, _SCALE), Fraction(len(together), len(flags))
        tests = _counting(tally, [check.test for check in together], weight)
        if query.keys and not query.rows.single:  # far quicker than by unit and group together
            own = _over(query, query.rows)
            yield Probe(together, own, tests, _SCALE, alone=plan_of(own, [tests]))
        else:
            yield Probe(together, query, tests, _SCALE)
