"""Usage: python -m benchmarks [--write] [SECTION ...]"""

import argparse
import re
from pathlib import Path

from benchmarks import (
    accuracy,
    against_duckdb,
    against_peers,
    appends,
    batches,
    drivers,
    features,
    growth,
    live,
    regression,
    releases,
    savings,
    tpch,
)
from benchmarks.chart import draw

PAGE, CHART = Path("docs/benchmarks.md"), Path("docs/images/benchmarks.svg")
SECTIONS = {
    "peers": against_peers.run,
    "duckdb": against_duckdb.run,
    "appends": appends.run,
    "drivers": drivers.run,
    "releases": releases.run,
    "journal": growth.journal,
    "cells": growth.cells,
    "live": live.run,
    "sizes": features.sizes,
    "interfaces": features.interfaces,
    "savings": savings.run,
    "free": savings.free_answers,
    "batches": batches.run,
    "tpch": tpch.run,
    "accuracy": accuracy.run,  # these two have no place on the page: their own pages quote them
    "regression": regression.run,
}


def _write(name: str, table: str) -> None:
    place = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(place.sub(lambda _: f"{table}\n", PAGE.read_text(), count=1))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"by default all: {', '.join(SECTIONS)}")
    parser.add_argument("--write", action="store_true", help=f"put the figures in {PAGE}")
    asked = parser.parse_args()
    if unknown := set(asked.sections) - SECTIONS.keys():
        parser.error(f"no section {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}")
    print("Figures are median ms / CPU ms / peak MB.")
    for name in asked.sections or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        section = SECTIONS[name]()
        print(section.table, flush=True)
        if asked.write:
            _write(name, section.table)
            if name == "peers":
                draw(section.comparisons, CHART)


if __name__ == "__main__":
    main()
