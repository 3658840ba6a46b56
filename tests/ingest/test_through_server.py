"""Drafts, folders, settings and notes reach across the client and the server."""

import gzip

import pandas as pd
import pyreadstat
import pytest

from accountant_server.ingest import FileOptions, draft
from privacy_accountant import InvalidRequest


def test_drafted_files_load_with_their_settings_and_notes(admin, name, tmp_path):
    folder, survey = tmp_path / name, tmp_path / "survey.sav"
    folder.mkdir()
    (folder / "1.csv").write_text("who,age\nAda,30\nBen,999\n(2 rows)\n")
    (folder / "2.csv.gz").write_bytes(gzip.compress(b"who,age\nCy,40\n"))
    pyreadstat.write_sav(pd.DataFrame({"score": [1, 2]}), survey)
    definition = draft([folder, survey], FileOptions()).replace('# unit = "row"', 'unit = "row"')
    admin.create_dataset(definition.replace("# max_rows_per_unit =", "missing = [999]"))

    report = admin.load(name, folder, table=name)
    assert report.rows_loaded == 3
    assert '1 in "age"' in report.notes[0] and 'In "1.csv": Line 4' in report.notes[1]
    assert admin.load(name, survey, table="survey").rows_loaded == 2

    (bare := tmp_path / "bare.tsv").write_text('"Di\t1\nEd"\t2\n')
    with pytest.raises(InvalidRequest, match="--no-quoting"):
        admin.load(name, bare, table=name, append=True, no_header=True)
    report = admin.load(name, bare, table=name, append=True, no_header=True, no_quoting=True)
    assert (report.rows_loaded, report.rows_in_table) == (2, 5)
