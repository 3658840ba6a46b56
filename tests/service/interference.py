"""Ways to get between a query's debit and its outcome, on a server in this process."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

from accountant_server.service import locks
from accountant_server.service.query_stages import QueryStages
from privacy_accountant.answer import Answer
from privacy_accountant.v1.accountant_pb2 import QueryResponse

BY_SITE = "SELECT site, COUNT(*), SUM(cost) FROM visits GROUP BY site"


@contextmanager
def after_measuring(monkeypatch, then):
    """Calls `then` with the rows of each answer that is drawn, before anyone else sees them."""
    real = QueryStages.measure

    def measure(stages, paid, read):
        def watched(secret):
            measured = read(secret)
            encoded = paid.priced.call.request.encoding.encode(measured.answer)
            then(Answer.read(QueryResponse.FromString(encoded)).rows)
            return measured

        return real(stages, paid, watched)

    with monkeypatch.context() as patch:
        patch.setattr(QueryStages, "measure", measure)
        yield


@contextmanager
def failing(monkeypatch, error=TimeoutError):
    """Each attempt draws its noise and then fails. Gives what they drew."""
    drawn = []

    def fail(rows):
        drawn.append(rows)
        raise error

    with after_measuring(monkeypatch, fail):
        yield drawn


@contextmanager
def priced_with(monkeypatch, **changes):
    real = QueryStages.price

    def price(stages, planned):
        def changed(find):
            return replace(planned.question.price(find), **changes)

        return real(stages, planned._replace(question=SimpleNamespace(price=changed)))

    with monkeypatch.context() as patch:
        patch.setattr(QueryStages, "price", price)
        yield


class Pause:
    """Whoever calls it waits until the block ends."""

    def __init__(self):
        self.reached, self._over = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        self._over.wait()
        return 0.0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._over.set()


@contextmanager
def counting_waits(monkeypatch):
    """Gives a semaphore that each request releases as it first finds a lock taken."""
    waits, waiting, real = threading.Semaphore(0), set(), locks._try_lock

    def try_lock(path):
        if (file := real(path)) is None and threading.get_ident() not in waiting:
            waiting.add(threading.get_ident())
            waits.release()
        return file

    with monkeypatch.context() as patch:
        patch.setattr(locks, "_try_lock", try_lock)
        yield waits
