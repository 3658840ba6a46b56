"""Every command, its JSON and its exit statuses."""

import json
import subprocess
import sys

import pytest
import typer.main

from accountant_server.cli.main import app
from tests.cli.manual import run_page
from tests.client import ward
from tests.client.conftest import silent_address
from tests.conftest import in_process
from tests.harness import ACCOUNTANT, budget_only, clean_environment

COUNT = "SELECT COUNT(*) FROM stays"


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands(typer.main.get_command(app)))


def test_every_command_has_an_example_and_json():
    for name, command in COMMANDS.items():
        assert f"  accountant {name}" in command.help
        assert name == "serve" or any("--json" in option.opts for option in command.params), name


@pytest.mark.parametrize("as_json", [False, True], ids=["text", "json"])
def test_an_administrators_day(cli, name, tmp_path, as_json):
    file, rows = tmp_path / "ward.toml", ward.write_rows(tmp_path / "stays.csv")
    file.write_text(ward.definition(name, 1), encoding="utf-8-sig")  # as Notepad saves it
    day = [
        (["health"], "is serving", "serving"),
        (["dataset", "example", tmp_path / "example"], "hie.toml", "files"),
        (["dataset", "draft", rows], 'day = { type = "date" }', "definition"),
        (["dataset", "create", "--file", file], "nothing loaded yet", "tables"),
        (["dataset", "create", f"{name}2", "--epsilon", 1, "--delta", 1e-6], "each row", "policy"),
        (["dataset", "update", "--file", file], "Updated", "tables"),
        (["dataset", "load", name, rows], "Loaded 240 rows", "rows_loaded"),
        (["dataset", "load", name, rows, "--append", "--again", "--id", "x"], "240 units", "notes"),
        (["dataset", "outcome", name, "x"], "took effect earlier", "replayed"),
        (["dataset", "erase", name, "--unit", 1, "--reason", "Asked"], "2 rows", "units_found"),
        (["dataset", "show", name, "--toml"], "[budget]", "definition"),
        (["dataset", "show", name], "1, 2, 3; required", "partition_by"),
        (["dataset", "list"], name, "fraction_remaining"),
        (["dataset", "bounds", name, "age", "--share", 0.25], "Cost 25.0%", "rows"),
        (["query", name, COUNT, "--share", 0.25], "50.0% is left", "intervals"),
        (["budget", "raise", name, "--epsilon", 2, "--reason", "Board"], "ε = 2,", "epsilon"),
        (["budget", "quota", name, name, "--share", 0.25], "25.0%", "quotas"),
        (["token", "create", name, "--role", "analyst", "--dataset", name], "pa_", "token"),
        (["budget", "show", name], "left of the quota", "guarantee"),
        (["budget", "quota", name, name, "--lift"], "Left", "quotas"),
        (["token", "rotate", name, "--grace", "1h", "--expires-in", "2d"], "pa_", "token"),
        (["token", "list"], "active until", "expires_at"),
        (["token", "revoke", name], "Revoked", "revoked"),
        (["token", "map", name, "--role", "admin"], "have the role admin", "mapped"),
        (["token", "groups"], "admin", "default_share"),
        (["token", "unmap", name], "gives its members nothing", "mapped"),
        (["audit", "list", name], "[Board]", "entries"),
        (["audit", "verify", name], "is sound", "ok"),
        (["audit", "reconcile", name], "not behind", "entries_lost"),
        (["dataset", "archive", name], "Archived", "archived"),
    ]
    for arguments, text, key in day:
        if as_json:
            result = json.loads(cli(*arguments, "--json").stdout)
            assert key in (result[0] if isinstance(result, list) else result)
        else:
            assert text in cli(*arguments).stdout
    # These are tested below, or with their pages.
    elsewhere = {"demo", "serve", "plan", "report", "regress", "token lift"}
    run = [" ".join(map(str, arguments)) for arguments, _, _ in day]
    assert {each for each in COMMANDS if not any(r.startswith(each) for r in run)} == elsewhere


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        (["query", "DATASET", COUNT, "--share", 1], 3, "BUDGET_EXHAUSTED"),
        (["query", "DATASET", COUNT, "--share", 1, "--dry-run"], 3, "BUDGET_EXHAUSTED"),
        (["query", "DATASET", "SELECT * FROM stays", "--share", 0.1], 1, "INVALID_REQUEST"),
        (["query", "DATASET", COUNT, "--epsilon", "nan"], 1, "INVALID_REQUEST"),
        (["query", "absent", COUNT, "--share", 0.1], 1, "NOT_FOUND"),
        (["query", "DATASET", COUNT], 2, "WRONG_USAGE"),
        (["query", "DATASET", COUNT, "--share", 0.1, "--epsilon", 1], 2, "WRONG_USAGE"),
        (["query", "DATASET", COUNT, "--share", "a tenth"], 2, "WRONG_USAGE"),
        (["query", "DATASET", COUNT, "--share", 0.1, "--param", "x"], 2, "WRONG_USAGE"),
        (["budget", "raise", "DATASET", "--epsilon", 2], 2, "WRONG_USAGE"),
        (["budget", "show", "DATASET", "--home", "absent"], 1, "UNAUTHENTICATED"),
        (["dataset", "create", "--file", "absent.toml"], 1, "FAILED"),
        (["dataset", "create", "clicks", "--epsilon", 1], 2, "WRONG_USAGE"),
        (["dataset", "create", 'a"\nb', "--epsilon", 1, "--delta", 1e-6], 1, "INVALID_REQUEST"),
        (["dataset", "load", "DATASET", "absent.csv"], 1, "INVALID_REQUEST"),
        (["token", "create", "a", "--role", "admin", "--expires-in", "soon"], 2, "WRONG_USAGE"),
        (["audit", "list", "DATASET", "--kind", "refusals"], 2, "WRONG_USAGE"),
        (["audit", "verify", "DATASET", "--receipt", "12"], 2, "WRONG_USAGE"),
        (["absent"], 2, "WRONG_USAGE"),
    ],
)
def test_a_failure_has_a_status_and_a_message(
    cli, cli_json, admin, stays, arguments, status, reason
):
    admin.release(stays, 0, sensitivity=1, share=0.001, unit="person")
    arguments = [stays if word == "DATASET" else word for word in arguments]
    failed = cli(*arguments, status=status)
    assert failed.stdout == "" and failed.stderr
    assert cli_json(*arguments, status=status)["error"]["reason"] == reason


def test_a_receipt_can_be_verified(cli, cli_json, stays):
    receipt = cli("query", stays, COUNT, "--share", 0.01).stdout.split()[-1]
    assert "with that receipt" in cli("audit", "verify", stays, "--receipt", receipt).stdout
    forged = receipt.split(":")[0] + ":" + "0" * 64
    assert not cli_json("audit", "verify", stays, "--receipt", forged, status=1)["ok"]


def test_a_token_is_all_that_is_printed_and_outranks_admin_token(cli, cli_json, name, stays):
    [token] = cli("token", "create", name, "--role", "analyst", "--dataset", stays).stdout.split()
    assert [each["name"] for each in cli_json("dataset", "list", ACCOUNTANT_TOKEN=token)] == [stays]
    assert "needs admin" in cli("token", "list", status=1, ACCOUNTANT_TOKEN=token).stderr


def test_likely_slips_get_a_warning(cli, name, stays):
    assert "no caller" in cli("budget", "quota", stays, name, "--share", 0.1).stderr
    assert "no dataset" in cli("token", "create", name, "--role", "analyst").stderr


def test_flags_outrank_variables_before_or_after_the_command(cli, server):
    with silent_address() as silent:
        assert "No connection" in cli("health", status=1, ACCOUNTANT_ADDRESS=silent).stderr
        cli("health", "--address", server.address, ACCOUNTANT_ADDRESS=silent)
        cli("--address", server.address, "health", ACCOUNTANT_ADDRESS=silent)


def test_the_example_overwrites_nothing(cli, tmp_path):
    (tmp_path / "visits.csv").write_text("mine")
    cli("dataset", "example", tmp_path, status=1)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"visits.csv": "mine"}


def test_the_demo_ends_on_a_refusal_and_leaves_the_users_ledger_alone(cli, admin, tmp_path):
    ledger = tmp_path / "ledger.sqlite"
    output = cli("demo", ACCOUNTANT_DATABASE_URL=f"sqlite:///{ledger}").stdout
    assert output.count("95% interval") == 4 and output.count("Cost nothing") == 3
    assert output.splitlines()[-1].startswith("Refused")
    assert not ledger.exists()


@pytest.mark.extended
def test_the_demos_dashboard_is_paid_for_once(cli):
    *answered, refused = json.loads(cli("demo", "--json").stdout)
    shares = [step["answer"]["receipt"]["share"] for step in answered]
    assert [share > 0 for share in shares] == [True] * 3 + [False] * 3
    queries = [step["sql"] for step in answered]
    assert queries[1:3] == queries[3:5]
    assert "Nothing was charged" in refused["refusal"]


LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from accountant_server.cli.main import main
main()
"""


@pytest.mark.parametrize("command", ["--help", "budget show {}"])
def test_light_commands_load_no_numeric_library(admin, settings, name, command):
    admin.create_dataset(budget_only(name))
    done = subprocess.run(
        [sys.executable, "-c", LIST_MODULES, *command.format(name).split()],
        env=clean_environment(**settings),
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = set(done.stderr.split())
    heavy = {"numpy", "scipy", "pandas", "pyarrow", "duckdb", "flint", "sqlalchemy", "sqlglot"}
    assert "typer" in loaded and not loaded & heavy


def test_a_pipe_gets_utf8_whatever_the_locale(settings, stays):
    environment = clean_environment(**settings, PYTHONIOENCODING="ascii")
    output = subprocess.check_output([*ACCOUNTANT, "budget", "show", stays], env=environment)
    assert "ε = ".encode() in output and b"\x1b" not in output


@pytest.mark.extended
def test_the_commands_in_the_docs_run(tmp_path):
    with in_process(tmp_path / "home") as server:
        assert "The journal is sound" in run_page("cli.md", server, tmp_path)
    assert (tmp_path / "ages.csv").read_text().startswith("site,age,age_low,age_high\n")
