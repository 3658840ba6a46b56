"""A query is charged to the cells that it can reach, and reads no others."""

import itertools
from datetime import date

import pytest

from accountant_server.errors import InvalidRequest
from tests.query.corpus import HIE
from tests.query.generate import Generator, rows_for, schema_with
from tests.query.support import Data, plan_of, schema_of, table_of

EVERY = [1, 2, 3, 7, None]


def charged(schema, sql):
    cells = plan_of(schema, sql).cells
    keys = itertools.product(*schema.cell_keys)
    return [key for at, key in enumerate(keys) if cells is None or cells >> at & 1]


@pytest.mark.parametrize(
    ("rest", "cells"),
    [
        ("", EVERY),
        ("WHERE j = 2 AND x > 1", [2]),
        ("WHERE j = 2 OR x > 1", EVERY),
        ("WHERE j = 2 OR (j = 3 AND b)", [2, 3]),
        ("WHERE NOT (j = 2 OR b)", [1, 3, 7]),
        ("WHERE NOT (j = 2 AND b)", EVERY),
        ("WHERE j NOT IN (1, 2)", [3, 7]),
        ("WHERE j NOT IN (1, NULL)", []),
        ("WHERE j IS NULL", [None]),
        ("WHERE j IS DISTINCT FROM 1", [2, 3, 7, None]),
        ("WHERE COALESCE(j, 1) = 1", [1, None]),
        ("WHERE CAST(j AS TEXT) LIKE '7%'", [7]),
        ("WHERE j % 2 = 1 AND j / 2 > 1", [3, 7]),
        ("WHERE j + 1 = 99", []),
        ("WHERE j = i", EVERY),
        ("WHERE LN(j) > 1", EVERY),
        ("JOIN t u USING (id) WHERE u.j = 3", [3]),
        ("JOIN t u ON t.id = u.id AND u.j = 3", [3]),
        ("LEFT JOIN t u ON t.id = u.id AND u.j = 3", EVERY),
        ("LEFT JOIN t u ON t.id = u.id AND u.b WHERE u.j IS NULL", EVERY),
        ("RIGHT JOIN (SELECT id FROM t WHERE j = 1) u USING (id)", [1]),
        ("JOIN (SELECT id, j + 1 AS k FROM t GROUP BY id, j) u USING (id) WHERE k = 8", [7]),
        ("JOIN (SELECT id AS k FROM t GROUP BY id) u ON id = k WHERE k = 3", EVERY),
        ("WHERE id NOT IN (SELECT id FROM t WHERE j = 1)", EVERY),
    ],
)
def test_cells_reached(rest, cells):
    schema = schema_with('partition_by = ["j"]')
    assert charged(schema, f"SELECT COUNT(*) FROM t {rest}") == [(cell,) for cell in cells]


@pytest.mark.parametrize("rounds", [1, pytest.param(10, marks=pytest.mark.extended)])
def test_leaving_out_cells_changes_no_answer_and_uncharged_rows_change_nothing(rounds):
    schema = schema_with('partition_by = ["j", "s"]')
    rows = rows_for(schema, units=100)
    data, make, narrowed = Data(schema, {"t": rows}), Generator(5), 0
    sources = [
        "t",
        "(SELECT * FROM t WHERE {b}) t",
        "t {join} JOIN (SELECT id FROM t WHERE {b} GROUP BY id) u USING (id)",
        "(SELECT * FROM t WHERE {b}) t {join} JOIN (SELECT id FROM t WHERE {b}) u USING (id)",
    ]
    for _ in range(30 * rounds):
        join = make.random.choice(["", "LEFT", "RIGHT", "FULL"])
        source = make.random.choice(sources).replace("{join}", join)
        sql = f"SELECT COUNT(*) FROM {source} WHERE {{b}}"
        on_cells = {"i": "j", "x": "j", "s": "s", "b": "j = 2", "d": "d"}
        sql = make.fill(
            sql, leaf=lambda k, on=on_cells: make.random.choice([on[k], make.fill(f"{{{k}}}", 0)])
        )
        assert data.answer(sql) == data.plain.execute(sql).fetchall(), sql
        cells = charged(schema, sql)
        if 0 < len(cells) < schema.cell_count and (narrowed := narrowed + 1) % 4 == 0:
            kept = [(row["j"], row["s"]) in cells for row in rows.to_pylist()]
            assert Data(schema, {"t": rows.filter(kept)}).answer(sql) == data.answer(sql), sql
    assert narrowed >= 4


def test_a_query_that_reaches_no_cell_reads_nothing_and_spends_nothing(admin, publish):
    partitioned = HIE.dataset_file.replace("[budget]", '[budget]\npartition_by = ["site"]')
    name = publish(partitioned, visits=HIE.tables()["visits"])
    answer = admin.query(name, "SELECT COUNT(*) FROM visits WHERE site + 1 = 9", share=0.5)
    assert abs(answer.rows[0][0]) < 4 * answer.max_errors[0] < 1000
    assert admin.budget(name).fraction_remaining == 1


def monthly(loaded):
    columns = {
        "id": 'type = "int"',
        "day": 'type = "date", min = 2020-01-15, max = 2020-06-30, period = "month"',
    }
    budget = f'partition_by = ["day"]\n{loaded}'
    return schema_of(columns, unit='["id", "day"]', limit=5, budget=budget)


def test_periods_that_are_not_loaded_are_neither_read_nor_charged():
    schema = monthly("loaded_through = 2020-02-29")
    days = [date(2019, 1, 1), date(2020, 1, 2), date(2020, 2, 29), date(2020, 3, 1), date.max, None]
    data = Data(schema, {"t": table_of(schema, id=[1] * 6, day=days)})
    assert charged(schema, "SELECT COUNT(*) FROM t") == [(date(2020, 1, 1),), (date(2020, 2, 1),)]
    assert data.answer("SELECT COUNT(*) FROM t") == [(3,)]
    assert data.answer("SELECT MONTH(day), COUNT(*) FROM t GROUP BY 1")[:2] == [(1, 2), (2, 1)]
    later = "SELECT COUNT(*) FROM t WHERE day >= '2020-03-01'"
    assert (charged(schema, later), data.answer(later)) == ([], [(0,)])


@pytest.mark.parametrize("other", ["t u", "(SELECT id, day FROM t GROUP BY id, day) u"])
def test_a_join_on_a_unit_that_holds_the_partition_column(other):
    schema = monthly("loaded_through = 2020-06-30")
    days = [date(2020, 2, 3), date(2020, 3, 3)]
    data = Data(schema, {"t": table_of(schema, id=[1, 1], day=days)})
    sql = f"SELECT COUNT(*) FROM t JOIN {other} USING (id, day) WHERE MONTH(day) = 2"
    assert (charged(schema, sql), data.answer(sql)) == ([(date(2020, 2, 1),)], [(1,)])


def test_no_period_is_open_until_one_is_declared_loaded():
    with pytest.raises(InvalidRequest, match="loaded_through"):
        plan_of(monthly(""), "SELECT COUNT(*) FROM t")


def test_scattered_cells_are_charged_as_a_box_and_still_answered():
    side = 'type = "int", min = 1, max = 300, immutable = true, required = true'
    schema = schema_of({"a": side, "b": side}, budget='partition_by = ["a", "b"]')
    data = Data(schema, {"t": table_of(schema, a=[5, 5, 300], b=[5, 6, 300])})
    sql = "SELECT COUNT(*) FROM t WHERE a = b AND a > 1"
    assert (len(charged(schema, sql)), data.answer(sql)) == (299**2, [(2,)])
