"""Which periods a load changes. That follows from the steward's word, never from the file."""

from collections.abc import Collection, Mapping
from datetime import date, timedelta
from itertools import groupby

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Column, Schema
from accountant_server.ledger.catalog import Load


def typed_date(flag: str, text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InvalidRequest(f"{flag} takes a date, such as 2027-01-31.") from None


def _starts(column: Column) -> list[date]:
    return [key for key in column.cell_keys or () if isinstance(key, date)]


def between(column: Column, since: date | None, until: date | None) -> set[date]:
    """The first days of the periods from that of `since` to that of `until`."""
    first = column.period_of(since or date.min)
    return {start for start in _starts(column) if first <= start <= (until or date.max)}


def incomplete(column: Column, through: date | None) -> set[date]:
    """The periods that end after a date."""
    return (
        set() if through == date.max else between(column, through and through + timedelta(1), None)
    )


def complete_through(schema: Schema, load: Load) -> date | None:
    if load.through is None:
        return schema.budget.loaded_through
    return date.fromisoformat(load.through) if load.through else None


def restated(schema: Schema, load: Load, version: str, periods: Collection[date] | None) -> Load:
    """The load under a new version, which those periods take too. None stands for all."""
    steps = [["", version]]
    if periods is not None and schema.period_column:
        starts = _starts(schema.partition[schema.period_column])
        runs = groupby(starts, lambda day: version if day in periods else load.version_from(day))
        steps = [[str(next(days)), each] for each, days in runs]
        steps[0][0] = ""
    return load._replace(version=version, row_version=version, periods=steps)


def after_opening(schema: Schema, loads: Mapping[str, Load], through: date) -> dict[str, Load]:
    """When the dataset's date moves on, only the tables that were loaded ahead of it are complete.

    Any other may yet be given its rows for the new periods, with no restating.
    """
    return {
        name: load._replace(
            through=str(through if load.ahead else complete_through(schema, load) or ""),
            ahead=False,
        )
        for name, load in loads.items()
    }
