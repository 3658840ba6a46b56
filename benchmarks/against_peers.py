"""Four queries and the sampler, beside SmartNoise SQL, OpenDP and PipelineDP."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np

from accountant_server.kernel.noise.sampler import Noise, Sampler
from benchmarks.results import Comparison, Section, compared, figures, milliseconds, ratio_of, table
from benchmarks.service import bench, events_file
from benchmarks.timing import Timing, in_turns, measure
from benchmarks.workload import COUNT, NOISE_SAMPLES, PER_USER_SUM, QUERIES, events

PEERS = {
    "SmartNoise SQL": ("smartnoise", "smartnoise-sql==1.0.10"),
    "OpenDP": ("opendp_polars", "opendp[polars]==0.16.0"),
    "PipelineDP": ("pipelinedp", "pipeline-dp==0.3.1"),
}
CALIBRATED = "OpenDP, calibrated beforehand"
SIZES = {"10k": 10_000, "1M": 1_000_000}

Peer = Callable[[str], Timing]
Row = list[str]


@contextmanager
def _peer(module: str, requirement: str, rows: int) -> Iterator[Peer]:
    python = Path(".tools/peers", module, "bin/python")
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", requirement], check=True)
    command = [python, "-m", f"benchmarks.peers.{module}", str(rows)]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:

        def time_it(work: str) -> Timing:
            print(work, file=process.stdin, flush=True)
            return Timing(*json.loads(process.stdout.readline()))

        yield time_it


def _queries(
    size: str, peers: Mapping[str, Peer]
) -> Iterator[tuple[Comparison, Comparison, Row, Row]]:
    """Every peer is timed once. The fastest then takes turns with the service."""
    with bench() as ours:
        for dataset in ("rows", "users"):
            ours.client.create_dataset(events_file(dataset, by_user=dataset == "users"))
            ours.load(dataset, events(SIZES[size]))
        for query, sql in QUERIES.items():
            each = {name: peer(query) for name, peer in peers.items()}
            fastest = min(each, key=each.__getitem__)
            ask = partial(ours.query, "users" if query == PER_USER_SUM else "rows")
            seen, unseen, stored, theirs, calibrated = in_turns(
                partial(ask, sql),
                partial(ask, sql.replace("FROM events", "FROM events WHERE uid <> ?"), fresh=False),
                partial(ask, sql, fresh=False),
                partial(peers[fastest], query),
                partial(peers["OpenDP"], f"calibrated {query}"),
            )
            work = f"{query}, {size} rows"
            yield (
                Comparison(work, seen, fastest, theirs),
                Comparison(work, seen, CALIBRATED, calibrated),
                [
                    work,
                    milliseconds(unseen.seconds),
                    ratio_of(Comparison(work, unseen, fastest, theirs)),
                    milliseconds(stored.seconds),
                    ratio_of(Comparison(work, stored, CALIBRATED, calibrated)),
                ],
                [work, *map(figures, each.values())],
            )


def run() -> Section:
    results = []
    for size, rows in SIZES.items():
        with ExitStack() as stack:
            peers = {name: stack.enter_context(_peer(*peer, rows)) for name, peer in PEERS.items()}
            for peer in peers.values():  # so that none is still starting while another is timed
                peer(COUNT)
            results += _queries(size, peers)
            if size == "10k":
                their_noise = peers["OpenDP"]("noise")
    fastest, calibrated, others, every_peer = zip(*results, strict=True)

    sampler, zeros = Sampler(), np.zeros(NOISE_SAMPLES)
    noise = measure(lambda: sampler.add_noise(zeros, Noise("gaussian", 100.0)))
    work = f"{NOISE_SAMPLES:,} exact Gaussian samples, in process"
    section = compared([*fastest, *calibrated, Comparison(work, noise, "OpenDP", their_noise)])
    header = ["Work", "With a new constant", "Beside the fastest peer"]
    header += ["From stored measurements", f"Beside {CALIBRATED}"]
    tables = [section.table, table(header, others), table(["Work", *PEERS], every_peer)]
    return section._replace(table="\n\n".join(tables))
