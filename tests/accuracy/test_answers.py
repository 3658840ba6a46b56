"""Through a server. Each margin is over six deviations, and no test counts on a quiet check."""

import numpy as np
import pytest

from accountant_server.cli.answers import print_cost
from privacy_accountant import InvalidRequest
from tests.accuracy.conftest import UNITS
from tests.query.support import dataset_file
from tests.shared.support import load

SIZES = "(SELECT COUNT(*) AS n, SUM(tall) AS total FROM t GROUP BY id)"


def codes(answer):
    return {(each.code, *each.columns) for each in answer.warnings}


@pytest.mark.parametrize(
    ("sql", "code", "truth"),
    [
        ("COUNT(*) AS a FROM t", "past_limit", lambda x: len(x)),
        ("SUM(x) AS a FROM t", "past_limit", np.sum),
        ("AVG(x) AS a FROM t", "past_limit", np.mean),
        ("MEDIAN(x) AS a FROM t", "past_limit", np.median),
        ("SUM(tall) AS a FROM t", "clamped", np.sum),
        ("SUM(-2 * tall) AS a FROM t", "clamped", lambda x: -2 * x.sum()),
        ("MEDIAN(tall) AS a FROM t", "clamped", np.median),
        (f"AVG(n) AS a FROM {SIZES}", "past_limit", lambda _: 6),
        (f"SUM(total) AS a FROM {SIZES}", "clamped", np.sum),
        ("COUNT(*) AS a FROM t JOIN t u USING (id)", "past_limit", lambda x: 6 * len(x)),
    ],
)
def test_a_limit_that_bites_warns_and_widens(admin, limited, rows, sql, code, truth):
    name = limited(2)
    answer = admin.query(name, f"SELECT {sql}", share=0.5)
    [[(low, high)]] = answer.intervals
    assert (code, "a") in codes(answer)
    assert low <= truth(rows["x"]) <= high
    again = admin.query(name, f"SELECT {sql}", share=0.5)
    assert again.receipt.reused
    assert (again.warnings, again.intervals) == (answer.warnings, answer.intervals)


def test_the_groups_that_a_selection_cuts_are_noticed(admin, limited):
    sql = "SELECT code, COUNT(*) AS a FROM t GROUP BY code"
    answer = admin.query(limited(6), sql, share=0.5, max_groups=2)
    assert any("Raise max_groups" in each.message for each in answer.warnings)
    assert all(high >= UNITS for _, (_, high) in answer.intervals)


def test_a_capped_key_warns(admin, limited):
    answer = admin.query(limited(2), f"SELECT n, COUNT(*) FROM {SIZES} GROUP BY n", share=0.5)
    assert ("past_limit", "n") in codes(answer)


def test_every_form_of_an_answer_keeps_its_warnings(admin, limited, capsys):
    answer = admin.query(limited(2), 'SELECT COUNT(*) AS "<b>" FROM t', share=0.5)
    print_cost(answer)
    forms = repr(answer), answer._repr_html_(), answer.to_pandas()["warnings"][0]
    assert all("max_rows_per_unit" in form for form in (*forms, capsys.readouterr().out))
    assert "<b>" not in answer._repr_html_()


@pytest.mark.extended
@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
@pytest.mark.parametrize("column", ["wide", "open"])
def test_a_clipped_answer_is_reused_with_its_warnings(admin, limited, column, mechanism):
    name, sql = limited(60), f"SELECT SUM({column}) AS a FROM t"
    answer = admin.query(name, sql, share=0.9, clip=True, mechanism=mechanism)
    again = admin.query(name, sql, share=0.9, clip=True, mechanism=mechanism)
    assert again.receipt.reused
    assert (again.rows, again.warnings) == (answer.rows, answer.warnings)


def test_clips_with_keys_and_quantiles(admin, limited):
    sql = "SELECT code, COUNT(*), AVG(x), MEDIAN(x) FROM t GROUP BY code"
    answer = admin.query(limited(6), sql, share=0.9, clip=True)
    assert [row[0] for row in answer.rows] == list(range(6))


def test_a_quantile_is_refined_for_the_difference(admin, limited, rows):
    name, sql = limited(6), "SELECT MEDIAN(wide), QUANTILE_CONT(wide, 0.75) FROM t"
    admin.query(name, sql, share=0.1)
    answer = admin.query(name, sql, share=0.9)
    assert answer.receipt.share == pytest.approx(0.8, rel=1e-6)
    assert answer.rows[0] == pytest.approx(np.quantile(rows["x"], [0.5, 0.75]), rel=0.25)


def test_a_dry_run_states_the_error_of_a_mean(admin, limited):
    name, sql = limited(6), "SELECT AVG(x) FROM t"

    def error(**options):
        return admin.query(name, sql, share=0.1, dry_run=True, max_groups=1, **options).max_errors

    assert error() == [None]
    assert error(group_size=1000)[0] == pytest.approx(10 * error(group_size=10_000)[0])
    admin.query(name, "SELECT COUNT(*) FROM t", share=0.5, max_rows_per_group=5)
    stated = error(max_rows_per_group=5)
    assert stated == pytest.approx(error(max_rows_per_group=5, group_size=5 * UNITS), rel=0.1)


def test_what_the_schema_answers_is_refused_for_free(admin, limited):
    name = limited(6)
    for sql, cause in {
        "COUNT(*) FROM t WHERE kind = 'female'": "'female' is not among.*'Female'",
        "COUNT_IF(kind = 'female') FROM t": "'female' is not among",
        "SUM(x) FROM t WHERE tall > 10": '"tall".*0 to 10',
        "id, COUNT(*) FROM t GROUP BY id": "GROUP BY id",
    }.items():
        with pytest.raises(InvalidRequest, match=cause):
            admin.query(name, f"SELECT {sql}", share=0.1)
    assert admin.budget(name).fraction_remaining == 1


def test_groups_that_a_public_table_rules_out_are_left_out(admin, name):
    sites = """[tables.sites]\npublic = true\n[tables.sites.columns]\nsite = { type = "int" }
        town = { type = "text", values = ["a", "b", "c"] }\nnorth = { type = "bool" }"""
    admin.create_dataset(dataset_file({"site": 'type = "int"'}, more=sites, name=name))
    load(admin, name, {"site": [1, 2, 3] * 10}, table="t")
    towns = {"site": [1, 2, 3], "town": ["a", "b", "c"], "north": [True, False, True]}
    load(admin, name, towns, table="sites")
    sql = "SELECT town, COUNT(*) FROM t JOIN sites USING (site) WHERE north GROUP BY town"
    for mechanism in ("laplace", "gaussian"):
        answer = admin.query(name, sql, share=0.1, mechanism=mechanism)
        assert [town for town, _ in answer.rows] == ["a", "c"]


def test_the_suggested_limit_counts_rows_that_are_cut(admin, name):
    admin.create_dataset(dataset_file({"id": 'type = "int"'}, unit='["id"]', limit=1, name=name))
    load(admin, name, {"id": np.arange(45 * 500) // 45})
    assert admin.suggest_bounds(name, share=0.9).rows[0][0] >= 45
