"""The report on months of use, by the ways in which a summary can mislead."""

import json
import random
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger.journal import Event
from accountant_server.pages.cell_names import shortened
from accountant_server.pages.report import read_facts, report_page
from accountant_server.percentages import asked_and_left, percent, percent_left
from accountant_server.service.core import Service
from accountant_server.settings import Settings
from privacy_accountant import BudgetExhausted, Unavailable
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.pages.support import COUNT, SITE, counting, days_ago, report_of, run, spend, with_cells

DAY = 86_400
HOSPITALS = [f"Saint Bartholomew's Teaching Hospital, ward {n}, outpatients" for n in range(20)]


def test_the_forecast_names_the_first_cell_to_run_out(admin, name):
    with days_ago(90):
        admin.create_dataset(with_cells(name, site=SITE))
        spend(admin, name, 0.8, cells=[{"site": 1}])
    for day in range(8, 0, -1):
        with days_ago(day):
            spend(admin, name, 0.105, cells=[{"site": 2}])
    page = report_of(admin, name)
    assert "Runs out in 6 daysfor site = 2," in page.text
    assert "The last 30 days took 84.0% of its budget." in page.text
    start, end = map(datetime.fromisoformat, page.data["spend"]["data"][1]["x"])
    assert (end - start) / timedelta(days=1) == pytest.approx(30 * 0.16 / 0.84)


@pytest.mark.parametrize(
    ("old", "words"),
    [(0.9, "The first cell to run out is site = 2"), (1, "The next cell to run out is site = 2")],
)
def test_a_fuller_cell_that_is_idle_does_not_hide_a_busy_one(admin, name, old, words):
    with days_ago(120):
        admin.create_dataset(with_cells(name, site=SITE))
        spend(admin, name, old, cells=[{"site": 1}])
    with days_ago(5):
        spend(admin, name, 0.5, cells=[{"site": 2}])
    page = report_of(admin, name)
    assert f"{words}, which has 50.0% left." in page.text
    assert page.data["spend"]["data"][1]["y"] == pytest.approx([0.5, 1])


def test_usage_agrees_with_a_tally_of_a_random_half_year(database_url, tmp_path):
    """Under `basic`, where ε and δ run down apart, and with a ledger in either database."""
    chance, sites = random.Random(20), range(1, 5)
    definition = with_cells("d", site='type = "int", min = 1, max = 4, required = true')
    spent, recent = ({site: [0, 0] for site in sites} for _ in range(2))
    fullest = []
    with in_process(tmp_path / "home", database_url) as server, connect(server) as admin:
        with days_ago(181):
            admin.create_dataset(definition.replace("[budget]", '[budget]\npolicy = "basic"'))
        for day in range(179, 0, -7):
            cost = chance.uniform(0.001, 0.03), chance.uniform(0.001, 0.03)
            charged = chance.sample(sites, chance.randint(1, 4))
            with days_ago(day):
                cells = [{"site": site} for site in charged]
                admin.release(
                    "d", 1.0, sensitivity=1, epsilon=cost[0], delta=cost[1] * 1e-6, cells=cells
                )
            for tally in [spent, recent] if day < 30 else [spent]:
                for site in charged:
                    tally[site] = [a + b for a, b in zip(tally[site], cost, strict=True)]
            fullest.append(max(map(max, spent.values())))
        usage = admin.usage("d")

    assert [point.fraction_spent for point in usage.spend[1:]] == pytest.approx(fullest)
    days = {
        (site,): min(30 * (1 - spent[site][part]) / recent[site][part] for part in (0, 1))
        for site in sites
        if any(recent[site])
    }
    assert [forecast.keys for forecast in usage.forecasts] == sorted(days, key=days.get)
    assert {f.keys: f.seconds_left / DAY for f in usage.forecasts} == pytest.approx(days)


def test_a_share_has_one_meaning_where_delta_goes_first(server, admin, name):
    with days_ago(100):
        admin.create_dataset(budget_only(name, policy="basic"))
        admin.release(name, 1.0, sensitivity=1, epsilon=0.3, mechanism="laplace")
    token = admin.create_token(f"{name}-job", role="producer", datasets=[name])
    with connect(server, token) as job, days_ago(10):
        job.release(name, 1.0, sensitivity=1, epsilon=0.1, delta=1e-6)
    page = report_of(admin, name)
    expected = [[f"{name}-job", "100.0%"], ["admin", "30.0%"]]
    assert [row[:2] for row in page.rows["caller-list"]] == expected
    assert [row[::2] for row in page.rows["caller-bars"]] == expected
    assert [row[1::2] for row in page.rows["costliest"]] == expected
    assert page.data["spend"]["data"][0]["y"][-2:] == pytest.approx([1, 1])
    assert "Used up except for Laplace noise" in page.text
    with pytest.raises(BudgetExhausted, match=r"needs 70\.0% .* 60\.0% is left.*epsilon=0\.6\."):
        admin.release(name, 1.0, sensitivity=1, epsilon=0.7, mechanism="laplace")


def test_old_delta_does_not_count_as_recent(admin, name):
    with days_ago(100):
        admin.create_dataset(budget_only(name, policy="basic"))
        admin.release(name, 1.0, sensitivity=1, epsilon=0.1, delta=9e-7)
    with days_ago(3):
        admin.release(name, 1.0, sensitivity=1, epsilon=0.1, mechanism="laplace")
    [forecast] = admin.usage(name).forecasts
    assert (forecast.recent_share, forecast.seconds_left / DAY) == pytest.approx((0.1, 240))


def test_sql_is_shown_as_typed(server, admin, name):
    counting(server, admin, name)
    sql = f"{COUNT} -- {'why ' * 100}\n  WHERE city IN ('תל אביב', 'חיפה')"
    admin.query(name, sql, share=0.1)
    source = report_page(read_facts(admin, name))
    assert (
        "why \n  WHERE city IN (&#39;<bdi>תל אביב</bdi>&#39;, &#39;<bdi>חיפה</bdi>&#39;)" in source
    )
    admin.query(name, f"{COUNT} -- why\nWHERE city = 'x'", share=0.1)
    assert r"-- why\nWHERE" in run(server, "audit", "list", name).stdout


def test_what_rounding_leaves_is_used_up(server, admin, name):
    with days_ago(70):
        admin.create_dataset(budget_only(name))
    spend(admin, name, 1 - 2e-12)
    assert 0 < admin.budget(name).fraction_remaining < 1e-11
    text = report_of(admin, name).text
    assert "Budget left0.0%" in text
    assert "Runs out Used up" in text
    assert "At this rate" not in text
    assert "0.0% (used up)" in run(server, "budget", "show", name).stdout
    with pytest.raises(BudgetExhausted, match=r"and 0\.0% is left\. Nothing was charged"):
        admin.release(name, 1.0, sensitivity=1, share=0.1)


def test_a_budget_spent_by_refining_one_answer_is_used_up(server, admin, name):
    counting(server, admin, name)
    for share in (0.1, 0.3, 0.7, 1):
        admin.query(name, COUNT, share=share)
    assert "Runs out Used up" in report_of(admin, name).text


def test_few_cells_are_each_named_in_full(admin, name):
    declared = f'type = "text", values = {json.dumps(HOSPITALS)}, required = true'
    admin.create_dataset(with_cells(name, site=declared))
    spend(admin, name, 0.996, cells=[{"site": HOSPITALS[7]}])
    shown = {row[0]: row[2] for row in report_of(admin, name).rows["cell-bars"]}
    assert shown == dict.fromkeys(HOSPITALS, "0.0%") | {HOSPITALS[7]: "99.6%"}


def test_each_row_of_a_heat_map_has_a_label_of_its_own(admin, name):
    declared = f'type = "text", values = {json.dumps(HOSPITALS)}, required = true'
    admin.create_dataset(with_cells(name, hospital=declared, site=SITE))
    spend(admin, name, 0.9996, cells=[{"hospital": HOSPITALS[0], "site": 2}])
    chart = report_of(admin, name).data["cells"]
    labels = chart["layout"]["yaxis"]["ticktext"]
    assert len(set(labels)) == 20
    assert labels[0].startswith("…ward 0")
    assert chart["data"][0]["text"][0] == ["0.0%", ">99.9%"]


def test_short_labels_always_differ():
    chance = random.Random(1)
    for _ in range(200):
        parts = [lambda: "x" * chance.choice([0, 9, 30]), lambda: chance.choice("ab")] * 3
        names = list({"".join(part() for part in parts) for _ in range(12)})
        labels = shortened(names, chance.choice([10, 22]))
        assert len(set(labels)) == len(names)
        assert max(map(len, labels)) <= 26


def test_figures_that_differ_read_differently():
    assert asked_and_left(0.3, 0.29996) == ("30%", "29.996%")
    assert asked_and_left(1, 0.9996) == ("100.0%", ">99.9%")
    assert (percent(1e-12), percent_left(1e-12), percent(1 - 1e-12)) == ("1e-10%", "0.0%", "100.0%")


def test_refusals_raises_and_quotas_give_both_figures(server, admin, name):
    job = f"{name}-job"
    with days_ago(150):
        admin.create_dataset(budget_only(name, delta=0, policy="basic"))
        spend(admin, name, 0.8)
        spend(admin, name, 0.3)
    with days_ago(100):
        admin.raise_budget(name, epsilon=2, reason="Spring")
    raised = run(server, "budget", "raise", name, "--epsilon", "4", "--reason", "Autumn").stdout
    assert "from ε = 2, δ = 0 to ε = 4, δ = 0." in raised
    with connect(server, admin.create_token(job, role="producer", datasets=[name])) as caller:
        admin.set_quota(name, job, 0.25)
        spend(caller, name, 0.2)
        spend(caller, name, 0.1)
    page = report_of(admin, name)
    assert [row[3] for row in page.rows["refusals"]] == [
        "10.0% 5.0% was left in its quota",
        "30.0% 20.0% was left",
    ]
    assert "from ε = 1, δ = 0 to ε = 2, δ = 0. Reason: Spring" in page.text
    assert "from ε = 2, δ = 0 to ε = 4, δ = 0. Reason: Autumn" in page.text
    assert "a quota of 25.0% of the budget, with 5.0% left." in page.text
    assert run(server, "budget", "show", name).stdout.split()[-3:] == [job, "25.0%", "5.0%"]


def test_warnings_suspensions_erasures_and_shared_tables(database_url, tmp_path):
    home = tmp_path / "home"
    with (
        in_process(home, database_url) as server,
        connect(server) as admin,
        closing(Service(Settings(home=home, database_url=database_url), Sampler())) as service,
    ):

        def post(event, detail, **amounts):
            with service.ledger.transaction(["d"]) as transaction:
                transaction.post("d", event, detail, **amounts)

        with days_ago(90):
            admin.create_dataset(budget_only("d"))
        tenth = service.catalog.current().datasets["d"].budget.portion(0.1).loss
        for number, codes in enumerate([["past_limit", "clamped"], ["past_limit"], ["novel"]]):
            query = Event("query", "lab", COUNT, request_id=str(number))
            with days_ago(60 - number):
                post(query, {"shared": number > 0}, loss_saved=tenth)
                post(query._replace(kind="warning"), {"warnings": codes})
        for caller in "ab":
            admin.create_token(caller, role="analyst", datasets=["d"])
        for caller in "aaabbb":
            service.tokens.note_overrun(caller)
        for caller in "ab":
            assert run(server, "token", "lift", caller, "--reason", "Explained").exit_code == 0
        for caller in "bbb":
            service.tokens.note_overrun(caller)
        for number in range(22):
            post(Event("erase", "etl", "erased 1 unit", f"Letter {number}"), {})
        page, usage = report_of(admin, "d"), admin.usage("d")

    assert page.rows["warnings"][0][::2] == ["past_limit", "2"]
    assert {w.code: w.requests for w in usage.warnings} == {
        "past_limit": 2,
        "clamped": 1,
        "novel": 1,
    }
    assert [entry.detail["caller"] for entry in usage.suspensions] == ["b"]
    for words in [
        "Requests approved3",
        "suspension. b, since",
        "a further 30.0% of the budget",
        "account for 20.0% of the budget within that, over 2 requests.",
        "etl erased 1 unit. Reason: Letter 21",
        "2 earlier ones",
    ]:
        assert words in page.text


def test_a_damaged_mark_fails_its_dataset_alone(tmp_path):
    with in_process(tmp_path / "home") as server, connect(server, retry_for=0) as admin:
        for dataset in ("damaged", "sound"):
            admin.create_dataset(budget_only(dataset))
        [mark] = (tmp_path / "home" / "marks").glob("*-damaged")
        mark.write_text("rubbish")
        damaged, sound = sorted(admin.datasets(), key=lambda dataset: dataset.name)
        with pytest.raises(Unavailable, match="is damaged"):
            report_of(admin, "damaged")
    assert (damaged.fraction_remaining, sound.fraction_remaining) == (0, 1)


def test_a_warning_that_an_answer_carried_is_counted_once(admin, name, tmp_path):
    column = '[tables.t.columns]\nx = { type = "int", min = 0, max = 10 }'
    admin.create_dataset(budget_only(name, epsilon=10) + column)
    (tmp_path / "t.csv").write_text("x\n" + "99\n" * 2000)
    admin.load(name, tmp_path / "t.csv")
    answer = admin.query(name, "SELECT SUM(x) FROM t", share=0.5)
    usage = admin.usage(name)
    assert [warning.code for warning in answer.warnings] == ["clamped"]
    assert [(warning.code, warning.requests) for warning in usage.warnings] == [("clamped", 1)]
    assert [caller.approved for caller in usage.callers] == [1]
