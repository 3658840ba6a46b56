"""What the schema and the WHERE clause say of a value: its bounds, and the list of its keys.

A mistake here costs accuracy and never privacy: sums are clamped to whatever bounds it finds, and
keys that it does not list are left out.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.kernel.arrays import Values
from accountant_server.kernel.operators import OPERATORS, range_of
from accountant_server.kernel.ranges import TYPE_RANGES, ValueRange
from accountant_server.sql import effort
from accountant_server.sql.aggregation import MAX_GROUPS
from accountant_server.sql.evaluation import arrow_type, as_column, column_of, evaluate, product
from accountant_server.sql.expression import Expression

_MOST_COMBINATIONS = 50_000
_MOST_WORK = 50_000_000  # values × operations; past it, keys are not listed
_WORK_TO_HOLD = 10  # for each value of a range, which stays in memory

# Parts of an expression that settle its value, each with all the values that it can take.
Atoms = dict[Expression, Values]


class Domains:
    def __init__(self, condition: Expression) -> None:
        self._conjuncts = condition.conjuncts
        self._facts: dict[Expression, ValueRange] = {}
        self._lists: dict[Expression, tuple[Any, ...]] = {}
        self._spans: dict[Expression, ValueRange] = {}
        self._atoms: dict[Expression, Atoms | None] = {}
        self._work = 0
        effort.spend(effort.BUILDING * len(self._conjuncts))
        for conjunct in self._conjuncts:
            self._learn(conjunct)

    def _learn(self, conjunct: Expression) -> None:
        match conjunct.operation, conjunct.arguments:
            case "in", (value,):
                self._lists[value] = conjunct.setting
                if value.type != "text":
                    self._narrow(value, conjunct.setting[0], conjunct.setting[-1])
                self._narrow(value)
            case "less" | "at_most", (left, right) if left.type != "text":
                low = left.setting if left.is_literal else -math.inf
                high = right.setting if right.is_literal else math.inf
                if conjunct.operation == "less":
                    low, high = math.nextafter(low, math.inf), math.nextafter(high, -math.inf)
                self._narrow(left, high=high if right.is_literal else math.inf)
                self._narrow(right, low=low if left.is_literal else -math.inf)
            case "not", (test,) if test.operation in ("is_null", "in"):
                self._narrow(test.arguments[0])

    def _narrow(self, value: Expression, low: float = -math.inf, high: float = math.inf) -> None:
        if value.type != "float":
            low, high = float(np.ceil(float(low))), float(np.floor(float(high)))
        known = self._facts.get(value, ValueRange(low, high))
        self._facts[value] = ValueRange(max(low, known.low), min(high, known.high), False)
        if value.operation == "to_float":
            self._narrow(value.arguments[0], low, high)

    def span(self, value: Expression) -> ValueRange:
        if value not in self._spans:
            effort.spend(effort.BUILDING + len(value.arguments))
            span = self._span_from_parts(value)
            if fact := self._facts.get(value):
                span = ValueRange(max(span.low, fact.low), min(span.high, fact.high), False)
            self._spans[value] = span
        return self._spans[value]

    def _span_from_parts(self, value: Expression) -> ValueRange:
        if value.origin:
            return value.origin.span
        if not value.arguments:
            return value.span
        spans = [self.span(argument) for argument in value.arguments]
        span = range_of(value.operation, spans, value.setting, value.type != "float")
        if value.type in ("bool", "text"):
            return TYPE_RANGES[value.type]._replace(nullable=span.nullable)
        return span

    def values(self, value: Expression) -> Values | None:
        """All that it can be, sorted with NULL last; None where that cannot be listed."""
        try:
            return self._values(value)
        except pa.ArrowInvalid:  # a guarded part was listed with values that its guard rules out
            return None
        finally:
            self._atoms.clear()  # they may be large, and a cached plan would keep them

    def _affords(self, work: int) -> bool:
        self._work += work
        if affords := self._work <= _MOST_WORK:
            effort.spend(work // effort.VALUES_PER_STEP)
        return affords

    def _values(self, value: Expression) -> Values | None:
        atoms = self._atoms_of(value)
        if atoms is None:
            return None
        count = _combinations(atoms)
        tests = [test for test in self._conjuncts if follows_from(test, atoms)]
        if not self._affords(count * sum(part.size for part in (value, *tests))):
            return None
        given = dict(zip(atoms, product(list(atoms.values())), strict=True))
        found = as_column(evaluate(value, given), count)
        for test in tests:
            passes = as_column(evaluate(test, given), len(found))
            found = found.filter(passes)
            given = {atom: column.filter(passes) for atom, column in given.items()}
        return pc.unique(pc.add(found, 0.0) if value.type == "float" else found).sort()

    def _atoms_of(self, value: Expression) -> Atoms | None:
        if value not in self._atoms:
            self._atoms[value] = self._find_atoms(value)
        return self._atoms[value]

    def _find_atoms(self, value: Expression) -> Atoms | None:
        """Prefers the deepest atoms, as `age - age % 10` takes fewer values than its range has."""
        if value.is_literal:
            return {}
        joint = None
        chooses = value.type in ("bool", "text") or value.operation == "case"
        if not (_is_opaque(value) or (chooses and value.is_loose)):
            parts = [self._atoms_of(argument) for argument in value.arguments]
            if all(part is not None for part in parts):
                joint = {atom: column for part in parts for atom, column in (part or {}).items()}
                if _combinations(joint) <= _MOST_COMBINATIONS:
                    return joint
        ways: list[Callable[[Expression], Values | None]] = [self._listed]
        ways += [] if joint and len(joint) == 1 else [self._range]
        for way in ways:
            if (own := way(value)) is not None:
                null = pa.nulls(int(self.span(value).nullable), own.type)
                return {value: pa.concat_arrays([own.drop_null(), null])}
        return joint if joint and len(joint) == 1 else None

    def _listed(self, value: Expression) -> Values | None:
        if value.origin and (declared := value.origin.values()) is not None:
            return declared
        if value in self._lists:
            return column_of(self._lists[value], value.type)
        if value.type == "bool":
            return column_of([False, True], "bool")
        arguments = value.arguments
        branches = {
            "case": value.branches,
            "coalesce": arguments,
            "guard": arguments[:1],
            "nullif": arguments[:1],
        }.get(value.operation, ())
        lists = [self._values(branch) for branch in dict.fromkeys(branches)]
        if not lists or any(listed is None for listed in lists):
            return None
        union = pc.unique(pa.concat_arrays(lists))
        return union if len(union) <= MAX_GROUPS else None

    def _range(self, value: Expression) -> Values | None:
        if value.type not in ("int", "date") and value.operation not in ("floor", "round"):
            return None
        low, high, _ = self.span(value)
        low, high = max(low, value.span.low), min(high, value.span.high)
        if not (self.span(value).magnitude < 2**53 and high - low < MAX_GROUPS):
            return None
        if not self._affords(max(int(high - low), 0) * _WORK_TO_HOLD):
            return None
        return pa.array(np.arange(int(low), int(high) + 1)).cast(arrow_type(value.type))


def _combinations(atoms: Atoms) -> int:
    return math.prod(map(len, atoms.values()))


def _is_opaque(value: Expression) -> bool:
    """Its arguments do not settle it. The unit's stored columns are read with no origin."""
    operator = OPERATORS.get(value.operation)
    is_evaluated = value.is_literal or (operator and operator.exact and operator.evaluate)
    return bool(value.origin) or not is_evaluated


def follows_from(value: Expression, known: Collection[Expression]) -> bool:
    return not any(
        part not in known and _is_opaque(part)
        for part in value.walk(lambda part: part in known or bool(part.origin))
    )
