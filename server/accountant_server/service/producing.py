"""Release and Charge: requests from producers, who hold the raw data and state its sensitivity."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.mechanisms import Mechanism, NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, Quote, quote, quote_external
from accountant_server.kernel.noise.clipping import clipped_sum
from accountant_server.kernel.noise.sampler import Floats, Noise
from accountant_server.kernel.schema import MAX_BOUND, Schema
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.cell_spend import Cells
from accountant_server.service.catalog import Catalog
from accountant_server.service.dataset import Dataset
from accountant_server.service.request import Price
from accountant_server.service.training import Pricer

MAX_VALUES = 4_000_000
MAX_DATASETS = 100

CellSelector = Mapping[str, object]  # a column that it leaves out may have any value


class Scope(NamedTuple):
    """Whom a release or a charge is about."""

    unit: Sequence[str]
    cells: Sequence[CellSelector]  # of the first dataset

    def datasets(self, catalog: Catalog, caller: Caller, names: Sequence[str]) -> list[Dataset]:
        if len(names) > MAX_DATASETS or len(set(names)) < len(names):
            raise InvalidRequest(f"Name each dataset once, and at most {MAX_DATASETS} in all.")
        datasets = [catalog.dataset(caller, name) for name in names]
        stated = sorted(self.unit)
        for dataset in datasets:
            # A sensitivity for one row says nothing about a patient with ten.
            if sorted(unit := dataset.schema.unit) != stated:
                raise InvalidRequest(
                    f'The unit of "{dataset.name}" is {list(unit) or "a row"}. Sensitivity,'
                    " clipping and sampling must be for adding or removing one such unit."
                    " Confirm that by "
                    + (f"passing unit={list(unit)}." if unit else "leaving unit out.")
                )
            has_cells = self.cells and (dataset is datasets[0] or {} in self.cells)
            if not has_cells and _has_periods(dataset):
                raise InvalidRequest(
                    f'"{dataset.name}" has a budget for each period, and this would spend from all'
                    " of them, the future ones too. Name it first and give the cells that the"
                    ' values depend on, or say all with cells="all" (one selector with no keys).'
                    " Nothing was charged."
                )
        return datasets


@lru_cache(maxsize=256)
def _has_periods(dataset: Dataset) -> bool:
    return dataset.schema.has_periods


def _named_cells(schema: Schema, selectors: Sequence[CellSelector]) -> Cells:
    if not selectors:
        return None
    columns, places = schema.partition, set()
    for selector in selectors:
        place: dict[str, int | None] = dict.fromkeys(columns)
        for column, value in selector.items():
            if column not in columns:
                raise InvalidRequest(
                    f'"{column[:100]}" is not a partition column of "{schema.name}", which has'
                    f" {', '.join(columns) or 'none'}."
                )
            try:
                place[column] = columns[column].cell_of(value)
            except ValueError:
                raise InvalidRequest(
                    f'No cell of "{schema.name}" has that value of "{column}". Give a declared'
                    " value or, for a period, its first day."
                ) from None
        places.add(tuple(place.values()))
    named = np.zeros([len(keys) for keys in schema.cell_keys], bool)
    for distinct in places:
        named[tuple(slice(None) if index is None else index for index in distinct)] = True
    return None if named.all() else int.from_bytes(np.packbits(named, bitorder="little"), "little")


class NoisyValues(NamedTuple):
    values: Floats | None  # a dry run has none
    noise: Noise
    max_error: float


class PricedProduct(NamedTuple):
    summary: str  # for the journal, so never a true value
    prices: Sequence[Price]
    draw: tuple[Floats, Noise] | None  # true values that await their noise
    finish: Callable[[Floats | None], NoisyValues | None]


@lru_cache(maxsize=4096)
def _quote_release(
    dataset: Dataset, kind: NoiseKind, sensitivity: float, *ask: float | None
) -> tuple[Quote, Mechanism, Noise, float]:
    quoted = quote(dataset.budget, kind, Ask(*ask), sensitivity)
    noise = Noise(kind, quoted.scale)
    if quoted.mechanism is None:
        raise RuntimeError("a release is never reused")
    return quoted, quoted.mechanism, noise, noise.half_width()


def check_length(count: int, least: int) -> None:
    if not least <= count <= MAX_VALUES:
        raise InvalidRequest(f"A release has from 1 to {MAX_VALUES:,} values, not {count:,}.")


class Release(NamedTuple):
    scope: Scope
    values: Floats  # in two dimensions: a vector for each unit, to be clipped and summed
    sensitivity: float  # or the norm to clip to
    noise: NoiseKind | None
    epsilon: float | None
    delta: float | None
    share: float | None
    sigma: float | None

    def price(self, datasets: Sequence[Dataset], _: Pricer, *, dry_run: bool) -> PricedProduct:
        first, *others = datasets
        cells = _named_cells(first.schema, self.scope.cells)
        kind = self.noise or first.budget.default_noise
        summary = self._checked_summary(kind)
        quoted, mechanism, noise, max_error = _quote_release(
            first, kind, self.sensitivity, self.epsilon, self.delta, self.share, self.sigma
        )
        prices = [Price(first, quoted, cells, kind)]
        for other in others:
            prices.append(
                Price(other, quote_external(other.budget, mechanism, self.delta), None, kind)
            )
        draw = None if dry_run else (self._exact(), noise)
        return PricedProduct(
            summary, prices, draw, lambda noisy: NoisyValues(noisy, noise, max_error)
        )

    def _checked_summary(self, kind: NoiseKind) -> str:
        length = self.values.shape[-1]
        if self.values.ndim == 2:
            if kind != "gaussian":
                raise InvalidRequest(
                    "A clipped sum takes Gaussian noise, which needs a budget with some delta."
                )
            return f"a clipped sum of length {length:,}"
        # One value is the usual case, which numpy is slow to start on.
        largest = abs(self.values.item()) if length == 1 else np.abs(self.values).max(initial=0)
        if not largest < MAX_BOUND:
            raise InvalidRequest("Every value must be finite, and below 1e100 in size.")
        return "1 value" if length == 1 else f"{length:,} values"

    def _exact(self) -> Floats:
        return clipped_sum(self.values, self.sensitivity) if self.values.ndim == 2 else self.values


class Charge(NamedTuple):
    scope: Scope
    mechanism: Mechanism
    delta: float | None

    def price(self, datasets: Sequence[Dataset], pricer: Pricer, *, dry_run: bool) -> PricedProduct:
        mechanism, cells = self.mechanism, _named_cells(datasets[0].schema, self.scope.cells)
        kind: NoiseKind = "laplace" if mechanism.kind in ("laplace", "pure_epsilon") else "gaussian"
        prices = [
            Price(
                dataset,
                pricer.quote(dataset.budget, mechanism, self.delta),
                cells if dataset is datasets[0] else None,
                kind,
            )
            for dataset in datasets
        ]
        return PricedProduct(mechanism.kind.replace("_", " "), prices, None, lambda _: None)
