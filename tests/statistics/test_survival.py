import numpy as np
import pytest

from privacy_accountant import InvalidRequest

FOLLOWED = "SELECT MAX(months), BOOL_OR(died) FROM t GROUP BY id"
TIMES = range(1, 11)


def test_with_little_noise_it_is_kaplan_meier_with_greenwoods_band(admin, study, patients):
    answer = admin.survival(study, FOLLOWED, TIMES, share=0.05)
    units = patients.drop_duplicates("id")
    at_risk = np.array([(units.months >= time).sum() for time in TIMES])
    died = np.array([(units.died & (units.months == time)).sum() for time in TIMES])
    exact = np.cumprod(1 - died / at_risk)
    factors = np.exp(1.96 * np.sqrt(np.cumsum(died / at_risk / (at_risk - died))))
    assert answer.columns == ["time", "survival"] and answer.population
    assert np.array(answer.rows) == pytest.approx(np.c_[TIMES, exact], abs=1e-3)
    bands = np.array([band for _, band in answer.intervals])
    assert bands == pytest.approx(np.c_[exact / factors, exact * factors], abs=1e-3)


def test_under_noise_it_never_rises_and_says_where_it_runs_out(admin, create):
    answer = admin.survival(create(1.0), FOLLOWED, np.arange(0.5, 30, 0.5), share=1.0)
    values = np.array([value for _, value in answer.rows])
    lows, highs = np.array([band for _, band in answer.intervals]).T
    assert (np.diff([lows, values, highs]) <= 0).all()
    assert (np.diff([0 * values, lows, values, highs, 0 * values + 1], axis=0) >= 0).all()
    assert lows[-1] == 0 and "too_few_units" in [warning.code for warning in answer.warnings]


@pytest.mark.parametrize("times", [[], [2, 1], [0, 1], [1, float("nan")], range(1, 102)])
def test_bad_times_are_refused(admin, study, times):
    with pytest.raises(InvalidRequest, match="rising numbers"):
        admin.survival(study, FOLLOWED, times, share=0.01)
