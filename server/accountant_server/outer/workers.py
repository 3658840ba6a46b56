"""Starts, reuses and ends the processes that run outer queries."""

import os
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing import Pipe
from threading import BoundedSemaphore, Lock

import pyarrow as pa

from accountant_server.errors import Unavailable
from accountant_server.outer.messages import Job, Reply, receive, send
from accountant_server.sql.aggregation import MAX_GROUPS

_MOST_IDLE = 2
_SECONDS_TO_START = 30
_CANNOT_START = "The server cannot start a process for this query just now."
_SECONDS_TO_BIND = 10


class _Worker:
    def __init__(self, memory_bytes: int) -> None:
        self.connection, theirs = Pipe()
        # None of the server's variables, which hold the URLs of the ledger and of live sources.
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment |= {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}
        program = [sys.executable, "-P", "-m", "accountant_server.outer.worker"]
        with theirs:
            self.process = subprocess.Popen(
                [*program, str(theirs.fileno()), str(memory_bytes)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the server, which finishes its requests
            )

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Workers:
    """One for a server; thread-safe. No process starts until a query needs one."""

    def __init__(self, seconds: float, memory_bytes: int, answer_bytes: int, most: int) -> None:
        self._places = BoundedSemaphore(most)
        self.seconds, self.memory_bytes, self.answer_bytes = seconds, memory_bytes, answer_bytes
        self._idle: list[_Worker] = []
        self._lock = Lock()
        self._closed = False

    def ask(
        self, sql: str, tables: Mapping[str, pa.Table], *, runs: bool, is_trial: bool = False
    ) -> pa.Table | Reply:
        """The answer, or what stopped it."""
        seconds = self.seconds if runs and not is_trial else min(self.seconds, _SECONDS_TO_BIND)
        job = Job(sql, runs, seconds, self.memory_bytes, MAX_GROUPS, self.answer_bytes)
        with self._places:
            return self._ask(job, tables)

    def _ask(self, job: Job, tables: Mapping[str, pa.Table]) -> pa.Table | Reply:
        worker, reply = self._take(), Reply("time")
        try:
            if not worker.connection.poll(_SECONDS_TO_START):
                raise TimeoutError
            worker.connection.recv_bytes()
        except (EOFError, OSError) as error:
            worker.end()
            raise Unavailable(_CANNOT_START) from error
        try:
            send(worker.connection, job, tables)
            if worker.connection.poll(job.seconds):
                header, answer = receive(worker.connection)
                reply = Reply(**header)
                if not reply.problem:
                    return answer["answer"]
        except (EOFError, OSError):  # it died, as it does where an allocation fails
            reply = Reply("memory")
        finally:
            self._give_back(worker, is_sound=reply.problem not in ("time", "memory"))
        return reply

    def _take(self) -> _Worker:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).process.poll() is None:
                    return worker
                worker.end()
        try:
            return _Worker(self.memory_bytes)
        except OSError as error:
            raise Unavailable(_CANNOT_START) from error

    def _give_back(self, worker: _Worker, is_sound: bool) -> None:
        with self._lock:
            if is_sound and not self._closed and len(self._idle) < _MOST_IDLE:
                self._idle.append(worker)
                return
        worker.end()

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._closed = self._idle, [], True
        for worker in idle:
            worker.end()
