"""Sets of cells, and what each cell has been charged on its own.

A set of cells is a bit mask, or None for all of them. Cells are kept in pages, and within a page
those with equal spend share one mask, so a charge costs by the pages that it touches.
"""

import base64
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import orjson

from accountant_server.kernel.accounting.amounts import FREE, Cost

Cells = int | None
Page = dict[Cost, int]

PAGE_BYTES = 32  # part of the stored format: a change needs a migration
PAGE_CELLS = PAGE_BYTES * 8
_WHOLE_PAGE = (1 << PAGE_CELLS) - 1
_MOST_COSTS = 2**15  # a page is written back with most of its long numbers unchanged


@lru_cache(_MOST_COSTS)
def cost_to_text(cost: Cost) -> str:
    return f"{cost.loss} {cost.delta}"


@lru_cache(_MOST_COSTS)
def cost_from_text(text: str) -> Cost:
    loss, delta = text.split()
    return Cost(int(loss), int(delta))


def highest(costs: Iterable[Cost]) -> Cost:
    """The least cost that all of these fit within."""
    return Cost(*map(max, zip(FREE, *costs, strict=True)))


def _as_bytes(mask: int) -> bytes:
    return mask.to_bytes((mask.bit_length() + 7) // 8, "little")


def cells_to_text(mask: int) -> str:
    return base64.b64encode(zlib.compress(_as_bytes(mask))).decode()


def cells_from_text(text: str) -> int:
    return int.from_bytes(zlib.decompress(base64.b64decode(text)), "little")


def page_to_text(page: Page) -> str:
    return orjson.dumps({cost_to_text(cost): f"{mask:x}" for cost, mask in page.items()}).decode()


def page_from_text(text: str) -> Page:
    return {cost_from_text(cost): int(mask, 16) for cost, mask in orjson.loads(text).items()}


def _by_page(mask: int) -> dict[int, int]:
    first = max((mask & -mask).bit_length() - 1, 0) // PAGE_CELLS
    packed = _as_bytes(mask >> first * PAGE_CELLS)
    parts = (packed[start : start + PAGE_BYTES] for start in range(0, len(packed), PAGE_BYTES))
    return {
        number: part
        for number, raw in enumerate(parts, first)
        if (part := int.from_bytes(raw, "little"))
    }


class CellSpend:
    """`fetch` gives the stored pages among those numbered; the rest are unspent."""

    def __init__(self, fetch: Callable[[list[int]], dict[int, Page]]) -> None:
        self._fetch = fetch
        self._pages: dict[int, Page] = {}
        self.changed: dict[int, Page] = {}

    def _touched(self, mask: int) -> list[tuple[int, Page, int]]:
        parts = _by_page(mask)
        if missing := [number for number in parts if number not in self._pages]:
            stored = self._fetch(missing)
            self._pages |= {number: stored.get(number, {FREE: _WHOLE_PAGE}) for number in missing}
        return [(number, self._pages[number], part) for number, part in parts.items()]

    def fullest(self, mask: int) -> Cost:
        return highest(
            cost
            for _, page, part in self._touched(mask)
            for cost, members in page.items()
            if members & part
        )

    def add(self, mask: int, cost: Cost) -> None:
        for number, page, part in self._touched(mask):
            after = {before: rest for before, members in page.items() if (rest := members & ~part)}
            for before, members in page.items():
                if members & part:
                    spend = before.plus(cost)
                    after[spend] = after.get(spend, 0) | members & part
            self._pages[number] = self.changed[number] = after

    def each(self, count: int) -> Iterator[Cost]:
        """The spend of the first `count` cells, in order."""
        for _, page, part in self._touched((1 << count) - 1):
            spend = [FREE] * PAGE_CELLS
            for cost, members in page.items():
                while members:
                    spend[members.bit_length() - 1] = cost
                    members ^= 1 << members.bit_length() - 1
            yield from spend[: part.bit_length()]

    def raise_to(self, spends: Sequence[Cost]) -> None:
        """Gives the first cells these spends, none of which is below what its cell has."""
        for number, page, _ in self._touched((1 << len(spends)) - 1):
            own = spends[number * PAGE_CELLS : (number + 1) * PAGE_CELLS]
            after: Page = {}
            for place, spend in enumerate([*own, *[FREE] * (PAGE_CELLS - len(own))]):
                after[spend] = after.get(spend, 0) | 1 << place
            if after != page:
                self._pages[number] = self.changed[number] = after
