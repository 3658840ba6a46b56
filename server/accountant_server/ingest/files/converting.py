"""Gives each column of a batch its declared type, exactly or not at all.

Each type has a quick way for clean values, a vectorised cast, and a slow way for the rest.
"""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.ingest.files.batches import Batch, Texts, ValueRefused, quoted, within
from accountant_server.ingest.files.dates import Dates, cast_iso, is_month
from accountant_server.ingest.files.headers import PADDING, folded
from accountant_server.ingest.files.missing import MISSING_OTHERWISE, MISSING_TEXT, Marks, without
from accountant_server.ingest.files.numbers import Numbers
from accountant_server.ingest.files.options import FileOptions
from accountant_server.kernel.schema import Column, Mark

ARROW_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
# The stored types that are cast, and cast back to show that nothing changed. Others go by text.
_CAST_AND_COMPARED = {
    "int": pa.types.is_signed_integer,
    "float": pa.types.is_integer,
    "timestamp": pa.types.is_timestamp,
}
_NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "checked"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "unchecked"], False),
}


class Converter:
    """Converts the batches of one file. `read_again` starts another pass over the file."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        options: FileOptions,
        read_again: Callable[[], Iterator[Batch]],
        missing: tuple[Mark, ...] = (),
    ) -> None:
        self._columns = columns
        self._read_again = read_again
        self._written_numbers = {name: Numbers(options.decimal) for name in columns}
        self._dates = Dates(options.date_order, self._all_dates)
        self._spellings = {name: _spellings(column) for name, column in columns.items()}
        self._marks = {
            name: Marks(column, missing, ARROW_TYPES[column.type])
            for name, column in columns.items()
        }
        self._notes: dict[str, str] = {}  # the first for each column

    def convert(self, batch: Batch, name: str) -> pa.Array:
        """NaN becomes NULL and -0.0 becomes 0.0, as queries read them, so equal keys are equal."""
        if batch.labels.get(name):
            batch = self._labelled(batch, name)
        sides = []
        if name in batch.written:
            texts = Texts(batch, name, batch.written[name])
            sides.append(self._parse(texts, self._written_numbers[name]))
        if name in batch.typed:
            sides.append(self._from_typed(batch, name))
        values = pc.coalesce(*sides) if len(sides) > 1 else sides[0]
        if pa.types.is_floating(values.type):
            values = without(pc.add(values, 0.0), pc.is_nan(values))
        values = self._marks[name].drop_equal(values)
        if pa.types.is_temporal(values.type):
            _check_years(batch, name, values)
        return values

    def doubts(self) -> list[ValueRefused]:
        """After the last batch: only the whole file tells if a number was ambiguous."""
        marks = self._decimal_marks()
        return [doubt for each in self._written_numbers.values() if (doubt := each.doubt(marks))]

    def finish(self) -> list[str]:
        """Call after the last batch. Gives the notes, or refuses."""
        for doubt in self.doubts():
            raise doubt
        for name, numbers in self._written_numbers.items():
            if numbers.ordinary_point and not numbers.mark and len(self._decimal_marks()) > 1:
                self._notes[name] = (
                    f"The file has both decimal marks. The points in column {quoted(name)} could"
                    " stand for thousands, and were read as decimal points."
                )
        marked = [f"{m.count:,} in {quoted(name)}" for name, m in self._marks.items() if m.count]
        summary = f"Values that `missing` names were read as NULL: {', '.join(marked)}."
        return [*self._notes.values(), *[summary] * bool(marked)]

    def _decimal_marks(self) -> set[str]:
        return {numbers.mark for numbers in self._written_numbers.values()} - {""}

    def _labelled(self, batch: Batch, name: str) -> Batch:
        """Puts value labels in place of codes, where the declaration asks for words."""
        declared, spellings = self._columns[name].type, self._spellings[name]
        labels = {
            code: label
            for code, label in batch.labels[name].items()
            if (declared == "text" and code not in spellings)
            or (declared == "bool" and label.lower() in _TRUTH)
        }
        if not labels:
            return batch
        codes = pc.coalesce(*(side[name] for side in (batch.written, batch.typed) if name in side))
        codes = self._marks[name].drop_spelled(codes)
        words = pa.array(labels.values()).take(pc.index_in(codes, pa.array(labels.keys())))
        return replace(batch, written={name: pc.coalesce(words, codes)}, typed={})

    def _all_dates(self) -> Iterator[str]:
        for batch in self._read_again():
            for name, column in self._columns.items():
                if column.type in ("date", "timestamp") and name in batch.written:
                    yield from batch.written[name].unique().drop_null().to_pylist()

    def _parse(self, texts: Texts, numbers: Numbers) -> pa.Array:
        column = self._columns[texts.name]
        texts = replace(texts, values=self._marks[texts.name].drop_spelled(texts.values))
        if column.type == "text":
            return self._parse_text(texts)
        if (values := _cast(texts, column, numbers)) is None:
            trimmed = pc.utf8_trim(texts.values, PADDING)
            missing = pc.is_in(pc.ascii_lower(trimmed), MISSING_OTHERWISE)
            texts = replace(texts, values=without(trimmed, missing))
            if (values := _cast(texts, column, numbers)) is None:
                values = self._read_each(texts, column, numbers)
        if column.type == "int" and texts.name not in self._notes:
            self._note(
                texts,
                texts.first_with_leading_zero(),
                "lost its leading zeros, so it equals the same number without them. If the zeros"
                ' tell codes apart, declare the column as "text" and load again',
            )
        return values

    def _note(self, texts: Texts, index: int | None, remark: str) -> None:
        if index is not None:
            self._notes.setdefault(texts.name, texts.batch.remark(index, texts.name, remark))

    def _read_each(self, texts: Texts, column: Column, numbers: Numbers) -> pa.Array:
        if column.type in ("date", "timestamp") and column.period in (None, "day", "week"):
            short = texts.values.filter(pc.less(pc.binary_length(texts.values), 15))
            if month := next(filter(is_month, short.unique().to_pylist()), None):
                index = pc.index(texts.values, month).as_py()
                self._note(texts, index, "has no day, and was read as the first of the month")
        readers: dict[str, Callable[[str], object]] = {
            "int": partial(numbers.read_int, texts=texts),
            "float": partial(numbers.read_float, texts=texts),
            "bool": _read_bool,
            "date": partial(self._dates.read_date, column=column),
            "timestamp": partial(self._dates.read_timestamp, column=column),
        }
        return texts.read_each(readers[column.type], ARROW_TYPES[column.type])

    def _parse_text(self, texts: Texts) -> pa.Array:
        spellings = self._spellings[texts.name]
        if not spellings and not pc.string_is_ascii(texts.values).false_count:
            trimmed = pc.utf8_trim(texts.values, PADDING)
            return without(trimmed, pc.is_in(trimmed, pa.array(MISSING_TEXT)))
        return texts.read_each(partial(_read_text, spellings=spellings), pa.string())

    def _from_typed(self, batch: Batch, name: str) -> pa.Array:
        values, declared = batch.typed[name], self._columns[name].type
        source, target = values.type, ARROW_TYPES[declared]
        if declared != "text" and source == target:
            return values
        if declared == "float" and pa.types.is_floating(source):
            return values.cast(target)
        if declared in _CAST_AND_COMPARED and _CAST_AND_COMPARED[declared](source):
            converted = values.cast(target, safe=False)
            changed = pc.not_equal(converted.cast(source, safe=False), values)
            refuse_first(batch, name, changed, f'cannot be held exactly as "{declared}"')
            return converted
        try:
            texts = Texts(batch, name, values.cast(pa.string()))
        except pa.ArrowException:
            problem = f'is stored as {quoted(str(source))}, which cannot be read as "{declared}"'
            message = within(batch.part, f"Column {quoted(name)} {problem}.")
            raise ValueRefused(message, name) from None
        if declared == "text" and (source == pa.string() or pa.types.is_floating(source)):
            texts = replace(texts, values=self._marks[name].drop_spelled(texts.values))
            refuse_first(
                batch,
                name,
                pc.invert(pc.match_substring_regex(texts.values, r"^(-?\d+|NaN)$")),
                "is stored as a number, which may have lost digits. Store the column as text",
            )
        return self._parse(texts, Numbers("."))


def refuse_first(batch: Batch, name: str, faulty: pa.Array, problem: str) -> None:
    if faulty.true_count:
        raise batch.refusal(pc.index(faulty, True).as_py(), name, problem)


def _cast(texts: Texts, column: Column, numbers: Numbers) -> pa.Array | None:
    if column.type == "int":
        return numbers.cast_ints(texts)
    if column.type == "float":
        return numbers.cast_floats(texts)
    if column.type != "bool":
        return cast_iso(texts, ARROW_TYPES[column.type])
    with suppress(pa.ArrowInvalid):
        return texts.values.cast(pa.bool_())
    return None


def _read_bool(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("is neither true nor false. Write true, false, yes, no, 1 or 0")
    return _TRUTH[text.lower()]


def _spellings(column: Column) -> dict[str, str]:
    """The declared value that each spelling stands for. An exact spelling comes first."""
    values = (column.values or ()) if column.type == "text" else ()
    return {folded(value): value for value in values} | {value: value for value in values}


def _read_text(text: str, spellings: dict[str, str]) -> str | None:
    text = text.strip(PADDING)
    if declared := spellings.get(text) or spellings.get(folded(text)):
        return declared
    if text in MISSING_TEXT:
        return None
    # Keys that look alike must be alike, or one person would pass for two units.
    return unicodedata.normalize("NFC", text).translate(_NO_BREAK_SPACES)


def _check_years(batch: Batch, name: str, values: pa.Array) -> None:
    first, last = (pa.scalar(end).cast(values.type) for end in (datetime.min, datetime.max))
    outside = pc.or_(pc.less(values, first), pc.greater(values, last))
    refuse_first(batch, name, outside, "is outside the years 1 to 9999. Leave it empty")
