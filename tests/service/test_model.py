"""Random histories, after which every possible unit's privacy loss is worked out afresh.

Which units a measurement could have read is decided by plain DuckDB, on every row that a unit
could have. Its cost comes from the noise in the journal, not from what the ledger charged.
"""

import itertools
import random
from collections import Counter
from contextlib import ExitStack

import duckdb
import pytest

from privacy_accountant import BudgetExhausted, InvalidRequest
from tests.conftest import connect, in_process
from tests.harness import budget_only

LIMIT = 555 / 100**2  # of μ²: the budget approves 554 releases of σ = 100, and not one more
COLUMNS = """
max_rows_per_unit = 2
[tables.{}.columns]
person = {{ type = "int" }}
site = {{ type = "int", values = [1, 2, 3] }}
wing = {{ type = "text", values = ["east", "west"] }}
x = {{ type = "int", min = 0, max = 2 }}
"""
HOMES = list(itertools.product([1, 2, 3, None], ["east", "west", None]))
ATOMS = [
    "{t}.site = {n}",
    "{t}.site <> {n}",
    "{t}.site IN ({n}, 3)",
    "{t}.site NOT IN ({n}, NULL)",
    "{t}.site IS NULL",
    "{t}.site BETWEEN {n} AND 2",
    "COALESCE({t}.site, 2) = {n}",
    "CAST({t}.site AS TEXT) = '{n}'",
    "CAST({t}.site AS DOUBLE) / 2 > 1",
    "ABS({t}.site - 2) = 1",
    "{t}.site = {t}.x",
    "{t}.wing = 'east'",
    "UPPER({t}.wing) LIKE 'W%'",
    "{t}.wing IS NOT NULL",
    "CASE WHEN {t}.wing = 'west' THEN {t}.site ELSE {t}.x END = {n}",
    "{t}.x > 0",
]
SOURCES = {
    "a": "a",
    "a JOIN b ON a.person = b.person": "ab",
    "a LEFT JOIN b ON a.person = b.person": "ab",
}


def condition(draw, tables, depth=2):
    if depth == 0 or draw.random() < 0.3:
        return draw.choice(ATOMS).format(t=draw.choice(tables), n=draw.randint(1, 3))
    left, right = (condition(draw, tables, depth - 1) for _ in range(2))
    return draw.choice([f"({left} AND {right})"] * 3 + [f"({left} OR {right})", f"NOT ({left})"])


@pytest.fixture(scope="module")
def could_read():
    """The homes of the units that can add to a query, with or without rows in the second table."""
    with duckdb.connect() as database:
        database.execute("CREATE TABLE a (person INT, site INT, wing TEXT, x INT, home INT)")
        rows = [
            (2 * home + alone, *HOMES[home], x, home)
            for home, alone, x in itertools.product(range(len(HOMES)), (0, 1), (0, 1, 2, None))
        ]
        database.executemany("INSERT INTO a VALUES (?, ?, ?, ?, ?)", rows)
        database.execute("CREATE TABLE b AS FROM a WHERE person % 2 = 0")

        def homes(sql):
            reading = "SELECT DISTINCT a.home" + sql[sql.index(" FROM ") :]
            return [home for (home,) in database.execute(reading).fetchall()]

        yield homes


def mu_squared(mechanism):
    if mechanism["kind"] == "gaussian":
        return (mechanism["sensitivity"] / mechanism["sigma"]) ** 2
    return sum(
        (a / b) ** 2 for a, b in zip(mechanism["sensitivities"], mechanism["scales"], strict=True)
    )


def load(client, folder, draw, homes):
    """Now and then it tries to move a unit, which must be refused."""
    people = {
        person: homes.get(person) or draw.choice(HOMES) for person in draw.sample(range(30), 8)
    }
    moved = draw.random() < 0.3 and draw.choice(list(homes) or [None])
    if moved:
        people[moved] = draw.choice([home for home in HOMES if home != homes[moved]])
    lines = [f"{p},{site or 9},{wing or ''},1" for p, (site, wing) in people.items()]
    (folder / "rows.csv").write_text("\n".join(["person,site,wing,x", *lines]))
    options = {"table": draw.choice("ab"), "again": True, draw.choice(["append", "replace"]): True}
    if moved:
        with pytest.raises(InvalidRequest, match="cell"):
            client.load("d", folder / "rows.csv", **options)
    else:
        client.load("d", folder / "rows.csv", **options)
        homes |= people


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(2, 14))]
)
def test_no_unit_loses_more_than_the_budget(tmp_path, could_read, seed):
    draw, homes, asked, seen = random.Random(seed), {}, [], Counter()
    with ExitStack() as stack:

        def restart():
            stack.close()
            return stack.enter_context(connect(stack.enter_context(in_process(tmp_path / "home"))))

        client = restart()
        file = budget_only("d", unit='["person"]', partition_by=["site", "wing"])
        client.create_dataset(file + "".join(f"[tables.{t}]{COLUMNS.format(t)}" for t in "ab"))
        while not all(table.loaded for table in client.describe("d").tables):
            load(client, tmp_path, draw, homes)

        for step in range(120):
            luck, share = draw.random(), draw.choice([0.01, 0.05, 0.1])
            if step % 45 == 44:
                client = restart()
            elif luck < 0.04:
                load(client, tmp_path, draw, homes)
            if luck > 0.6 and asked:
                sql, share = draw.choice(asked[-5:]), share * draw.choice([1, 2])
            else:
                source = draw.choice(list(SOURCES))
                aggregate = draw.choice(["COUNT(*)", "SUM(a.x)", "AVG(a.x)", "COUNT(a.x)"])
                sql = f"SELECT {aggregate} FROM {source} WHERE {condition(draw, SOURCES[source])}"
                asked.append(sql)
            try:
                receipt = client.query("d", sql, share=share).receipt
                seen[
                    "reused" if receipt.reused else "refined" if receipt.share_saved else "new"
                ] += 1
            except BudgetExhausted:
                seen["refused"] += 1

        losses, total = Counter(), 0
        for entry in client.journal("d", kind="query", page_size=1000).entries:
            if mechanism := entry.detail.get("mechanism"):
                total += mu_squared(mechanism)
                losses.update(dict.fromkeys(could_read(entry.summary), mu_squared(mechanism)))
        cells = client.budget("d", cells=True).cells
        assert not client.verify("d").problems

    assert set(seen) == {"new", "reused", "refined", "refused"}
    assert max(losses.values()) < LIMIT < total
    for home, cell in enumerate(cells):
        assert losses[home] <= (1 - cell.fraction_remaining) * LIMIT
