"""Query, on the wire."""

from functools import cache, partial

import numpy as np

from accountant_server.answers.result import Result, ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.rpc.messages.common import NOISE_KINDS, encoding_as, noise_kind
from accountant_server.service.core import Service
from accountant_server.service.paying import QueryAnswer
from accountant_server.service.querying import Bounds, Query, Regress, Statement
from accountant_server.service.reading import column_type
from accountant_server.service.request import Encoding, Request
from privacy_accountant.results import optional
from privacy_accountant.v1 import accountant_pb2 as pb
from privacy_accountant.values import from_value

MAX_QUESTION_BYTES = 256 * 1024  # SQL and parameters together
_RECEIPT_BYTES = 4096


def answer_query(service: Service, credential: str, message: pb.QueryRequest) -> bytes:
    """A serialised QueryResponse."""
    request = Request(
        "query",
        credential,
        message.request_id,
        message.reason,
        [message.dataset],
        message.SerializeToString(deterministic=True),
        _encoding(service.answer_bytes),
        message.dry_run,
        message.sandbox,
    )
    return service.path.ask(request, query_of(message))


def query_of(message: pb.QueryRequest) -> Query:
    return Query(
        _statement(message),
        optional(message, "epsilon"),
        optional(message, "delta"),
        optional(message, "share"),
        optional(message, "max_error"),
        message.fresh,
        message.sandbox,
    )


def _statement(message: pb.QueryRequest) -> Statement:
    question = pb.QueryRequest(sql=message.sql, parameters=message.parameters)
    others = message.bounds.ByteSize() + message.regression.ByteSize()
    if question.ByteSize() + others > MAX_QUESTION_BYTES:
        raise InvalidRequest("The SQL is limited to 64 KiB, and to 256 KiB with its parameters.")
    try:
        parameters = sorted((name, from_value(value)) for name, value in message.parameters.items())
    except ValueError:
        raise InvalidRequest("A date or timestamp parameter is not in ISO 8601 form.") from None
    bounds = optional(message, "bounds")
    sql = Regress(message.regression.sql) if message.HasField("regression") else message.sql
    return Statement(
        sql if bounds is None else Bounds(bounds.table, bounds.column),
        tuple(parameters),
        noise_kind(message.mechanism),
        optional(message, "max_groups"),
        optional(message, "max_rows_per_group"),
        message.whole_counts,
        message.clip,
        message.population,
        message.dialect or "duckdb",
        optional(message, "group_size"),
    )


@cache
def _encoding(most_bytes: int) -> Encoding[QueryAnswer]:
    return encoding_as(pb.QueryResponse, partial(_encode, most_bytes))


def _encode(most_bytes: int, answer: QueryAnswer) -> bytes:
    [result] = answer.results
    return within_limit(response_of(answer, result).SerializeToString(), most_bytes)


def response_of(answer: QueryAnswer, result: Result) -> pb.QueryResponse:
    response = pb.QueryResponse(
        mechanism=NOISE_KINDS[answer.noise], sandbox=answer.sandbox, threshold=result.threshold
    )
    response.population = result.population
    for code, columns, text in result.warnings:
        response.warnings.add(code=code, columns=columns, message=text)
    for name, kind, is_key, max_error in result.headings:
        response.columns.add(name=name, type=column_type(kind), is_key=is_key, max_error=max_error)
    for column, values in zip(response.columns, result.columns, strict=False):
        _fill(column, values)
    return response


def within_limit(encoded: bytes, most_bytes: int) -> bytes:
    """The planner refuses what it can foresee. Only noisy values tell how long keys are."""
    if len(encoded) > most_bytes - _RECEIPT_BYTES:
        raise InvalidRequest(
            f"The answer is past the limit of {most_bytes >> 20} MiB. Ask for fewer columns, or for"
            " its rows in parts with LIMIT and OFFSET: what is reused is free."
        )
    return encoded


def _fill(column: pb.AnswerColumn, result: ResultColumn) -> None:
    field = {"float": "floats", "text": "texts"}.get(result.type, "ints")
    getattr(column, field).extend(result.values.tolist())
    column.null_rows.extend(np.flatnonzero(result.nulls).tolist())
    if result.low is not None and result.high is not None:
        column.low.extend(result.low.tolist())
        column.high.extend(result.high.tolist())
