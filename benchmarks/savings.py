"""How many answers a dashboard gets from one budget, at equal accuracy, with each saving."""

import itertools
import random
import re
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import NamedTuple

from benchmarks.results import Section, figures, table
from benchmarks.service import bench
from privacy_accountant import BudgetExhausted, Client

EXAMPLE = files("accountant_server.example")
MOST_ANSWERS = 50_000
MAX_ERROR, CLOSER_LOOK = 1000, 500
SMALL_ERROR = 250

TILES = [
    "SELECT COUNT(*) FROM visits WHERE {}",
    "SELECT health, COUNT(*) FROM visits WHERE {} GROUP BY health",
    "SELECT year, COUNT(*) FROM visits WHERE {} GROUP BY year",
    "SELECT COUNT(*) FROM visits WHERE {} AND admissions > 0",
    "SELECT COUNT(*), AVG(age) FROM visits WHERE {}",
    "SELECT COUNT(*), AVG(doctor_visits) FROM visits WHERE {}",
]
FILTERS = [
    " AND ".join(filter(None, ["TRUE", *parts]))
    for parts in itertools.product(
        ["", "age < 18", "age >= 18 AND age < 45", "age >= 45"],
        ["", "female", "NOT female"],
        ["", *(f"year = {year}" for year in range(1, 6))],
    )
]


# One filter at a time, so that groups have thousands of rows.
BROAD_FILTERS = [
    *("TRUE", "female", "NOT female", "age < 18", "age >= 18 AND age < 45", "age >= 45"),
    *(f"site = {site}" for site in range(1, 7)),
    *(f"year = {year}" for year in range(1, 6)),
]

Asks = Iterator[tuple[str, float]]


class Savings(NamedTuple):
    policy: str = "gdp"
    cells: bool = False
    sharing: bool = False


def dashboard() -> Asks:
    draw = random.Random(1)
    popularity = [1 / rank for rank in range(1, len(FILTERS) + 1)]
    while True:
        [where] = draw.choices(FILTERS, popularity)
        if draw.random() >= 0.05:
            where += f" AND site = {draw.randint(1, 6)}"
        sql = draw.choice(TILES).format(where)
        yield sql, MAX_ERROR
        if draw.random() < 0.1:
            yield sql, CLOSER_LOOK


def exact_dashboard() -> Asks:
    draw = random.Random(1)
    while True:
        yield draw.choice(TILES).format(draw.choice(BROAD_FILTERS)), SMALL_ERROR


def unrelated() -> Asks:
    return (
        (f"SELECT COUNT(*) FROM visits WHERE spending > {n}", MAX_ERROR) for n in itertools.count()
    )


def create(client: Client, name: str, savings: Savings) -> None:
    budget = f'[budget]\npolicy = "{savings.policy}"' + savings.cells * '\npartition_by = ["site"]'
    file = (EXAMPLE / "hie.toml").read_text().replace('"hie"', f'"{name}"', 1)
    client.create_dataset(re.sub(r"(?m)^\[budget\]", budget, file))
    client.load(name, str(EXAMPLE / "visits.csv"))


def answers(client: Client, name: str, savings: Savings, asks: Asks) -> str:
    """How many come before the first refusal, or else what they all cost."""
    create(client, name, savings)
    seen = set()
    for answered, (sql, max_error) in enumerate(itertools.islice(asks, MOST_ANSWERS)):
        if savings.sharing and (sql, max_error) in seen:
            continue  # it would be free, and measure nothing
        seen.add((sql, max_error))
        try:
            client.query(name, sql, max_error=max_error, fresh=not savings.sharing)
        except BudgetExhausted:
            return f"{answered:,}"
    return f"{MOST_ANSWERS:,} for {1 - client.budget(name).fraction_remaining:.0%} of the budget"


def run() -> Section:
    ways = {
        "a zCDP filter that charges every query": Savings("zcdp"),
        "`gdp` alone": Savings(),
        "cells": Savings(cells=True),
        "shared measurements": Savings(sharing=True),
        "cells and shared measurements": Savings(cells=True, sharing=True),
    }
    loads = {
        f"Dashboard at ±{MAX_ERROR:,}": dashboard,
        f"Dashboard at ±{SMALL_ERROR}": exact_dashboard,
        "Unrelated queries": unrelated,
    }
    with bench() as ours:
        rows = [
            [name]
            + [answers(ours.client, f"{load.__name__}{n}", way, load()) for load in loads.values()]
            for n, (name, way) in enumerate(ways.items())
        ]
    return Section(table(["Savings", *loads], rows))


def free_answers() -> Section:
    """The time of a free answer, as the requests before it grow in number."""
    asks, rows, before = dashboard(), [], 0
    with bench() as ours:
        create(ours.client, "hie", Savings(sharing=True))
        sql = TILES[1].format("female AND year = 2")
        free = partial(ours.client.query, "hie", sql, max_error=MAX_ERROR)
        for requests in (50, MOST_ANSWERS):
            for each, max_error in itertools.islice(asks, requests - before):
                ours.client.query("hie", each, max_error=max_error)
            rows.append([f"{(before := requests):,}", figures(ours.measure(free))])
    return Section(table(["Requests before", "A free answer"], rows))
