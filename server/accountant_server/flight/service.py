"""Flight's calls. Only executing a query can cost anything, and it does so on the request path."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from threading import Lock
from typing import NamedTuple

import pyarrow as pa
from cachetools import TTLCache

from accountant_server.errors import InvalidRequest, MeasurementFailed
from accountant_server.flight import protocol_pb2 as pb
from accountant_server.flight import tables
from accountant_server.flight.browsing import LISTINGS
from accountant_server.flight.executions import Headers, bound, completed, parameter_names
from accountant_server.flight.wire import (
    Command,
    flight_data,
    pack,
    read_row,
    schema_bytes,
    unpack,
)
from accountant_server.service.core import Service
from accountant_server.service.dataset import Dataset
from accountant_server.service.querying import Query, Statement
from accountant_server.service.request import Request
from privacy_accountant.results import optional
from privacy_accountant.values import from_value

ACTIONS = {
    "CreatePreparedStatement": "Checks a statement and gives its schema, for free.",
    "ClosePreparedStatement": "Does nothing, since the server keeps no statement.",
}
_COSTS = ("share", "epsilon", "max_error")
_HANDOVER_SECONDS = 60
_RETRIES = 2


def _unsupported(name: str) -> InvalidRequest:
    return InvalidRequest(
        f'"{name[:100]}" is not supported. Through Flight SQL, this service answers SELECT'
        " statements and lists tables. It has no transactions, and changes no rows."
    )


def _statement(command: Command) -> pb.Execution:
    if command.name == "CommandStatementQuery":
        return pb.Execution(sql=command.read(pb.CommandStatementQuery).query)
    if command.name == "CommandPreparedStatementQuery":
        return _opened(command.read(pb.CommandPreparedStatementQuery).prepared_statement_handle)
    raise _unsupported(command.name)


def _opened(handle: bytes) -> pb.Execution:
    return Command("Execution", handle).read(pb.Execution)


class _Unfetched(NamedTuple):
    caller: str
    answer: bytes
    size: int


class FlightSql:
    def __init__(self, service: Service) -> None:
        self._service = service
        # Answers between GetFlightInfo and DoGet, by ticket. It only saves a replay.
        self._unfetched: TTLCache[bytes, _Unfetched] = TTLCache(
            service.answer_bytes, _HANDOVER_SECONDS, getsizeof=lambda kept: kept.size
        )
        self._lock = Lock()

    def get_flight_info(
        self, credential: str, descriptor: pb.FlightDescriptor, headers: Headers
    ) -> pb.FlightInfo:
        """Executes here, so that drivers show refusals at once, and the receipt in the schema."""
        name, datasets = self._visible(credential)
        command = unpack(descriptor.cmd)
        if command.name in LISTINGS:
            table, ticket = LISTINGS[command.name](command, datasets), descriptor.cmd
        else:
            execution = completed(_statement(command), headers, datasets)
            execution.request_id = f"flight-{uuid.uuid4().hex}"
            answer = self._execute(credential, execution)
            table = tables.decode(answer, execution.extra_columns)
            ticket = pack(pb.TicketStatementQuery(statement_handle=execution.SerializeToString()))
            with self._lock, suppress(ValueError):  # which says that it is too large to keep
                self._unfetched[ticket] = _Unfetched(name, answer, len(answer) + len(ticket))
        return pb.FlightInfo(
            schema=schema_bytes(table.schema),
            flight_descriptor=descriptor,
            endpoint=[pb.FlightEndpoint(ticket=pb.Ticket(ticket=ticket))],
            total_records=table.num_rows,
            total_bytes=-1,
            ordered=True,
        )

    def is_at_hand(self, ticket: pb.Ticket) -> bool:
        """Whether fetching it needs no work on a query."""
        with self._lock:
            waiting = ticket.ticket in self._unfetched
        return waiting or unpack(ticket.ticket).name in LISTINGS

    def do_get(self, credential: str, ticket: pb.Ticket) -> Iterator[pb.FlightData]:
        """The ticket holds the request's id, so fetching again is a replay."""
        name, datasets = self._visible(credential)
        command = unpack(ticket.ticket)
        if command.name in LISTINGS:
            return flight_data(LISTINGS[command.name](command, datasets))
        if command.name != "TicketStatementQuery":
            raise InvalidRequest("This server did not issue that ticket. Execute the query again.")
        execution = _opened(command.read(pb.TicketStatementQuery).statement_handle)
        with self._lock:
            kept = self._unfetched.pop(ticket.ticket, None)
        if kept and kept.caller == name and execution.dataset in datasets:
            answer = kept.answer
        else:
            answer = self._ask(credential, execution)
        return flight_data(tables.decode(answer, execution.extra_columns))

    def get_schema(
        self, credential: str, descriptor: pb.FlightDescriptor, headers: Headers
    ) -> pb.SchemaResult:
        _, datasets = self._visible(credential)
        command = unpack(descriptor.cmd)
        if command.name in LISTINGS:
            schema = LISTINGS[command.name](command, datasets).schema
        else:
            schema = self._schema(credential, completed(_statement(command), headers, datasets))
        return pb.SchemaResult(schema=schema_bytes(schema))

    def do_action(self, credential: str, action: pb.Action, headers: Headers) -> list[pb.Result]:
        _, datasets = self._visible(credential)
        if action.type not in ACTIONS:
            raise _unsupported(action.type)
        if action.type == "ClosePreparedStatement":
            return []
        sql = unpack(action.body).read(pb.ActionCreatePreparedStatementRequest).query
        statement, names = pb.Execution(sql=sql), parameter_names(sql)
        prepared = pb.ActionCreatePreparedStatementResult(
            prepared_statement_handle=statement.SerializeToString(),
            parameter_schema=schema_bytes(pa.schema((name, pa.null()) for name in names)),
        )
        execution = completed(bound(statement, [(name, None) for name in names]), headers, datasets)
        try:
            prepared.dataset_schema = schema_bytes(self._schema(credential, execution))
        except InvalidRequest:
            if not names:  # or else it may do with values in place of NULL
                raise
        return [pb.Result(body=pack(prepared))]

    def do_put(self, credential: str, parts: Iterator[pb.FlightData]) -> list[pb.PutResult]:
        """Binds parameters, by giving the driver a new handle that holds them."""
        self._visible(credential)
        first = next(parts, pb.FlightData())
        command = unpack(first.flight_descriptor.cmd)
        if command.name != "CommandPreparedStatementQuery":
            raise _unsupported(command.name)
        handle = bound(_statement(command), read_row(chain([first], parts))).SerializeToString()
        result = pb.DoPutPreparedStatementResult(prepared_statement_handle=handle)
        return [pb.PutResult(app_metadata=result.SerializeToString())]

    def _visible(self, credential: str) -> tuple[str, dict[str, Dataset]]:
        """The caller's name, and the datasets that it may query."""
        catalog = self._service.catalog.current()
        caller = catalog.authenticate(credential)
        return caller.name, {
            name: dataset
            for name, dataset in catalog.datasets.items()
            if catalog.may_see(caller, dataset) and not dataset.record.archived
        }

    def _execute(self, credential: str, execution: pb.Execution) -> bytes:
        try:
            return self._ask(credential, execution)
        except InvalidRequest:
            caller = self._service.catalog.current().authenticate(credential)
            has_default = caller.default_share or caller.default_max_error
            if has_default or any(optional(execution, cost) is not None for cost in _COSTS):
                raise
        self._schema(credential, execution)  # raises where the statement itself is at fault
        raise InvalidRequest(
            f'Each query spends some privacy budget, and "{caller.name}" has no default cost.'
            " Nothing was charged. Ask an administrator for a token with --default-share, or send"
            " the header x-accountant-share with a share of the budget, such as 0.01."
        )

    def _schema(self, credential: str, execution: pb.Execution) -> pa.Schema:
        """A dry run on made-up rows has the real columns, and needs no budget to be left."""
        probe = pb.Execution(
            sql=execution.sql,
            parameters=execution.parameters,
            dataset=execution.dataset,
            extra_columns=execution.extra_columns,
            share=1,
        )
        table = tables.decode(self._ask(credential, probe, free=True), execution.extra_columns)
        return pa.schema(field.remove_metadata() for field in table.schema)

    def _ask(self, credential: str, execution: pb.Execution, *, free: bool = False) -> bytes:
        try:
            values = sorted((n, from_value(v)) for n, v in execution.parameters.items())
        except ValueError:
            raise InvalidRequest("A date or timestamp parameter is out of range.") from None
        request = Request(
            "query",
            credential,
            execution.request_id,
            execution.reason,
            [execution.dataset],
            # Marked, so that no request by another protocol can get these bytes as its replay.
            b"\0flight" + execution.SerializeToString(deterministic=True),
            tables.encoding(execution.extra_columns, self._service.answer_bytes),
            dry_run=free,
            sandbox=free,
        )
        query = Query(
            Statement(
                execution.sql, tuple(values), clip=execution.clip, population=execution.population
            ),
            **{cost: optional(execution, cost) for cost in _COSTS},
            fresh=execution.fresh,
            sandbox=free,
        )
        for _ in range(_RETRIES):  # a driver cannot send the same id again
            try:
                return self._service.path.ask(request, query)
            except MeasurementFailed as failure:
                if failure.metadata.get("retry") == "no":
                    raise
        return self._service.path.ask(request, query)
