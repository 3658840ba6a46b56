"""What stands for no value: the marks that programs write, and those that `missing` names."""

from contextlib import suppress
from string import ascii_lowercase

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.ingest.files.headers import PADDING
from accountant_server.kernel.schema import Column, Mark

# In text, case counts: "Na" is sodium, and "none" may be an answer.
MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", r"\N", ".", "#NULL!")
_STATA_AND_SAS = [f".{letter}" for letter in ascii_lowercase + "_"]
MISSING_OTHERWISE = pa.array(
    sorted({*map(str.lower, MISSING_TEXT), "none", "nat", "<na>", *_STATA_AND_SAS})
)


def without(values: pa.Array, missing: pa.Array) -> pa.Array:
    return pc.if_else(missing, None, values) if missing.true_count else values


class Marks:
    """One column's `missing`. It goes by spelling and then by value, so -9 also matches -9.0."""

    def __init__(self, column: Column, of_table: tuple[Mark, ...], arrow_type: pa.DataType) -> None:
        declared = {_spelling(value) for value in column.values or ()}
        marks = [*column.missing, *(mark for mark in of_table if _spelling(mark) not in declared)]
        self._spellings = pa.array(list(map(_spelling, marks)), pa.string())
        values = []
        for mark in marks if column.type not in ("text", "bool") else ():
            with suppress(pa.ArrowInvalid):
                values.append(pa.scalar(_spelling(mark).upper()).cast(arrow_type))
        self._values = pa.array(values, arrow_type)
        self.count = 0

    def drop_spelled(self, texts: pa.Array) -> pa.Array:
        if not self._spellings:
            return texts
        spelled = pc.utf8_lower(pc.utf8_trim(texts, PADDING))
        return self._drop(texts, pc.is_in(spelled, self._spellings))

    def drop_equal(self, values: pa.Array) -> pa.Array:
        return self._drop(values, pc.is_in(values, self._values)) if self._values else values

    def _drop(self, values: pa.Array, marked: pa.Array) -> pa.Array:
        self.count += marked.true_count
        return without(values, marked)


def _spelling(mark: object) -> str:
    whole = isinstance(mark, float) and mark.is_integer()
    return str(mark).removesuffix(".0" if whole else "").strip(PADDING).lower()
