"""EXISTS, IN, a scalar subquery and LATERAL, each as a join to a grouping."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import correlation
from accountant_server.sql import operations as build
from accountant_server.sql.calls import Call, own_parts
from accountant_server.sql.conversions import comparable, unify
from accountant_server.sql.correlation import Correlated
from accountant_server.sql.expression import FALSE, TRUE, Expression, literal
from accountant_server.sql.from_clause import Tables
from accountant_server.sql.members import Member
from accountant_server.sql.parsing import only, shown
from accountant_server.sql.relation import JoinKind
from accountant_server.sql.scope import Binder, Field, GroupBinder
from accountant_server.sql.sources import SubqueryInput
from accountant_server.sql.subqueries import Summary, regrouped, row_count
from accountant_server.sql.unit_aggregates import UnitAggregates

if TYPE_CHECKING:
    from accountant_server.sql.selects import Reader


class Lookups:
    """Adds a member to `tables` for each subquery, and tells `binder` the subquery's value."""

    def __init__(self, reader: "Reader", tables: Tables, binder: Binder) -> None:
        self._reader, self._schema = reader, reader.schema
        self._tables, self._binder = tables, binder

    def add_all(self, part: exp.Select, unread: Sequence[exp.Expr] = ()) -> None:
        skipped = {id(inner) for item in unread for inner in item.walk()}
        found = [p for p in own_parts(part) if p is not part and id(p) not in skipped]
        queries = [p for p in found if isinstance(p, exp.Query) and not correlation.is_table(p)]
        tests: list[tuple[exp.Expr, exp.Expr, exp.Query]] = []
        for query in queries:
            holder = query.parent
            if isinstance(holder, exp.Exists):
                self._binder.settle(holder, self._exists(holder))
            elif isinstance(holder, exp.In) and query.arg_key == "query":
                tests.append((holder, holder.this, query))
            elif isinstance(holder, exp.Any) and isinstance(holder.parent, exp.EQ):
                tests.append((holder.parent, holder.parent.this, query))
            elif not isinstance(holder, exp.Any | exp.All):
                self._binder.settle(query, self._scalar(query))
        for test, value, query in sorted(tests, key=lambda each: each[0].depth):
            self._binder.settle(test, self._membership(test, value, query))

    def _read(self, query: exp.Expr, only_exists: bool = False) -> Correlated:
        return correlation.read(self._reader, query, self._tables, self._binder, only_exists)

    def _member(self, part: exp.Expr, found: Correlated, source: SubqueryInput) -> Member:
        """Left-joined on its last outputs, and not yet among the members."""
        fields = source.fields("", len(self._tables.members), padded=True)
        keys = fields[len(fields) - len(found.outer) :]
        tests = [build.equal(a, b.value) for a, b in zip(found.outer, keys, strict=True)]
        condition = build.conjunction([*tests, found.condition])
        own = [f for f in found.select.binder.fields if not f.outer] if found.select else []
        return Member(source, "", "left", fields, condition, True, part, found.tied, own)

    def _joined(self, part: exp.Expr, found: Correlated, source: SubqueryInput) -> list[Expression]:
        self._tables.members.append(member := self._member(part, found, source))
        return [field.value for field in member.fields]

    def _exists(self, part: exp.Exists) -> Expression:
        only(part, "this")
        found = self._read(part.this, only_exists=True)
        if _has_one_row(found):
            return TRUE

        def summary(of: UnitAggregates, values: list[Expression]) -> Summary:
            if found.compared:
                return [of.extreme("min", values[0]), of.extreme("max", values[0])], TRUE
            count = of.count(TRUE)
            return [count], build.less(build.whole(0), count)

        values = self._joined(part, found, self._summarised(found, summary))
        if not found.compared:
            return build.negation(build.is_null(values[0]))
        # Some value passes the comparison just where the least or the greatest does.
        (kind, other), (least, greatest, *_) = found.compared, values
        compare = build.at_most if kind in (exp.LTE, exp.GTE) else build.less
        tests = [compare(least, other)] * (kind in (exp.LT, exp.LTE, exp.NEQ))
        tests += [compare(other, greatest)] * (kind in (exp.GT, exp.GTE, exp.NEQ))
        return build.among("coalesce", [build.disjunction(tests), FALSE])

    def _summarised(
        self, found: Correlated, summary: Callable[[UnitAggregates, list[Expression]], Summary]
    ) -> SubqueryInput:
        width = len(found.input.outputs) - len(found.outer)
        return regrouped(self._schema, found.input, width, summary)

    def _scalar(self, query: exp.Expr) -> Expression:
        found = self._read(query)
        if len(found.input.outputs) != len(found.outer) + 1:
            raise InvalidRequest(
                f"{shown(query)} stands for one value, so select one column in it."
            )
        if _has_one_row(found):
            member, values = self._aggregated(query, found)
        else:
            member = self._member(query, found, self._summarised(found, _only_row))
            values = [member.fields[0].value]
        self._tables.members.append(member)
        return values[0]

    def _aggregated(self, part: exp.Expr, found: Correlated) -> tuple[Member, list[Expression]]:
        """With no GROUP BY it has a row even where it matches none, in which a count is 0."""
        source, select = found.input, found.select
        if select is None:
            raise ValueError("only a SELECT aggregates")

        def of_no_rows(call: Call) -> Expression:
            if isinstance(call.part, exp.Column):  # of the outer row
                return self._binder.bind(call.part)
            if call.function in ("count", "count_if"):
                return build.whole(0)
            type = select.binder.bind(call.arguments[0]).type
            is_chosen = call.function in ("min", "max")
            return literal(
                None,
                type
                if is_chosen
                else "float"
                if call.function == "avg" or type == "float"
                else "int",
            )

        empty = GroupBinder(select.binder, {}, of_no_rows, within_unit=True)
        member = self._member(part, found, source.marked())
        values, is_missing = [], build.is_null(member.fields[0].value)
        for (_, item), output, field in zip(
            select.items, source.outputs, member.fields[1:], strict=False
        ):
            value, default = unify([field.value, empty.bind(item)], shown(item))
            if default.is_null or not output.origin.span.nullable:
                values.append(build.among("coalesce", [value, default]))
            else:
                values.append(build.case([(is_missing, default)], value))
        return member, values

    def _membership(self, test: exp.Expr, left: exp.Expr, query: exp.Expr) -> Expression:
        """`x IN (SELECT y …)` is a left join to the distinct values of y."""
        only(test, "this", "query", "expression")
        found = self._read(query)
        if _has_one_row(found) and found.outer:
            raise InvalidRequest(
                f"In {shown(test)}, the subquery has one value, so write = for IN."
            )
        parts = left.expressions if isinstance(left, exp.Tuple) else [left]
        outputs = found.input.outputs[: len(found.input.outputs) - len(found.outer)]
        if len(parts) != len(outputs):
            raise InvalidRequest(
                f"The two sides of {shown(test)} differ in their number of columns."
            )
        may_be_null = (
            o.origin.span.nullable and (o.unit_part is None or o.padded) for o in outputs
        )
        if any(may_be_null) and not _takes_null_for_false(test):
            raise InvalidRequest(
                f"One NULL from its subquery would make {shown(test)} NULL in place of false, for"
                " every row. Add WHERE … IS NOT NULL to the subquery, or use NOT EXISTS."
            )
        member = self._member(test, found, regrouped(self._schema, found.input))
        listed = [field.value for field in member.fields[: len(parts)]]
        pairs = [
            comparable([self._binder.bind(a), b], "IN") for a, b in zip(parts, listed, strict=True)
        ]
        member.condition = build.conjunction([member.condition, *(build.equal(*p) for p in pairs)])
        member.unique = all(pair[1] == value for pair, value in zip(pairs, listed, strict=True))
        self._tables.members.append(member)
        known = build.conjunction(build.negation(build.is_null(value)) for value, _ in pairs)
        if found.outer and not _takes_null_for_false(test):  # NULL is not in an empty list
            rows = self._summarised(found, lambda of, _: ([of.count(TRUE)], TRUE))
            known = build.disjunction([known, build.is_null(self._joined(test, found, rows)[0])])
        return build.guard(build.negation(build.is_null(listed[0])), known)

    def lateral(self, part: exp.Lateral, kind: JoinKind) -> tuple[Member, list[Field]]:
        """The member, and those of its fields that the query can read."""
        only(part, "this", "alias", "cross_apply")
        query, holder = part.this, part if part.alias else part.this
        found = self._read(query.this if isinstance(query, exp.Subquery) else query)
        outputs = found.input.outputs[: len(found.input.outputs) - len(found.outer)]
        names = [
            *holder.alias_column_names,
            *(o.name for o in outputs[len(holder.alias_column_names) :]),
        ]
        if _has_one_row(found):
            member, values = self._aggregated(part, found)
            fields = [Field("", "", partial(_same, value), padded=True) for value in values]
        else:
            select = found.select
            is_first = bool(select and row_count(select.part.args.get("limit"), select.binder) == 1)
            source = self._summarised(found, _only_row) if is_first else found.input
            member = replace(self._member(part, found, source), kind=kind, unique=is_first)
            fields = list(member.fields[: len(outputs)])
        named = zip(fields, names, strict=False)
        return member, [replace(field, source=holder.alias, name=name) for field, name in named]


def _same(value: Expression) -> Expression:
    return value


def _has_one_row(found: Correlated) -> bool:
    """Whether it aggregates with no GROUP BY."""
    select = found.select
    if not (select and select.is_aggregated) or select.part.args.get("group"):
        return False
    for clause in filter(None, map(select.part.args.get, ("having", "qualify", "limit", "offset"))):
        raise InvalidRequest(
            f"{shown(clause)} needs GROUP BY in this subquery. Add it, or select the aggregate and"
            " compare it outside the subquery."
        )
    return True


def _only_row(of: UnitAggregates, values: list[Expression]) -> Summary:
    """Where SQL would fail on a second row, there is none."""
    return [of.extreme("min", v) for v in values], build.equal(of.count(TRUE), build.whole(1))


def _takes_null_for_false(test: exp.Expr) -> bool:
    while isinstance(test.parent, exp.Paren | exp.And | exp.Or):
        test = test.parent
    return isinstance(test.parent, exp.Where | exp.If | exp.CountIf) and test.arg_key == "this"
