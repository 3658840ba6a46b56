"""Two servers on one ledger and one home. Processes that race are in the fault test."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from accountant_server.errors import InvalidRequest as Refused
from privacy_accountant import BudgetExhausted, NotFound, RequestIdConflict, Unauthenticated
from tests.conftest import connect, in_process
from tests.harness import ServerProcess, budget_only
from tests.operations.support import COUNT, load_visits, spend, visits_file, whole_journal


@pytest.fixture
def replica(running, database_url):
    with in_process(running.home, database_url) as second:
        yield second


def test_a_change_on_one_replica_holds_at_the_next_call_on_the_other(client, replica, tmp_path):
    def count():
        return round(app.query("d", COUNT, epsilon=1000).rows[0][0])

    with connect(replica) as other, pytest.raises(NotFound):
        other.budget("d")
    load_visits(client, "d", tmp_path, epsilon=1e6, rows=30)
    with connect(replica, client.create_token("app", role="producer", datasets=["d"])) as app:
        assert count() == 30
        client.load("d", visits_file(tmp_path, rows=60), replace=True)
        assert count() == 60

        client.set_quota("d", "app", 0.05)
        with pytest.raises(BudgetExhausted):
            spend(app, "d")
        client.set_quota("d", "app", 0.5)
        spend(app, "d", request_id="seen")

        client.archive_dataset("d")
        with pytest.raises(NotFound):
            spend(app, "d")
        client.revoke_token("app")
        with pytest.raises(Unauthenticated):
            spend(app, "d", request_id="seen")


def test_one_id_raced_on_two_datasets_is_charged_once(client, replica):
    """The two commits lock different accounts, so only the unique id keeps them apart."""

    def attempt(who, dataset, request_id):
        try:
            return bool(spend(who, dataset, 0.01, request_id=request_id))
        except RequestIdConflict:
            return False

    for dataset in "ab":
        client.create_dataset(budget_only(dataset))
    with connect(replica, retry_for=0) as other, ThreadPoolExecutor(2) as pool:
        for number in range(20):
            assert sum(pool.map(attempt, [client, other], "ab", [str(number)] * 2)) == 1
    assert sum(len(whole_journal(client, dataset, kind="release")) for dataset in "ab") == 20


def test_a_replica_with_a_home_of_its_own_refuses_to_start(client, tmp_path, database_url):
    client.create_dataset(budget_only("d"))
    with (
        pytest.raises(Refused, match=r"not the home of this ledger.*--adopt-home"),
        in_process(tmp_path / "another", database_url),
    ):
        pass
    assert spend(client, "d").receipt.fraction_remaining == 0.9


@pytest.mark.extended
def test_servers_that_start_together_migrate_once(tmp_path, database_url, sql):
    with ExitStack() as stack:
        servers = [ServerProcess(tmp_path / "home", database_url).launch() for _ in range(3)]
        for server in list(map(stack.push, servers)):
            server.wait_until_listening()
    for table in ("alembic_version", "state", "tokens", "journal"):
        assert sql(f"SELECT COUNT(*) FROM {table}") == [(1,)]
