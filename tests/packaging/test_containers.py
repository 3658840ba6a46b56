"""The compose file and the image's commands, without a container engine."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from accountant_server.settings import Settings
from tests.conftest import needs
from tests.harness import ServerProcess, budget_only, clean_environment, free_port
from tests.operations.support import samples, scrape
from tests.packaging.conftest import ROOT, run

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

PASSWORD = "not in the file: p@ss/word"
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[-1]


@pytest.fixture(scope="module")
def config_command():
    compose = needs(shutil.which("docker-compose"), "docker-compose")
    return [compose, "--env-file", "/dev/null", "config", "--format", "json"]


@pytest.fixture(scope="module")
def services(config_command):
    return json.loads(run(*config_command, cwd=ROOT, POSTGRES_PASSWORD=PASSWORD))["services"]


def test_there_is_no_default_password(config_command):
    environment = clean_environment(POSTGRES_PASSWORD="")
    done = subprocess.run(config_command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode != 0 and "POSTGRES_PASSWORD" in done.stderr


def test_two_confined_replicas_share_a_volume_and_a_database(services):
    first, second, database = (services[n] for n in ("accountant", "accountant-2", "postgres"))
    assert first | {"ports": None} == second | {"ports": None}
    assert [port["host_ip"] for port in first["ports"] + second["ports"]] == ["127.0.0.1"] * 4
    metrics_port = int(first["environment"]["ACCOUNTANT_METRICS_ADDRESS"].rpartition(":")[2])
    assert [port["target"] for port in first["ports"]] == [50051, metrics_port]
    assert (
        int(first["mem_limit"]) == Settings(memory=first["environment"]["ACCOUNTANT_MEMORY"]).memory
    )
    assert "ports" not in database
    assert first["environment"]["PGPASSWORD"] == database["environment"]["POSTGRES_PASSWORD"]
    assert f"ACCOUNTANT_HOME={first['volumes'][0]['target']}" in instruction("ENV").split()
    assert int(instruction("USER")) > 0 and database["user"] == "postgres"
    for service in services.values():
        assert service["healthcheck"]["test"] and service["volumes"][0]["type"] == "volume"


def test_the_images_commands_run_two_replicas(services, install, postgres, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    programs = install("--constraint", source / "requirements.lock", f"{source}[postgres]")
    program, *start = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
    _, _, *check = services["accountant"]["healthcheck"]["test"]
    url = postgres.new_database().replace("postgresql:", "postgresql+psycopg:")
    variables = services["accountant"]["environment"] | {"ACCOUNTANT_DATABASE_URL": url}

    with ExitStack() as stack:
        replicas = [ServerProcess(tmp_path / "volume") for _ in range(2)]
        for replica in replicas:
            assert start[-1] == "0.0.0.0:50051"  # which gives way to a free port on loopback
            replica.command = [programs / program, *start[:-1], replica.address]
            replica.environment |= variables | {"ACCOUNTANT_HOME": str(replica.home)}
            replica.environment["ACCOUNTANT_METRICS_ADDRESS"] = f"127.0.0.1:{free_port()}"
            stack.push(replica.launch())
        for replica in replicas:
            replica.wait_until_listening()
            run(programs / program, *check, cwd=tmp_path, ACCOUNTANT_ADDRESS=replica.address)
        one, other = (stack.enter_context(replica.client()) for replica in replicas)
        one.create_dataset(budget_only("clicks"))
        other.release("clicks", 1, sensitivity=1, share=0.25)
        assert one.budget("clicks").fraction_remaining == pytest.approx(0.75)
        exposed = samples(scrape(replicas[0].environment["ACCOUNTANT_METRICS_ADDRESS"]))
        assert exposed["accountant_budget_remaining_ratio", "clicks"] == pytest.approx(0.75)
        assert [replica.stop() for replica in replicas] == [0, 0]
