"""TPC-H's 22 queries as written, under an analyst's token: each one's error and time.

Usage: python -m benchmarks.tpch [SCALE]
"""

import statistics
import sys
import time

from benchmarks.results import Section, milliseconds, table
from benchmarks.service import ROOMY, bench
from privacy_accountant import Answer, InvalidRequest
from tests.suites import tpch

_HEADER = ["Query", "Rows found", "Median error", "Analyst, ms", "Administrator, ms", "DuckDB, ms"]


def _accuracy(answer: Answer, exact: list[tuple[object, ...]]) -> list[str]:
    """How many of the true rows the answer has, and the relative error of its numbers in them."""
    pairs = [(right, found) for right, found in tpch.paired(answer, exact) if found]
    errors = [
        abs((value or 0) / float(true) - 1)
        for right, found in pairs
        for true, value, is_key in zip(right, found, answer.is_key, strict=True)
        if true and not is_key
    ]
    rows = f"{len(pairs):,} of {len(exact):,}"
    if all(answer.is_key) and len(answer.rows) > len(pairs):
        rows += f", and {len(answer.rows) - len(pairs):,} others"
    return [rows, f"{statistics.median(errors):.2%}" if errors else "no noisy number"]


def run(scale: float = 1.0) -> Section:
    """Each query costs ε = 1, and is asked once. Only an analyst's answer is held."""
    rows = []
    with bench() as ours:
        plain = tpch.publish(ours.client, ours.folder, scale, ROOMY)
        token = ours.client.create_token("analyst", role="analyst", datasets=["tpch"])
        with ours.server.client(token, timeout=600) as analyst:
            for number, sql in tpch.queries().items():
                times = [time.perf_counter()]
                try:
                    for client in (ours.client, analyst):
                        answer = client.query("tpch", sql, epsilon=1.0, fresh=True)
                        times.append(time.perf_counter())
                except InvalidRequest as refusal:
                    reason = "lists individuals" if "individuals" in str(refusal) else "refused"
                    print(f"Q{number}: {refusal}", file=sys.stderr)
                    rows.append([f"Q{number}", reason, "", "", "", ""])
                    continue
                exact = plain.execute(sql).fetchall()
                spent = times[2] - times[1], times[1] - times[0], time.perf_counter() - times[2]
                rows.append([f"Q{number}", *_accuracy(answer, exact), *map(milliseconds, spent)])
    return Section(table(_HEADER, rows))


if __name__ == "__main__":
    print(run(*map(float, sys.argv[1:2])).table)
