"""The declared groups that can have rows, given the conditions on keys and on public tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from accountant_server.kernel import plan
from accountant_server.kernel.arrays import Values
from accountant_server.kernel.plan import Constant, Relation
from accountant_server.sql import operations as build
from accountant_server.sql.aggregation import Aggregation
from accountant_server.sql.domains import follows_from
from accountant_server.sql.evaluation import as_column, column_of, evaluate, product
from accountant_server.sql.expression import Expression, grouping_of
from accountant_server.sql.lowering import Lowered
from accountant_server.sql.relation import BaseTable

ReadPublic = Callable[[Relation], Sequence[Sequence[Constant]] | None]
_MOST_COMBINATIONS = 50_000


class Possible(NamedTuple):
    """The values that some of the keys can take together."""

    leaves: Sequence[Expression]
    columns: Sequence[Sequence[Constant]]

    def holds(self, given: Mapping[Expression, Values]) -> NDArray[np.bool_]:
        """For each row of an answer. A subtotal is judged by the keys that it keeps."""
        kept = zip(*(given[grouping_of(leaf)].to_pylist() for leaf in self.leaves), strict=True)
        keys = zip(*(given[leaf].to_pylist() for leaf in self.leaves), strict=True)
        allowed: dict[tuple[int, ...], set[tuple[Constant, ...]]] = {}
        found = []
        for rolled, key in zip(kept, keys, strict=True):
            if rolled not in allowed:
                allowed[rolled] = {
                    tuple(None if out else value for out, value in zip(rolled, row, strict=True))
                    for row in zip(*self.columns, strict=True)
                }
            found.append(all(rolled) or key in allowed[rolled])
        return np.array(found, bool)


def possible_groups(query: Aggregation, read_public: ReadPublic) -> list[Possible]:
    if query.selects_keys or not query.keys:
        return []
    if Possible not in query.derived:
        query.derived[Possible] = list(_by_keys(query)), list(_public_joins(query))
    found, joins = query.derived[Possible]
    read = [(leaves, read_public(relation)) for leaves, relation in joins]
    return [*found, *(Possible(leaves, columns) for leaves, columns in read if columns is not None)]


def _leaves(query: Aggregation) -> dict[Expression, Expression]:
    return {query.keys[at].expression: leaf for leaf, at in query.presentation.keys.items()}


def _by_keys(query: Aggregation) -> Iterator[Possible]:
    """A condition on one key has narrowed its list already. These are on several."""
    leaves = _leaves(query)
    for test in query.rows.condition.conjuncts:
        parts = set(test.walk())
        keys = [key for key in query.keys if key.expression in parts]
        size = np.prod([float(len(key.values or ())) for key in keys])
        if len(keys) > 1 and size <= _MOST_COMBINATIONS and follows_from(test, leaves):
            columns = product([column_of(key.values or (), key.expression.type) for key in keys])
            given = dict(zip((key.expression for key in keys), columns, strict=True))
            try:
                passes = as_column(evaluate(test, given), len(columns[0]))
            except pa.ArrowInvalid:  # a combination that a guard elsewhere rules out
                continue
            kept = [column.filter(passes).to_pylist() for column in columns]
            yield Possible([leaves[key] for key in given], kept)


def _positions(value: Expression) -> set[int]:
    return {part.setting[0] for part in value.walk() if part.operation == "column"}


def _public_joins(query: Aggregation) -> Iterator[tuple[list[Expression], Relation]]:
    """For each set of public tables that are joined to each other, the keys that its rows have."""
    sources, leaves = query.rows.sources, _leaves(query)
    if any(item.kind in ("right", "full") for item in sources):
        return
    tables = {
        at: item.relation.table
        for at, item in enumerate(sources)
        if isinstance(item.relation, BaseTable) and not item.relation.limit and item.kind == "inner"
    }
    conditions = [query.rows.condition, *(s.condition for s in sources if s.kind == "inner")]
    tests = [t for t in build.conjunction(conditions).conjuncts if _positions(t) <= tables.keys()]
    used = [part for value in (*tests, *leaves) for part in value.walk()]

    def scan(at: int) -> Lowered:
        own = [*dict.fromkeys(p for p in used if p.operation == "column" and p.setting[0] == at)]
        return Lowered(plan.Scan(tables[at], tuple(part.setting[1] for part in own)), own)

    waiting = set(tables)
    while waiting:
        joined = {min(waiting)}
        rows = scan(min(waiting))
        while link := next(_links(tests, joined), None):
            [at], right = _positions(link[1]), scan(min(_positions(link[1])))
            equal = ((rows.nodes(link[:1])[0], right.nodes(link[1:])[0]),)
            join = plan.Join(rows.relation, right.relation, "inner", equal)
            rows, joined = Lowered(join, [*rows.columns, *right.columns]), joined | {at}
        waiting -= joined
        own = [test for test in tests if _positions(test) <= joined]
        keys = [key for key in leaves if _positions(key) and _positions(key) <= joined]
        if keys and own:
            rows = rows.where(build.conjunction(own))
            yield [leaves[key] for key in keys], plan.Group(rows.relation, rows.nodes(keys))


def _links(tests: Sequence[Expression], joined: set[int]) -> Iterator[tuple[Expression, ...]]:
    for test in tests:
        for pair in (test.arguments, test.arguments[::-1]) if test.operation == "equal" else ():
            near, far = map(_positions, pair)
            if near and near <= joined and len(far) == 1 and not far & joined:
                yield pair
