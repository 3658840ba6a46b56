"""In process, with seeded noise."""

import numpy as np
import pytest

from accountant_server.kernel.accounting.mechanisms import Measurements
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.kernel.purse import Allowance, Purse, strength_of
from accountant_server.strategies.direct import propose_direct
from accountant_server.strategies.proposal import Context, Offer
from accountant_server.strategies.stored import Known, encode, storage_keys
from tests.accuracy.conftest import COLUMNS
from tests.query.support import Data, plan_of, schema_of, table_of

PAID = Measurements("gaussian", (1.0,), (42.5,))  # a hundredth of ε = 1
OFFER = Offer("gaussian", strength_of(PAID), 0.0)


def declared(limit):
    return schema_of(COLUMNS, unit='["id"]', limit=limit)


def answers(rows, limit, sql, times, **options):
    schema = declared(limit)
    query = plan_of(schema, sql, **options)
    recording = Data(schema, {"t": table_of(schema, **rows)}).batches(query)
    context = Context(recording.check, lambda _: {}, {}, lambda _: {}, False, 0)
    proposal = propose_direct(query, context, OFFER)
    assert proposal.strength <= OFFER.strength
    allowance = Allowance(recording.schema, PAID, query.cells, proposal.work.seconds)
    purses = (Purse(allowance, recording, bytes([at] * 32), Sampler) for at in range(times))
    return [proposal.run(purse).answer for purse in purses]


def error(found, truth):
    return np.sqrt(np.mean([(each.columns[0].values[0] / truth - 1) ** 2 for each in found]))


def warned(found, code):
    return sum(any(warning.code == code for warning in each.warnings) for each in found)


@pytest.mark.extended
def test_limits_that_do_not_bite_seldom_warn(rows):
    found = answers(rows, 6, "SELECT SUM(x) FROM t", 250)
    assert warned(found, "past_limit") + warned(found, "clamped") <= 12


@pytest.mark.parametrize("column", ["wide", "open"])
def test_a_clip_makes_generous_limits_cheap(rows, column):
    found = answers(rows, 60, f"SELECT SUM({column}) FROM t", 8, clip=True)
    assert error(found, rows["x"].sum()) < 0.1
    assert warned(found, "clipped") == 8


def test_few_units_keep_the_ceiling(rows):
    few = {name: values[:300] for name, values in rows.items()}
    assert not warned(answers(few, 60, "SELECT SUM(x) FROM t", 8, clip=True), "clipped")


def test_noise_points_to_a_remedy(rows):
    found = answers(rows, 60, "SELECT SUM(wide) FROM t", 40)
    assert (
        sum("clip=True" in w.message for a in found for w in a.warnings if w.code == "noisy") > 20
    )


def test_a_range_that_is_far_too_wide_does_not_blur_a_median(rows):
    assert error(answers(rows, 6, "SELECT MEDIAN(wide) FROM t", 10), np.median(rows["x"])) < 0.05


@pytest.mark.parametrize(
    ("aggregate", "checks"),
    [
        ("COUNT(x)", 0),
        ("AVG(x > 50)", 0),
        ("SUM(GREATEST(LEAST(x, 50), 1))", 0),
        ("SUM(LEAST(x, 50))", 1),
        ("AVG(x > 100)", 1),
        ("SUM(x)", 2),
    ],
)
def test_only_bounds_that_could_matter_are_checked(aggregate, checks):
    query = plan_of(schema_of(COLUMNS), f"SELECT {aggregate} FROM t")
    assert (len(query.checks), query.main_share == 1) == (checks, not checks)


def test_stored_measurements_are_free_without_their_checks_and_a_tree_serves_its_quantile():
    query, versions = plan_of(declared(6), "SELECT MEDIAN(x), SUM(x) FROM t"), {"t": "1"}
    stored = {
        key: encode([Known(np.zeros(each.width), each.sensitivity * 42.5 * 2**0.5)])
        for key, [at] in storage_keys(query, versions).items()
        for each in [query.measurements[at]]
    }

    def find(keys):
        return {key: stored[key] for key in keys if key in stored}

    proposal = propose_direct(query, Context(None, find, versions, lambda _: {}, True, 0), OFFER)
    assert proposal.strength == 0
    assert len(proposal.run(None).answer.columns) == 2


def test_declared_keys_that_make_too_many_groups_are_selected():
    schema = schema_of(dict.fromkeys("abc", 'type = "int", min = 1, max = 1000'))
    assert plan_of(schema, "SELECT COUNT(*) FROM t GROUP BY a, b, c").selects_keys
