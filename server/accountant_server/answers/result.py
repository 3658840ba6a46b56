"""A finished table, as every interface receives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.schema import ColumnType


class Heading(NamedTuple):
    name: str
    type: ColumnType
    is_key: bool
    max_error: float | None = None  # the 95% half-width, where it is known before any row is read


@dataclass(frozen=True, slots=True)
class ResultColumn:
    """Answers to one query may share arrays, so leave them unchanged."""

    name: str
    type: ColumnType
    is_key: bool
    values: NDArray[Any]  # float64, objects for text, or else int64
    nulls: NDArray[np.bool_]
    low: Floats | None = None  # only a noisy number has an interval
    high: Floats | None = None


class AnswerWarning(NamedTuple):
    """Something that a reader of the answer must know. It follows from noisy values alone."""

    code: str
    columns: tuple[str, ...]
    message: str


@dataclass(frozen=True)
class Result:
    headings: Sequence[Heading]
    columns: Sequence[ResultColumn] = ()  # a dry run has none
    threshold: float | None = None  # that a private key's noisy count of units had to pass
    warnings: Sequence[AnswerWarning] = ()
    population: bool = False  # the intervals allow for sampling error too
