"""Imported tables, shared between threads and between servers."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.conftest import connect, in_process
from tests.harness import ServerProcess, budget_only


@pytest.mark.extended
def test_two_servers_read_and_replace_the_same_table(tmp_path, name):
    home, file = tmp_path / "home", tmp_path / "rows.csv"
    with (
        ServerProcess(home) as other,
        other.client() as first,
        in_process(home) as server,
        connect(server) as second,
        ThreadPoolExecutor(8) as threads,
    ):
        first.create_dataset(budget_only(name, 1e6) + '[tables.t.columns]\nv = { type = "int" }')

        def count(client):
            answer = client.query(name, "SELECT COUNT(*) FROM t", epsilon=1000, fresh=True)
            return round(answer.rows[0][0])

        for rows, loader in ((10, first), (20, second)):
            file.write_text("v\n" + "1\n" * rows)
            loader.load(name, file, replace=True)
            assert list(threads.map(count, [first, second] * 8)) == [rows] * 16


def deleted_files_held_open():
    held = set()
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):  # such as that of this listing
            file = os.fstat(int(descriptor.name))
            if stat.S_ISREG(file.st_mode) and not file.st_nlink:
                held.add(file.st_ino)
    return held


@pytest.mark.parametrize("groups", [10, 1000])
def test_a_replaced_table_gives_its_disk_space_back(tmp_path, name, groups):
    file = tmp_path / "rows.csv"
    file.write_text("v\n1\n")
    columns = f'[tables.t.columns]\nv = {{ type = "int", min = 1, max = {groups} }}'
    with in_process(tmp_path / "home") as server, connect(server) as client:
        client.create_dataset(budget_only(name, 1e6) + columns)
        before = deleted_files_held_open()
        for _ in range(3):
            client.load(name, file, replace=True)
            client.query(name, "SELECT v, COUNT(*) FROM t GROUP BY v", epsilon=1)
        assert deleted_files_held_open() <= before
        client.load(name, file, replace=True)
        assert deleted_files_held_open() <= before
