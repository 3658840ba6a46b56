"""What the server and a worker say to each other: JSON and Arrow, neither of which runs code."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal

import pyarrow as pa


@dataclass(frozen=True)
class Job:
    sql: str
    runs: bool  # or else is only bound, for its columns
    seconds: float
    memory_bytes: int
    most_rows: int
    most_bytes: int


@dataclass(frozen=True)
class Reply:
    problem: Literal["sql", "forbidden", "type", "size", "memory", "time"] | None = None
    detail: str = ""


def send(connection: Connection, header: Job | Reply, tables: Mapping[str, pa.Table]) -> None:
    streams = [pa.BufferOutputStream() for _ in tables]
    for stream, table in zip(streams, tables.values(), strict=True):
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
    connection.send_bytes(json.dumps([asdict(header), list(tables)]).encode())
    for stream in streams:
        connection.send_bytes(stream.getvalue())


def receive(connection: Connection) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    header, names = json.loads(connection.recv_bytes())
    return header, {name: pa.ipc.open_stream(connection.recv_bytes()).read_all() for name in names}
