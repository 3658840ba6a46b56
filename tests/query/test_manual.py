"""The examples of docs/sql.md do what it says."""

import re
from pathlib import Path

import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.outer.split import split
from tests.query.corpus import HIE, statements
from tests.query.support import plan_of

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
ACCEPTED = statements("".join(re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)))
REFUSED = re.findall(
    r"^\| `(.+)` \| (.+) \|$", PAGE.split("## What is refused")[1].split("##")[0], re.M
)


def test_accepted_examples_are_answered_by_the_server(admin, publish):
    name = publish(HIE.dataset_file.replace("epsilon = 1.0", "epsilon = 40.0"), **HIE.tables())
    assert len(ACCEPTED) > 10 < len(REFUSED)
    for sql in ACCEPTED:
        answer = admin.query(name, sql, share=0.04, parameters={"site": 1})
        assert any(answer.intervals[0]), sql


@pytest.mark.parametrize(("sql", "advice"), REFUSED)
def test_refused_examples(sql, advice):
    with pytest.raises(InvalidRequest, match=re.escape(advice)):
        plan_of(HIE.schema, split(HIE.schema, sql, "duckdb", {}).answer.tree)
