"""What other programs export is read rightly, and whatever is left out or doubtful is noted."""

import io
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from accountant_server.ingest.files import delimited
from tests.ingest.test_typed_files import workbook

PEOPLE = {"name": "text", "age": "int"}
PLAIN = "name,age\nAda,36\nBen,41\n"
ROWS = [("Ada", 36), ("Ben", 41)]


def test_a_plain_file_has_no_notes(reader):
    assert reader.read(PEOPLE, PLAIN, keys=["name", "age"]) == (ROWS, [])


@pytest.mark.parametrize("size", [1, 1 << 20])
@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (PLAIN + "Source: Ministry of Health, 2024\n", [4]),
        (PLAIN + "\nConfidential,\n", [5]),
        (PLAIN + "* provisional,\nsee above,\n,\n", [4, 5]),
        (PLAIN + "Figures were rounded to whole years,\n", [4]),
        (PLAIN + "(2 rows)\n", [4]),
        (PLAIN + "\n2 rows selected.\n\n", [5]),
        ("name,age\n----,---\nAda,36\nBen,41\n\n(2 rows affected)\n", [2, 6]),
        (" name | age \n------+-----\n Ada  |  36\n Ben  |  41\n(2 rows)\n\n", [2, 5]),
        (
            'name,age\nYour name?,How old?\n"{""ImportId"":""Q1""}","{""ImportId"":""Q2""}"\n'
            "Ada,36\nBen,41\n",
            [2, 3],
        ),
        ("id,name,age\n,Open-Ended Response,Response\n1,Ada,36\n2,Ben,41\n", [2]),
    ],
)
def test_what_surrounds_the_data_is_left_out_and_noted(reader, monkeypatch, content, lines, size):
    monkeypatch.setattr(delimited, "CHARACTERS_PER_RUN", size)
    rows, notes = reader.read(PEOPLE, content)
    assert rows == ROWS
    assert [note.split(",")[0] for note in notes] == [f"Line {line}" for line in lines]


@pytest.mark.parametrize("last", ["Mary Ann,\n", "\nP17,\n", "Note: none,\nCy,5\n"])
def test_a_row_with_one_value_is_still_a_row(reader, last):
    rows, notes = reader.read(PEOPLE, PLAIN + last)
    assert (rows[2], notes) == ((last.strip().split(",")[0], None), [])


def test_totals_above_a_remark_are_refused(reader):
    assert "Line 4" in reader.refusal(PEOPLE, PLAIN + "Total,77\n\nSource: our records\n")
    assert "totals" in reader.refusal(PEOPLE, PLAIN + "Total,\n")
    assert "totals" in reader.read(PEOPLE, PLAIN + "Total of both,77\n").notes[0]


def test_a_last_row_that_may_be_a_remark_is_noted(reader):
    (note,) = reader.read(PEOPLE, "name,age,ward\nAda,36,a\nConfidential,,\n").notes
    assert '"Confidential", and was loaded' in note
    assert reader.read({"name": "text"}, "name\nAda\n* provisional\n").notes


def test_a_table_of_remarks_is_not_a_footer(reader):
    content = "name,age\n" + "this one came in late,\n" * 150 + "\n"
    rows, notes = reader.read(PEOPLE, content)
    assert (len(rows), notes) == (150, [])


def test_footnotes_in_a_sheet_are_left_out(reader):
    book = workbook(S=[list(PEOPLE), *ROWS, [], ["1) At admission"], ["Printed on 3 May"]])
    rows, notes = reader.read(PEOPLE, book, "f.xlsx")
    assert (rows, len(notes)) == (ROWS, 2)


def test_a_first_row_that_may_be_labels_is_noted(reader):
    content = "name,age\nWho are you?,How old?\nAda,36\nBen,41\n"
    (note,) = reader.read({"name": "text"}, content).notes
    assert note.startswith("Line 2") and "labels" in note


def test_stray_quotes_do_not_join_rows_unseen(reader):
    content = 'name\tage\n"Ada\t1\nBen\t2\nCy"\t3\nDi\t4\n'
    assert "--no-quoting" in reader.refusal(PEOPLE, content, "f.tsv")
    rows = [('"Ada', 1), ("Ben", 2), ('Cy"', 3), ("Di", 4)]
    assert reader.read(PEOPLE, content, "f.tsv", no_quoting=True) == (rows, [])
    assert reader.read(PEOPLE, content + "\n", "f.tsv", no_quoting=True) == (rows, [])
    assert "--no-quoting" in reader.read(PEOPLE, content.replace("\t", ",")).notes[0]


def test_a_file_with_no_header_has_the_declared_columns(reader):
    assert "--no-header" in reader.refusal(PEOPLE, "Ada;36\nBen;41\n")
    assert reader.read(PEOPLE, "Ada;36\nBen;41\n", no_header=True) == (ROWS, [])
    assert reader.read(PEOPLE, workbook(S=ROWS), "f.xlsx", no_header=True) == (ROWS, [])
    assert "goes on after" in reader.refusal(PEOPLE, "Ada,36,1\n", no_header=True)
    assert "goes on" in reader.refusal(PEOPLE, workbook(S=[["A", 1, 1]]), "f.xlsx", no_header=True)
    assert "repeats the header" in reader.refusal(PEOPLE, PLAIN, no_header=True)


@pytest.mark.parametrize("gap", [",", "\t", " "])
def test_row_names_as_r_writes_them(reader, gap):
    content = '"name","age"\n"1","Ada",36\n"2","Ben",41\n'.replace(",", gap)
    assert reader.read(PEOPLE, content).rows == ROWS
    assert reader.read(PEOPLE, f'""{gap}{content}', delimiter=gap) == (ROWS, [])


@pytest.mark.parametrize("rows", ['"1","36",\n"2","41",\n', "1,36,5\n2,41,5\n"])
def test_other_long_rows_do_not_shift_the_columns(reader, rows):
    assert "goes on after" in reader.refusal(PEOPLE, "name,age\n" + rows)


def test_keys_that_may_merge_or_split_are_noted(reader):
    for padded in ("002044", " 002044"):
        (note,) = reader.read({"id": "int"}, f"id,x\n0,1\n2044,1\n{padded},1\n").notes
        assert note.startswith('Line 4, column "id"') and "leading zeros" in note
    (note,) = reader.read({"id": "text"}, "id\nab1\ncd2\nAB1\n", keys=["id"]).notes
    assert '"AB1" and "ab1"' in note
    assert reader.read({"id": "text"}, "id\nab1\nAB2\nab1\n", keys=["id"]).notes == []


@pytest.mark.parametrize(
    ("declared", "missing", "read"),
    [
        ("int", [-9, 999, "UNK"], {"-9": None, "999.0": None, " unk": None, "30": 30}),
        ("float", [-9, "99.9"], {"-9,0": None, "99,90": None, "9": 9}),
        ("text", [999, "UNK"], {"999": None, "UNK": None, "0999": "0999"}),
        ("bool", [9], {"9": None, "1": True}),
        ("date", ["1900-01-01", 0], {"1 Jan 1900": None, "0": None}),
        ({"type": "text", "values": ["UNK"]}, ["UNK", "?"], {"UNK": "UNK", "?": None}),
        ({"type": "int", "missing": [7]}, [8], {"7": None, "8": None, "9": 9}),
        ("int", [], {".": None, ".a": None, ".Z": None, "._": None, "#NULL!": None}),
        ("text", [], {".": None, "#NULL!": None, ".a": ".a"}),
        ("bool", [], {"Checked": True, "Unchecked": False}),
        ("float", [], {"$1,234.50": 1234.5, "-$5": -5, "($2.50)": -2.5, "$1,234": 1234}),
        ("float", [], {"1.234,50 €": 1234.5, "-3€": -3}),
        ("date", [], dict.fromkeys(["2024-03", "Mar 2024", "03/2024"], date(2024, 3, 1))),
    ],
)
def test_a_value_is_read(reader, declared, missing, read):
    content = "x|n\n" + "".join(f"{cell}|1\n" for cell in read)
    rows, _ = reader.read({"x": declared}, content, missing=missing)
    assert [value for (value,) in rows] == list(read.values())


def test_missing_holds_for_stored_numbers_and_is_counted(reader):
    pyarrow.parquet.write_table(pa.table({"x": [-9, 1], "y": [-9.0, 2]}), stream := io.BytesIO())
    rows, (note,) = reader.read({"x": "int", "y": "float"}, stream.getvalue(), "f.pq", [-9])
    assert rows == [(None, None), (1, 2)]
    assert '1 in "x", 1 in "y"' in note


def test_currencies_do_not_mix(reader):
    assert "others are in $" in reader.refusal({"x": "float"}, "x\n$5\n€5\n")


def test_each_column_may_have_its_own_decimal_mark(reader):
    columns = {"height": "float", "bmi": "float"}
    rows, _ = reader.read(columns, 'height,bmi\n"1,71",23.4\n"1,805",23.125\n')
    assert rows == [(1.71, 23.4), (1.805, 23.125)]
    rows, (note,) = reader.read(columns | {"z": "float"}, "height|bmi|z\n1,7|2.5|1.020\n")
    assert rows == [(1.7, 2.5, 1.02)] and 'column "z"' in note
    assert "--decimal" in reader.refusal(columns | {"z": "float"}, "height|bmi|z\n1,7|2.5|1,234\n")


def test_a_wrong_code_page_does_not_pass_unseen(reader):
    russian, polish = "city\nМосква\n".encode("cp1251"), "city\nŁódź\n".encode("cp1250")
    assert "--encoding" in reader.refusal({"city": "text"}, russian)
    assert reader.read({"city": "text"}, russian, encoding="cp1251") == ([("Москва",)], [])
    assert "--encoding" in reader.read({"city": "text"}, polish).notes[0]


def test_a_formula_with_no_result_is_refused_where_it_is_declared(reader):
    book = openpyxl.Workbook()
    for row in [["name", "age"], ["Ada", None], ["Ben", "=40+1"]]:
        book.active.append(row)
    book.active["B2"].number_format = "0.0"  # empty, but stored like the formula's cell
    book.save(stream := io.BytesIO())
    message = reader.refusal(PEOPLE, stream.getvalue(), "f.xlsx")
    assert message.startswith('Row 3, column "age": the formula has no saved result')
    assert reader.read({"name": "text"}, stream.getvalue(), "f.xlsx").rows == [("Ada",), ("Ben",)]
