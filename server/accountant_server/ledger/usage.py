"""Summaries of a journal, aggregated in the database. Amounts are on the ledger's scale."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Double, Select, Text, and_, cast, func, or_, select
from sqlalchemy import literal_column as constant
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from accountant_server.ledger.database import Row, Session, Statement
from accountant_server.ledger.journal import Entry, read_entries
from accountant_server.ledger.tables import journal

_POINTS = 500

_entry = journal.c
_loss, _delta = cast(_entry.loss, Double), cast(_entry.delta, Double)
_is_refusal = _entry.kind == "refusal"
_is_approval = and_(_entry.request_id != "", ~_is_refusal, _entry.kind != "warning")
_has_cost = or_(_entry.loss != "0", _entry.delta != "0")
_used_shared_tables = and_(_entry.loss_saved > 0, _entry.detail.contains('"shared":true'))


class _cells_charged(FunctionElement[str]):
    """The "cells" of an entry's detail, or NULL for all. Neither form raises on a damaged one."""

    type = Text()
    inherit_cache = True


@compiles(_cells_charged)
def _compile_cells_charged(_: _cells_charged, compiler: SQLCompiler, **__: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "CASE WHEN json_valid(detail) THEN json_extract(detail, '$.cells') END"
    return """substring(detail from '"cells":"([^"]*)"')"""


class CallerTotals(NamedTuple):
    caller: str
    approved: int
    reused: int
    shared: int
    refused: int
    loss: float
    delta: float
    loss_saved: float
    loss_saved_by_sharing: float


@dataclass(frozen=True)
class JournalSummary:
    """Questions about one dataset's journal, all answered from the session's snapshot."""

    session: Session
    dataset: str

    def _rows(self, query: Select[*tuple[Any, ...]]) -> list[Row]:
        return self.session.rows(Statement(query.where(_entry.dataset == self.dataset)))

    def kinds(self) -> tuple[dict[str, int], int, int]:
        """How many entries there are of each kind, and the times of the first and the last."""
        rows = self._rows(
            select(_entry.kind, func.count(), func.min(_entry.at), func.max(_entry.at)).group_by(
                _entry.kind
            )
        )
        return (
            {kind: count for kind, count, _, _ in rows},
            min((row[2] for row in rows), default=0),
            max((row[3] for row in rows), default=0),
        )

    def loss_over_time(self, first: int, last: int) -> list[Row]:
        """For each span of time that has entries: its number, its end, the fullest cell's loss."""
        span = _span(first, last)
        query = select(span, func.max(_entry.at), func.max(_entry.loss_spent))
        return sorted(self._rows(query.group_by(span)))

    def delta_over_time(self, first: int, last: int) -> list[Row]:
        """For each span of time and set of cells: the span's number, the cells, the δ charged."""
        span, cells = _span(first, last), _cells_charged()
        query = select(span, cells, func.sum(_delta)).where(_entry.delta != "0")
        return self._rows(query.group_by(span, cells))

    def spend_since(self, moment: int) -> list[Row]:
        """For each set of cells: the cells, and the loss and the δ that requests spent on it."""
        cells = _cells_charged()
        query = select(cells, func.sum(_loss), func.sum(_delta))
        return self._rows(query.where(_is_approval, _has_cost, _entry.at >= moment).group_by(cells))

    def callers(self) -> list[CallerTotals]:
        requests = func.count(_entry.request_id.distinct())  # one that resumed has two entries
        query = select(
            _entry.caller,
            requests.filter(_is_approval),
            func.count().filter(_is_approval, ~_has_cost, _entry.loss_saved > 0),
            func.count().filter(_is_approval, _used_shared_tables),
            func.coalesce(func.sum(_entry.occurrences).filter(_is_refusal), 0),
            func.sum(_loss),
            func.sum(_delta),
            func.sum(_entry.loss_saved),
            func.coalesce(func.sum(_entry.loss_saved).filter(_used_shared_tables), 0),
        )
        rows = self._rows(query.where(_entry.request_id != "").group_by(_entry.caller))
        return list(map(CallerTotals._make, rows))

    def costliest(self, limit: int) -> list[Entry]:
        """The requests with the most loss, and those with the most δ."""
        found = (
            read_entries(
                self.session, self.dataset, _is_approval, part > 0, limit=limit, order=part.desc()
            )
            for part in (_loss, _delta)
        )
        return sorted({entry for entries in found for entry in entries})

    def latest(self, *kinds: str, limit: int, before: int = 2**63 - 1) -> list[Entry]:
        return read_entries(
            self.session,
            self.dataset,
            or_(*(_entry.kind == kind for kind in kinds)),
            _entry.sequence < before,
            limit=limit,
            order=_entry.sequence.desc(),
        )

    def warnings(self) -> Counter[str]:
        """How many requests were given each code."""
        query = select(_entry.detail, func.count()).where(_entry.kind == "warning")
        counts = Counter[str]()
        for detail, count in self._rows(query.group_by(_entry.detail)):
            counts.update(dict.fromkeys(orjson.loads(detail).get("warnings", ()), count))
        return counts


def _span(first: int, last: int) -> ColumnElement[int]:
    """With constants, as PostgreSQL cannot tell that two uses of a parameter are one group."""
    width = (last - first) // (_POINTS - 1) + 1
    return (_entry.at - constant(str(first), _entry.at.type)) // constant(
        str(width), _entry.at.type
    )
