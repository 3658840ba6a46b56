"""Binds an outer query before anything is charged, and runs it on noisy results afterwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from accountant_server.answers.result import ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import ColumnType, Schema, Value
from accountant_server.outer import refusals, results
from accountant_server.outer.intervals import Table, with_intervals
from accountant_server.outer.messages import Reply
from accountant_server.outer.parts import OuterQuery, Release
from accountant_server.outer.restating import duckdb_sql, with_parameters
from accountant_server.outer.results import ARROW_TYPES, NoisyResult, Shape
from accountant_server.outer.traces import EXACT, Kind
from accountant_server.outer.workers import Session
from accountant_server.sql.aggregation import OutputColumn
from accountant_server.sql.selects import MAX_OUTPUTS


@dataclass(frozen=True, eq=False)
class BoundQuery:
    query: OuterQuery
    columns: tuple[OutputColumn, ...]
    tables: Mapping[str, Sequence[str]]  # the public tables that it needs, with their columns
    shapes: Mapping[Release, Shape]
    sql: str
    ends: Mapping[int, tuple[str, str]] | None  # by column; None where no interval is followed

    def run(
        self,
        session: Session,
        noisy: Mapping[Release, NoisyResult],
        public: Mapping[str, pa.Table],
    ) -> list[ResultColumn]:
        """Whether it fails follows from noisy and public values, so the caller may be told why."""
        inputs = dict(public)
        for number, (release, shape) in enumerate(self.shapes.items()):
            hidden = self.ends is not None
            inputs[release.name] = shape.table(noisy[release], number, hidden)
        answer = session.ask(self.sql, inputs, runs=True)
        if isinstance(answer, Reply):
            raise refusals.stopped(answer, self.query.tree, session)
        return list(self._columns(answer))

    def no_rows(self) -> list[ResultColumn]:
        return [results.column_of(c, pa.array([], ARROW_TYPES[c.type])) for c in self.columns]

    def _columns(self, answer: pa.Table) -> Iterator[ResultColumn]:
        for place, column in enumerate(self.columns):
            names = (self.ends or {}).get(place, ())
            ends = [pc.cast(answer[name], pa.float64()).to_numpy() for name in names]
            yield results.column_of(column, answer.column(place), *ends)


def bind(
    session: Session,
    schema: Schema,
    query: OuterQuery,
    shapes: Mapping[Release, Shape],
    parameters: Mapping[str, Value | None],
) -> BoundQuery:
    """It reads no row, not even a public one."""
    tree = with_parameters(query.tree, parameters)
    shapes = {release: shapes[release] for release in query.releases}
    tables = _columns_read(schema, query)
    blank = {
        name: results.blank({c: schema.tables[name].columns[c].type for c in columns})
        for name, columns in tables.items()
    }

    def ask(sql: str, hidden: bool) -> pa.Table | Reply:
        """A row of NULLs brings out a constant that is wrong, such as 'x' for a number."""
        noisy = {release.name: shape.blank(hidden) for release, shape in shapes.items()}
        return session.ask(sql, blank | noisy, runs=bool(shapes))

    sql = duckdb_sql(tree)
    plain = ask(sql, hidden=False)
    if isinstance(plain, Reply):
        raise refusals.stopped(plain, tree, session)
    if plain.num_columns > MAX_OUTPUTS:
        raise InvalidRequest(f"SELECT is past the limit of {MAX_OUTPUTS:,} columns.")
    types = [_TYPES[field.type] for field in plain.schema]
    kinds, ends = [Kind.UNKNOWN if shapes else Kind.EXACT] * len(types), None

    sources = {name: Table([(c, EXACT) for c in columns]) for name, columns in tables.items()}
    sources |= {release.name: shape.traced() for release, shape in shapes.items()}
    if shapes and (traced := with_intervals(tree, sources)):
        traced_sql, traces = duckdb_sql(traced[0]), [trace for _, trace in traced[1].columns]
        found = ask(traced_sql, hidden=True)
        hidden = sum(part is not None for trace in traces for part in trace.parts)
        if _extends(found, plain, hidden) and len(traces) == len(types):
            sql, kinds = traced_sql, [trace.kind for trace in traces]
            ends = {
                place: (trace.low.name, trace.high.name)
                for place, trace in enumerate(traces)
                if trace.low and trace.high and types[place] in ("int", "float")
            }
    columns = tuple(
        OutputColumn(name, types[place], kinds[place] == Kind.EXACT, place in (ends or ()))
        for place, name in enumerate(plain.column_names)
    )
    return BoundQuery(query, columns, tables, shapes, sql, ends)


_TYPES: dict[pa.DataType, ColumnType] = {arrow: name for name, arrow in ARROW_TYPES.items()}


def _extends(traced: pa.Table | Reply, plain: pa.Table, hidden: int) -> bool:
    """Whether the query with intervals gives the same columns, and then only its hidden ones."""
    if isinstance(traced, Reply) or traced.num_columns != plain.num_columns + hidden:
        return False
    return bool(traced.schema.types[: plain.num_columns] == plain.schema.types)


def _columns_read(schema: Schema, query: OuterQuery) -> dict[str, list[str]]:
    """Only the columns that the query names are copied, unless it could read others."""
    tree = query.tree
    names = {part.name.casefold() for part in tree.find_all(exp.Identifier)}
    stars = [star for star in tree.find_all(exp.Star) if not isinstance(star.parent, exp.Count)]
    selects = [star.find_ancestor(exp.Select) for star in stars]
    whole = {t.name.casefold() for s in selects if s for t in s.find_all(exp.Table)}
    whole |= {t.name.casefold() for t in tree.find_all(exp.Table) if t.alias_column_names}
    by_place = tree.find(exp.Columns, exp.Pivot, exp.PositionalColumn) or any(
        join.method for join in tree.find_all(exp.Join)
    )
    read = {}
    for name in query.tables:
        columns = list(schema.tables[name].columns)
        named = [column for column in columns if column.casefold() in names]
        read[name] = columns if by_place or name.casefold() in whole else named or columns[:1]
    return read
