"""The examples of docs/sql-results.md do what it says."""

import re
from pathlib import Path

import pytest

from privacy_accountant import InvalidRequest
from tests.query.corpus import statements

PAGE = (Path(__file__).parents[2] / "docs" / "sql-results.md").read_text()
REFUSALS = PAGE.split("## What is refused")[1].split("##")[0]


@pytest.mark.extended
@pytest.mark.parametrize("sql", statements("".join(re.findall(r"```sql\n(.*?)```", PAGE, re.S))))
def test_accepted_examples(admin, noisy, sql):
    answer = admin.query(noisy, sql.replace("hie.", f"{noisy}."), share=0.02)
    assert bool(answer.rows) != sql.endswith("1 = 0")


@pytest.mark.extended
@pytest.mark.parametrize(("sql", "advice"), re.findall(r"^\| `(.+)` \| (.+) \|$", REFUSALS, re.M))
def test_refused_examples(admin, noisy, sql, advice):
    with pytest.raises(InvalidRequest, match=re.escape(advice)):
        admin.query(noisy, sql, share=0.02)
