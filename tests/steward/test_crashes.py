"""However a load or an erasure is cut off, it leaves the old state or the new one."""

import os
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from privacy_accountant import AccountantError, NotFound, Unavailable
from tests.conftest import connect, in_process
from tests.harness import ServerProcess
from tests.steward.support import Desk, by_site, holders_of

pytestmark = pytest.mark.extended

HEAD, KEY = "id,site,x", "zq-7731-kovacs"


def prepare(client, folder):
    desk = Desk(client, "d", folder)
    client.create_dataset(by_site("d", "tu"))
    for table in "tu":
        desk.load(HEAD, f"{KEY},1,1", "b,2,1", table=table)
    desk.count("t WHERE site = 1", 0.25)
    return desk


def has_taken_effect(client, load_id):
    try:
        return client.load_outcome("d", load_id).replayed
    except NotFound:
        return False


@pytest.mark.parametrize("change", ["move", "erase"])
def test_at_every_step_that_touches_the_disk(tmp_path, monkeypatch, change):
    """A copy of the home is what a kill at that moment would leave."""
    home, images = tmp_path / "home", {}

    def photographed(call):
        def step(*arguments, **options):
            paths = [path for path in home.rglob("*") if "uploads" not in path.parts]
            # One for each state of the files that a restart does not throw away, and of the marks.
            state = frozenset(p.name for p in paths if p.parent.suffix != ".loading")
            state |= {path.read_bytes() for path in paths if path.match("marks/*-d")}
            state |= {call.__name__} & {"pwrite"}
            if state not in images:
                images[state] = tmp_path / f"image-{len(images)}"
                shutil.copytree(home, images[state], ignore=shutil.ignore_patterns("*-shm"))
            return call(*arguments, **options)

        return step

    def apply(desk):
        if change == "erase":
            desk.erase(unit=KEY)
        else:
            desk.client.load("d", file, table="t", upsert=True, level=True, load_id="move")

    with in_process(home) as server, connect(server) as client:
        desk = prepare(client, tmp_path)
        file = desk.file(HEAD, f"{KEY},3,1")
        with monkeypatch.context() as patch:
            for call in (os.fsync, os.replace, os.unlink, os.pwrite):
                patch.setattr(os, call.__name__, photographed(call))
            apply(desk)

    outcomes = []
    for image in images.values():
        with in_process(image) as server, connect(server) as client:
            desk = Desk(client, "d", tmp_path)
            spent = desk.spent()
            counts = [desk.count(f"{table} WHERE site = 1") for table in "tu"]
            outcomes.append(is_new := counts == [0, 0])
            assert is_new or counts == [1, 1]
            assert len(list((image / "data").iterdir())) == 3 + (is_new and change == "move")
            if change == "move":
                assert spent == [0.25, 0.25 * is_new, 0.25 * is_new]
                assert has_taken_effect(client, "move") == is_new
            else:
                assert bool(holders_of(image, KEY)) != is_new
            apply(desk)
            assert (desk.count("u WHERE site = 1"), desk.is_sound()) == (0, True)
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(False), outcomes.count(True)) >= 3


def test_a_kill_a_stop_and_a_full_disk_during_an_import(tmp_path):
    rows = 300_000
    with ServerProcess(tmp_path / "home") as server, ThreadPoolExecutor(1) as thread:
        with server.client() as client:
            file = prepare(client, tmp_path).file(HEAD, *(f"p{n},1,1" for n in range(rows)))

        def load():
            with server.client(retry_for=0) as client:
                return client.load("d", file, table="t", append=True, load_id="big")

        for end, error in ((server.kill, AccountantError), (server.stop, Unavailable)):
            loading = thread.submit(load)
            while not (loading.done() or list(server.home.glob("data/*.loading/*.duckdb"))):
                time.sleep(0.002)
            end()
            with pytest.raises(error, match="big"):
                loading.result()
            server.start()
            with server.client() as client:
                assert not has_taken_effect(client, "big")
        assert "stopping" in str(loading.exception())

        # No file may grow past the limit: first the upload meets it, then the record of cells.
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        for most in (file.stat().st_size // 2, None):
            if most is None:
                file.write_text("\n".join([HEAD, *(f"{n},1,1" for n in range(9))]))
            resource.prlimit(
                server.process.pid, resource.RLIMIT_FSIZE, (most or 500_000, limits[1])
            )
            with pytest.raises(Unavailable, match=r"cannot write to its disk.*File too large"):
                load()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        assert load().rows_in_table == 2 + 9
