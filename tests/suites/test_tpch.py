"""TPC-H's queries as written, under an analyst's token, on a server that adds no noise."""

import pytest

from privacy_accountant import InvalidRequest
from tests.conftest import connect, in_process
from tests.outer.conftest import Silent
from tests.suites import tpch

pytestmark = pytest.mark.extended
REFUSED = dict.fromkeys((3, 10, 18), "lists individuals") | {17: "an aggregate of other units"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    with in_process(folder / "home", sampler=Silent()) as server, connect(server) as admin:
        plain = tpch.publish(admin, folder, scale=0.03, epsilon=1e6)
        token = admin.create_token("analyst", role="analyst", datasets=["tpch"])
        with connect(server, token) as analyst:
            yield analyst, plain


@pytest.mark.parametrize("number", [n for n in range(1, 23) if n not in (*REFUSED, 20)])
def test_it_agrees_with_duckdb(served, number):
    (analyst, plain), sql = served, tpch.queries()[number]
    answer, exact = analyst.query("tpch", sql, share=0.05), plain.execute(sql).fetchall()
    pairs = tpch.paired(answer, exact)
    assert exact
    for right, found in pairs:
        assert found, f"{right} is missing"
        for value, expected, is_key in zip(found, right, answer.is_key, strict=True):
            assert is_key or value == pytest.approx(float(expected), rel=1e-6)
    matched = [found for _, found in pairs]
    assert [row for row in answer.rows if row in matched] == matched
    assert all(row[-1] == 0 for row in answer.rows if row not in matched)  # empty declared groups


def test_sums_over_a_few_customers_are_missing_and_the_answer_says_so(served):
    (analyst, plain), sql = served, tpch.queries()[20]
    answer, exact = analyst.query("tpch", sql, share=0.05), plain.execute(sql).fetchall()
    assert len(answer.rows) == sum(bool(found) for _, found in tpch.paired(answer, exact))
    assert "rare_values" in [warning.code for warning in answer.warnings]


@pytest.mark.parametrize(("number", "reason"), REFUSED.items())
def test_it_is_refused_for_free(served, number, reason):
    analyst, _ = served
    before = analyst.budget("tpch").fraction_remaining
    with pytest.raises(InvalidRequest, match=reason):
        analyst.query("tpch", tpch.queries()[number], share=0.05)
    assert analyst.budget("tpch").fraction_remaining == before
