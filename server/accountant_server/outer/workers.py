"""Starts, reuses and ends the processes that run outer queries."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import BoundedSemaphore, Lock

import pyarrow as pa

from accountant_server.errors import Unavailable
from accountant_server.outer.messages import Job, Reply, receive, send
from accountant_server.sql.aggregation import MAX_GROUPS

_MOST_IDLE = 2
_SECONDS_TO_START = 30


class _Worker:
    def __init__(self, memory_bytes: int) -> None:
        self.connection, theirs = Pipe()
        # None of the server's variables, which hold the URLs of the ledger and of live sources.
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment |= {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}
        program = [sys.executable, "-P", "-m", "accountant_server.outer.worker"]
        with theirs:
            self._process = subprocess.Popen(
                [*program, str(theirs.fileno()), str(memory_bytes)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the server, which finishes its requests
            )

    def is_ready(self) -> bool:
        """It says so before each job. One that does not is ended."""
        is_alive = False
        with suppress(EOFError, OSError):
            if self.connection.poll(_SECONDS_TO_START) and self.connection.recv_bytes():
                is_alive = self._process.poll() is None
        if not is_alive:
            self.end()
        return is_alive

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()


class Workers:
    """One for a server; thread-safe. No process starts until a query needs one."""

    def __init__(self, seconds: float, memory_bytes: int, answer_bytes: int, most: int) -> None:
        self.seconds, self.memory_bytes, self.answer_bytes = seconds, memory_bytes, answer_bytes
        self._places, self._lock = BoundedSemaphore(most), Lock()
        self._idle: list[_Worker] = []
        self._most_idle = _MOST_IDLE

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        """A worker is ended if the block raises."""
        with self._places:
            worker, is_kept = self._ready(), False
            try:
                yield worker.connection
                with self._lock:
                    if is_kept := len(self._idle) < self._most_idle:
                        self._idle.append(worker)
            finally:
                if not is_kept:
                    worker.end()

    def _ready(self) -> _Worker:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker and worker.is_ready():
            return worker
        with suppress(OSError):
            if (worker := _Worker(self.memory_bytes)).is_ready():
                return worker
        raise Unavailable("The server cannot start a process for this query just now.")

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._most_idle = self._idle, [], 0
        for worker in idle:
            worker.end()


@dataclass
class Session:
    """The jobs of one statement, which share one limit on time."""

    workers: Workers
    seconds: float
    _used: float = 0.0

    def ask(self, sql: str, tables: Mapping[str, pa.Table], *, runs: bool) -> pa.Table | Reply:
        """The answer, or what stopped it."""
        workers, left = self.workers, max(self.seconds - self._used, 0)
        job = Job(sql, runs, left, workers.memory_bytes, MAX_GROUPS, workers.answer_bytes)
        try:
            with workers.lend() as connection:
                started = time.monotonic()
                send(connection, job, tables)
                if not connection.poll(left):
                    raise TimeoutError
                header, answer = receive(connection)
                self._used += time.monotonic() - started
                if (reply := Reply(**header)).problem == "memory":
                    raise MemoryError
        except TimeoutError:
            self._used = self.seconds
            return Reply("time")
        except (MemoryError, EOFError, OSError):  # it dies where some allocations fail
            return Reply("memory")
        return reply if reply.problem else answer["answer"]
