"""Messy text files give what a clean one gives, and ambiguous ones are refused."""

import gzip
from datetime import date

import pytest

from accountant_server.ingest.files import delimited
from tests.ingest.loads import schema_of

SCHEMA = schema_of(
    {
        "id": "int",
        "Money spent (euros)": "float",
        "ward": {"type": "text", "values": ["Süd", "Nord"]},
        "day": "date",
    }
)
CLEAN = (
    "id,Money spent (euros),ward,day\n"
    "100000,1234.5,Süd,2024-02-01\n"
    "2,,Nord,2024-03-25\n"
    "3,0.125,Süd,2024-12-31\n"
)
ROWS = [
    (100000, 1234.5, "Süd", date(2024, 2, 1)),
    (2, None, "Nord", date(2024, 3, 25)),
    (3, 0.125, "Süd", date(2024, 12, 31)),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
MESSY = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1234,5", "1.234,5").replace("100000", "100\u00a0000"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": 'sep=,\n"Export, of today",id\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n2", "\n\n  \n,,,\n , , , \n2") + "\n\n",
    "only bare separators": CLEAN + ",,,\n",
    "NA": CLEAN.replace(",,", ",NA,"),
    "n/a": CLEAN.replace(",,", ", n/a ,"),
    "exponent": CLEAN.replace("100000", "1e+05"),
    "whole with a point": CLEAN.replace("\n2,", "\n2.0,"),
    "case and spaces": CLEAN.upper().replace(",", " , "),
    "space before a quote": CLEAN.replace(",Nord", ', "Nord"'),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "another column": CLEAN.replace("\n", ',"a ""b"",\nc"\n'),
    "month first, shown later": CLEAN.replace("2024-02-01", "2/1/2024").replace(
        "2024-03-25", "3/25/2024"
    ),
}
JSON_LINES = (
    '{"id": 1e5, "Money spent (euros)": 1234.5, "ward": "S\\u00fcd", "day": "2024-02-01"}\n\n'
    '{"DAY": "25 Mar 2024", "ID": "2", "ward": "nord", "other": {"id": [1]}}\n'
    '{"id": 3, "Money spent (euros)": "0,125", "ward": "Süd", "day": "2024-12-31"}'
)


@pytest.mark.parametrize("form", MESSY)
def test_a_messy_file_gives_the_clean_rows(folder, form):
    assert folder.rows(SCHEMA, MESSY[form]) == ROWS


@pytest.mark.parametrize("form", ["clean", "empty rows", "another column"])
@pytest.mark.parametrize("size", [1, 40])
def test_where_a_run_of_lines_ends_does_not_matter(folder, monkeypatch, form, size):
    monkeypatch.setattr(delimited, "CHARACTERS_PER_RUN", size)
    assert folder.rows(SCHEMA, MESSY[form]) == ROWS


def test_json_lines_and_gzip(folder):
    assert folder.rows(SCHEMA, JSON_LINES, "f.jsonl") == ROWS
    assert folder.rows(SCHEMA, gzip.compress(JSON_LINES.encode()), "F.JSONL.GZ") == ROWS
    assert folder.rows(SCHEMA, gzip.compress(CLEAN.encode()), "f.csv.gz") == ROWS
    assert "whole gzip" in folder.refusal(SCHEMA, gzip.compress(CLEAN.encode())[:-9], "f.csv.gz")


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_what_windows_saves_needs_no_setting(folder, encoding):
    assert folder.rows(SCHEMA, CLEAN.encode(encoding)) == ROWS
    assert folder.rows(SCHEMA, gzip.compress(CLEAN.encode(encoding)), "f.csv.gz") == ROWS


def test_another_encoding_can_be_named(folder):
    assert folder.rows(SCHEMA, CLEAN.encode("mac-roman"), encoding="mac-roman") == ROWS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN + "4,1,Süd\n", ['Line 5 ends before column "day"', "--delimiter"]),
        (CLEAN + "4,1,5,Süd,\n", ['Line 5 goes on after column "day"', "--delimiter"]),
        (CLEAN + '4,1,Süd,"2024-01-01\n', ["Line 5", "quote"]),
        (CLEAN + CLEAN, ["Line 5 repeats the header"]),
        (CLEAN.replace("day", "day, ID"), ['Line 1: columns 1 and 5 are both named "id"']),
        (CLEAN.replace("ward", "room"), ['lacks the declared column "ward"', '"room"']),
        (CLEAN.replace(",", ":"), ["--delimiter"]),
        ("\n\n", ["empty"]),
        pytest.param(CLEAN + "4" * (13 << 20), ["past the limit"], id="endless line"),
    ],
)
def test_a_broken_layout_is_refused(folder, content, said):
    message = folder.refusal(SCHEMA, content)
    assert all(words in message for words in said), message


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"x": 1}\n{"x": 2.6}', 'Line 2, column "x": "2.6" is not a whole number'),
        ('{"x": 1, "X": 2}', "Line 1: columns 1 and 2 are both named"),
        ('{"x": [1]}', 'Line 1, column "x": a list'),
        ('{"x": 1}\n{"x": 1,}', "Line 2 is not valid JSON"),
        ("7", "Line 1 is not an object"),
        ('[{"x": 1}, 7]', "Item 2 of the array is not an object"),
        ('[{"x": 1}, {"x": 1, "x": 2}]', "Object 2: columns 1 and 2 are both named"),
        ('[{"x": 1}, {"x": {"x": 1}}]', 'Object 2, column "x": a list or an object'),
        ('[{"x": 1}] [{"x": 1}]', "not valid JSON"),
        ('{"x": "\\ud800"}', "Line 1"),
        ('{"y": 1}', 'lacks the declared column "x"'),
        pytest.param('{"x":' + "[" * 100_000, "Line 1 is not valid JSON", id="deep"),
        ("", "empty"),
    ],
)
def test_broken_json_lines_are_refused(folder, content, said):
    assert said in folder.refusal(schema_of({"x": "int"}), content, "f.jsonl")


def test_a_late_fraction_is_found_on_its_line(folder, monkeypatch):
    monkeypatch.setattr(delimited, "CHARACTERS_PER_RUN", 30_000)
    content = 'Title\n\nx,y\n1,"two\nlines"\n\n' + "1,a\n" * 30_000 + "2.6,a\n1,a\n"
    message = folder.refusal(schema_of({"x": "int"}), content)
    assert message.startswith('Line 30007, column "x": "2.6" is not a whole number')


@pytest.mark.parametrize(
    "option",
    [{"delimiter": ",,"}, {"decimal": "x"}, {"date_order": "d"}, {"encoding": "base64"}],
)
def test_a_bad_setting_is_named(folder, option):
    (setting,) = option
    assert f"--{setting.replace('_', '-')} takes" in folder.refusal(SCHEMA, CLEAN, **option)


def test_the_delimiter_can_be_given_and_the_ending_must_be_known(folder):
    assert folder.rows(SCHEMA, CLEAN.replace(",", ":"), delimiter=":") == ROWS
    assert folder.rows(SCHEMA, MESSY["tabs"], delimiter="tab") == ROWS
    assert ".parquet" in folder.refusal(SCHEMA, CLEAN, "f.pdf")


def test_names_stay_text(folder):
    name = 'a"); DROP TABLE rows; --?'
    content = f"x;y,'{name}".replace(f"'{name}", '"' + name.replace('"', '""') + '"') + "\n1,2\n"
    assert folder.rows(schema_of({name: "int"}, unit=[name]), content, "'; --.csv") == [(2,)]
    assert "\x1b" not in folder.refusal(schema_of({"x": "int"}), "x\n\x1b[2J\n")
