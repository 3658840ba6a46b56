"""Tells data from what surrounds it: labels under the header, and totals and notes at the end.

Loaded as rows, they would count as people. Whatever is left out is reported.
"""

import re
from collections.abc import Iterator, Sequence

from accountant_server.errors import InvalidRequest
from accountant_server.ingest.files.batches import Row, is_blank, quoted
from accountant_server.ingest.files.headers import Header

MAX_FOOTER_ROWS = 100

_FIGURE = re.compile(r"[-+(]?[$€£¥]? ?[.,]?\d[-+.,:/'\d\seET]*[%$€£)]?")
_TOTAL = re.compile(
    r"((grand |sub-?|overall )?tota+l[se]?|sum|summe|(ins)?gesamt|average|mean)( ?\(.*\))?:?",
    re.IGNORECASE,
)
_RULE = re.compile(r"[-+=| ]*[-=]{2}[-+=| ]*")
_SOURCE = re.compile(r"(data )?(sources?|quelle|fuente|fonte|bron) ?:", re.IGNORECASE)
_ROW_COUNT = re.compile(
    r"\([\d,]+ rows?( affected)?\)|[\d,]+ (rows?|records?|record\(s\)) (selected|in set).*",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(r"[*†‡§©¹²³⁴]|# |[(\[]?\w[)\]] |[^\W\d][\w ]{2,30}: ")
_SURVEY_LABELS = ("Response", "Open-Ended Response")


def _filled(cells: Sequence[str | None]) -> list[str]:
    return [cell.strip() for cell in cells if cell and not cell.isspace()]


def data_start(header: Header, first_rows: Sequence[Row], place: str, notes: list[str]) -> int:
    """The position of the last row above the data."""
    rows = [row for row in first_rows if row[0] > header.position and not is_blank(row[1])]
    if not header.position or not rows:
        return header.position
    labels = max((n for n, row in enumerate(rows[:2], 1) if _is_labels(row[1], header)), default=0)
    for position, cells in rows[:labels]:
        notes.append(_about(place, position, cells, "is part of the header, and was left out."))
    if labels:
        return rows[labels - 1][0]
    if _is_totals(rows[0][1]) or _has_words_above_figures(rows):
        doubt = "was loaded as a row. If it holds labels or totals, remove it and load again."
        notes.append(_about(place, *rows[0], doubt))
    return header.position


def _is_labels(cells: Sequence[str | None], header: Header) -> bool:
    """As Qualtrics and SurveyMonkey write them, or the rule that a database shell draws."""
    filled = _filled(cells)
    echoes = sum(
        _letters(cell or "") == _letters(name) != ""
        for cell, name in zip(cells, header.names, strict=False)
    )
    return (
        all(cell.startswith('{"ImportId":') for cell in filled)
        or (all(map(_RULE.fullmatch, filled)) and len(filled) in (1, len(header.names)))
        or (not cells[0] and _SURVEY_LABELS[1] in filled)
        or (not cells[0] and filled.count(_SURVEY_LABELS[0]) > 1)
        or (2 * echoes >= max(4, len(filled)) and list(cells) != header.names)
    ) and not any(map(_FIGURE.fullmatch, filled))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _has_words_above_figures(rows: Sequence[Row]) -> bool:
    first, *others = (cells for _, cells in rows[:10])
    if not others or any(map(_FIGURE.fullmatch, _filled(first))):
        return False
    return any(
        len(cell or "") > 4  # longer than the usual marks for no value
        and all(index < len(row) and _FIGURE.fullmatch(row[index] or "") for row in others[1:])
        for index, cell in enumerate(first)
        if len(others) > 1
    )


def _is_totals(cells: Sequence[str | None]) -> bool:
    label, *others = _filled(cells) or [""]
    figures = all(_FIGURE.fullmatch(cell) or cell in ("-", "NA") for cell in others)
    return bool(len(cells) > 1 and _TOTAL.fullmatch(label) and figures)


def _is_prose(text: str) -> bool:
    """Words, as opposed to a key such as P17."""
    return any(map(str.isalpha, text)) and (" " in text or not re.search(r"\d", text))


def _about(place: str, position: int, cells: Sequence[str | None], what: str) -> str:
    return f"{place.capitalize()} {position}, which starts {quoted(_filled(cells)[0])}, {what}"


class Footer:
    """Holds back rows that would not be data if nothing but their like followed them."""

    def __init__(self, header: Header, place: str, notes: list[str]) -> None:
        self._width = len(header.names)
        self._named = [index for index, name in enumerate(header.names) if name.strip()] or [0]
        self._place, self._notes = place, notes
        self._held: list[Row] = []
        self._after_gap = False
        self._too_long = False  # then rows that look like remarks are this table's data
        self._last_data: Sequence[str | None] = ()

    @property
    def is_open(self) -> bool:
        return self._after_gap or bool(self._held)

    def takes(self, cells: Sequence[str | None]) -> bool:
        """Whether the latest row may belong to the footer."""
        if _is_totals(cells) or (not self._too_long and self._is_remark(cells)):
            return len(self._held) <= MAX_FOOTER_ROWS
        self._last_data = cells
        return False

    def data_rows(self, row: Row) -> Iterator[Row]:
        """Takes the next row, and gives those that are now known to be data."""
        if is_blank(row[1]):
            self._after_gap = True
            return
        self._held.append(row)
        self._too_long |= len(self._held) > MAX_FOOTER_ROWS
        if not self.takes(row[1]):
            yield from self._held
            self._held, self._after_gap = [], False

    def finish(self) -> None:
        first, *others = _filled(self._last_data) or [""]
        stands_alone = not others and (len(self._named) > 2 or _FOOTNOTE.match(first))
        if re.search(r"\b(sub)?totals?\b", first, re.IGNORECASE) or (
            stands_alone and _is_prose(first)
        ):
            self._notes.append(
                f"The last row of data starts {quoted(first)}, and was loaded."
                " If it holds totals or a remark, remove it and load again."
            )
        for position, cells in self._held:
            # "Total" may also be a laboratory test or a category, so only the steward can tell.
            if _is_totals(cells):
                raise InvalidRequest(
                    f"{self._place.capitalize()} {position}, the last, starts with"
                    f" {quoted(_filled(cells)[0])} and looks like totals. Remove it and any"
                    f" subtotals or, if it is data, move it above another {self._place}."
                )
            what = "is a remark below the data, and was left out."
            self._notes.append(_about(self._place, position, cells, what))

    def _is_remark(self, cells: Sequence[str | None]) -> bool:
        first, *others = _filled(cells) or [""]
        if not others and _ROW_COUNT.fullmatch(first):
            return True
        if is_blank(cells[: self._named[0] + 1]):
            return False
        if _SOURCE.match(first):
            return True
        if len(self._named) == 1 or (others and len(cells) == self._width):
            return False
        if not others and _RULE.fullmatch(first):
            return True
        words = len(first.split())
        is_prose = _is_prose(first)
        set_apart = self._after_gap or len(self._held) > 1
        if _FOOTNOTE.match(first):
            return is_prose and (set_apart or not any(map(_FIGURE.fullmatch, others)))
        if others:  # a sentence that the delimiter has split
            return is_prose and words > 3 and set_apart
        return is_prose and (set_apart or words > 3 or (words > 1 and first.endswith(".")))
