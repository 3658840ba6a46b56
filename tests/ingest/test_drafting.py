"""A draft has names and types, and nothing else from the file."""

import re
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.ingest import FileOptions, draft
from accountant_server.ingest.files import delimited
from accountant_server.kernel.schema import BudgetSection, Column, Schema, Table, read_dataset_file
from tests.ingest.reads import read_file


def completed(text):
    return read_dataset_file(text.replace('# unit = "row"', 'unit = "row"'))


def types(schema):
    (table,) = schema.tables.values()
    return {name: column.type for name, column in table.columns.items()}


def test_a_draft_loads_its_file_once_the_unit_is_chosen(folder, tmp_path):
    file = tmp_path / "Ward 3.csv"
    content = (
        'Export\n\nid;"Cost ""net""\n(€)";n;sick;born;seen;name;blank\n'
        "00731;4812,5;9157;yes;27.11.1987;2019-05-06 10:00;Quimby, Q;\n"
        "12345;NA;-77;no;03.04.1990;2019-05-07 11:00;Xavier;\n"
    )
    file.write_text(content, encoding="utf-8")
    text = draft([file], FileOptions())
    assert not any(value in text for value in ["731", "4812", "9157", "1987", "2019", "Quimby"])
    with pytest.raises(InvalidRequest, match="unit: this setting is required"):
        read_dataset_file(text)
    schema = completed(text)
    assert types(schema) == {
        "id": "text",
        'Cost "net" (€)': "float",
        "n": "int",
        "sick": "bool",
        "born": "date",
        "seen": "timestamp",
        "name": "text",
        "blank": "text",
    }
    assert folder.load(schema, content, table="ward_3").rows_loaded == 2


def test_typed_files_give_their_types(tmp_path):
    columns = {"a": [1], "b": [Decimal("1.5")], "c": [date.min], "d": ["12"], "e": [[1]]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "f.parquet")
    drafted = completed(draft([tmp_path / "f.parquet"], FileOptions()))
    assert types(drafted) == {"a": "int", "b": "float", "c": "date", "d": "int"}
    (tmp_path / "f.jsonl").write_text('{"a": 1, "e": []}\n{"a": 2, "b": 1.5, "__c": true}\n')
    drafted = completed(draft([tmp_path / "f.jsonl"], FileOptions()))
    assert types(drafted) == {"a": "int", "b": "float"}


def test_a_row_of_data_is_not_taken_for_names(tmp_path):
    (tmp_path / "f.csv").write_text("Quimby,42\nXavier,7\n")
    with pytest.raises(InvalidRequest, match="does not look like a header"):
        draft([tmp_path / "f.csv"], FileOptions())
    with pytest.raises(InvalidRequest, match="Cannot read"):
        draft([tmp_path / "absent.csv"], FileOptions())


@pytest.mark.parametrize(
    ("early", "late", "drafted"),
    [
        ("No", "Steady", "text"),
        ("1", "2.5", "float"),
        ("1", "007", "text"),
        ("1", "yes", "bool"),
        ("yes", "2", "text"),
        ("", "5", "int"),
        ("2024-01-31", "2024-01-31 10:00", "timestamp"),
        ("20240131", "2024-01-31", "date"),
        ("01/02/2024", "25/02/2024", "date"),
        ("01/02/2024", "03/02/2024", "text"),
        ('"1,234"', '"2,5"', "float"),
        ('"1,234"', "5", "text"),
    ],
)
def test_the_last_row_counts_as_much_as_the_first(tmp_path, monkeypatch, early, late, drafted):
    monkeypatch.setattr(delimited, "CHARACTERS_PER_RUN", 1000)
    file = tmp_path / "f.csv"
    file.write_text("x,n\n" + f"{early},1\n" * 300 + f"{late},2\n")
    schema = completed(draft([file], FileOptions()))
    assert types(schema) == {"x": drafted, "n": "int"}
    assert len(read_file(file, schema.tables["f"]).rows) == 301


def test_a_long_remark_is_not_taken_for_names(tmp_path):
    (file := tmp_path / "f.csv").write_text("a,b\n1,x\n2,y\nSource: Quimby, Q, Xavier, X, others\n")
    assert types(completed(draft([file], FileOptions()))) == {"a": "int", "b": "text"}


def test_a_draft_names_the_setting_that_would_give_a_better_type(tmp_path):
    (file := tmp_path / "f.csv").write_text("day\n01/02/2024\n")
    assert "--date-order" in draft([file], FileOptions())
    assert types(completed(draft([file], FileOptions(date_order="dmy")))) == {"day": "date"}


def test_several_files_and_folders_give_a_table_each(tmp_path):
    contents = {
        "a.csv": "x\n1\n",
        "a.json": '[{"y": 1.5, "mixed": 1.5}, {"y": 2, "mixed": "low", "late": true}]',
        "2024/1.csv": "z\n1\n",
        "2024/2.csv": "z\nmany\n",
    }
    (tmp_path / "2024").mkdir()
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    files = [tmp_path / name for name in ("a.csv", "a.json", "2024")]
    tables = completed(draft(files, FileOptions())).tables
    assert list(tables) == ["a", "a_2", "data_2024"]
    loaded = [read_file(*pair).rows for pair in zip(files, tables.values(), strict=True)]
    assert loaded == [[(1,)], [(1.5, None), (2, True)], [("1",), ("many",)]]


def test_a_file_with_no_header_gets_numbered_columns(tmp_path):
    (file := tmp_path / "f.csv").write_text("Quimby;42\nXavier;7\n")
    schema = completed(draft([file], FileOptions(no_header=True)))
    assert types(schema) == {"column_1": "text", "column_2": "int"}
    assert read_file(file, schema.tables["f"], no_header=True).rows[0] == ("Quimby", 42)


def test_the_manual_has_valid_examples_and_every_setting(pytestconfig):
    docs = pytestconfig.rootpath / "docs"
    page = (docs / "datasets.md").read_text(encoding="utf-8")
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert "hie" in [read_dataset_file(text).name for text in examples if "[budget]" in text]
    page += (docs / "files.md").read_text(encoding="utf-8")
    settings = {
        name for part in (Schema, BudgetSection, Table, Column) for name in part.model_fields
    }
    assert {name for name in settings if f"`{name}`" not in page} == {"budget", "tables"}
