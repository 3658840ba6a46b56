import json
import math
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from accountant_server.pages.wording import at_most
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.pages.support import (
    CONTROLS_SHOWN,
    HOSTILE,
    Page,
    create_hostile,
    days_ago,
    report_of,
    run_report,
    spend,
    with_cells,
)


def test_the_figures_agree_with_the_ledger(database_url, tmp_path):
    rows, count = tmp_path / "t.csv", "SELECT COUNT(*) FROM t"
    rows.write_text("x\n1\n")
    with in_process(tmp_path / "home", database_url) as server, connect(server) as admin:
        with days_ago(60):
            admin.create_dataset(budget_only("d") + '[tables.t.columns]\nx = { type = "int" }')
            admin.load("d", rows)
            spend(admin, "d", 0.3, reason="Last quarter")
        with connect(server, admin.create_token("lab", role="analyst", datasets=["d"])) as lab:
            admin.set_quota("d", "lab", 0.25)
            admin.create_token("idle", role="analyst", datasets=["d"])
            admin.set_quota("d", "idle", 0.1)
            with days_ago(10):
                for _ in range(3):
                    lab.query("d", count, share=0.2)
        for _ in range(4):
            spend(admin, "d", 0.6)
        result = run_report(server, "d", tmp_path / "d.html", "--json")
        budget, entries = admin.budget("d"), admin.verify("d").entries

    summary, page = json.loads(result.stdout), Page((tmp_path / "d.html").read_text())
    assert (result.exit_code, summary["approved"], summary["refused"]) == (0, 4, 4)
    assert summary["fraction_remaining"] == budget.fraction_remaining == pytest.approx(0.5)
    assert page.rows["caller-list"] == [
        ["admin", "30.0%", "1", "0", "0.0%", "4"],
        ["lab", "20.0%", "3", "2", "40.0%", "0"],
    ]
    assert [row[1:] for row in page.rows["costliest"]] == [
        ["admin", "Last quarter release: 1 value", "30.0%"],
        ["lab", count, "20.0%"],
    ]
    assert page.rows["refusals"][0][3].startswith("60.0% 50.0% was left")
    for words in [
        "Budget left50.0%",
        "2.72 times as likely, give or take a chance of 1 in 1,000,000.",
        f"amount to ε = {budget.epsilon_spent:.4g}",
        "The last 30 days took 20.0% of the budget.",
        "a further 40.0% of the budget",
        "lab has a quota of 25.0% of the budget, with 5.0% left.",
        "idle has a quota of 10.0% of the budget, with 10.0% left.",
        f"Passed {entries} journal entries checked",
    ]:
        assert words in page.text
    history, projection, _ = page.data["spend"]["data"]
    assert sorted({round(share, 9) for share in history["y"]}) == [0, 0.3, 0.5]
    start, end = map(datetime.fromisoformat, projection["x"])
    assert (end - start) / timedelta(days=1) == pytest.approx(30 * 0.5 / 0.2)
    assert f"runs out around {end.day} {end:%B %Y}." in page.text
    assert page.rows["caller-bars"] == [["admin", "", "30.0%"], ["lab", "", "20.0%"]]


@pytest.mark.parametrize(
    ("policy", "delta", "rate"),
    [("gdp", 1e-6, "1.8"), ("zcdp", 1e-6, "1.9"), ("basic", 1e-6, "2.72"), ("basic", 0, "2.72")],
)
def test_a_new_dataset_under_each_policy(admin, name, policy, delta, rate):
    admin.create_dataset(budget_only(name, delta=delta, policy=policy))
    page = report_of(admin, name)
    assert "Nothing has been spent yet." in page.text
    assert "It holds for one row at a time." in page.text
    assert f"at most {rate}" in page.text
    assert ("give or take" in page.text) == bool(delta)
    assert "promises little" not in page.text
    curve = page.data["attacker"]["data"][0]
    for wrong, right in zip(curve["x"], curve["y"], strict=True):
        assert wrong - 1e-12 <= right <= math.e * wrong + delta + 1e-12


@pytest.mark.parametrize("epsilon", [15, 1e6])
def test_a_budget_that_promises_little_says_so(admin, name, epsilon):
    admin.create_dataset(budget_only(name, epsilon))
    assert "promises little" in report_of(admin, name).text


@pytest.mark.parametrize(
    ("bound", "digits", "shown"),
    [(1.2214, 3, "1.23"), (0.1 + 0.2, 3, "0.3"), (22026.5, 3, "22,100"), (1 + 1e-6, 7, "1.000001")],
)
def test_a_stated_bound_is_rounded_up(bound, digits, shown):
    assert at_most(bound, digits) == shown


def test_used_up_then_raised_then_archived(admin, name):
    admin.create_dataset(budget_only(name, delta=0, policy="basic"))
    spend(admin, name, 1)
    assert "Used up new answers are refused" in report_of(admin, name).text
    admin.raise_budget(name, epsilon=4, reason="The board agreed")
    raised = report_of(admin, name).text
    assert "Budget left75.0%" in raised
    assert "Reason: The board agreed" in raised
    admin.archive_dataset(name)
    archived = report_of(admin, name)
    assert "It had spent 25.0% of the budget when it was archived." in archived.text
    assert [trace["name"] for trace in archived.data["spend"]["data"]] == ["Spent", "Limit"]


def test_the_forecast_follows_delta_where_that_runs_out_first(admin, name):
    with days_ago(10):
        admin.create_dataset(budget_only(name, policy="basic"))
        admin.release(name, 1.0, sensitivity=1, epsilon=0.1, delta=5e-7)
    text = report_of(admin, name).text
    assert "Budget left50.0%" in text
    assert "Runs out in 10 days" in text
    assert "90.0% of ε is left for them." in text


def test_old_spend_is_no_trend(admin, name):
    with days_ago(40):
        admin.create_dataset(budget_only(name))
        spend(admin, name, 0.9)
    assert "Nothing was spent in the last 30 days." in report_of(admin, name).text


def test_many_callers_are_gathered_without_losing_their_spend(server, admin, name):
    admin.create_dataset(budget_only(name))
    for index in range(1, 31):
        token = admin.create_token(f"{name}-{index}", role="producer", datasets=[name])
        with connect(server, token) as caller:
            spend(caller, name, index / 1000)
    page = report_of(admin, name)
    assert page.rows["caller-bars"][-1] == ["(22 others)", "", "25.3%"]
    assert page.rows["caller-list"][0][0] == f"{name}-30"
    assert page.rows["caller-list"][-1][:3] == ["(5 others)", "1.5%", "5"]


def test_each_tile_is_its_own_cell(admin, name):
    beds = 'type = "int", min = 1, max = 11, required = true'
    admin.create_dataset(with_cells(name, bed=beds, ward='type = "text", values = ["a", "b"]'))
    spend(admin, name, 0.1, cells=[{"bed": 1}, {"bed": 2}])
    spend(admin, name, 0.2, cells=[{"bed": 2}])
    spend(admin, name, 0.7, cells=[{"bed": 2, "ward": "b"}])
    page = report_of(admin, name)
    [heat], layout = page.data["cells"]["data"], page.data["cells"]["layout"]
    assert layout["xaxis"]["ticktext"] == [str(bed) for bed in range(1, 12)]
    assert layout["yaxis"]["ticktext"] == ["a", "b", "(other)"]
    assert heat["z"] == [pytest.approx([0.1, second] + [0] * 9) for second in (0.3, 1, 0.3)]
    assert "Used up in 1 of 33 cells" in page.text
    assert page.rows["cell-bars"][:2] == [["2 / b", "", "100.0%"], ["2 / a", "", "30.0%"]]


@pytest.mark.extended
def test_one_full_cell_in_100_000_is_not_lost(admin, name):
    ranged = 'type = "int", min = 0, max = {}, required = true'.format
    admin.create_dataset(with_cells(name, site=ranged(99), ward=ranged(999)))
    spend(admin, name, 0.9, cells=[{"site": 41, "ward": 777}])
    page = report_of(admin, name)
    [heat] = page.data["cells"]["data"]
    tiles = zip(sum(heat["z"], []), sum(heat["customdata"], []), strict=True)  # noqa: RUF017
    assert [(round(spent, 9), where) for spent, where in tiles if spent] == [
        (0.9, "ward: 765 to 781<br>site: 40 to 41<br>")
    ]
    assert page.rows["cell-bars"] == [["41 / 777", "", "90.0%"]]


def test_a_period_in_the_unit_is_spelled_out_and_future_periods_are_left_out(admin, name):
    unit = ["patient", "month"]
    admin.create_dataset(
        budget_only(name, unit=json.dumps(unit), partition_by=["month"])
        + """loaded_through = 2020-02-29
        [tables.t]
        max_rows_per_unit = 3
        [tables.t.columns]
        patient = { type = "text" }
        month = { type = "date", min = 2020-01-01, max = 2029-12-31, period = "month", required = true }
        """  # noqa: E501
    )
    spend(admin, name, 0.4, unit=unit, cells=[{"month": "2020-02-01"}])
    page = report_of(admin, name)
    assert "any one patient per month" in page.text
    assert "It holds for one month at a time." in page.text
    assert page.rows["cell-bars"] == [["Jan 2020", "", "0.0%"], ["Feb 2020", "", "40.0%"]]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE journal SET loss = '1' WHERE kind = 'release'",
        "UPDATE journal SET detail = '{}' WHERE kind = 'refusal'",
        "DELETE FROM journal WHERE dataset = 'd'",
    ],
)
def test_a_damaged_journal_is_reported_at_the_top(tmp_path, damage):
    ledger = tmp_path / "ledger.sqlite"
    with in_process(tmp_path / "home", f"sqlite:///{ledger}") as server, connect(server) as admin:
        admin.create_dataset(budget_only("d"))
        spend(admin, "d", 0.6)
        spend(admin, "d", 0.6)
        with closing(sqlite3.connect(ledger)) as database:
            database.executescript(
                f"DROP TRIGGER journal_no_update; DROP TRIGGER journal_no_delete; {damage}"
            )
        result = run_report(server, "d", tmp_path / "d.html")
        problem = admin.verify("d").problems[0]
    text = Page((tmp_path / "d.html").read_text()).text
    assert result.exit_code == 1
    assert problem in result.stderr
    assert text.index("The audit check failed") < text.index(problem) < text.index("Budget left")
    assert "Passed" not in text


def test_spend_that_a_restore_lost_is_explained(tmp_path):
    ledger = tmp_path / "ledger.sqlite"
    with (
        in_process(tmp_path / "home", f"sqlite:///{ledger}") as server,
        connect(server) as admin,
        closing(sqlite3.connect(ledger)) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        admin.create_dataset(budget_only("d"))
        live.backup(backup)
        spend(admin, "d", 0.3)
        backup.backup(live)
        assert "The audit check failed" in report_of(admin, "d").text
        admin.reconcile("d", reason="Restored on Monday")
        text = report_of(admin, "d").text
    for words in ["Budget left70.0%", "Lost records", "Reason: Restored on Monday", "Passed"]:
        assert words in text


def test_an_auditor_may_report_and_an_analyst_may_not(server, admin, name, tmp_path):
    admin.create_dataset(budget_only(name))
    for role, status in {"auditor": 0, "analyst": 1}.items():
        token = admin.create_token(f"{name}-{role}", role=role, datasets=[name])
        assert run_report(server, name, tmp_path / role, token=token).exit_code == status
    assert [path.name for path in tmp_path.iterdir()] == ["auditor"]


def test_users_text_stays_text(server, admin, name):
    create_hostile(server, admin, name)
    page = report_of(admin, name)
    assert not {"img", "a", "i"} & set(page.tags)
    assert page.tags.count("script") == 4
    assert not {"\x1b", "\u202e"} & set(page.text + json.dumps(page.data, ensure_ascii=False))
    for text in [*HOSTILE, CONTROLS_SHOWN]:
        for section, reason in {"costliest": "Because", "refusals": "Again"}.items():
            [request] = [row[2] for row in page.rows[section] if row[1] == text]
            assert request.startswith(f"{reason} {text} SELECT")
            assert request.endswith(f"= '{text}'")
        assert f"{text} has a quota" in page.text
