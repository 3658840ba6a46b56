"""UNPIVOT: a union with a branch for each of its columns."""

from dataclasses import replace

from sqlglot import exp

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.conversions import from_value
from accountant_server.sql.expression import TRUE
from accountant_server.sql.parsing import only, shown, unsupported
from accountant_server.sql.scope import Binder
from accountant_server.sql.sources import Input, SubqueryInput
from accountant_server.sql.unions import Branch, united


def unpivoted(source: Input, part: exp.Pivot) -> SubqueryInput:
    """`t UNPIVOT (v FOR k IN (a, b))`, or `UNPIVOT t ON a, b INTO NAME k VALUE v`."""
    if not part.args.get("unpivot"):
        raise InvalidRequest(f"In place of {shown(part)}, use FILTER (WHERE …) on each aggregate.")
    known = "this", "expressions", "fields", "unpivot", "include_nulls", "into", "alias"
    only(part, *known, "value_columns_first")
    if written := part.args.get("fields"):
        listed, names = written[0].expressions, [written[0].this, *part.expressions]
    else:
        into = part.args.get("into")
        default = [exp.to_identifier("name"), exp.to_identifier("value")]
        listed, names = part.expressions, [into.this, *into.expressions] if into else default
    rows, fields = source.alone()
    binder, chosen = Binder(fields, {}), {}
    for item in listed:
        column = item.this if isinstance(item, exp.Alias) else item
        if not isinstance(column, exp.Column) or len(names) != 2 or len(written or ()) > 1:
            raise unsupported(part)
        value = binder.bind(column)
        field = next(each for each in fields if each.name.casefold() == column.name.casefold())
        chosen[field] = from_value(item.text("alias") or field.name), value
    kept = [field for field in fields if field not in chosen]
    branches = []
    for label, value in chosen.values():
        has_value = TRUE if part.args.get("include_nulls") else build.negation(build.is_null(value))
        values = [*(field.value for field in kept), label, value]
        own = replace(rows, condition=has_value)
        branches.append(Branch(own, fields, source.held_in(fields), values))
    return united(part, [each.name for each in (*kept, *names)], branches)
