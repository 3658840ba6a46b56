import pytest

from privacy_accountant import InvalidRequest
from tests.harness import ServerProcess
from tests.steward.support import Desk, by_month, by_site, holders_of

KEY, HEAD = "zq-7731-kovacs", "id,site,x"


@pytest.mark.extended
def test_an_erased_key_is_in_no_file(tmp_path):
    with ServerProcess(tmp_path / "home") as server, server.client() as client:
        desk = Desk(client, "d", tmp_path)
        client.create_dataset(by_site("d", "tu").replace("unit = 5", "unit = 2"))
        desk.load(HEAD, f"{KEY},1,1", f"{KEY.upper()},1,1", "a,1,1", table="t")
        desk.load(HEAD, *[f"{KEY},1,2"] * 40, table="t", append=True)
        desk.load(HEAD, f"{KEY},1,1", "b,2,1", table="u")
        with pytest.raises(InvalidRequest, match=KEY):
            desk.load(HEAD, f"{KEY},2,1", table="u", append=True)
        assert desk.count() == 4
        for left in ("uploads/tmp1", "data/" + "0" * 32 + ".cells"):  # as a crash leaves them
            path = server.home / left
            if not path.suffix:
                path.mkdir()
                path /= "upload"
            path.write_text(KEY)
        assert len(holders_of(server.home, KEY)) == 5

        report = desk.erase(unit=KEY)
        assert report.rows_erased == {"t": 41, "u": 1}
        assert holders_of(server.home, KEY) == []
        assert KEY not in server.log.read_text()
        assert (desk.count(), desk.count("u"), desk.is_sound()) == (2, 1, True)


def test_an_erasure_keeps_measurements_and_the_units_cell(desk, name, stored):
    client, sql = desk.client, "SELECT COUNT(*) FROM t"
    client.create_dataset(by_site(name, key="int"))
    desk.load(HEAD, "1,1,1", "2,1,1", "3,2,1")
    answer, before, spent = client.query(name, sql, share=0.1), stored(), desk.spent()
    report = desk.erase(file=desk.file("note,ID", "x,1", "y,3", "z,99"))
    assert (report.units_named, report.units_found) == (3, 2)
    assert (client.query(name, sql, share=0.1).rows, desk.spent()) == (answer.rows, spent)
    assert stored().versions == before.versions
    assert stored().row_versions != before.row_versions
    assert desk.count() == 1
    [entry] = client.journal(name, kind="erase").entries
    assert (entry.summary, entry.reason) == ("erased 3 units", "Asked")

    files = stored().files["t"]
    assert desk.erase(all_rows=True).tables_emptied == ["t"]
    assert not stored().record.files & set(files)
    with pytest.raises(InvalidRequest, match="another cell"):
        desk.load(HEAD, "1,2,1")


def test_a_patient_is_erased_from_every_period(desk, name):
    desk.client.create_dataset(by_month(name))
    desk.load("id,month", "a,2027-01-05", "a,2027-02-05", "b,2027-02-05", through="2027-02-28")
    assert desk.erase(unit="a").rows_erased == {"t": 2}


@pytest.mark.extended
def test_an_erasure_that_could_miss_rows_is_refused(desk, name):
    desk.client.create_dataset(by_site(name, "tu", key="int"))
    desk.load(HEAD, "1,1,1", table="u")
    desk.client.update_dataset(by_site(name, "t", key="int"))
    for what, advice in [
        ({"unit": 1}, "--all --table u"),
        ({}, "one of"),
        ({"unit": 1, "table": "t"}, "every table"),
        ({"all_rows": True, "table": "v"}, "no table"),
    ]:
        with pytest.raises(InvalidRequest, match=advice):
            desk.erase(**what)
    desk.erase(all_rows=True, table="u")
    for key in ("one", "NA"):
        with pytest.raises(InvalidRequest):
            desk.erase(unit=key)
    assert desk.erase(unit=1).units_found == 0
