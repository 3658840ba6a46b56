"""The quick ways agree with the slow ones, and any text gives rows or a refusal."""

import io
from unittest import mock

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from accountant_server.errors import InvalidRequest
from accountant_server.ingest import FileOptions
from accountant_server.ingest.files import converting, delimited
from accountant_server.ingest.files.batches import Batch
from accountant_server.kernel.schema import Column

QUICKLY = settings(max_examples=150, derandomize=True, deadline=None, database=None)
NUMBER_PIECES = ["1", "0", "234", "9" * 9, ".", ",", "-", "+", "e", " ", "x", "_", "inf", "NA"]
DATE_PIECES = [
    "2024-02-01",
    "2024",
    "01",
    "13",
    "/",
    "-",
    " ",
    "T",
    "10:30",
    ":60",
    "Z",
    "+02",
    "may",
]


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def split(text):
    try:
        batches = delimited.read_delimited(io.StringIO(text), FileOptions(","), ["a", "b"], [])
        return [
            (line, *cells)
            for batch in batches
            for line, *cells in zip(
                batch.positions,
                *([(cell or "").strip() for cell in batch.written[n].to_pylist()] for n in "ab"),
                strict=True,
            )
        ]
    except InvalidRequest:
        return None


FIELD = st.sampled_from(
    ["1", "a", "b", "", " ", '""', '"x,y"', ' "x"', '"x\ny"', '5"', '"', '"""x"']
)


@QUICKLY
@given(st.lists(st.tuples(FIELD, FIELD).map(",".join) | FIELD, max_size=3))
def test_both_splitters_give_the_same_rows(lines):
    text = "\n".join(["a,b", *lines])
    with mock.patch.object(delimited._Layout, "split_regular", return_value=None):
        slowly = split(text)
    assert split(text) == slowly


def convert(kind, cells, decimal):
    batch = Batch("line", range(len(cells)), {"x": pa.array(cells)})
    converter = converting.Converter(
        {"x": Column(type=kind)}, FileOptions(decimal=decimal), lambda: iter([batch])
    )
    try:
        values = converter.convert(batch, "x").to_pylist()
        converter.finish()
    except InvalidRequest:
        return None
    return values


@QUICKLY
@given(
    st.tuples(
        st.sampled_from(["int", "float"]),
        st.lists(joined(NUMBER_PIECES, 4), min_size=1, max_size=2),
    )
    | st.tuples(st.sampled_from(["date", "timestamp"]), st.tuples(joined(DATE_PIECES, 5))),
    st.sampled_from(["", ".", ","]),
)
def test_a_cast_gives_what_reading_each_value_gives(column, decimal):
    with mock.patch.object(converting, "_cast", return_value=None):
        slowly = convert(*column, decimal)
    assert convert(*column, decimal) == slowly
