"""The error and coverage of regressions at ε = 1, beside diffprivlib; and of comparisons of groups.

Usage: python -m benchmarks.regression [DRAWS]
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pandas as pd
import pyarrow as pa

from accountant_server.answers.result import Result
from accountant_server.engines.duckdb_engine import in_memory
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.mechanisms import NoiseKind
from accountant_server.kernel.accounting.pricing import Ask, quote
from accountant_server.kernel.check import check
from accountant_server.kernel.noise.sampler import Floats
from accountant_server.kernel.purse import Allowance, Purse, strength_of
from accountant_server.kernel.schema import Schema, read_dataset_file
from accountant_server.sql.planner import QueryOptions, plan_query
from accountant_server.strategies.choice import OneQuery
from accountant_server.strategies.proposal import Context, Inquiry, Offer
from accountant_server.strategies.statistics.population import PopulationQuery
from accountant_server.strategies.statistics.regression import plan_regression
from benchmarks.regression_tasks import TASKS, Task, design, exact_fit, resampled, rows_of
from benchmarks.results import Section, table

_PEER = "diffprivlib==0.6.6", "scikit-learn==1.6.1"
_PURE_DRAWS = 6  # one draw in that many is also fitted with Laplace noise
_COMPARED = ("Doctor visits", "Medical spending", "Any visit", "German doctor visits")
_DIFFERENCE = "SELECT AVG(c0) FILTER (WHERE c1) - AVG(c0) FILTER (WHERE NOT c1) FROM t"

Peer = Callable[[Task, pd.DataFrame], Floats]


def _schema(task: Task, rows: pd.DataFrame) -> Schema:
    lines = ['name = "d"', 'unit = ["unit"]' if task.unit else 'unit = "row"']
    lines += ["[budget]", "epsilon = 1.0", "delta = 1e-6", "[tables.t]"]
    lines += ["max_rows_per_unit = 5" * bool(task.unit), "[tables.t.columns]"]
    lines += ['unit = { type = "int" }']
    for at, bounds in enumerate(task.columns.values()):
        values, declared = rows[f"c{at}"], 'type = "bool"'
        if bounds:
            declared = f'type = "float", min = {bounds[0]}, max = {bounds[1]}'
        elif values.dtype != bool:
            declared = f'type = "text", values = {json.dumps(sorted(values.unique()))}'
        lines.append(f"c{at} = {{ {declared} }}")
    return read_dataset_file("\n".join(lines))


def _answer(
    schema: Schema, rows: pd.DataFrame, inquiry: Inquiry, kind: NoiseKind = "gaussian"
) -> Result:
    """On the real kernel and DuckDB, for the whole budget; or for a pure ε of 1."""
    budget = Budget.create("gdp", 1.0, 1e-6) if kind == "gaussian" else Budget.create("basic", 1.0)
    paid = quote(budget, kind, Ask(share=1.0)).mechanism
    if paid is None:
        raise ValueError("the whole budget buys nothing")
    with in_memory(schema, {"t": pa.Table.from_pandas(rows)}).open() as reader:
        checker = partial(check, schema, fan_out=reader.fan_out)
        context = Context(checker, lambda _: {}, {}, lambda _: {}, False, 0)
        proposal = inquiry.propose(context, Offer(kind, strength_of(paid), 0.0))
        allowance = Allowance(schema, paid, None, proposal.work.seconds)
        return proposal.run(Purse(allowance, reader, os.urandom(32))).answer[0]


@contextmanager
def _peer() -> Iterator[Peer]:
    python = Path(".tools/peers/diffprivlib/bin/python")
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *_PEER], check=True)
    command = [python, "-m", "benchmarks.peers.diffprivlib_fits"]
    with (
        subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process,
        tempfile.TemporaryDirectory() as folder,
    ):

        def fit(task: Task, rows: pd.DataFrame) -> Floats:
            bounds: list[tuple[float, float]] = []
            for at, own in enumerate(task.columns.values()):
                bounds += [own] if own else [(0, 1)] * (rows[f"c{at}"].nunique() - 1)
            (lows, highs), path = np.array(bounds).T, Path(folder, "rows.npz")
            is_logistic = rows["c0"].dtype == bool
            np.savez(path, values=design(rows), lows=lows, highs=highs, is_logistic=is_logistic)
            print(path, file=process.stdin, flush=True)
            return np.array(json.loads(process.stdout.readline()))

        yield fit


def _typical(errors: list[Floats]) -> float:
    """The median over draws of the root mean square over terms."""
    return float(np.median(np.sqrt(np.mean(np.square(errors), axis=1))))


def _fits(task: Task, peer: Peer, draws: int, random: np.random.Generator) -> list[str]:
    population = rows_of(task)
    schema, (truth, _) = _schema(task, population), exact_fit(population)
    sql = f"SELECT {', '.join(population.columns[1:])} FROM t"
    regression = plan_regression(schema, sql, QueryOptions())
    ours, pure, theirs, covers, warned, widths = [], [], [], [], [], []
    for draw in range(draws):
        rows = resampled(population, random)
        exact, errors = exact_fit(rows)
        result = _answer(schema, rows, regression)
        terms, fitted = result.columns
        ours.append((fitted.values - exact) / errors)
        covers.append((fitted.low <= truth) & (truth <= fitted.high))
        widths.append((fitted.high - fitted.values) / (1.96 * errors))
        warned.append(np.isin(terms.values, [t for each in result.warnings for t in each.columns]))
        if not task.unit:  # diffprivlib protects rows
            theirs.append((peer(task, rows) - exact) / errors)
            if draw % _PURE_DRAWS == 0:
                estimates = _answer(schema, rows, regression, "laplace").columns[1].values
                pure.append((estimates - exact) / errors)
    is_plain = ~np.array(warned)
    by_term = np.sqrt(np.mean(np.square(ours), axis=0))[is_plain.mean(axis=0) > 0.5]
    compared = []
    if theirs:  # with the better of its two penalties, in hindsight
        best = min(_typical([each[at] for each in theirs]) for at in (0, 1))
        compared = [best, best / _typical(ours), _typical(pure)]
    return [
        task.name + " (tuned on)" * task.was_tuned_on,
        "logistic" if regression.model.is_logistic else "linear",
        f"{rows['unit'].nunique():,}",
        f"{np.array(covers)[is_plain].mean():.1%}",
        f"{1 - is_plain.mean():.0%}",
        f"{np.median(widths):.1f}",
        f"{_typical(ours):.2f}",
        f"{by_term.max():.2f}",
        *([f"{figure:.2f}" for figure in compared] or [""] * 3),
    ]


def _comparisons(task: Task, draws: int, random: np.random.Generator) -> list[str]:
    """Each unit joins one of two groups by the toss of a coin."""
    outcome = dict([next(iter(task.columns.items()))])
    rows = rows_of(task._replace(columns=outcome)).assign(c1=False)
    schema = _schema(task._replace(columns=outcome | {"group": None}), rows)
    query = plan_query(schema, _DIFFERENCE, QueryOptions())
    places, units = pd.factorize(rows["unit"])
    differs = []
    for _ in range(draws):
        rows["c1"] = (random.random(len(units)) < 0.5)[places]
        each = (_answer(schema, rows, kind(query)) for kind in (OneQuery, PopulationQuery))
        differs.append([not r.columns[0].low[0] <= 0 <= r.columns[0].high[0] for r in each])
    return [task.name, f"{len(units):,}", *(f"{rate:.1%}" for rate in np.mean(differs, axis=0))]


def run(draws: int = 12) -> Section:
    random = np.random.default_rng()
    with _peer() as peer:
        fits = [_fits(task, peer, draws, random) for task in TASKS]
    header = ["Outcome", "Fit", "Units", "Covers", "Warned", "Width", "Error", "Worst term"]
    header += ["diffprivlib", "Ratio", "Ours, pure ε"]
    tests = [_comparisons(task, 25 * draws, random) for task in TASKS if task.name in _COMPARED]
    tested = table(["Outcome", "Units", "Noise alone", "population=True"], tests)
    note = (
        "Ours is (1, 1e-6)-private but for the last column. diffprivlib's guarantee is pure ε = 1."
    )
    return Section(f"{table(header, fits)}\n\n{note}\n\n{tested}")


if __name__ == "__main__":
    print(run(*map(int, sys.argv[1:])).table)
