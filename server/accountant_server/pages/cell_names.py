"""What cells are called on a page, in full and where room is short."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from os.path import commonprefix

from accountant_server.pages.wording import one_line
from privacy_accountant import Dataset
from privacy_accountant.values import Scalar

_CONTEXT = 5  # characters kept before the place where like names part


class CellNames:
    def __init__(self, dataset: Dataset) -> None:
        self.columns = dataset.partition_by
        self.periods = {c.name: c.period for t in dataset.tables for c in t.columns if c.period}

    def key(self, column: str, key: Scalar) -> str:
        """The NULL cell takes missing and undeclared values."""
        if isinstance(key, date):
            quarter = f"Q{(key.month + 2) // 3} {key.year}"
            names = {"year": f"{key.year}", "quarter": quarter, "month": f"{key:%b %Y}"}
            return names.get(self.periods.get(column, ""), str(key))
        return "(other)" if key is None else one_line(key)

    def in_full(self, keys: Sequence[Scalar]) -> str:
        pairs = zip(self.columns, keys, strict=True)
        return ", ".join(f"{column} = {self.key(column, key)}" for column, key in pairs)


def shortened(names: Sequence[str], longest: int) -> list[str]:
    """Short labels that all differ. Names that would look alike show the place where they part.

    >>> shortened(["General Hospital North, main site", "General Hospital South, main site"], 16)
    ['…ital No…in site', '…ital So…in site']
    """
    labels = [_without_middle(name, longest) for name in names]
    for alike in _clashes(labels):
        shared = commonprefix([names[at] for at in alike])  # noqa: RUF071 - these are not paths
        start = len(shared) - min(_CONTEXT, longest // 2 - 3)
        for at in alike if start > 0 else ():
            labels[at] = _without_middle("…" + names[at][start:], longest)
    for alike in _clashes(labels):
        for at in alike:
            labels[at] += f" #{at + 1}"
    return labels


def _without_middle(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"


def _clashes(labels: Sequence[str]) -> list[list[int]]:
    places = defaultdict(list)
    for at, label in enumerate(labels):
        places[label].append(at)
    return [alike for alike in places.values() if len(alike) > 1]
