"""Reads FROM into members, and the fields that they give a query."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.calls import conjuncts, has_subquery
from accountant_server.sql.expression import TRUE, Expression
from accountant_server.sql.joins import MAX_TABLES, join
from accountant_server.sql.listings import Listing, looked_up, repeated
from accountant_server.sql.members import Member, merge_using
from accountant_server.sql.parsing import only, shown, unsupported
from accountant_server.sql.relation import JoinKind, Rows
from accountant_server.sql.scope import Binder, Field
from accountant_server.sql.sources import HeldKey, Input, SubqueryInput
from accountant_server.sql.subqueries import Projection

if TYPE_CHECKING:
    from accountant_server.sql.selects import Reader

_SIDES: dict[str, JoinKind] = {"": "inner", "LEFT": "left", "RIGHT": "right", "FULL": "full"}


class Tables:
    """`outer` holds the values that a correlated subquery reads from the query around it."""

    def __init__(
        self,
        reader: "Reader",
        first: exp.Expr,
        joins: Sequence[exp.Join],
        outer: Member | None = None,
    ) -> None:
        self._reader = reader
        self.members: list[Member] = [outer] if outer else []
        self.fields: list[Field] = list(outer.fields) if outer else []
        self.moved: list[exp.Expr] = []  # conditions of ON that hold a subquery, for WHERE
        self.where: Sequence[exp.Expr] = ()
        self._unbound: list[tuple[Member, exp.Expr, list[Field]]] = []
        while is_join(first):  # parentheses around the first tables change nothing
            joins = [*(first.args.get("joins") or ()), *joins]
            first = first.this
        items = [
            (exp.Join(), first),
            *((j, j.this) for j in (*(first.args.get("joins") or ()), *joins)),
        ]
        if len(items) > MAX_TABLES:
            raise InvalidRequest(f"FROM is past the limit of {MAX_TABLES} tables.")
        kinds = [_kind(clause) for clause, _ in items]
        self._keeps_right = not {"right", "full"}.isdisjoint(kinds)
        for at, (clause, item) in enumerate(items):
            listing = reader.listing(item)
            if outer and (self._keeps_right or listing):
                raise InvalidRequest(
                    f"{shown(item)} cannot be joined like that in a subquery that is correlated by"
                    " more than equalities. Move the join into a CTE."
                )
            if listing:
                self._add_listing(clause, listing, _alias(item, at), kinds[at])
            else:
                padded_later = not {"right", "full"}.isdisjoint(kinds[at + 1 :])
                self._add(clause, item, kinds[at], padded_later, has_own_joins=bool(at))

    @property
    def held_keys(self) -> list[HeldKey]:
        return [held for member in self.members for held in member.held_keys]

    def rows(self, where: Expression = TRUE) -> Rows:
        """Conditions are bound only now, so that the fields can be had without them."""
        for member, on, fields in self._unbound:
            condition = Binder(fields, self._reader.parameters).bind(on)
            member.condition = build.conjunction([member.condition, condition])
        self._unbound.clear()
        return join(self._reader.schema, self.members, where)

    def links(self) -> Expression:
        """The conditions of WHERE that can be bound before its subqueries, and may join tables."""
        binder = Binder(self.fields, self._reader.parameters)
        tests = [test for part in self.where for test in conjuncts(part) if not has_subquery(test)]
        plain = [test for test in tests if all(map(binder.find, test.find_all(exp.Column)))]
        return build.conjunction(map(binder.bind, plain))

    def as_input(self) -> SubqueryInput:
        """For a join in parentheses, whose tables keep their names."""
        rows = self._closed_rows()
        found = Projection(self._reader.schema, rows, self.fields, self.held_keys)
        inner = found.input((field.name, field.value) for field in self.fields)
        outputs = [
            replace(output, source=field.source, merged=field.merged)
            for output, field in zip(inner.outputs, self.fields, strict=True)
        ]
        return replace(inner, outputs=outputs)

    def _closed_rows(self) -> Rows:
        if self.moved:
            raise InvalidRequest(f"Move {shown(self.moved[0])} to WHERE, or its join into a CTE.")
        return self.rows()

    def _add(
        self,
        clause: exp.Join,
        item: exp.Expr,
        kind: JoinKind,
        padded_later: bool,
        has_own_joins: bool,
    ) -> None:
        position = len(self.members)
        if isinstance(item, exp.Lateral):
            if self._keeps_right:
                raise InvalidRequest(f"{shown(item)} cannot go with a right or a full join.")
            member, fields = self._reader.lateral(self, item, kind)
        else:
            source: Input
            if has_own_joins and (is_join(item) or item.args.get("joins")):
                source, alias = Tables(self._reader, item, ()).as_input(), ""
            else:
                source, alias = self._reader.input(item), _alias(item, position)
            fields = source.fields(alias, position, padded_later or kind in ("left", "full"))
            member = Member(source, alias, kind, fields, part=clause if clause.this else item)
        taken = {field.source.casefold() for field in self.fields if not field.outer} - {""}
        if twice := next((f.source for f in fields if f.source.casefold() in taken), None):
            raise InvalidRequest(f'FROM has "{twice}" twice. Give each an alias of its own.')
        if using := clause.args.get("using"):
            names, visible = [name.name for name in using], replace(member, fields=fields)
            self.fields, condition = merge_using(self.fields, visible, names, padded_later)
            member.condition = build.conjunction([member.condition, condition])
        else:
            self.fields = [*self.fields, *fields]
        self.members.append(member)
        if on := clause.args.get("on"):
            if isinstance(item, exp.Lateral) and kind == "left" and on != exp.true():
                raise InvalidRequest(f"Move {shown(on)} into the subquery, and write ON TRUE.")
            # A lateral aggregate is joined to the left whatever was written, as it has a row.
            if (
                kind == "inner"
                and not self._keeps_right
                and (has_subquery(on) or member.kind == "left")
            ):
                self.moved.append(on)
            else:
                self._unbound.append((member, on, self.fields))

    def _add_listing(self, clause: exp.Join, listing: Listing, alias: str, kind: JoinKind) -> None:
        on, binder = clause.args.get("on"), Binder(self.fields, self._reader.parameters)
        tests = [test for test in conjuncts(on) if test != exp.true()] if on else []
        refusal = InvalidRequest(
            f"{shown(listing.part)} cannot be joined like that. Put it after a table, with CROSS"
            " JOIN or JOIN … ON; or with LEFT JOIN on one equality, if it lists each value once."
        )
        if not self.members or self._keeps_right or clause.args.get("using"):
            raise refusal
        fields = looked_up(listing, alias, on, binder)
        if kind == "inner":
            self.moved += tests if fields else []
        elif len(tests) > bool(fields):
            raise refusal
        if fields:
            self.fields = [*self.fields, *fields]
            return
        source = repeated(listing, alias, self._closed_rows(), binder, self.held_keys)
        self.fields = source.fields("", 0, padded=False)
        self.members = [Member(source, "", "inner", self.fields, part=listing.part)]
        self.moved += tests


def is_join(part: exp.Expr) -> bool:
    """Whether it is parentheses around tables, and not around a query."""
    if not isinstance(part, exp.Subquery) or part.alias or part.args.get("pivots"):
        return False
    inner = part.this
    return isinstance(inner, exp.Table) or (
        isinstance(inner, exp.Subquery)
        and bool(inner.alias or inner.args.get("joins") or is_join(inner))
    )


def _kind(clause: exp.Join) -> JoinKind:
    only(clause, "this", "on", "using", "side", "kind")
    if clause.kind not in ("", "INNER", "OUTER", "CROSS") or clause.side not in _SIDES:
        raise unsupported(clause)
    is_outer_apply = (
        isinstance(clause.this, exp.Lateral) and clause.this.args.get("cross_apply") is False
    )
    return "left" if is_outer_apply else _SIDES[clause.side]


def _alias(item: exp.Expr, position: int) -> str:
    last = [item, *(item.args.get("pivots") or ())][-1]
    return (
        last.alias
        or item.alias
        or (item.name if isinstance(item, exp.Table) else f"subquery {position}")
    )
