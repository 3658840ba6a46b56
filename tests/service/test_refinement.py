"""What a second request for the same measurement pays."""

import numpy as np
import pyarrow as pa
import pytest

from accountant_server.strategies.stored import combine
from tests.query.conftest import publish  # noqa: F401
from tests.query.support import dataset_file

COUNT, BY_KEY = "SELECT COUNT(*) FROM t", "SELECT k, COUNT(*) FROM t GROUP BY k"


@pytest.fixture
def under(publish):  # noqa: F811
    def under(policy):
        file = dataset_file({"k": 'type = "int"'}, budget=f'policy = "{policy}"')
        return publish(file, t=pa.table({"k": [1] * 500}))

    return under


@pytest.mark.parametrize("policy", ["gdp", "zcdp"])
def test_refining_pays_only_the_difference(admin, under, policy):
    name = under(policy)
    alone = admin.query(name, COUNT, share=0.4, dry_run=True).max_errors
    answers = [admin.query(name, COUNT, share=share) for share in (0.01, 0.1, 0.2, 0.399, 0.4)]
    assert sum(answer.receipt.share for answer in answers) == pytest.approx(0.4, rel=1e-9)
    assert answers[-1].max_errors == pytest.approx(alone, rel=1e-9)
    again = admin.query(name, COUNT, share=0.1)
    assert again.receipt.reused and again.rows == answers[-1].rows
    admin.query(name, COUNT, share=0.6, fresh=True)  # the rest of the budget fits exactly


@pytest.mark.parametrize(
    ("policy", "mechanism", "sql"),
    [("basic", "gaussian", COUNT), ("gdp", "laplace", COUNT), ("gdp", "gaussian", BY_KEY)],
)
def test_what_cannot_be_refined_is_replaced_at_full_price(admin, under, policy, mechanism, sql):
    name = under(policy)
    paid = [admin.query(name, sql, share=s, mechanism=mechanism).receipt.share for s in (0.1, 0.4)]
    assert paid == pytest.approx([0.1, 0.4])


def test_combine_weights_by_inverse_variance():
    assert combine(np.array([10.0]), 2.0, np.array([20.0]), 1.0) == pytest.approx([18])
