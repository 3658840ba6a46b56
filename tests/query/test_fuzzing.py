"""Any input gives a right answer or a typed refusal."""

import random
import re
from collections import Counter

import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.schema import Schema, read_dataset_file
from tests.query.corpus import HIE, TPCH
from tests.query.generate import Generator, rows_for, schema_with
from tests.query.support import Data, plan_of

# The default suite runs the first seeds, and the extended one many more.
ROUNDS = [1, pytest.param(12, marks=pytest.mark.extended)]
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[\w.-]+|\n|\S""")
_SQL_NOISE = "( ) , * ; ' \" ? $1 :a :: . - NULL OVER DISTINCT ALL INTERVAL [ ] { } \0 é 1e999 /*"
_TOML_NOISE = """[ ] { } = , " [] {} [[1]] true nan inf -inf 1e400 -0.0 0 -1 9223372036854775808 ""
    "row" "__row" "\\u0000" 0001-01-01 9999-12-31 2020-01-01T00:00:00+23:59 12:00:00 "week" "date"
    period values required immutable public source partition_by loaded_through"""
PERIODS = """name = "p"
unit = ["id", "day"]
[budget]
epsilon = 1.0
delta = 1e-6
partition_by = ["day", "ward"]
loaded_through = 2020-06-01
[tables.t]
max_rows_per_unit = 3
[tables.t.columns]
id = { type = "text" }
day = { type = "date", min = 2020-01-01, max = 2021-01-01, period = "month" }
ward = { type = "int", min = 1, max = 9, required = true }
at = { type = "timestamp", values = [2020-01-01T00:00:00] }
"""


@pytest.fixture(scope="module")
def data():
    schema = schema_with()
    return Data(schema, {"t": rows_for(schema)})


def mutated(text, words, chance):
    tokens = _TOKEN.findall(text)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at = chance.randrange(len(tokens))
        tokens[at : at + chance.choice([0, 1, 1, 1, 2])] = chance.choices(
            words, k=chance.choice([0, 1, 1])
        )
    return " ".join(tokens)


def outcome(attempt, text):
    try:
        attempt(text)
    except InvalidRequest:
        return "refused"
    except Exception as error:
        raise AssertionError(text) from error
    return "accepted"


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_sql(rounds):
    chance, outcomes = random.Random(1), Counter()
    for corpus in (HIE, TPCH):
        schema = corpus.schema
        words = _TOKEN.findall(" ".join(corpus.queries)) + _SQL_NOISE.split() * 20
        for _ in range(400 * rounds):
            sql = mutated(chance.choice(corpus.queries), words, chance)
            outcomes[outcome(lambda sql, schema=schema: plan_of(schema, sql), sql)] += 1
    assert min(outcomes["accepted"], outcomes["refused"]) > 50


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_dataset_files(rounds):
    def read(text):
        schema = read_dataset_file(text)
        assert Schema.model_validate(schema.to_record()) == schema
        for name, table in schema.private_tables.items():
            plan_of(schema, f'SELECT COUNT("{[*table.columns][-1]}") FROM "{name}"')

    chance, outcomes = random.Random(2), Counter()
    files = [PERIODS, PERIODS, re.sub("#.*", "", HIE.dataset_file)]
    words = _TOKEN.findall(" ".join(files)) + _TOML_NOISE.split() * 10
    for _ in range(1000 * rounds):
        outcomes[outcome(read, mutated(chance.choice(files), words, chance))] += 1
    assert min(outcomes["accepted"], outcomes["refused"]) > 30


@pytest.mark.parametrize("rounds", ROUNDS)
def test_what_is_planned_is_answered_whatever_overflows(data, rounds):
    def answer(sql):
        plan = plan_of(data.schema, sql, mechanism=make.random.choice(["gaussian", "laplace"]))
        if plan.groups < 2000:
            for column in data.run(plan, make.random.choice([1e-3, 1e6])):
                assert column.low is None or (column.low <= column.high).all()

    make, outcomes = Generator(3, wild=True), Counter()
    for _ in range(40 * rounds):
        grouping = make.random.choice(["1", "ROLLUP (1)"])
        sql = f"SELECT {make.key()}, {make.aggregate()}, {make.formula()} FROM t"
        sql += make.fill(f" WHERE {{b}} GROUP BY {grouping} ORDER BY 3")
        outcomes[outcome(answer, sql)] += 1
    assert outcomes["accepted"] > 12


@pytest.mark.parametrize("rounds", ROUNDS)
def test_derived_keys_and_bounds_lose_no_row(data, rounds):
    make, compared = Generator(4), 0
    for _ in range(25 * rounds):
        sql = make.fill(f"SELECT {make.key()}, COUNT(*), SUM({{x}}), AVG({{i}}) FROM t WHERE {{b}}")
        sql += " GROUP BY 1"
        if data.plain.execute(sql).fetchall():
            compared += outcome(data.check_against_plain_duckdb, sql) == "accepted"
    assert compared > 12
