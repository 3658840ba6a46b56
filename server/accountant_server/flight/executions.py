"""From a statement, its parameters and the call's headers to all that a query needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlglot import exp

from accountant_server.errors import InvalidRequest, NotFound
from accountant_server.flight.protocol_pb2 import Execution
from accountant_server.flight.tables import EXTRA_COLUMNS
from accountant_server.sql.parsing import parse
from accountant_server.sql.prefixes import dataset_named
from privacy_accountant.values import to_value

Headers = Mapping[str, str]

_PREFIX = "x-accountant-"
_COSTS = {"share": "share", "epsilon": "epsilon", "max-error": "max_error"}
_SWITCHES = ("fresh", "clip", "population")
_HEADERS = (*_COSTS, *_SWITCHES, "dataset", "columns", "reason")


def own_headers(metadata: Sequence[tuple[str, str | bytes]]) -> Headers:
    """A misspelt header is refused, or its query would be charged the default cost."""
    headers: dict[str, str] = {}
    for key, value in metadata:
        if not key.startswith(_PREFIX):
            continue
        if (name := key.removeprefix(_PREFIX)) not in _HEADERS or not isinstance(value, str):
            known = ", ".join(_PREFIX + each for each in _HEADERS)
            raise InvalidRequest(f'There is no header "{key[:64]}". There are {known}.')
        if headers.setdefault(name, value.strip()) != value.strip():
            raise InvalidRequest(f"The header {key} is given twice, with different values.")
    return headers


def completed(statement: Execution, headers: Headers, datasets: Collection[str]) -> Execution:
    execution = Execution(
        sql=statement.sql,
        parameters=statement.parameters,
        dataset=_dataset(statement.sql, headers, datasets),
        reason=headers.get("reason", ""),
    )
    for header, field in _COSTS.items():
        try:
            if header in headers:
                setattr(execution, field, float(headers[header]))
        except ValueError:
            raise InvalidRequest(f"The header {_PREFIX}{header} must be a number.") from None
    for switch in _SWITCHES:
        if (value := headers.get(switch, "false").lower()) not in ("true", "false"):
            raise InvalidRequest(f"The header {_PREFIX}{switch} must be true or false.")
        setattr(execution, switch, value == "true")
    extras = set(headers.get("columns", "").replace(",", " ").split())
    if not extras.issubset(EXTRA_COLUMNS):
        raise InvalidRequest(f"The header {_PREFIX}columns takes {', '.join(EXTRA_COLUMNS)}.")
    execution.extra_columns.extend(sorted(extras))
    return execution


def _dataset(sql: str, headers: Headers, datasets: Collection[str]) -> str:
    if named := dataset_named(sql, datasets) or headers.get("dataset"):
        return named
    if not datasets:
        raise NotFound("This token may use no dataset. Ask an administrator for one that may.")
    first = min(datasets)
    if len(datasets) > 1 and parse(sql).find(exp.Table):
        raise InvalidRequest(
            "This token may use several datasets. Put one before the table's name, as in"
            f' "{first}".table, or name it in the header {_PREFIX}dataset.'
        )
    return first


def parameter_names(sql: str) -> list[str]:
    """The planner calls the n-th `?` "n". Numbers come in their order."""
    names = {placeholder.name for placeholder in parse(sql).find_all(exp.Placeholder)}
    return sorted(names, key=lambda name: (len(name), name))


def bound(statement: Execution, row: Sequence[tuple[str, Any]]) -> Execution:
    """`?` and `$1` take their values by position, and `$name` by the column's name."""
    wanted = parameter_names(statement.sql)
    by_position = all(name.isdecimal() for name in wanted)
    execution = Execution(sql=statement.sql)
    for position, (name, value) in enumerate(row, 1):
        try:
            execution.parameters[str(position) if by_position else name].CopyFrom(to_value(value))
        except ValueError as error:
            raise InvalidRequest(f"Parameter {position} cannot be used: {error}.") from None
    return execution
