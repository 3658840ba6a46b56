"""The short audit."""

import pytest

from tests.audit.cases import CASES, audit
from tests.audit.planted import PLANTED, audit_with_fault

pytestmark = pytest.mark.extended

TRIALS = 750  # with these, noise 1.5 times too small shows in a count more than 99 times in 100
# One for each way that noise is drawn. The others get fewer trials, which show a missing bound.
CLOSELY = {"count", "heavy unit, sums", "a key at the threshold", "Laplace count", "release"}


@pytest.mark.parametrize("case", CASES)
def test_no_request_loses_more_than_it_is_charged(admin, tmp_path, case):
    found = audit(admin, tmp_path, CASES[case], trials=TRIALS if case in CLOSELY else 160)
    assert found.least <= found.charged


def test_a_count_loses_much_of_what_it_is_charged(admin, tmp_path):
    found = audit(admin, tmp_path, CASES["count"], trials=1500)
    assert found.least >= 0.5 * found.charged


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(tmp_path, fault):
    found = audit_with_fault(tmp_path, fault, trials=2 * TRIALS if "1.5" in fault else 500)
    assert found.least > found.charged
