"""With little noise, a population interval is the textbook one, clustered by unit."""

import duckdb
import numpy as np
import pytest

from privacy_accountant import InvalidRequest

DIFFERENCE = "AVG(score) FILTER (WHERE ward = 0) - AVG(score) FILTER (WHERE ward = 1)"


def influence(rows, column="score"):
    """What each unit adds to the error of the mean."""
    return (rows[column] - rows[column].mean()).groupby(rows.id).sum() / len(rows)


def half_width(parts):
    return pytest.approx(1.96 * np.linalg.norm(parts), rel=0.1)


def half_widths(answer, column):
    return [(row[column][1] - row[column][0]) / 2 for row in answer.intervals]


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_means_proportions_and_their_subtotals(admin, study, patients, mechanism):
    sql = "SELECT arm, AVG(score), AVG(died) FROM t WHERE arm IS NOT NULL GROUP BY ROLLUP (arm)"
    answer = admin.query(study, sql, share=0.05, population=True, mechanism=mechanism)
    groups = [*(rows for _, rows in patients.groupby("arm")), patients]
    assert answer.population and len(answer.columns) == 3
    assert half_widths(answer, 1) == [half_width(influence(rows)) for rows in groups]
    assert half_widths(answer, 2) == [half_width(influence(rows, "died")) for rows in groups]

    again = admin.query(study, sql, share=0.05, population=True, mechanism=mechanism)
    assert (again.intervals, again.receipt.share) == (answer.intervals, 0)
    assert not admin.query(study, sql, share=0.01, mechanism=mechanism).population


def test_a_difference_allows_for_units_that_are_on_both_sides(admin, study, patients):
    answer = admin.query(study, f"SELECT {DIFFERENCE} FROM t", share=0.05, population=True)
    first, second = (influence(patients[patients.ward == ward]) for ward in (0, 1))
    assert half_widths(answer, 0) == [half_width(first.sub(second, fill_value=0))]


def test_private_keys_keep_their_own_intervals_when_sorted(admin, study, patients):
    sql = "SELECT ward > 0 AS later, ward * (id % 2) AS k, AVG(score) FROM t GROUP BY ALL"
    answer = admin.query(study, sql + " ORDER BY 3 DESC LIMIT 3", share=0.05, population=True)
    groups = patients.groupby([patients.ward > 0, patients.ward * (patients.id % 2)])
    expected = [half_width(influence(groups.get_group(row[:2]))) for row in answer.rows]
    assert len(expected) == 3 and half_widths(answer, 2) == expected


def test_a_quantile_is_refused_for_free(admin, study):
    before = admin.budget(study).epsilon_spent
    with pytest.raises(InvalidRequest, match="has a quantile"):
        admin.query(study, "SELECT MEDIAN(score) FROM t", share=0.01, population=True)
    assert admin.budget(study).epsilon_spent == before


def test_functions_of_pairs_agree_with_duckdb(admin, study, patients):
    names = ["slope", "intercept", "r2", "count", "avgx", "avgy", "sxx", "sxy", "syy"]
    functions = ["corr", "covar_pop", "covar_samp", *(f"regr_{name}" for name in names)]
    calls = [f"{name}(score, LEAST(age + 0, 100)) FILTER (WHERE age > 25)" for name in functions]
    sql = f"SELECT {', '.join(calls)} FROM t"
    [exact] = duckdb.query_df(patients, "t", sql).fetchall()
    assert admin.query(study, sql, share=0.1).rows == [pytest.approx(exact, rel=0.05)]
