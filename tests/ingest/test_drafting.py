"""A draft has names and types, and nothing else from the file."""

import re
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.ingest import FileOptions, draft
from accountant_server.kernel.schema import BudgetSection, Column, Schema, Table, read_dataset_file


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
    text = draft(file, FileOptions())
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
    drafted = completed(draft(tmp_path / "f.parquet", FileOptions()))
    assert types(drafted) == {"a": "int", "b": "float", "c": "date", "d": "int"}
    (tmp_path / "f.jsonl").write_text('{"a": 1, "e": []}\n{"a": 2, "b": 1.5, "__c": true}\n')
    drafted = completed(draft(tmp_path / "f.jsonl", FileOptions()))
    assert types(drafted) == {"a": "int", "b": "float"}


def test_a_row_of_data_is_not_taken_for_names(tmp_path):
    (tmp_path / "f.csv").write_text("Quimby,42\nXavier,7\n")
    with pytest.raises(InvalidRequest, match="does not look like a header"):
        draft(tmp_path / "f.csv", FileOptions())
    with pytest.raises(InvalidRequest, match="Cannot read"):
        draft(tmp_path / "absent.csv", FileOptions())


def test_the_manual_has_valid_examples_and_every_setting(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "datasets.md").read_text(encoding="utf-8")
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert [read_dataset_file(text).name for text in examples] == ["hie", "admissions"]
    settings = {
        name for part in (Schema, BudgetSection, Table, Column) for name in part.model_fields
    }
    assert {name for name in settings if f"`{name}`" not in page} == {"budget", "tables"}
