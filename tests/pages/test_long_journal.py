from contextlib import closing

import pytest

from accountant_server.kernel.accounting.amounts import Cost
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger.database import Session
from accountant_server.ledger.journal import Event
from accountant_server.service.core import Service
from accountant_server.settings import Settings
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.pages.support import Page, days_ago, run_report, spend

DAYS, EACH_DAY = 1000, 1000


def repeat(home, release):
    """Journals and debits a real release a million times more, without a call for each."""
    cost = Cost(int(release.loss), int(release.delta))
    with closing(Service(Settings(home=home), Sampler())) as service:
        for day in range(DAYS):
            with days_ago(DAYS - day), service.ledger.transaction(["d"]) as transaction:
                for index in range(EACH_DAY):
                    event = Event("release", f"team {index % 20}", "1 value", "", f"{day}-{index}")
                    transaction.post("d", event, release.detail, cost)


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_a_million_entries_are_summed_in_the_database(tmp_path, monkeypatch):
    home, path = tmp_path / "home", tmp_path / "d.html"
    with in_process(home) as server, connect(server) as admin, days_ago(DAYS + 1):
        admin.create_dataset(budget_only("d"))
        spend(admin, "d", 5e-7)
        [release] = admin.journal("d", kind="release").entries
    repeat(home, release)

    fetched, rows = [], Session.rows

    def counting(*arguments, **parameters):
        found = rows(*arguments, **parameters)
        fetched.append(len(found))
        return found

    with in_process(home) as server, connect(server) as admin:
        with monkeypatch.context() as patch:
            patch.setattr(Session, "rows", counting)
            usage = admin.usage("d", timeout=600)
        result = run_report(server, "d", path)

    assert 400 < len(usage.spend) <= sum(fetched) < 1000
    assert result.exit_code == 0
    assert path.stat().st_size < 10_000_000
    page = Page(path.read_text())
    assert "Requests approved1,000,001" in page.text
    assert "Passed 1,000,002 journal entries checked" in page.text
    assert "Budget left50.0%" in page.text
    assert [row[1:3] for row in page.rows["caller-list"][:20]] == [["2.5%", "50,000"]] * 20
