"""What every request has, whatever it asks and whichever protocol brought it."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Quote
from accountant_server.ledger.cell_spend import Cells
from accountant_server.service.dataset import Dataset

Answer = TypeVar("Answer")


class Receipt(NamedTuple):
    """What a request cost one dataset. A pending request stores its receipt by these names."""

    dataset: str
    request_id: str
    share: float
    fraction_remaining: float
    reused: bool
    share_saved: float
    dry_run: bool
    cells: int
    total_cells: int
    sequence: int
    entry_hash: str


class Encoding(NamedTuple, Generic[Answer]):
    """How a protocol writes an answer. The bytes are both what is stored and what is sent."""

    encode: Callable[[Answer], bytes]  # raises InvalidRequest for one that is too large to send
    add_receipts: Callable[[bytes, Sequence[Receipt]], bytes]
    mark_replayed: Callable[[bytes], bytes]


class Request(NamedTuple):
    kind: str  # in the journal; up to 16 bytes
    credential: str
    request_id: str
    reason: str
    datasets: Sequence[str]
    content: bytes  # all that was asked, in one spelling: a retry has the same
    encoding: Encoding[Any]
    dry_run: bool = False
    sandbox: bool = False

    @property
    def is_recorded(self) -> bool:
        return not (self.dry_run or self.sandbox)


class Price(NamedTuple):
    """What a request is to cost one dataset."""

    dataset: Dataset
    quote: Quote
    cells: Cells
    noise: NoiseKind
    saved: Cost = FREE  # by reuse
    detail: Mapping[str, object] = MappingProxyType({})  # for the journal, beside the mechanism
