"""Loads, moves, erasures, restores and queries at random, against each unit's true loss."""

import copy
import random
import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from accountant_server.ledger.accounts import Account
from accountant_server.ledger.journal import Event
from accountant_server.service.upkeep import Upkeep
from privacy_accountant import InvalidRequest
from tests.conftest import connect, in_process
from tests.steward.support import Desk, by_site

pytestmark = pytest.mark.extended

SITES, PEOPLE, SHARE = [1, 2, 3], "abcde", 1 / 256
LEVEL, COMMIT = Account.level, Upkeep.commit


class Overspent(AssertionError):
    pass


class World:
    """Under gdp, shares add. A unit loses a query's share if the query reads any of its rows."""

    def __init__(self, folder, seed):
        self.folder, self.home, self.draw = folder, folder / "home", random.Random(seed)
        self.rows = {"t": Counter(), "u": Counter()}  # by unit
        self.sites = {}  # of each unit in the record of cells
        self.loss, self.done = Counter(), Counter()
        self.pending = self.backup = None
        self.running = ExitStack()

    def start(self):
        server = self.running.enter_context(in_process(self.home))
        self.desk = Desk(self.running.enter_context(connect(server)), "d", self.folder)

    def query(self, table=None, site=None):
        table, site = table or self.draw.choice("tu"), site or self.draw.choice(SITES)
        read = {unit: min(n, 5) for unit, n in self.rows[table].items() if self.sites[unit] == site}
        assert self.desk.count(f"{table} WHERE site = {site}", SHARE) == sum(read.values())
        self.loss.update(dict.fromkeys(read, SHARE))

    def check(self):
        spent = self.desk.spent()
        for unit, site in self.sites.items():
            if self.loss[unit] > spent[site - 1] + 1e-5:
                raise Overspent(f"{unit} has lost {self.loss[unit]}, in site {site} of {spent}")

    def load(self, table=None, mode=None, moves=False, level=False):
        draw = self.draw
        table, mode = (
            table or draw.choice("tu"),
            mode or draw.choice(["append", "upsert", "replace"]),
        )
        sites = {u: self.sites.get(u) or draw.choice(SITES) for u in draw.sample(PEOPLE, 3)}
        watched = None
        if moves:
            watched = max(self.sites, key=lambda unit: (unit in self.rows[table], self.loss[unit]))
            sites[watched] = self.sites[watched] % 3 + 1
        rows = copy.deepcopy(self.rows)
        kept = {u: n for u, n in rows[table].items() if mode == "append" or u not in sites}
        rows[table] = Counter({} if mode == "replace" else kept) + Counter(list(sites))
        recorded = {u: s for u, s in self.sites.items() if not level or u in rows["t"] + rows["u"]}
        self.pending = rows, recorded | sites, table, watched
        lines = [f"{unit},{site},1" for unit, site in sites.items()]
        self.desk.load("id,site,x", *lines, table=table, again=True, level=level, **{mode: True})

    @contextmanager
    def around_commit(self):
        """A query slips in on each side of a move's commit, and reads the unit that moves."""
        rows, sites, table, watched = self.pending
        self.pending = None
        if watched:
            self.query(table, self.sites[watched])
        yield
        self.rows, self.sites = rows, sites
        if watched:
            self.query(table, self.sites[watched])

    def move(self):
        self.load(moves=True, level=True)

    def refused_move(self):
        with pytest.raises(InvalidRequest, match="another cell"):
            self.load(moves=True)

    def erase(self):
        unit, self.pending = self.draw.choice(PEOPLE), None
        self.desk.erase(unit=unit)
        for rows in self.rows.values():
            del rows[unit]

    def restore(self):
        """Goes back to the last backup, of all but the marks, and takes the next one."""
        self.running.close()
        saved = self.folder / "backup"
        if self.backup:
            shutil.rmtree(saved / "marks")
            (self.home / "marks").rename(saved / "marks")
            shutil.rmtree(self.home)
            saved.rename(self.home)
            (self.rows, self.sites), self.backup = self.backup, None
            self.done["restored"] += 1
        else:
            shutil.copytree(self.home, saved)
            self.backup = copy.deepcopy((self.rows, self.sites))
        self.start()
        self.desk.client.reconcile("d")

    def run(self, rounds):
        with self.running:
            self.start()
            self.desk.client.create_dataset(by_site("d", "tu"))
            for table in "tu":
                self.load(table, "replace")
            steps = [self.query] * 5 + [self.load, self.move] * 2
            steps += [self.refused_move, self.erase, self.restore]
            for _ in range(rounds):
                for step in self.draw.sample(steps, len(steps)):
                    step()
                    self.pending = None
                    self.check()
            assert self.desk.is_sound()


def levelling(moment, world, monkeypatch):
    """Only "with the move" is the product's own. The others level in a commit of their own."""

    def level_apart(upkeep, when):
        if when == moment:
            with upkeep.ledger.transaction(["d"]) as transaction:
                LEVEL(transaction.accounts["d"], [(3, True)])
                transaction.post("d", Event("load", "admin", ""), {})

    @contextmanager
    def commit(upkeep, name):
        if not world.pending:
            with COMMIT(upkeep, name) as locked:
                yield locked
            return
        level_apart(upkeep, "before")
        with world.around_commit(), COMMIT(upkeep, name) as locked:
            yield locked
        level_apart(upkeep, "after")

    def settle(upkeep, name):
        with COMMIT(upkeep, name):
            pass

    monkeypatch.setattr(Upkeep, "commit", commit)
    monkeypatch.setattr(Upkeep, "_settle", settle)
    if moment != "with the move":
        monkeypatch.setattr(Account, "level", lambda account, _: LEVEL(account, [(3, False)]))


def test_no_unit_loses_more_than_its_cell_shows(tmp_path, monkeypatch):
    world = World(tmp_path, 1)
    levelling("with the move", world, monkeypatch)
    world.run(rounds=4)
    assert world.done["restored"] == 2
    assert max(world.loss.values()) > 8 * SHARE


@pytest.mark.parametrize("moment", ["before", "after"])
def test_levelling_at_another_moment_is_caught(tmp_path, monkeypatch, moment):
    world = World(tmp_path, 1)
    levelling(moment, world, monkeypatch)
    with pytest.raises(Overspent):
        world.run(rounds=4)
