import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from accountant_server.cli.main import app
from accountant_server.example import EXAMPLE
from benchmarks.regression_tasks import exact_fit
from privacy_accountant import InvalidRequest
from tests.cli.manual import examples, run_page
from tests.conftest import connect, in_process
from tests.harness import clean_environment


@pytest.mark.parametrize(
    ("outcome", "mechanism"), [("score", "gaussian"), ("died", "gaussian"), ("score", "laplace")]
)
def test_with_little_noise_a_fit_is_the_exact_one(admin, study, patients, outcome, mechanism):
    sql = f"SELECT {outcome}, age, arm FROM t"
    fit = admin.regress(study, sql, share=0.05, mechanism=mechanism)
    rows = patients[["id", outcome, "age", "arm"]].dropna()
    exact, errors = exact_fit(rows.set_axis(["unit", "c0", "c1", "c2"], axis=1))
    assert fit.columns == ["term", "estimate"] and fit.population
    assert [term for term, _ in fit.rows] == ["intercept", "age", "arm=b", "arm=c"]
    assert (abs([estimate for _, estimate in fit.rows] - exact) < errors / 2).all()
    # Errors that took a unit's two rows for independent would be 0.7 of these.
    half_widths = [(high - low) / 2 for _, (low, high) in fit.intervals]
    assert half_widths == pytest.approx(1.96 * errors, rel=0.15)
    assert not any(warning.columns for warning in fit.warnings)

    again = admin.regress(study, sql, share=0.01, mechanism=mechanism)
    assert (again.rows, again.intervals, again.receipt.share) == (fit.rows, fit.intervals, 0)


def test_terms_that_follow_from_each_other_are_named(admin, study):
    fit = admin.regress(study, "SELECT score, age, 12 * age AS aged, female FROM t", share=0.05)
    [warning] = [each for each in fit.warnings if each.code == "not_estimable"]
    assert {"age", "aged"} <= set(warning.columns) and "female" not in warning.columns
    assert fit.intervals[1][1] == (-np.inf, np.inf) and np.isfinite(fit.intervals[3][1]).all()


@pytest.mark.extended
def test_many_categories_and_a_join_do_not_stall_the_engine(admin, study):
    """One pass of DuckDB's optimizer takes exponential time on such plans."""
    sql = """SELECT died, age, CAST(months % 6 AS TEXT) AS m, best FROM t
             JOIN (SELECT id, MAX(score) AS best FROM t GROUP BY id) USING (id)
             WHERE months IN (1, 2, 3, 4, 5, 6, 8, 11)"""
    fit = admin.regress(study, sql, share=0.05)
    assert len(fit.rows) == 8 and fit.rows[1] == ("age", pytest.approx(1 / 15, abs=0.03))


def test_an_analyst_is_warned_of_too_few_units(server, admin, create):
    name = create(1.0)
    with connect(server, admin.create_token(name, role="analyst", datasets=[name])) as analyst:
        fit = analyst.regress(name, "SELECT died, age FROM t WHERE id < 0", share=0.5)
    assert [warning.code for warning in fit.warnings] == ["too_few_units"]
    assert fit.receipt.share == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT arm, age FROM t", "is text"),
        ("SELECT score, ward FROM t", "needs bounds"),
        ("SELECT score, note FROM t", "are not public"),
        ("SELECT score, day FROM t", "DATE_DIFF"),
        ("SELECT score, 1 FROM t", "is a constant"),
        ("SELECT score, age, age FROM t", "Two terms"),
        ("SELECT score, arm FROM t WHERE arm = 'a'", "fewer than two"),
        ("SELECT score, CAST(months AS TEXT) FROM t", "at most 31"),
        ("SELECT AVG(score), arm FROM t GROUP BY arm", "selects rows"),
        ("SELECT score, age FROM t LIMIT 5", "selects rows"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused_for_free(admin, study, sql, cause):
    before = admin.budget(study).epsilon_spent
    with pytest.raises(InvalidRequest, match=cause):
        admin.regress(study, sql, share=0.01)
    assert admin.budget(study).epsilon_spent == before


def test_the_command_fits_rows_of_a_subquery(server, study, patients):
    sql = """SELECT total, age FROM (SELECT SUM(score) AS total, MAX(age) AS age FROM t GROUP BY id)
             WHERE age > :least"""
    arguments = ["regress", study, sql, "--param", "least=30", "--share", "0.05", "--json"]
    settings = {"ACCOUNTANT_ADDRESS": server.address, "ACCOUNTANT_HOME": str(server.home)}
    printed = CliRunner().invoke(app, arguments, env=settings, catch_exceptions=False)
    units = patients.groupby("id").agg({"score": "sum", "age": "max"}).query("age > 30")
    slope, _ = np.polyfit(units.age, units.score, 1)
    assert json.loads(printed.stdout)["rows"][1] == ["age", pytest.approx(slope, abs=0.005)]


@pytest.mark.extended
def test_the_example_runs_within_its_budget(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "cost_sharing.py"
    output = subprocess.check_output(
        [sys.executable, script], cwd=tmp_path, env=clean_environment(), text=True
    )
    estimates = [float(found) for found in re.findall(r"(-?[\d.]+)  \(", output)]
    assert len(estimates) == 4 and estimates[:2] == pytest.approx([3.1, 2.5], abs=1.5)


@pytest.mark.extended
def test_the_examples_in_the_docs_run(tmp_path):
    with in_process(tmp_path / "home") as server, connect(server) as client:
        client.create_dataset((EXAMPLE / "hie.toml").read_text(encoding="utf-8"))
        client.load("hie", EXAMPLE / "visits.csv")
        exec(examples("statistics.md", "python"), found := {"client": client})
        assert "female" in run_page("statistics.md", server, tmp_path)
    assert found["curve"].rows[0] == pytest.approx((1, 0.91), abs=0.05)
