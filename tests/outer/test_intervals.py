"""Intervals of what an outer query makes of noisy numbers."""

import numpy as np
import pytest

YEARS = "(SELECT year, COUNT(*) AS n FROM visits GROUP BY year)"


def half_widths(answer, column):
    return np.array([(row[column][1] - row[column][0]) / 2 for row in answer.intervals])


@pytest.mark.parametrize(
    ("sql", "widths"),
    [
        (f"SELECT n, -3 * n + year FROM {YEARS}", [3] * 5),
        (f"SELECT n, SUM(n) OVER () FROM {YEARS}", [5**0.5] * 5),
        (f"SELECT n, AVG(n) OVER () FROM {YEARS}", [5**-0.5] * 5),
        (f"SELECT n, SUM(n * year) OVER () FROM {YEARS}", [55**0.5] * 5),
        (
            f"SELECT n, SUM(n) OVER (ORDER BY year ROWS 1 PRECEDING) FROM {YEARS}",
            [1, *[2**0.5] * 4],
        ),
        # The same draw, met six times or twice, is no better for it.
        (f"SELECT n, SUM(n) OVER () FROM {YEARS}, sites WHERE year = 1", [6] * 6),
        (f"WITH y AS {YEARS} SELECT n, SUM(n) OVER () FROM (FROM y UNION ALL FROM y)", [10] * 10),
    ],
)
def test_half_widths_in_terms_of_one_counts(admin, noisy, sql, widths):
    answer = admin.query(noisy, sql, share=0.001, fresh=True)
    assert half_widths(answer, 1) / half_widths(answer, 0) == pytest.approx(widths)


def test_subtotals_share_their_groups_noise(admin, noisy):
    sql = "SELECT COUNT(*), SUM(COUNT(*)) OVER () FROM visits GROUP BY ROLLUP (year)"
    answer = admin.query(noisy, sql, share=0.001, fresh=True)
    assert half_widths(answer, 1)[0] >= 2 * half_widths(answer, 0)[-1]


def test_a_group_too_small_to_show_is_not_taken_for_empty(admin, noisy):
    sql = """SELECT COALESCE(n, 0) FROM (VALUES (99)) v (plan)
        LEFT JOIN (SELECT plan, COUNT(*) n FROM visits GROUP BY plan) USING (plan)"""
    answer = admin.query(noisy, sql, share=0.01)
    assert (answer.rows, answer.intervals) == ([(0,)], [((-np.inf, np.inf),)])


@pytest.mark.extended
def test_sums_and_shares_cover_the_truth(admin, noisy, plain):
    """3,000 independent sums of ten counts. 0.92 and 0.98 are over six deviations from 0.95."""
    counts = "SELECT CAST(income AS INT) AS k, COUNT(*) AS n FROM visits GROUP BY k"
    sql = f"""SELECT k // 10 AS g, SUM(n + 500), SUM(n + 500) FILTER (k % 2 = 0) / SUM(n + 500)
        FROM ({counts}) WHERE k < 30000 GROUP BY g ORDER BY g"""
    every = f"SELECT k, COALESCE(n, 0) AS n FROM range(30000) r (k) LEFT JOIN ({counts}) USING (k)"
    truth = np.array(plain.execute(sql.replace(counts, every)).fetchall(), float)[:, 1:]
    answer = admin.query(noisy, sql, max_error=50, fresh=True)
    ends = np.array([row[1:] for row in answer.intervals])
    sums, shares = ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).mean(axis=0)
    assert 0.92 < sums < 0.98
    assert shares > 0.92
    assert np.ptp(ends[:, 1], axis=1).max() < 0.2


@pytest.mark.extended
def test_a_running_total_has_the_interval_of_its_own_measurement(admin, noisy):
    """Added up from independent counts, the last of 101 would be ten times as wide as one."""
    sql = "SELECT COUNT(*){} FROM visits GROUP BY coinsurance"
    counts = admin.query(noisy, sql.format(""), share=0.001, dry_run=True)
    total = ", SUM(COUNT(*)) OVER (ORDER BY coinsurance)"
    widths = half_widths(admin.query(noisy, sql.format(total), share=0.001, fresh=True), 1)
    assert 1.5 < widths[-1] / counts.max_errors[0] < 3.5
