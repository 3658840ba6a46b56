"""Reads a regression's outcome and predictors from a query that selects rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import effort
from accountant_server.sql import operations as build
from accountant_server.sql.cell_digest import cell_digest
from accountant_server.sql.clauses import Select
from accountant_server.sql.expression import Expression, digest_of
from accountant_server.sql.grids import bounded
from accountant_server.sql.reached_cells import reached_cells
from accountant_server.sql.relation import Rows

MAX_TERMS = 31  # whose products in pairs fit one plan
_NOT_OF_ROWS = ("group", "having", "distinct", "order", "limit", "offset")


class Variable(NamedTuple):
    name: str
    value: Expression  # a float from `low` to `high`
    low: float = 0.0
    high: float = 1.0
    is_indicator: bool = True


@dataclass(frozen=True)
class Model:
    rows: Rows
    cells: int | None
    variables: tuple[Variable, ...]  # the outcome, then the predictors
    fingerprint: str

    @property
    def is_logistic(self) -> bool:
        return self.variables[0].is_indicator

    @property
    def terms(self) -> list[str]:
        return ["intercept", *(variable.name for variable in self.variables[1:])]


def read_model(select: Select) -> Model:
    aggregates = any(
        part.find_ancestor(exp.Select, exp.Window) is select.part
        for _, item in select.items
        for part in item.find_all(exp.AggFunc)
    )
    if aggregates or any(map(select.part.args.get, _NOT_OF_ROWS)):
        raise InvalidRequest(
            "A regression's query selects rows: the outcome, then each predictor. Drop ORDER BY and"
            " LIMIT, and move any aggregate, GROUP BY or DISTINCT into a subquery, by unit."
        )
    if select.rows.unit is None:
        raise InvalidRequest("The query reads only public tables. Join them to a private one.")
    values = [(name, select.binder.bind(item)) for name, item in select.items]
    if values[0][1].type == "text":
        raise InvalidRequest(
            f'The outcome "{values[0][0]}" is text. Select a number first for a linear fit, or a'
            " condition such as health = 'poor' for a logistic one."
        )
    variables: list[Variable] = []
    for name, value in values:
        for variable in _variables(select, name, value):
            variables.append(variable)
            if len(variables) > MAX_TERMS:
                raise InvalidRequest(
                    f"A regression has at most {MAX_TERMS} terms, with the intercept and one for"
                    " each category after the first. Select fewer, or merge categories with CASE."
                )
    cells = reached_cells(select.schema, select.rows)
    described = [(each.value.digest, *each[2:]) for each in variables]
    fingerprint = digest_of(select.rows.digest, cell_digest(select.schema, cells), described)
    model = Model(select.rows, cells, tuple(variables), fingerprint)
    if twice := [term for term in model.terms if model.terms.count(term) > 1]:
        raise InvalidRequest(f'Two terms are named "{twice[0]}". Drop one, or rename it with AS.')
    return model


def _variables(select: Select, name: str, value: Expression) -> Iterator[Variable]:
    effort.spend(value.size)
    if value.is_literal:
        raise InvalidRequest(f'"{name}" is a constant. Leave it out: every fit has an intercept.')
    if value.type == "bool":
        yield Variable(name, _indicator(value))
    elif value.type == "text":
        for category in _categories(select, name, value)[1:]:
            yield Variable(f"{name}={category}", _indicator(build.one_of(value, [category])))
    elif value.type in ("int", "float"):
        clamped, low, high = bounded(value, select.domains, f'"{name}"')
        yield Variable(name, build.to_float(clamped), low, high, is_indicator=False)
    else:
        raise InvalidRequest(f'"{name}" is a {value.type}. Make a number of it with DATE_DIFF.')


def _indicator(condition: Expression) -> Expression:
    return build.to_float(build.number(condition, "A regression"))


def _categories(select: Select, name: str, value: Expression) -> list[str]:
    listed = select.domains.values(value)
    if listed is None:
        raise InvalidRequest(
            f'The categories of "{name}" are not public. List them with WHERE … IN (…) or CASE, or'
            " have the column's values declared."
        )
    categories: list[str] = listed.drop_null().to_pylist()
    if len(categories) < 2:
        raise InvalidRequest(f'"{name}" has fewer than two categories in these rows. Leave it out.')
    return categories
