"""What the timing defence costs honest work."""

import re

import pytest

from accountant_server.service import query_stages
from privacy_accountant import InvalidRequest
from tests.conftest import connect
from tests.query.corpus import HIE, TPCH


@pytest.fixture
def holds(monkeypatch):
    """The mean of each hold, which is then skipped."""
    means = []
    monkeypatch.setattr(query_stages, "draw_hold", lambda spread: means.append(5 * spread) or 0)
    return means


@pytest.mark.extended
@pytest.mark.parametrize(
    ("corpus", "limit", "held_too_long"),
    [(HIE, None, 0), (TPCH, None, 0), (HIE, 1000, 1), (TPCH, 1000, 4)],
)
def test_the_corpus_is_answered(server, admin, publish, holds, corpus, limit, held_too_long):
    """With 1,000 rows a unit, a few joins would have to be held for longer than the time limit."""
    file, refusals = re.sub(r"epsilon = \S+", "epsilon = 1000", corpus.dataset_file), []
    if limit:
        file = re.sub(r"(?<=max_rows_per_unit = )(?!1\b)\d+", str(limit), file)
    name = publish(file, **corpus.tables())
    with connect(server, admin.create_token(name, role="analyst", datasets=[name])) as analyst:
        for sql in corpus.queries:
            try:
                analyst.query(name, sql, epsilon=1, fresh=True)
            except InvalidRequest as refusal:
                refusals.append(str(refusal))
    assert ["might have to wait" in each for each in refusals] == [True] * held_too_long
    assert len(holds) == len(corpus.queries) - held_too_long


def test_an_ordinary_query_at_a_hundredth_of_the_budget_is_held_briefly(
    server, admin, publish, holds
):
    name = publish(HIE.dataset_file, **HIE.tables())
    with connect(server, admin.create_token(name, role="analyst", datasets=[name])) as analyst:
        analyst.query(name, "SELECT site, AVG(age) FROM visits WHERE female GROUP BY 1", share=0.01)
    [mean] = holds
    assert 0 < mean < 0.025
