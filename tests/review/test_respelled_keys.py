"""Two keys that a declaration merged stay merged, so the record of their cells is void."""

import pytest

from privacy_accountant import InvalidRequest

DEFINITION = """
name = "respelled"
unit = ["u"]
[budget]
epsilon = 1.0
delta = 1e-6
partition_by = ["h"]
[tables.t]
max_rows_per_unit = 2
[tables.t.columns]
u = {{ type = "text", values = {keys} }}
h = {{ type = "int", values = [1, 2] }}
"""


def test_declaring_a_keys_spelling_and_taking_it_back_gives_no_second_cell(admin, tmp_path):
    (tmp_path / "t.csv").write_text("u,h\nb,1\nB,2\n")
    admin.create_dataset(DEFINITION.format(keys=["a"]))
    admin.load("respelled", tmp_path / "t.csv")
    admin.query("respelled", "SELECT COUNT(*) FROM t WHERE h = 1", share=0.9)
    for keys in (["a", "B"], ["a"]):
        admin.update_dataset(DEFINITION.format(keys=keys))
    with pytest.raises(InvalidRequest, match="record of cells"):
        admin.query("respelled", "SELECT COUNT(*) FROM t WHERE h = 2", share=0.9)
