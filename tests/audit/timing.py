"""Whether response time, or the server's CPU time, tells neighbouring datasets apart.

Usage: python -m tests.audit.timing [--runs N] [--release COMMIT] [WORDS OF A PROBE'S NAME ...]
"""

import argparse
import io
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet
from scipy import stats

from privacy_accountant import AccountantError
from tests.audit.probes import PROBES, dataset_file
from tests.harness import ServerProcess

EPSILON = 2.0  # more than an analyst would have, which makes holds short and a signal easier to see
COPIES = 4  # of each dataset: where one happens to lie in memory also changes its time a little
SIDES = {"absent": False, "present": True, "control": False}


class Areas(NamedTuple):
    """Under the ROC curve, against the datasets without the unit."""

    time: float
    cpu: float
    control_time: float
    control_cpu: float
    median_seconds: float

    def within(self, margin):
        return abs(self.time - 0.5) <= margin and abs(self.cpu - 0.5) <= margin


def _area(one, other):
    return stats.mannwhitneyu(one, other).statistic / len(one) / len(other)


def _publish(admin, folder, tables):
    admin.create_dataset(dataset_file(name := uuid.uuid4().hex))
    for table, rows in tables.items():
        pyarrow.parquet.write_table(rows, folder / "rows.parquet")
        admin.load(name, folder / "rows.parquet", table=table)
    return name


def run_probe(server, folder, probe, runs):
    """None where the probe is refused. The sides take turns in a random order."""
    with server.client() as admin:
        sides = {
            _publish(admin, folder, probe.tables(present)): side
            for _ in range(COPIES)
            for side, present in SIDES.items()
        }
        token = admin.create_token(uuid.uuid4().hex, role="analyst", datasets=list(sides))
    clock = (~server.process.pid << 3) | 2  # Linux's clock of another process's CPU time
    taken = {side: [] for side in SIDES}
    with server.client(token, timeout=900) as analyst:
        ask = partial(getattr(analyst, probe.method), epsilon=EPSILON, fresh=True, **probe.options)
        if (sql := probe.worst(partial(ask, next(iter(sides))))) is None:
            return None
        for turn in range(-1, runs // COPIES):  # the first opens the files
            for name in random.sample(list(sides), len(sides)):
                start, cpu = time.perf_counter(), time.clock_gettime(clock)
                ask(name, sql)
                times = time.perf_counter() - start, time.clock_gettime(clock) - cpu
                taken[sides[name]] += [times] * (turn >= 0)
    absent, present, control = (list(zip(*taken[side], strict=True)) for side in SIDES)
    areas = [_area(side[at], absent[at]) for side in (present, control) for at in (0, 1)]
    return Areas(*areas, stats.scoreatpercentile(absent[0], 50))


def released_server(commit, folder):
    """A server that runs that commit's code."""
    archive = subprocess.run(["git", "archive", commit], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / commit, filter="data")
    paths = (str(folder / commit / part) for part in ("server", "client", "migrations"))
    return ServerProcess(folder / "home", PYTHONPATH=os.pathsep.join(paths))


def main(runs=400, release=None, words=()):
    print("| Probe | Median ms | Time | CPU | Control: time | Control: CPU | Audit |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            released_server(release, folder)
            if release
            else ServerProcess(folder / "home") as server
        ):
            for name, probe in PROBES.items():
                if not all(word in name for word in words):
                    continue
                try:
                    areas = run_probe(server, folder, probe, runs)
                except AccountantError as error:
                    verdicts.append(False)
                    print(f"| {name} | | | | | | FAILED: {type(error).__name__} |", flush=True)
                    continue
                verdicts.append(areas is None or areas.within(0.1))
                cells = [""] * 5 + ["refused"]
                if areas:
                    cells = [f"{areas.median_seconds * 1000:.0f}", *(f"{a:.2f}" for a in areas[:4])]
                    cells.append("passed" if verdicts[-1] else "FAILED")
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return not all(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.audit.timing")
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=400, help="for each side")
    parser.add_argument("--release", help="audit this commit's server")
    sys.exit(main(**vars(parser.parse_args())))
