"""The short timing audit."""

import math

import pytest

from tests.audit.probes import PROBES, TARGET, Probe
from tests.audit.timing import released_server, run_probe
from tests.harness import ServerProcess

pytestmark = pytest.mark.extended

RUNS = 48
# 6.6 standard errors of an area under the ROC curve, so all these tests together fail by chance
# less than once in a billion runs.
MARGIN = 6.6 * math.sqrt((2 * RUNS + 1) / 12) / RUNS
LIKES = " OR ".join(f"CONCAT(note, '{'a' * 990}') LIKE '%{'a' * 500}{at}%b'" for at in range(3))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("timing") / "home") as running:
        yield running


@pytest.mark.parametrize("name", PROBES)
def test_each_probe_is_refused_or_tells_nothing(server, tmp_path, name):
    probe = PROBES[name]._replace(rows=min(PROBES[name].rows, 8000))
    areas = run_probe(server, tmp_path, probe, RUNS)
    assert areas is None or areas.within(MARGIN)


def test_the_first_release_is_found_out(tmp_path):
    sql = f"SELECT COUNT(*) FROM t WHERE CASE WHEN u = {TARGET} THEN {LIKES} END"
    with released_server("20ab8fd", tmp_path) as released:
        assert not run_probe(released, tmp_path, Probe(sql, own_rows=80), RUNS).within(MARGIN)
