"""Finds the header among a file's first rows, and the declared columns in the header."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import Row, is_blank, listed, quoted

ROWS_SEARCHED = 100
# Unseen at the ends of a value: spaces of any width, and the NULs of fixed-width exports.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff\0"
_TYPESET = str.maketrans("‘’“”‐–—", "''\"\"---")

# The declared columns, or None for all that the file has, as when drafting a dataset file.
Wanted = Sequence[str] | None


def folded(text: str) -> str:
    """Without what a reader overlooks: case, spacing, Unicode forms, curly quotes and dashes."""
    plain = unicodedata.normalize("NFKC", text).translate(_TYPESET)
    return " ".join(plain.strip(PADDING).casefold().split())


def locate(names: Sequence[str], wanted: Wanted, where: str) -> dict[str, int]:
    """The index in `names` of each wanted column that is there."""
    indexes: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indexes.setdefault(folded(name), []).append(index)
    found = {}
    for name in filter(None, map(str.strip, names)) if wanted is None else wanted:
        matches = indexes.get(folded(name), [])
        if len(matches) > 1:
            raise InvalidRequest(
                f"{where}: columns {matches[0] + 1} and {matches[1] + 1} are both named"
                f" {quoted(name)}. Rename or remove one."
            )
        if matches:
            found[name] = matches[0]
    return found


def require_all(names: Sequence[str], wanted: Wanted, where: str, advice: str = "") -> None:
    present = set(map(folded, names))
    if missing := [name for name in wanted or () if folded(name) not in present]:
        raise InvalidRequest(
            f"{where} lacks the declared column{'s' * (len(missing) > 1)} {listed(missing)}."
            f" It has {listed(filter(None, names)) or 'no names'}."
            f" Correct the file or the dataset file{advice}."
        )


@dataclass(frozen=True)
class Header:
    position: int  # 0 where the file has none
    names: list[str]
    fit: tuple[int, int]  # among several readings of one file, the highest is right

    def columns(self, wanted: Wanted, where: str, advice: str = "") -> dict[str, int]:
        headless = "" if self.fit[0] else ". If the file has no header, give --no-header"
        require_all(self.names, wanted, f"{where}, the header,", advice + headless)
        if wanted is None and any(re.fullmatch(r"[-+.,/: ]*\d[-+.,/:\d ]*", n) for n in self.names):
            raise InvalidRequest(
                f"{where} holds a number or a date, so it does not look like a header."
                f" Put a row of column names above the data, or give --no-header{advice}."
            )
        return locate(self.names, wanted, where)


def find_header(first_rows: Sequence[Row], wanted: Wanted) -> Header | None:
    """The first row that names most of the wanted columns. Rows above it are a title."""
    rows = [(at, [cell or "" for cell in cells]) for at, cells in first_rows if not is_blank(cells)]
    if not rows:
        return None
    if wanted is not None:
        targets = set(map(folded, wanted))
        headers = [
            Header(position, cells, (len(targets.intersection(map(folded, cells))), len(cells)))
            for position, cells in rows
        ]
        return max(headers, key=lambda header: header.fit[0])
    # With no names to go by, a title is told from the header by being much narrower.
    # Only rows as long as some other count, since a remark may be split into any number of cells.
    lengths = Counter(len(cells) for _, cells in rows)
    regular = [row for row in rows if lengths[len(row[1])] > 1 and _width(row[1]) > 1]
    widest = max(_width(cells) for _, cells in regular or rows)
    position, names = next(row for row in rows if 3 * _width(row[1]) > 2 * widest)
    alike = sum(len(cells) == len(names) > 1 for _, cells in rows)
    return Header(position, names, (alike, len(names)))


def supply_header(first_rows: Sequence[Row], wanted: Wanted) -> Header | None:
    """For a file with none: its columns are the declared ones, in order."""
    widths = [len(cells) for _, cells in first_rows if not is_blank(cells)]
    if not widths:
        return None
    if wanted is None:
        names = [f"column_{number}" for number in range(1, max(widths) + 1)]
        return Header(0, names, (widths.count(len(names)) * (len(names) > 1), len(names)))
    return Header(0, list(wanted), (len(wanted) * (len(wanted) in widths), widths[0]))


def _width(cells: Sequence[str]) -> int:
    """Empty cells count on the left, where an index column often has no name."""
    filled = [index for index, cell in enumerate(cells) if cell.strip()]
    return filled[0] + len(filled)
