"""A unit gets no second budget, whatever becomes of the record of cells."""

import shutil

import pytest

from privacy_accountant import InvalidRequest
from tests.harness import budget_only
from tests.steward.support import MONTH, SITE, by_site, table

HEAD = "id,site,x"
extended = pytest.mark.extended


def test_a_move_levels_the_cells_and_takes_the_units_other_rows(desk, name):
    desk.client.create_dataset(by_site(name, "tu"))
    desk.load(HEAD, "a,1,1", "b,2,1", table="t")
    desk.load(HEAD, "a,1,1", table="u")
    desk.count("t WHERE site = 1", 0.5), desk.count("t WHERE site = 2", 0.125)
    with pytest.raises(InvalidRequest, match="--level"):
        desk.load(HEAD, "a,2,1", table="t", upsert=True)
    report = desk.load(HEAD, "a,2,1", table="t", upsert=True, level=True)
    assert report.share_levelled == pytest.approx(0.5)
    assert desk.spent() == [0.5] * 3
    assert (desk.count("u WHERE site = 2"), desk.count("t WHERE site = 2")) == (1, 2)
    with pytest.raises(InvalidRequest, match="another cell"):
        desk.load(HEAD, "a,1,2", table="u", append=True)
    assert desk.is_sound()


@pytest.mark.extended
def test_levelling_stays_within_each_period(desk, name):
    budget = budget_only(name, 1e6, unit='["id", "month"]', partition_by=["site", "month"])
    desk.client.create_dataset(budget + table("t", 'id = { type = "int" }', SITE, MONTH))
    desk.load("id,site,month", "1,1,2027-01-01", through="2027-02-28")
    desk.count("t WHERE site = 1 AND month = DATE '2027-02-01'", 0.25)
    desk.load("id,site,month", "1,2,2027-01-01", upsert=True, level=True)
    assert desk.spent() == ([0, 0.25] + [0] * 10) * 3


@pytest.mark.parametrize(
    "fault", ["deleted", "retyped", *(pytest.param(f, marks=extended) for f in ("older", "other"))]
)
def test_a_lost_record_stops_the_dataset_until_it_is_levelled(desk, name, stored, server, fault):
    client, data = desk.client, server.home / "data"
    client.create_dataset(by_site(name, key="int"))
    desk.load(HEAD, "1,1,1")
    desk.load(HEAD, "2,1,1", append=True)
    desk.count("t WHERE site = 1", 0.5)
    older, newer = (data / file for file in stored().record.cells.files)
    if fault == "deleted":
        newer.unlink()
    elif fault == "older":
        shutil.copyfile(older, newer)
    elif fault == "other":
        client.create_dataset(by_site(f"{name}2", key="int"))
        before = set(data.glob("*.cells"))
        client.load(f"{name}2", desk.file(HEAD, "7,1,1"))
        shutil.copyfile(*set(data.glob("*.cells")) - before, newer)
    else:
        client.update_dataset(by_site(name, key="text"))

    with pytest.raises(InvalidRequest, match=r"record of cells.*--level"):
        desk.load(HEAD, "2,2,1", replace=True)
    with pytest.raises(InvalidRequest):
        desk.count()
    assert not desk.is_sound()
    desk.load(HEAD, "2,2,1", replace=True, level=True)
    assert desk.spent() == [0.5] * 3
    assert (desk.count(), desk.is_sound()) == (1, True)


@extended
def test_rows_that_a_move_could_not_reach_never_come_back(desk, name):
    desk.client.create_dataset(by_site(name, "tu"))
    for each in "tu":
        desk.load(HEAD, "a,1,1", table=each)
    desk.client.update_dataset(by_site(name, "t"))
    desk.load(HEAD, "a,2,1", upsert=True, level=True)
    desk.client.update_dataset(by_site(name, "tu"))
    with pytest.raises(InvalidRequest, match="another declaration"):
        desk.count("u")
