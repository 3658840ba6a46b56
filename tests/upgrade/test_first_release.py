"""What the first release wrote opens whole, and its client works with this server."""

import csv
import json
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from accountant_server.errors import InvalidRequest as Refused
from privacy_accountant import (
    InvalidRequest,
    MeasurementFailed,
    PureEpsilon,
    Receipt,
    RequestIdConflict,
    Unauthenticated,
)
from tests.conftest import connect, in_process
from tests.harness import clean_environment
from tests.upgrade import first_release
from tests.upgrade.first_release import (
    ASKED,
    CHARGE,
    QUERIES,
    RELEASE,
    SHARE,
    UNFINISHED,
    seen,
    spend_of,
)

pytestmark = pytest.mark.extended

COMMIT = "20ab8fd"
PARTS = ["server", "client", "migrations"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs `first_release.py` on that release's code."""
    code = tmp_path_factory.mktemp("released")
    root = Path(__file__).parents[2]
    archive = subprocess.check_output(["git", "archive", COMMIT, *PARTS], cwd=root)
    subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    environment = clean_environment(PYTHONPATH=os.pathsep.join(str(code / part) for part in PARTS))

    def run(*arguments):
        command = [sys.executable, first_release.__file__, *arguments]
        record = json.loads(subprocess.check_output(command, env=environment))
        assert Path(record["client"]).is_relative_to(code)
        return record

    return run


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgraded(request, released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    home = folder / "home"
    url = f"sqlite:///{home}/ledger.sqlite"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    before = released("write", folder, url)
    with pytest.raises(Refused, match="not the home"), in_process(folder / "another", url):
        pass
    with (
        in_process(home, url) as server,
        connect(server) as admin,
        connect(server, before["tokens"]["analyst"]) as analyst,
    ):
        yield SimpleNamespace(
            before=before, server=server, admin=admin, analyst=analyst, spend=spend_of(admin)
        )


def test_spend_receipts_and_marks_stand(upgraded):
    admin, answers = upgraded.admin, upgraded.before["answers"]
    assert upgraded.spend == upgraded.before["spend"]
    for name in ("count", "charge"):
        assert admin.verify("hie", Receipt(**answers[name]["receipt"])).problems == []
    assert admin.verify().problems == []
    assert admin.reconcile("hie").entries_lost == 0


def test_answers_are_replayed(upgraded):
    admin, analyst = upgraded.admin, upgraded.analyst
    again = {
        name: analyst.query(*asked, share=SHARE, request_id=name) for name, asked in ASKED.items()
    }
    again["release"] = admin.release("hie", [3, 4], **RELEASE)
    again["charge"] = admin.charge("hie", PureEpsilon(0.1), allow_replay=True, **CHARGE)
    assert {name: seen(answer) for name, answer in again.items()} == upgraded.before["answers"]
    assert all(answer.receipt.replayed for answer in again.values())
    with pytest.raises(RequestIdConflict):
        admin.release("hie", [3, 5], **RELEASE)


def test_an_unfinished_request_draws_no_more(upgraded):
    assert upgraded.before["unfinished"] == "MeasurementFailed"
    with pytest.raises(MeasurementFailed, match="new id"):
        upgraded.admin.query("hie", UNFINISHED, share=SHARE, request_id="unfinished")


def test_a_revoked_token_stays_ended(upgraded):
    token = upgraded.before["tokens"]["revoked"]
    with connect(upgraded.server, token) as client, pytest.raises(Unauthenticated):
        client.datasets()


@pytest.mark.parametrize("name", ASKED)
def test_stored_measurements_answer_for_free(upgraded, name):
    answer = upgraded.analyst.query(*ASKED[name], share=SHARE)
    assert (answer.receipt.reused, answer.receipt.share) == (True, 0)
    assert seen(answer)["figures"] == upgraded.before["answers"][name]["figures"]


def test_the_rows_are_there(upgraded):
    answer = upgraded.analyst.query("hie", QUERIES["join"], share=SHARE, fresh=True)
    assert sum(count for _, count in answer.rows) == pytest.approx(20_190, abs=250)


def test_the_record_of_cells_still_keeps_a_unit_in_its_cell(upgraded, tmp_path):
    with (files("accountant_server.example") / "visits.csv").open() as file:
        row = next(csv.DictReader(file))
    row["site"] = str(int(row["site"]) % 6 + 1)
    (tmp_path / "moved.csv").write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    with pytest.raises(InvalidRequest, match="cell"):
        upgraded.admin.load("hie", tmp_path / "moved.csv", table="visits", replace=True)


def test_the_released_client_works_with_this_server(released, tmp_path):
    with in_process(tmp_path / "home") as server, connect(server) as admin:
        saw = released("call", tmp_path, server.address)
        assert saw["spend"] == spend_of(admin)
    [[count]] = saw["answers"]["count"]["figures"]
    assert count == pytest.approx(20_190, abs=250)
    assert all(saw["answers"][name]["figures"] for name in ASKED)
    assert saw["release again"] == saw["answers"]["release"]
    assert saw["too much"] == "BudgetExhausted"
    assert (saw["datasets"], saw["callers"]) == (
        ["hie", "monthly"],
        ["admin", "analyst", "revoked"],
    )
    assert (saw["problems"], saw["approved"]) == ([], len(QUERIES) + 2)
