"""Nothing is destroyed or doubled without the steward's word."""

import os
import tomllib
from datetime import date

import pytest

from privacy_accountant import (
    InvalidRequest,
    NotFound,
    PermissionDenied,
    RequestIdConflict,
    Unavailable,
)
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.steward.support import SITE, Desk, by_month, by_site, table

HEAD = "id,site,x"
extended = pytest.mark.extended


def test_rows_are_neither_lost_nor_doubled_by_mistake(desk, name):
    desk.client.create_dataset(by_site(name))
    desk.load(HEAD, "a,1,1", "b,2,1")
    for lines, options, advice in [
        (["c,1,1"], {}, "--replace"),
        ([], {}, "--replace"),
        ([], {"append": True}, "no rows"),
        (["b,2,1", "a,1,1"], {"append": True}, "--again"),
        (["c,1,1"], {"append": True, "replace": True}, "only one"),
    ]:
        with pytest.raises(InvalidRequest, match=advice):
            desk.load(HEAD, *lines, **options)
    assert desk.load(HEAD, "a,1,1", "b,2,1", append=True, again=True).rows_in_table == 4
    report = desk.load(HEAD, "a,1,5", "c,1,5", upsert=True)
    assert (report.rows_replaced, desk.count(), desk.count("t WHERE x = 5")) == (2, 4, 2)


def test_a_load_takes_effect_once_for_its_id(desk, name):
    client, file = desk.client, desk.file(HEAD, "a,1,1")
    client.create_dataset(by_site(name))
    with pytest.raises(NotFound, match="safe to send"):
        client.load_outcome(name, "march")
    first, second = (client.load(name, file, load_id="march") for _ in range(2))
    assert (first.replayed, second.replayed, second.rows_in_table) == (False, True, 1)
    assert client.load_outcome(name, "march") == second
    file.write_text(f"{HEAD}\na,1,2\n")
    with pytest.raises(RequestIdConflict):
        client.load(name, file, load_id="march")
    assert len(client.journal(name, kind="load").entries) == 1


@extended
def test_an_append_leaves_the_first_load_alone_and_files_stay_few(desk, name, stored, server):
    desk.client.create_dataset(by_site(name).replace("unit = 5", "unit = 3"))
    desk.load(HEAD, "a,1,0")
    [first] = stored().files["t"]
    for x in range(9):
        report = desk.load(HEAD, f"a,1,{x}", f"b{x},2,0", append=True)
        assert (report.rows_in_table, report.rows_over_limit) == (2 * x + 3, max(x - 1, 0))
    record = stored().record
    assert (record.loads["t"].files[0], len(record.loads["t"].files)) == (first, 3)
    assert {path.name for path in (server.home / "data").glob(f"{first[:32]}*")} == record.files
    assert desk.count() == 3 + 9
    with pytest.raises(InvalidRequest, match="another cell"):
        desk.load(HEAD, "b0,1,0", append=True)


def changed_months(before, after, table="t"):
    old, new = before.period_versions(table), after.period_versions(table)
    return [day.month for day in old if old[day] != new[day]]


def test_periods_change_on_the_stewards_word_alone(desk, name, stored):
    desk.client.create_dataset(by_month(name))
    desk.load("id,month", "a,2027-01-05", "a,2027-02-05", through="2027-02-28")

    def changes(*rows, **options):
        before = stored()
        desk.load("id,month", *rows, **options)
        assert stored().versions != before.versions
        return changed_months(before, stored())

    assert changes("a,2027-03-05", append=True, through="2027-03-15") == []
    assert changes("a,2027-04-05", append=True, through="2027-04-30") == [3]  # was not complete
    with pytest.raises(InvalidRequest, match="--restate"):
        changes("b,2027-04-05", append=True)
    assert changes("b,2027-04-05", append=True, restate=True, since="2027-03-09") == [3, 4]
    with pytest.raises(InvalidRequest, match="Widen"):
        changes("c,2027-01-05", upsert=True, since="2027-02-01")
    assert changes("c,2027-02-05", replace=True, since="2027-02-01", until="2027-03-01") == [2, 3]
    assert changes("a,2027-01-09", upsert=True) == [1, 2, 3, 4]
    assert desk.count() == 4
    assert desk.is_sound()


@extended
@pytest.mark.parametrize("dated", [0, 1], ids=["first", "last"])
def test_two_tables_keep_their_old_periods_whichever_gives_the_date(desk, name, stored, dated):
    desk.client.create_dataset(by_month(name, "tu"))
    for month, through in enumerate(["2027-01-31", "2027-02-28", "2027-03-31"], 1):
        before = stored()
        for at, each in enumerate("tu"):
            options = {"table": each, "append": True, "through": through if at == dated else None}
            desk.load("id,month", f"a,2027-0{month}-05", **options)
        assert changed_months(before, stored(), "t") == changed_months(before, stored(), "u") == []
    with pytest.raises(InvalidRequest, match="--restate"):
        desk.load("id,month", "b,2027-03-05", table="u", append=True)


def test_the_date_only_moves_forward_and_closed_rows_are_reported(desk, name):
    def file(through):
        return by_month(name).replace("[budget]", f"[budget]\nloaded_through = {through}")

    desk.client.create_dataset(file("2027-01-31"))
    report = desk.load("id,month", "a,2027-02-05", "a,2027-03-05", through=date(2027, 2, 28))
    assert report.rows_not_open == 1
    assert "--through" in report.notes[0]
    assert desk.client.update_dataset(file("2027-01-31")).loaded_through == "2027-02-28"
    with pytest.raises(InvalidRequest, match="only moves forward"):
        desk.load("id,month", "b,2027-03-05", append=True, through="2027-01-31")
    assert (desk.count(), desk.is_sound()) == (1, True)


@pytest.mark.extended
def test_new_columns_and_values_apply_with_no_reload(desk, name, stored):
    def file(*columns):
        declared = table("t", 'id = { type = "int" }', *columns)
        return budget_only(name, 1e6, unit='["id"]') + declared

    desk.client.create_dataset(file('sex = { type = "text", values = ["female"] }'))
    desk.load("id,sex", "1,Female", "2,other", "3,OTHER")
    before, sex = stored(), 'sex = { type = "text", values = ["Female", "Other"] }'
    desk.client.update_dataset(file(sex, 'age = { type = "int" }'))
    assert (stored().versions, stored().row_versions != before.row_versions) == (
        before.versions,
        True,
    )
    desk.load("id,sex,age", "4,other,30", append=True)
    counts = [
        desk.count(f"t WHERE {t}") for t in ("sex = 'Female'", "sex = 'Other'", "age IS NULL")
    ]
    assert counts == [1, 3, 3]
    desk.client.update_dataset(file(sex, 'age = { type = "text" }'))
    with pytest.raises(InvalidRequest, match=r'"age".*--replace'):
        desk.load("id,sex,age", "5,other,30", append=True)


@pytest.mark.parametrize("damage", ["corrupt", "cut", "missing"])
@pytest.mark.extended
def test_a_damaged_file_is_named_and_replacing_mends_it(desk, name, stored, server, damage):
    desk.client.create_dataset(by_site(name))
    desk.load(HEAD, "a,1,1")
    path = server.home / "data" / stored().files["t"][0]
    if damage == "missing":
        path.unlink()
    elif damage == "cut":
        os.truncate(path, path.stat().st_size // 2)
    else:
        with path.open("r+b") as file:
            for offset in range(20_000, path.stat().st_size, 2**18):
                os.pwrite(file.fileno(), b"rot", offset)
    with pytest.raises(InvalidRequest, match=path.name):
        desk.load(HEAD, "b,1,1", append=True)
    with pytest.raises(Unavailable), connect(server, retry_for=0) as impatient:
        Desk(impatient, name, None).count()
    desk.load(HEAD, "b,1,1", replace=True)
    assert desk.count() == 1


def test_a_steward_keeps_its_datasets_but_not_their_budgets(admin, server, name, tmp_path):
    admin.create_dataset(by_site(name))
    admin.create_dataset(by_site(f"{name}2"))
    with connect(server, admin.create_token(name, role="steward", datasets=[name])) as client:
        desk, file = Desk(client, name, tmp_path), client.definition(name)
        desk.load(HEAD, "a,1,1")
        assert desk.erase(unit="a").units_found == 1
        client.update_dataset(file.replace("max = 9", "max = 8"))
        live = by_site(name).replace("partition_by = ['site']", "") + table(
            "v", 'id = { type = "text" }', settings='source = { url_env = "URL", table = "v" }'
        )
        for change in (file.replace("1e-06", "1e-05"), file.replace("    3,\n", ""), live):
            with pytest.raises(PermissionDenied, match="administrator"):
                client.update_dataset(change)
        for call in (desk.count, lambda: client.raise_budget(name, delta=0.01, reason="More")):
            with pytest.raises(PermissionDenied):
                call()
        other = Desk(client, f"{name}2", tmp_path)
        for call in (lambda: other.load(HEAD), lambda: other.erase(all_rows=True)):
            with pytest.raises(NotFound):
                call()


@pytest.mark.parametrize(
    ("budget", "raised"),
    [
        ({}, {"epsilon": 2}),
        ({"policy": "basic", "delta": 0.0}, {"epsilon": 2}),
        ({"policy": "zcdp", "epsilon": None, "rho": 0.1}, {"rho": 0.3}),
        ({"policy": "zcdp", "epsilon": None, "rho": 0.1}, {"epsilon": 7}),
    ],
)
def test_the_file_shown_is_one_that_update_takes(admin, name, budget, raised):
    columns = [
        '"größe \\"x\\"" = { type = "date", min = 2020-01-01, max = 2021-01-01 }',
        'id = { type = "int", missing = [-9, "UNK"] }',
    ]
    admin.create_dataset(budget_only(name, unit='["id"]', **budget) + table("t", *columns))
    admin.release(name, 1, sensitivity=1, unit=["id"], share=0.1)
    admin.raise_budget(name, reason="Board", **raised)
    before, file = admin.describe(name), admin.definition(name)
    assert admin.update_dataset(file) == before
    assert tomllib.loads(admin.definition(name)) == tomllib.loads(file)


@extended
def test_columns_may_have_the_names_that_the_statements_use(database_url, tmp_path):
    columns = ['r = { type = "text" }', SITE.replace("site", "k"), '"it\'s {0}" = { type = "int" }']
    budget = budget_only("d", 1e6, unit='["r"]', partition_by=["k"])
    with in_process(tmp_path / "home", database_url) as server, connect(server) as client:
        client.create_dataset(
            budget + table("t", *columns, limit=1, settings='key = ["it\'s {0}"]')
        )
        desk, head = Desk(client, "d", tmp_path), "r,k,it's {0}"
        desk.load(head, "a,1,1", "a,1,2", "b,1,3", "c,2,4")
        desk.load(head, "b,1,5", append=True)
        assert desk.count("t WHERE k = 1") == 2
        assert desk.load(head, "b,2,6", append=True, level=True).rows_over_limit == 3
        assert desk.load(head, "a,1,1", upsert=True).rows_over_limit == 2
        assert desk.erase(unit="c").rows_erased == {"t": 1}
        assert (desk.count("t WHERE k = 2"), desk.is_sound()) == (1, True)
