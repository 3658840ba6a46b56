"""Every format and packing gives the same rows, and none passes when it is cut short."""

import bz2
import gzip
import io
import json
import zipfile
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import xlwt

from accountant_server.ingest.files import archives, json_files, statistics_files
from tests.ingest.test_typed_files import workbook

COLUMNS = {"id": "int", "name": "text", "cost": "float", "day": "date"}
ROWS = [(n, f"Zoë {n}", n / 4 if n % 3 else None, date(2024, 1, 1 + n % 28)) for n in range(200)]
FRAME = pd.DataFrame(ROWS, columns=list(COLUMNS))
CSV = FRAME.to_csv(index=False).encode()
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]


def zipped(parts):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return stream.getvalue()


def write_xls(path):
    book = xlwt.Workbook()
    sheet, as_date = book.add_sheet("S"), xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for at, row in enumerate([list(COLUMNS), *ROWS]):
        for index, value in enumerate(row):
            sheet.write(at, index, value, *[as_date] * isinstance(value, date))
    book.save(path)


WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(CSV)),
    "csv.bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "csv.zst": lambda path: path.write_bytes(pa.compress(CSV, "zstd", asbytes=True)),
    "zip": lambda path: path.write_bytes(zipped({"a/f.csv.gz": gzip.compress(CSV)})),
    "json": lambda path: path.write_text(json.dumps(RECORDS, default=str, indent=2)),
    "parquet": lambda path: pyarrow.parquet.write_table(pa.Table.from_pylist(RECORDS), path),
    "xlsx": lambda path: path.write_bytes(workbook(S=[list(COLUMNS), *ROWS])),
    "xls": write_xls,
    "dta": lambda path: pyreadstat.write_dta(FRAME, path),
    "sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, path),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_a_whole_file_loads_and_a_truncated_one_is_refused(reader, tmp_path, ending):
    WRITERS[ending](file := tmp_path / f"f.{ending}")
    content = file.read_bytes()
    assert reader.read(COLUMNS, content, file.name) == (ROWS, [])
    assert "truncated" in reader.refusal(COLUMNS, content[: len(content) * 3 // 4 | 1], file.name)


def test_truncated_text_is_refused_or_noted(reader):
    assert "truncated" in reader.refusal(COLUMNS, CSV[:-12])
    assert "truncated" in reader.refusal(COLUMNS, CSV[: CSV.rindex("ë".encode()) + 1])
    assert "truncated" in reader.refusal(COLUMNS, CSV + b'1,"Zo')
    assert "truncated" in reader.refusal({"x": "int"}, '{"x": 1}\n{"x": 1', "f.jsonl")
    assert "truncated" in reader.read({"x": "int"}, "x\n123\n12").notes[0]


def test_the_parts_of_an_archive_are_one_table(reader):
    parts = {
        "t/site=S%C3%BCd/part-0.csv": "x,y\n1,2\n",
        "t/site=__HIVE_DEFAULT_PARTITION__/part-1.csv": "y;x\n4;3\n",
        "t/_SUCCESS": "",
        "t/.part-0.csv.crc": "?",
        "__MACOSX/t/._part-0.csv": "?",
        "README.txt": "Hello",
    }
    rows, (note,) = reader.read({"x": "int", "site": "text"}, zipped(parts), "t.zip")
    assert rows == [(1, "Süd"), (3, None)]
    assert note.endswith('left out: "README.txt".')


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"a.csv": "x\n1\n", "b.csv": "x\n1\nmany\n"}, 'In "b.csv": Line 3, column "x"'),
        ({"a.csv": "x\n1\n", "b.csv": "y\n1\n"}, 'In "b.csv": Line 1, the header, lacks'),
        ({"a.csv": "x\n1\n", "a.json": '{"x": 1}'}, "different formats"),
        ({"a.csv": "x\n1\n", "_delta_log/0.json": "{}"}, "Delta"),
        ({"a.pdf": "?"}, "no file of data"),
    ],
)
def test_a_bad_archive_is_refused(reader, parts, said):
    assert said in reader.refusal({"x": "int"}, zipped(parts), "t.zip")


def test_expansion_is_limited_over_all_layers_and_parts(reader, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1 << 20)
    half = b"x\n" + (b"a" * 999 + b"\n") * 600
    assert len(reader.read({"x": "text"}, bz2.compress(half), "f.csv.bz2").rows) == 600
    for name, content in {
        "f.csv.bz2": bz2.compress(half * 2),
        "f.zip": zipped({"a.csv": half, "b.csv": half}),
        "g.zip": zipped(dict.fromkeys(["a.csv.gz", "b.csv.gz"], gzip.compress(half))),
        "f.xlsx": zipped({"xl/sharedStrings.xml": half * 2}),
    }.items():
        assert "past the limit of 1 MiB" in reader.refusal({"x": "text"}, content, name)


def test_spss_missing_values_and_labels(reader, tmp_path):
    frame = pd.DataFrame({"age": [30, -9, 999], "sex": [1, 2, 9], "ill": [1, 2, 2]})
    pyreadstat.write_sav(
        frame.assign(code=frame.sex, at=datetime(2024, 1, 2, 3, 4)),
        file := tmp_path / "f.zsav",
        compress=True,
        missing_ranges={"age": [-9, {"lo": 900, "hi": 999}], "sex": [9]},
        variable_value_labels={
            "sex": {1: "Male", 2: "Female", 9: "Refused"},
            "ill": {1: "No", 2: "Yes"},
            "code": {1: "Male"},
        },
    )
    columns = {"age": "int", "sex": "text", "ill": "bool", "code": "int", "at": "timestamp"}
    rows, _ = reader.read(columns, file.read_bytes(), file.name)
    assert [row[:4] for row in rows] == [
        (30, "Male", False, 1),
        (None, "Female", True, 2),
        (None, None, True, 9),
    ]
    assert rows[0][4] == datetime(2024, 1, 2, 3, 4)


def test_stata_missing_values_and_short_floats(reader, tmp_path):
    file = tmp_path / "f.dta"
    pyreadstat.write_dta(pd.DataFrame({"x": [1, "a"]}), file, missing_user_values={"x": ["a"]})
    assert reader.read({"x": "int"}, file.read_bytes(), file.name).rows == [(1,), (None,)]
    pd.DataFrame({"x": [1.1]}, dtype="float32").to_stata(file)
    assert reader.read({"x": "float"}, file.read_bytes(), file.name).rows == [(1.1,)]


def test_a_reader_that_dies_or_is_absent_gives_a_refusal(reader, tmp_path, monkeypatch):
    (script := tmp_path / "dies.py").write_text("print('[[\"x\"], [[]]]\\n[1]'); exit(9)")
    monkeypatch.setattr(statistics_files, "_SCRIPT", script)
    assert "reader stopped" in reader.refusal({"x": "int"}, "?", "f.sas7bdat")
    monkeypatch.setattr(statistics_files, "find_spec", lambda name: None)
    assert "privacy-accountant[stats]" in reader.refusal({"x": "int"}, "?", "f.sav")


def test_a_transport_file_cut_between_its_records_is_refused(reader, tmp_path):
    pyreadstat.write_xport(FRAME, file := tmp_path / "f.xpt", file_format_version=5)
    content = file.read_bytes()
    assert reader.read(COLUMNS, content, file.name).rows == ROWS
    assert "inside a row" in reader.refusal(COLUMNS, content[:-240], file.name)
    assert "several tables" in reader.refusal(COLUMNS, content + content[240:], file.name)


def test_an_array_may_be_longer_than_the_limit_but_not_an_object(reader, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_LINE", 100)
    assert reader.read(COLUMNS, json.dumps(RECORDS, default=str), "f.json").rows == ROWS
    assert "up to 100" in reader.refusal({"x": "text"}, json.dumps([{"x": "a" * 500}]), "f.json")
