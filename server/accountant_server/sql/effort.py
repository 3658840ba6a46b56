"""One limit on the work of planning a query, counted in steps so that it is alike on any machine.

Aliases let a short query name a large expression many times, so the limits on each part of a query
do not bound their product.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from accountant_server.errors import InvalidRequest

MAX_STEPS = 2_000_000  # a step is about the work of visiting a node
BUILDING = 10  # steps to build a node, or to find its span
VALUES_PER_STEP = 200  # in an operation on arrays

_left: ContextVar[int | None] = ContextVar("steps left", default=None)


@contextmanager
def limited() -> Iterator[None]:
    token = _left.set(MAX_STEPS)
    try:
        yield
    finally:
        _left.reset(token)


def spend(steps: int) -> None:
    """Does nothing outside `limited`."""
    if (left := _left.get()) is not None:
        _left.set(left - steps)
        if left < steps:
            raise InvalidRequest("The query takes too much work to plan. Simplify it, or split it.")
