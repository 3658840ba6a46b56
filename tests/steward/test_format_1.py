"""Rows and records of cells as the first release stored them."""

import json
import sqlite3
from contextlib import closing, contextmanager

import duckdb
import pyarrow as pa
import pyarrow.parquet
import pytest

from accountant_server.settings import Settings
from privacy_accountant import InvalidRequest
from tests.conftest import connect, in_process
from tests.steward.support import Desk, by_site, holders_of

FILE = by_site("d").replace("unit = 5", "unit = 2")
# What the first release wrote for that dataset file.
VERSION, RECORD = "1" * 32, "8d06b75ae43fb7ae3f6b91b0e984a474.cells"
SHAPE = [
    "0abcdd7ad3317dc15c3f2e711bcd7f5bf3d11d3451bd1fe4c9c32446eff6772a",
    "id text None",
    "site int None",
    "x int None",
]
ROWS = [("zq-kovacs", 1, 1)] * 3 + [("b", 2, 1)]


@contextmanager
def upgraded(folder, recorded):
    home = folder / "home"
    with in_process(home) as server, connect(server) as client:
        client.create_dataset(FILE)
        desk = Desk(client, "d", folder)
        desk.load("id,site,x", "a,1,1")
        desk.count("t WHERE site = 1", 0.5)
    for path in (home / "data").iterdir():
        path.unlink()
    path = Settings(home=home).ledger_url.partition(":///")[2]
    with closing(sqlite3.connect(path)) as ledger, ledger:
        loads = json.dumps({"t": {"version": VERSION, "shape": SHAPE}})
        ledger.execute("UPDATE datasets SET loads = ?", [loads])
    with duckdb.connect(home / "data" / f"{VERSION}.duckdb") as file:
        file.execute("CREATE TABLE rows (id VARCHAR, site BIGINT, x BIGINT)")
        file.executemany("INSERT INTO rows VALUES (?, ?, ?)", ROWS)
        file.execute("CREATE TABLE heavy AS FROM rows WHERE site = 1")
        file.execute("CREATE TABLE facts AS SELECT 3 AS most_rows, 2 AS most_light_rows")
    if recorded:
        homes = pa.table({"unit_0": list(recorded), "cell_0": list(recorded.values())})
        pyarrow.parquet.write_table(homes, home / "data" / RECORD)
    with in_process(home) as server, connect(server) as client:
        yield Desk(client, "d", folder), home


def test_rows_and_record_open_whole(tmp_path):
    with upgraded(tmp_path, {"zq-kovacs": 1, "b": 2, "zq-replaced": 1}) as (desk, home):
        assert (desk.count(), desk.is_sound()) == (3, True)
        assert holders_of(home, "zq-replaced") == []
        with pytest.raises(InvalidRequest, match="another cell"):
            desk.load("id,site,x", "zq-replaced,2,1", append=True)
        assert desk.load("id,site,x", "b,2,2", append=True).rows_in_table == 5
        assert desk.erase(unit="zq-kovacs").rows_erased == {"t": 3}
        assert holders_of(home, "zq-kovacs") == []


@pytest.mark.extended
@pytest.mark.parametrize("recorded", [None, {"zq-kovacs": 1}], ids=["absent", "older"])
def test_a_record_that_lacks_a_unit_stops_the_dataset(tmp_path, recorded):
    with upgraded(tmp_path, recorded) as (desk, home):
        with pytest.raises(InvalidRequest, match="record of cells"):
            desk.count()
        desk.load("id,site,x", append=True, level=True)
        assert (desk.spent(), desk.count()) == ([0.5] * 3, 3)
        assert not (home / "data" / RECORD).exists()
