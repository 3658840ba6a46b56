"""TPC-H's 22 queries, as DuckDB's extension has them, on TPC-H's own schema."""

import json
import os
import shutil
import subprocess
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path

import duckdb

from accountant_server.kernel.schema import read_dataset_file

FILE = Path(__file__).with_name("tpch.toml").read_text()
# The extension is built for one version of DuckDB, so the two get a folder of their own.
_PACKAGES = ["duckdb==1.5.5", "duckdb-extension-tpch==1.5.5"]
_FOLDER = Path(__file__).parents[2] / ".tools" / "tpch"
_PRINT_QUERIES = """
import duckdb, importlib.resources, json
[extension] = importlib.resources.files("duckdb_extension_tpch").rglob("*.duckdb_extension")
duckdb.load_extension(str(extension))
print(json.dumps(duckdb.sql("FROM tpch_queries()").fetchall()))
"""


@cache
def queries():
    """By number."""
    if not _FOLDER.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", _FOLDER]
        subprocess.run([*install, "--no-deps", *_PACKAGES], check=True)
    variables = os.environ | {"PYTHONPATH": str(_FOLDER)}
    printed = subprocess.check_output([sys.executable, "-c", _PRINT_QUERIES], env=variables)
    return dict(json.loads(printed))


def publish(admin, folder, scale, epsilon):
    """Creates and loads the dataset `tpch`. Returns plain DuckDB on the same rows."""
    program = shutil.which("tpchgen-cli", path=Path(sys.executable).parent)
    command = [program or "tpchgen-cli", "parquet", "-s", str(scale), "--output-dir", folder]
    subprocess.run(command, check=True, capture_output=True)
    admin.create_dataset(FILE.replace("epsilon = 1.0", f"epsilon = {epsilon}"))
    plain = duckdb.connect()
    for name in read_dataset_file(FILE).tables:
        admin.load("tpch", folder / f"{name}.parquet", table=name)
        plain.execute(f"CREATE TABLE {name} AS FROM '{folder / name}.parquet'")
    return plain


def paired(answer, exact):
    """Each exact row, with the answer's row that has its keys, or None."""
    keys = [at for at, is_key in enumerate(answer.is_key) if is_key]

    found = {tuple(_plain(row[at]) for at in keys): row for row in answer.rows}
    return [(row, found.get(tuple(_plain(row[at]) for at in keys))) for row in exact]


def _plain(value):
    """Loading trims text, and reads decimals as floats."""
    if isinstance(value, float | Decimal):
        return float(f"{float(value):.12g}")
    return value.strip() if isinstance(value, str) else value
