"""Cells, periods, reuse and refinement, through a real server."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from importlib.resources import files

import pytest

from privacy_accountant import BudgetExhausted, InvalidRequest
from tests.conftest import connect, in_process
from tests.harness import budget_only

EXAMPLE = files("accountant_server.example")
AT_SITE = "SELECT AVG(age) FROM visits WHERE site = {}"
COUNT = "SELECT COUNT(*) FROM visits"


def load_rand(client, name, budget='partition_by = ["site"]'):
    file = (EXAMPLE / "hie.toml").read_text().replace('"hie"', f'"{name}"', 1)
    client.create_dataset(re.sub(r"(?m)^\[budget\]", f"[budget]\n{budget}", file))
    client.load(name, str(EXAMPLE / "visits.csv"))


@pytest.fixture
def hie(admin, name):
    load_rand(admin, name)
    return name


def load_text(client, dataset, folder, text, **options):
    (folder / "rows.csv").write_text(text)
    return client.load(dataset, folder / "rows.csv", **options)


def test_disjoint_cells_cost_their_maximum_and_repeats_are_free(admin, hie):
    first = [admin.query(hie, AT_SITE.format(site), share=0.5) for site in range(1, 7)]
    assert admin.budget(hie).fraction_remaining == 0.5
    again = [admin.query(hie, AT_SITE.format(site), share=0.5) for site in range(1, 7)]
    assert [answer.rows for answer in again] == [answer.rows for answer in first]
    assert {(answer.receipt.reused, answer.receipt.share) for answer in again} == {(True, 0)}
    assert admin.budget(hie).fraction_remaining == 0.5
    assert not admin.verify(hie).problems


def test_other_cells_answer_when_one_is_spent(admin, hie):
    spent = admin.query(hie, AT_SITE.format(1), share=1)
    for sql in (f"{COUNT} WHERE site = 1", COUNT, f"{COUNT} WHERE site = 2 OR age > 3"):
        with pytest.raises(BudgetExhausted):
            admin.query(hie, sql, share=0.1)
    assert admin.query(hie, f"{COUNT} WHERE site <> 1", share=0.25).receipt.cells == 5
    admin.release(hie, 1, sensitivity=1, share=0.25, unit=["person"], cells=[{"site": 6}])
    left = [cell.fraction_remaining for cell in admin.budget(hie, cells=True).cells]
    assert left == [0, 0.75, 0.75, 0.75, 0.75, 0.5]
    assert admin.query(hie, AT_SITE.format(1), share=1).rows == spent.rows
    with pytest.raises(InvalidRequest, match="No cell"):
        admin.release(hie, 1, sensitivity=1, share=0.1, unit=["person"], cells=[{"site": 9}])


def test_refining_pays_only_the_difference(admin, hie):
    direct = admin.query(hie, COUNT, share=0.4, dry_run=True)
    admin.query(hie, COUNT, share=0.1)
    planned = admin.query(hie, COUNT, share=0.4, dry_run=True).receipt
    refined = admin.query(hie, COUNT, share=0.4)
    assert planned.share == refined.receipt.share == pytest.approx(0.3)
    assert planned.share_saved == refined.receipt.share_saved == pytest.approx(0.1)
    assert admin.budget(hie).fraction_remaining == pytest.approx(0.6)
    assert refined.max_errors == pytest.approx(direct.max_errors)

    coarse = admin.query(hie, COUNT, share=0.01)
    assert (coarse.rows, coarse.intervals) == (refined.rows, refined.intervals)
    assert admin.query(hie, COUNT, share=0.6, fresh=True).receipt.share == 0.6
    assert not admin.verify(hie).problems


def test_reuse_sees_through_spelling_and_callers(admin, server, hie):
    sql = "SELECT health, AVG(age) FROM visits WHERE female AND year > 1 GROUP BY health"
    admin.query(hie, sql, share=1)
    with connect(server, admin.create_token(hie, role="analyst", datasets=[hie])) as analyst:
        for sql, share in {
            "select v.HEALTH h, avg(v.age) a from VISITS v where year > 1 and female"
            " group by 1 having avg(age) > 1 order by a desc limit 2": 1,
            "SELECT health, COUNT(age) FROM visits WHERE female AND year > 1 GROUP BY health": 0.5,
        }.items():
            assert analyst.query(hie, sql, share=share, dry_run=True).receipt.reused
            assert analyst.query(hie, sql, share=share).receipt.reused


def test_selected_keys_are_reused_with_their_measurements(admin, hie):
    first = admin.query(hie, "SELECT plan, COUNT(*), AVG(age) FROM visits GROUP BY plan", share=0.5)
    again = admin.query(hie, "SELECT plan, AVG(age), COUNT(*) FROM visits GROUP BY plan", share=0.5)
    assert first.receipt.share == 0.5
    assert again.receipt.reused
    assert first.threshold == again.threshold > 1
    assert first.rows == [(plan, count, age) for plan, age, count in again.rows] != []


def test_fifty_identical_requests_at_once_are_charged_once(tmp_path, database_url):
    with in_process(tmp_path / "home", database_url) as server, connect(server) as client:
        load_rand(client, "hie")
        with ThreadPoolExecutor(50) as pool:
            answers = list(pool.map(lambda _: client.query("hie", COUNT, share=0.6), range(50)))
        assert len({answer.rows[0] for answer in answers}) == 1
        assert sorted(answer.receipt.share for answer in answers) == [0] * 49 + [0.6]


def test_eviction_only_costs_budget(tmp_path):
    with in_process(tmp_path) as server, connect(server) as client:
        load_rand(client, "hie")
        client.query("hie", COUNT, share=0.25)
    for size, share in ((10_000, 0), (10, 0.25)):
        with in_process(tmp_path, reuse_size=size) as server, connect(server) as client:
            assert client.query("hie", COUNT, share=0.25).receipt.share == share


PEOPLE = """
[tables.visits]
max_rows_per_unit = 2
[tables.visits.columns]
person = { type = "int" }
site = { type = "int", values = [1, 2] }
month = { type = "date", min = 2026-01-01, max = 2026-12-31, period = "month", required = true }
"""


def test_a_load_serves_no_stale_answer_and_moves_no_unit(admin, name, tmp_path):
    admin.create_dataset(budget_only(name, 1e6, unit='["person"]', partition_by=["site"]) + PEOPLE)

    def count():
        return round(admin.query(name, COUNT, share=0.1).rows[0][0])

    load_text(admin, name, tmp_path, "person,site,month\n1,1,2026-01-01\n")
    assert count() == 1
    load_text(admin, name, tmp_path, "person,site,month\n2,2,2026-01-01\n", append=True)
    assert count() == 2
    load_text(admin, name, tmp_path, "person,site,month\n2,2,2026-01-01\n", replace=True)
    assert count() == 1
    with pytest.raises(InvalidRequest, match="cell"):
        load_text(
            admin,
            name,
            tmp_path,
            "person,site,month\n1,2,2026-01-01\n3,1,2026-01-01\n",
            replace=True,
        )
    assert count() == 1


def test_each_period_brings_its_own_budget(admin, name, tmp_path):
    unit = '["person", "month"]'
    admin.create_dataset(budget_only(name, 1e6, unit=unit, partition_by=["month"]) + PEOPLE)
    rows = "person,site,month\n1,1,2026-01-05\n1,1,2026-03-05\n"
    load_text(admin, name, tmp_path, rows, through=date(2026, 1, 31))
    assert round(admin.query(name, COUNT, share=1).rows[0][0]) == 1

    rows = "person,site,month\n1,1,2026-02-05\n2,1,2026-02-09\n"
    load_text(admin, name, tmp_path, rows, append=True, through=date(2026, 2, 28))
    february = admin.query(name, f"{COUNT} WHERE month >= DATE '2026-02-01'", share=0.5)
    assert round(february.rows[0][0]) == 2
    assert admin.query(name, COUNT, share=0.1).receipt.reused  # the sum of the two months
    with pytest.raises(BudgetExhausted):
        admin.query(name, COUNT, share=0.5)
    budget = admin.budget(name, cells=True)
    assert [cell.fraction_remaining for cell in budget.cells] == [0, 0.5] + [1] * 10
    assert budget.unit_description == "person per month"


def test_a_changed_declaration_needs_a_new_load(admin, name, tmp_path):
    file = budget_only(name, 1e6, unit='["person"]') + PEOPLE
    admin.create_dataset(file)
    with pytest.raises(InvalidRequest, match="no data yet"):
        admin.query(name, COUNT, share=0.1)
    load_text(admin, name, tmp_path, "person,site,month\n1,1,2026-01-01\n")
    admin.update_dataset(file.replace("[1, 2]", "[1, 2, 3]"))
    assert round(admin.query(name, COUNT, share=0.1).rows[0][0]) == 1
    admin.update_dataset(file.replace('person = { type = "int"', 'person = { type = "text"'))
    with pytest.raises(InvalidRequest, match="another declaration"):
        admin.query(name, COUNT, share=0.1)
    assert admin.budget(name).fraction_remaining == 0.9
