"""Error and coverage at ε = 1, against the unclamped truth, beside OpenDP and PyDP.

Usage: python -m benchmarks.accuracy [limits] [clips] [medians]
"""

import json
import math
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from accountant_server.kernel.accounting.pricing import Ask, quote
from accountant_server.kernel.purse import strength_of
from benchmarks.accuracy_parts import data
from benchmarks.accuracy_parts.data import Source
from benchmarks.accuracy_parts.runs import BUDGET, Recorded
from benchmarks.results import Section, table

SHARES = (0.01, 0.1)
TIMES, PEER_TIMES, QUANTILE_TIMES = 200, 50, 25
_LOSS, _ENOUGH_UNITS, _GENEROUS = 0.2, 1000, 10
_BITES = ("past_limit", "clamped")
_SIZES = "SELECT COUNT(*) FROM t GROUP BY id"


def _mu(share: float) -> float:
    mechanism = quote(BUDGET, "gaussian", Ask(share=share)).mechanism
    return math.sqrt(strength_of(mechanism)) if mechanism else 0.0


def _pure_epsilon(share: float) -> float:
    """The largest ε whose pure guarantee implies μ-GDP (Dong, Roth & Su 2022)."""
    chance = NormalDist().cdf(_mu(share) / 2)
    return math.log(chance / (1 - chance))


@cache
def _peers() -> Any:
    """It ends with its input, when this process does."""
    command = [str(data.peer_python()), "-m", "benchmarks.peers.accuracy"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _peer(truth: float, relative: bool, *job: Any) -> str:
    print(json.dumps([*job, PEER_TIMES]), file=_peers().stdin, flush=True)
    values = np.array(json.loads(_peers().stdout.readline()), float)
    if (failed := np.isnan(values).mean()) > 0.5:
        return "no answer"
    error = math.sqrt(np.nanmean((values - truth) ** 2))
    shown = f"{error / truth:.2%}" if relative else f"{error:.3g}"
    return shown + f" ({failed:.0%} fail)" * bool(failed)


def _losing_a_fifth(sizes: Any) -> float:
    """The highest limit that loses that much of their total."""
    limits = np.unique(np.quantile(sizes, np.linspace(0, 1, 501), method="lower"))
    return float(max(x for x in limits if np.minimum(sizes, x).sum() <= (1 - _LOSS) * sizes.sum()))


def _limit_rows(source: Source) -> Iterator[list[str]]:
    sizes, name = np.array(source.exact(_SIZES)), source.rows.column_names[1]
    values, limit = source.rows[name].to_numpy(), int(_losing_a_fifth(sizes))
    most, bound = float(values.max()), _losing_a_fifth(values)
    totals = [f"SELECT {each} FROM t" for each in ("COUNT(*)", f"SUM({name})", f"AVG({name})")]
    others = [f"SELECT MEDIAN({name}) FROM t", f"SELECT AVG(n) FROM ({_SIZES}) AS s(n)"]
    [clamped] = source.exact(f"SELECT COUNT(DISTINCT id) FROM t WHERE {name} > {bound}")
    cases = [
        (f"{limit} rows", int((sizes > limit).sum()), limit, most, totals + others),
        (f"{name} ≤ {bound:,.0f}", clamped, int(sizes.max()), bound, totals[1:]),
        ("none", 0, int(sizes.max()), most, totals),
    ]
    for title, units, rows, top, queries in cases:
        recorded, cells = source.bounded(rows, {name: top}), []
        for share in SHARES:
            runs = [
                (recorded.run(sql, share, QUANTILE_TIMES if "MEDIAN" in sql else TIMES), truth)
                for sql in queries
                for truth in source.exact(sql)
            ]
            warns = [each.warns(*_BITES).mean() for each, _ in runs]
            covers = min(each.covers(truth).mean() for each, truth in runs)
            cells += [f"{min(warns) if units else np.mean(warns):.1%}", f"{covers:.1%}"]
        yield [source.name, title, f"{units:,}" + " (few)" * (0 < units < _ENOUGH_UNITS), *cells]


def limits() -> str:
    figures = [f"{what} at {share}" for share in SHARES for what in ("Warns", "Covers")]
    rows = [row for source in data.sources() for row in _limit_rows(source)]
    return table(["Data", "Limit that bites", "Units past it", *figures], rows)


def _clip_rows(
    source: Source, title: str, recorded: Recorded, sql: str, ceiling: float
) -> Iterator[list[str]]:
    totals = np.array(source.exact(f"{sql} GROUP BY id"), float)
    truth, clips = totals.sum(), np.geomspace(totals.max() / 1000, totals.max(), 200)
    losses = np.array([np.maximum(totals - clip, 0).sum() for clip in clips])
    for share in SHARES:
        mu, epsilon = _mu(share), _pure_epsilon(share)
        runs, best = recorded.run(sql, share, TIMES, clip=True), np.hypot(losses, clips / mu).min()
        yield [
            f"{source.name}: {title}",
            str(share),
            *(f"{error / truth:.2%}" for error in (ceiling / mu, runs.rmse(truth), best)),
            f"{runs.rmse(truth) / best:.2f}",
            f"{runs.covers(truth).mean():.1%}",
            _peer(truth, True, "opendp_sum", totals.tolist(), ceiling, mu, epsilon),
            _peer(truth, True, "pydp_sum", totals.tolist(), epsilon),
        ]


def _generous_cases() -> Iterator[tuple[Source, str, Recorded, str, float]]:
    for source in data.sources():
        limit = _GENEROUS * max(source.exact(_SIZES))
        names = source.rows.column_names[1:]
        maxima = {name: _GENEROUS * float(source.rows[name].to_numpy().max()) for name in names}
        recorded = source.bounded(limit, maxima)
        for title, most in {"COUNT(*)": 1, **{f"SUM({n})": m for n, m in maxima.items()}}.items():
            yield source, title, recorded, f"SELECT {title} FROM t", limit * most
    source, sql = data.rand("spending"), "SELECT SUM(spending) FROM t"
    yield source, "spending, max 50,000", source.bounded(5, {"spending": 50_000}), sql, 250_000
    source = data.lineitem()
    yield source, "Q6, scale 1", source.declared(200, data.Q6_COLUMNS), data.Q6, 200 * 7350


def clips() -> str:
    header = ["Query", "Share", "At the ceiling", "clip=True", "Best fixed clip", "Ratio", "Covers"]
    rows = [row for case in _generous_cases() for row in _clip_rows(*case)]
    return table([*header, "OpenDP", "PyDP"], rows)


def _median_cases() -> Iterator[tuple[Source, str, float]]:
    for name, most in (("spending", 5000), ("age", 65), ("income", 30_000), ("spending", 10**9)):
        yield data.rand(name), name, most
    for source in list(data.sources())[1:]:
        name = source.rows.column_names[-1]
        yield source, name, math.ceil(source.rows[name].to_numpy().max())


def _median_rows(source: Source, name: str, most: float) -> Iterator[list[str]]:
    limit, sql = max(source.exact(_SIZES)), f"SELECT MEDIAN({name}) FROM t"
    [truth], recorded = source.exact(sql), source.bounded(limit, {name: most})
    for share in SHARES:
        runs = recorded.run(sql, share, TIMES)
        job = source.rows[name].to_pylist(), most, limit, _pure_epsilon(share)
        yield [
            f"{source.name}: {name} up to {most:,}",
            str(share),
            f"{truth:,.5g}",
            f"{runs.rmse(truth):.3g}",
            f"{runs.covers(truth).mean():.1%}",
            *(_peer(truth, False, peer, *job) for peer in ("opendp_median", "pydp_median")),
        ]


def medians() -> str:
    rows = [row for case in _median_cases() for row in _median_rows(*case)]
    return table(["Median of", "Share", "Truth", "RMSE", "Covers", "OpenDP", "PyDP"], rows)


PARTS = {"limits": limits, "clips": clips, "medians": medians}


def run() -> Section:
    return Section("\n\n".join(part() for part in PARTS.values()))


if __name__ == "__main__":
    for asked in sys.argv[1:] or PARTS:
        print(PARTS[asked](), end="\n\n", flush=True)
