"""Reports, facts, appending and memory."""

import subprocess
import sys
from importlib.resources import files

import pytest

from accountant_server.kernel.schema import read_dataset_file
from tests.ingest.loads import schema_of

MONTH = {"type": "date", "min": "2024-01-15", "max": "2024-03-15", "period": "month"}


def test_the_example_loads_whole(folder):
    example = files("accountant_server.example")
    schema = read_dataset_file((example / "hie.toml").read_text(encoding="utf-8"))
    report = folder.load(schema, (example / "visits.csv").read_bytes(), table="visits")
    assert (report.rows_in_table, report.units_over_limit) == (20_190, 0)
    # The figures are those of the source file.
    summary = "SELECT count(DISTINCT person), round(avg(doctor_visits), 6) FROM rows"
    assert folder.select(report, summary) == [(5912, 2.860426)]


def test_the_report_counts_and_the_rows_are_stored_as_they_are(folder):
    columns = {
        "id": "text",
        "x": {"type": "float", "min": 0, "max": 10},
        "g": {"type": "text", "values": ["a"]},
        "n": {"type": "int", "required": True},
    }
    content = "id,x,g,n\n007,11,a,1\n007,-inf,z,1\n007,5,,1\n007,,A,1\n7,10,a,1\n,99,z,\nNA,1,a,1\n"
    report = folder.load(schema_of(columns, unit=["id"]), content)
    assert (report.rows_loaded, report.rows_in_table, report.rows_without_unit) == (5, 5, 2)
    assert (report.outside_bounds, report.undeclared_values) == ({"x": 2}, {"g": 1})
    assert (report.units_over_limit, report.rows_over_limit) == (1, 2)
    assert folder.select(report, "SELECT max(x), max(g) FROM rows") == [(11, "z")]
    assert list(folder.contents()) == report.files


@pytest.mark.parametrize(
    ("key", "cells", "over"),
    [
        ("float", ["0.0", "-0.0", "0", "nan", "-nan", "nan", "nan"], 1),
        ("int", ["9007199254740992", "9007199254740993"] * 3, 2),
        (MONTH, ["2024-01-01", "2024-01-15", "2024-01-31", "2024-02-01"], 1),
        (MONTH | {"period": "week"}, ["2024-01-21", "2024-01-22", "2024-01-23", "2024-01-28"], 1),
        ("int", [], 0),
    ],
)
def test_a_units_rows_are_counted_as_queries_count_them(folder, key, cells, over):
    report = folder.load(schema_of({"id": key}, unit=["id"]), "\n".join(["id", *cells]))
    assert report.rows_over_limit == over


def test_text_that_queries_see_only_in_part_is_noted(folder):
    report = folder.load(schema_of({"x": "text"}), f"x\n{'é' * 1000}\n{'e' * 1001}\n")
    assert [note[:30] for note in report.notes] == ['1 of the values of "x" pass 1,']


def test_a_public_table_has_no_unit(folder):
    public = {"public": True, "columns": {"id": {"type": "int"}, "x": {"type": "int"}}}
    schema = schema_of({"id": "int"}, unit=["id"], others={"p": public})
    report = folder.load(schema, "id,x\n,1\n2,1\n2,1\n", table="p")
    assert (report.rows_loaded, report.units_over_limit) == (3, 0)


def test_append_makes_a_new_version_and_leaves_the_old_one(folder):
    first = folder.load(schema_of({"id": "int", "x": "int"}, unit=["id"]), "id,x\n1,5\n1,6\n")
    reordered = schema_of({"x": "int", "id": "int"}, unit=["id"])
    second = folder.load(reordered, "x,id\n7,1\n", append_to=first)
    assert (second.rows_loaded, second.rows_in_table, second.rows_over_limit) == (1, 3, 1)
    assert folder.select(second) == [(1, 5), (1, 6), (1, 7)]
    assert folder.select(first) == [(1, 5), (1, 6)]


LOAD_AND_MEASURE = """
import os, sys
from pathlib import Path
from accountant_server.ingest import FileOptions
from benchmarks.timing import peak_bytes
from tests.ingest.loads import Folder, schema_of

columns = {"id": "text", "site": {"type": "int", "values": [1, 2]}, "note": "text"}
schema, file = schema_of(columns, ["id"], ["site"]), Path(sys.argv[1])
folder = Folder(file.parent)
folder.upload, folder.memory_limit = file, "128MB"
report = folder.load_upload(schema, "t", "f.csv", FileOptions())
print(report.rows_in_table, peak_bytes(os.getpid()))
"""


@pytest.mark.extended
def test_memory_stays_below_the_size_of_the_file(tmp_path, pytestconfig):
    file, rows, note = tmp_path / "f.csv", 3_000_000, "x" * 300
    with file.open("w") as stream:
        stream.write("id,site,note\n")
        stream.writelines(f"patient-{n:020},{n % 2 + 1},{n}{note}\n" for n in range(rows))
    command = [sys.executable, "-c", LOAD_AND_MEASURE, file]
    loaded, peak = map(int, subprocess.check_output(command, cwd=pytestconfig.rootpath).split())
    size = file.stat().st_size
    file.unlink()
    assert loaded == rows
    assert peak < 0.7 * size
