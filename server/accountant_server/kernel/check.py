"""The boundary of the kernel: `check` makes the only kind of plan that can be priced or run."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from accountant_server.kernel.cells import cell_filter
from accountant_server.kernel.facts import is_constant
from accountant_server.kernel.ownership import FanOut, Ownership
from accountant_server.kernel.plan import Node, Plan, Tally
from accountant_server.kernel.schema import Schema
from accountant_server.kernel.totality import Effort, UnsoundPlan, require

MOST_SUMS = 20_000_000  # that one plan gives
MOST_TERMS = 512
_LARGEST_EXACT = 2**53  # floats hold every integer up to here
_SEAL = object()

# Nanoseconds, for the bound on what one unit's values can add to the time of a query.
_GROUPING = 10  # for a row
_STARTING = 400  # for an operator that would otherwise have had no row to run on
_SELECTING = 5000  # for each of a unit's private keys
_LIVE_SLOWDOWN = 10  # those engines interpret a row at a time
_ROWS_JUDGED = 1000  # a unit with more rows than this takes as long to read as to compute on


@dataclass(frozen=True, eq=False)
class Checked:
    """A plan, with what was derived of it."""

    schema: Schema
    plan: Plan
    tables: frozenset[str]
    private_scans: int
    cell_filter: Node
    light_rows: float  # that a unit within its limits has, on any data; infinite if unknown
    rows: float  # that any unit has
    seconds: float  # W: the most time that one unit's values can add
    steered_seconds: float  # the part of it that a query can switch on for a unit of its choice
    seal: object = field(repr=False)

    def __post_init__(self) -> None:
        if self.seal is not _SEAL:
            raise TypeError("only `check` makes a checked plan")

    @cached_property
    def digest(self) -> bytes:
        """Of the plan. Only the choice of a noise stream rests on it."""
        return hashlib.sha256(f"{self.plan[:-1]!r} {self.plan.cells or 0:x}".encode()).digest()

    def width(self, tally: Tally) -> int:
        """How many sums it has for each group, or for each bin of one."""
        return len(tally.edges or tally.terms)


def check(schema: Schema, plan: Plan, fan_out: FanOut) -> Checked:
    """Refuses any plan that it cannot show to be total, and to keep each row with one unit."""
    try:
        return _check(schema, plan, fan_out)
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise UnsoundPlan("its plan is malformed") from error


def _check(schema: Schema, plan: Plan, fan_out: FanOut) -> Checked:
    hash(plan)  # only what cannot change afterwards has a hash
    ownership = Ownership(schema, fan_out)
    owned = ownership.of(plan.rows)
    require(owned.private, "it reads no private table")
    require(not any(key.nan for key in ownership.evaluate(owned, plan.keys)), "a key could be NaN")
    terms = [term for tally in plan.tallies for term in tally.terms]
    require(0 < len(terms) <= MOST_TERMS, "it has too many terms, or none")
    ownership.evaluate(owned, [*terms, *(plan.bins[:1] if plan.bins else ())], "int")
    for tally in plan.tallies:
        _check_tally(tally, binned=plan.bins is not None)
    _check_groups(plan)

    tables = frozenset(scan.table for scan in ownership.scans)
    efforts = [*ownership.efforts, (owned.rows, Effort(0, _GROUPING))]
    if plan.listed is None:
        efforts.append((min(plan.max_groups or math.inf, owned.rows), Effort(0, 0, _SELECTING)))
    slowdown = _LIVE_SLOWDOWN if any(schema.tables[name].source for name in tables) else 1
    return Checked(
        schema,
        plan,
        tables,
        sum(not schema.tables[scan.table].public for scan in ownership.scans),
        cell_filter(schema, plan.cells),
        owned.light_rows if owned.certain else math.inf,
        owned.rows if owned.certain else math.inf,
        _seconds(efforts, math.inf, math.inf) * slowdown,
        _seconds(efforts, _ROWS_JUDGED, 1),
        _SEAL,
    )


def _seconds(efforts: Sequence[tuple[float, Effort]], most_rows: float, most_texts: float) -> float:
    return 1e-9 * sum(
        effort.operators * _STARTING
        + effort.nanoseconds * min(rows, most_rows)
        + effort.on_stored_text * min(rows, most_texts)
        for rows, effort in efforts
    )


def _are_counts(*numbers: object, least: int = 1) -> bool:
    return all(type(number) is int and number >= least for number in numbers)


def _check_tally(tally: Tally, binned: bool) -> None:
    require(
        _are_counts(tally.bound, tally.clip, tally.scale, tally.power)
        and tally.power <= 2
        and tally.size_by in ("rows", "values", "presence")
        and (len(tally.terms) == 1 or (tally.size_by == "values" and tally.terms))
        and (not binned or (tally.size_by == "rows" and not tally.edges))
        and _are_counts(*tally.edges, least=0)
        and list(tally.edges) == sorted(set(tally.edges))
        and len(tally.edges) <= MOST_TERMS,
        "a tally is malformed",
    )
    most = max(unit_bound(tally._replace(edges=())), *tally.edges, 0)
    require(
        max(most, tally.bound**tally.power) < _LARGEST_EXACT**tally.power, "a bound is too large"
    )
    require(tally.size_by == "values" or tally.clip < _LARGEST_EXACT, "a clip is too large")


def _check_groups(plan: Plan) -> None:
    require(plan.max_groups is None or _are_counts(plan.max_groups), "max_groups is malformed")
    require(plan.bins is None or _are_counts(plan.bins[1]), "the bins are malformed")
    if plan.listed is None:
        require(plan.keys, "it selects keys, and has none")
        return
    for key, values in zip(plan.keys, plan.listed, strict=True):
        # A key that is listed twice would be shown twice. Only the first of a long list is
        # typed here: the rest never reach SQL, and one of another type matches no row.
        require(len(set(values)) == len(values), "a key is listed twice")
        require(all(v is None or is_constant(v, key.type) for v in values[:1]), "a bad key")
    width = sum(len(tally.edges or tally.terms) for tally in plan.tallies)
    sums = math.prod(map(len, plan.listed)) * width * (plan.bins[1] if plan.bins else 1)
    require(sums <= MOST_SUMS, "it has too many groups")


def unit_bound(tally: Tally) -> int:
    """The norm of all that one unit adds to a tally, raised to the tally's power.

    It follows from the last step of `compile` alone, whatever the rows and the keys are. By values
    and by presence, the unit's vector is itself clipped. By rows, it has n[g] rows in group g, each
    within `bound`, so its totals there, over all bins, add up to at most bound · n[g] in size, and
    ‖n‖ is clipped. A unit that is counted under an edge adds a single 1.
    """
    if tally.edges:
        return 1
    per_row = tally.bound if tally.size_by == "rows" else 1
    return int(tally.clip * (per_row * tally.scale) ** tally.power)
