"""Release and Charge: requests from producers, who hold the raw data and state its sensitivity."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import mechanisms
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import Mechanism, NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Part, Quote, quote, quote_external
from accountant_server.kernel.noise.clipping import clipped_sum
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.schema import MAX_BOUND, Schema
from accountant_server.ledger.cell_spend import Cells
from accountant_server.service.catalog import Catalog
from accountant_server.service.dataset import Dataset
from accountant_server.service.request import NOISE_KINDS, Price, Request, noise_kind_of, optional
from privacy_accountant.v1 import accountant_pb2 as pb
from privacy_accountant.values import from_value

MAX_VALUES = 4_000_000
MAX_DATASETS = 100


def _named_cells(schema: Schema, selectors: Sequence[pb.CellSelector]) -> Cells:
    if not selectors:
        return None
    columns = list(schema.partition)
    named = np.zeros([len(keys) for keys in schema.cell_keys], bool)
    for selector in selectors:
        place: list[slice | int] = [slice(None)] * len(columns)
        for column, value in selector.keys.items():
            if column not in columns:
                raise InvalidRequest(
                    f'"{column[:100]}" is not a partition column of "{schema.name}", which has'
                    f" {', '.join(columns) or 'none'}."
                )
            try:
                place[columns.index(column)] = schema.partition[column].cell_of(from_value(value))
            except ValueError:
                raise InvalidRequest(
                    f'No cell of "{schema.name}" has that value of "{column}". Give a declared'
                    " value or, for a period, its first day."
                ) from None
        named[tuple(place)] = True
    return None if named.all() else int.from_bytes(np.packbits(named, bitorder="little"), "little")


class _ProducerRequest(Request):
    message: pb.ReleaseRequest | pb.ChargeRequest
    datasets: list[Dataset]
    cells: Cells

    def dataset_names(self) -> list[str]:
        return [self.message.dataset, *self.message.other_datasets]

    def plan(self, catalog: Catalog) -> None:
        names = self.dataset_names()
        if len(names) > MAX_DATASETS or len(set(names)) < len(names):
            raise InvalidRequest(f"Name each dataset once, and at most {MAX_DATASETS} in all.")
        self.datasets = [catalog.dataset(self.caller, name) for name in names]
        stated = sorted(self.message.unit)
        for dataset in self.datasets:
            # A sensitivity for one row says nothing about a patient with ten.
            if sorted(unit := dataset.schema.unit) != stated:
                raise InvalidRequest(
                    f'The unit of "{dataset.name}" is {list(unit) or "a row"}. Sensitivity,'
                    " clipping and sampling must be for adding or removing one such unit."
                    " Confirm that by "
                    + (f"passing unit={list(unit)}." if unit else "leaving unit out.")
                )
        self.cells = _named_cells(self.datasets[0].schema, self.message.cells)

    def _prices(self, first: Quote, on: Callable[[Budget], Quote]) -> list[Price]:
        others = [Price(dataset, on(dataset.budget), None) for dataset in self.datasets[1:]]
        return [Price(self.datasets[0], first, self.cells), *others]


@lru_cache(maxsize=4096)
def _quote_release(
    dataset: Dataset, kind: NoiseKind, sensitivity: float, *ask: float | None
) -> tuple[Quote, Mechanism, Noise, float]:
    quoted = quote(dataset.budget, kind, Ask(*ask), (Part(sensitivity),))
    [noise] = quoted.noises
    if noise is None or quoted.mechanism is None:
        raise RuntimeError("a release is never reused")
    return quoted, quoted.mechanism, noise, noise.half_width()


class Release(_ProducerRequest):
    kind = "release"
    message: pb.ReleaseRequest

    def summary(self) -> str:
        if self.message.HasField("vectors"):
            return f"a clipped sum of length {self.message.vectors.dimension:,}"
        count = len(self.message.values)
        return "1 value" if count == 1 else f"{count:,} values"

    def plan(self, catalog: Catalog) -> None:
        super().plan(catalog)
        message = self.message
        self.noise_kind = noise_kind_of(message.mechanism, self.datasets[0].budget)
        if message.HasField("vectors"):
            self._plan_vectors()
            return
        if not message.HasField("sensitivity"):
            raise InvalidRequest("Give the sensitivity: how far one unit can move the values.")
        self._sensitivity = message.sensitivity
        _check_length(len(message.values), least=not self.dry_run)
        if len(message.values) == 1:  # the usual case, which numpy is slow to start on
            self._values, largest = np.array([value := message.values[0]]), abs(value)
        else:
            self._values = np.asarray(message.values, np.float64)
            largest = np.abs(self._values).max(initial=0)
        if not largest < MAX_BOUND:
            raise InvalidRequest("Every value must be finite, and below 1e100 in size.")

    def _plan_vectors(self) -> None:
        message, vectors = self.message, self.message.vectors
        if message.values or message.HasField("sensitivity") or self.noise_kind != "gaussian":
            raise InvalidRequest(
                "A clipped sum takes vectors alone, with no values or sensitivity, and Gaussian"
                " noise, which needs a budget with some delta."
            )
        _check_length(vectors.dimension, least=1)
        data = vectors.data
        if len(data) % (8 * vectors.dimension):
            raise InvalidRequest(f"The data is not whole vectors of {vectors.dimension:,} doubles.")
        self._sensitivity = vectors.clip_norm
        self._values = np.frombuffer(data, "<f8").reshape(-1, vectors.dimension)

    def price(self) -> list[Price]:
        message = self.message
        delta = optional(message, "delta")
        quoted, mechanism, self._noise, self._max_error = _quote_release(
            self.datasets[0],
            self.noise_kind,
            self._sensitivity,
            optional(message, "epsilon"),
            delta,
            optional(message, "share"),
            optional(message, "sigma"),
        )
        return self._prices(quoted, lambda budget: quote_external(budget, mechanism, delta))

    def measure(self) -> None:
        clips = self._values.ndim == 2
        exact = clipped_sum(self._values, self._sensitivity) if clips else self._values
        self.draw = exact, self._noise

    def finish(self) -> None:
        self.response = pb.ReleaseResponse(
            values=None if self.dry_run else self.noisy.tolist(),
            sigma=self._noise.scale,
            max_error=self._max_error,
            mechanism=NOISE_KINDS[self.noise_kind],
        )


def _check_length(count: int, least: int) -> None:
    if not least <= count <= MAX_VALUES:
        raise InvalidRequest(f"A release has from 1 to {MAX_VALUES:,} values, not {count:,}.")


class Charge(_ProducerRequest):
    kind = "charge"
    message: pb.ChargeRequest

    def __init__(
        self,
        message: pb.ChargeRequest,
        token_hash: str,
        quote_on: Callable[[Budget, Mechanism, float | None], Quote],
    ) -> None:
        super().__init__(message, token_hash)
        self._quote_on = quote_on

    def summary(self) -> str:
        return self._mechanism.kind.replace("_", " ")

    def plan(self, catalog: Catalog) -> None:
        super().plan(catalog)
        kind = self.message.WhichOneof("mechanism")
        if kind is None:
            raise InvalidRequest("Give the mechanism to charge.")
        # The contract names kinds and parameters as the journal does.
        stated = getattr(self.message, kind)
        parameters = {name: getattr(stated, name) for name in stated.DESCRIPTOR.fields_by_name}
        self._mechanism = mechanisms.from_record({"kind": kind, **parameters})
        self.noise_kind = "laplace" if kind in ("laplace", "pure_epsilon") else "gaussian"

    def price(self) -> list[Price]:
        def on(budget: Budget) -> Quote:
            return self._quote_on(budget, self._mechanism, optional(self.message, "delta"))

        return self._prices(on(self.datasets[0].budget), on)

    def finish(self) -> None:
        self.response = pb.ChargeResponse()
