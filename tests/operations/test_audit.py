"""What `audit verify` catches, and what `audit list` gives."""

import hashlib
from datetime import timedelta

import orjson
import pytest

from accountant_server.service import audit
from privacy_accountant import BudgetExhausted, InvalidRequest
from tests.conftest import connect
from tests.harness import budget_only
from tests.operations.support import COUNT, load_visits, spend, whole_journal

# Entries 1 to 3 set the dataset up, 4 to 6 are releases, and 7 is a query on one cell.
TAMPERING = [
    ("UPDATE journal SET caller = 'other' {} AND sequence = 5", "Entry 5 does not match its hash"),
    ("UPDATE journal SET loss = '1' {} AND sequence = 5", "Entry 5 was not charged what"),
    ("UPDATE journal SET detail = 'x' {} AND sequence = 5", "Entry 5 cannot be read"),
    ("DELETE FROM journal {} AND sequence = 5", "Entries 5 to 5 are missing"),
    ("DELETE FROM journal {} AND sequence = 1", "Entries 1 to 1 are missing"),
    ("DELETE FROM journal {} AND sequence > 5", "ends at entry 5, but the account is at 7"),
    ("DELETE FROM journal {}", "ends at entry 0"),
    ("UPDATE accounts SET sequence = 6 {}", "goes on past"),
    ("UPDATE accounts SET everywhere = '0 0' {}", "balances are not what"),
    ("UPDATE accounts SET peak = '0 0' {}", "balances are not what"),
    ("UPDATE accounts SET total = '0 0' {}", "balances are not what"),
    ('UPDATE accounts SET quotas = \'{{"admin":"0 0"}}\' {}', "balances are not what"),
    ("DELETE FROM cell_pages {}", "balances are not what"),
    ("UPDATE accounts SET everywhere = 'none' {}", "cannot be read"),
    ("DELETE FROM accounts {}", "account is missing"),
    ("UPDATE datasets SET quotas = '{{}}'", "not those that the journal records"),
]
TABLES = ["journal", "accounts", "cell_pages", "datasets"]


@pytest.fixture
def receipt(client, sql, database_url, tmp_path):
    """The last of a short journal, whose triggers are gone as a database's owner could have it."""
    load_visits(client, "d", tmp_path)
    client.set_quota("d", "admin", 0.9)
    for _ in range(3):
        spend(client, "d")
    if database_url.startswith("sqlite"):
        sql("DROP TRIGGER journal_no_update")
        sql("DROP TRIGGER journal_no_delete")
    else:
        sql("DROP TRIGGER journal_append_only ON journal")
    return client.query("d", f"{COUNT} WHERE site = 1", share=0.1).receipt


def keep_copy(sql):
    for table in TABLES:
        sql(f"CREATE TABLE kept_{table} AS SELECT * FROM {table}")


def put_back(sql):
    for table in TABLES:
        sql(f"DELETE FROM {table}")
        sql(f"INSERT INTO {table} SELECT * FROM kept_{table}")


def test_verify_names_each_kind_of_tampering(client, sql, receipt):
    keep_copy(sql)
    for statement, expected in TAMPERING:
        assert client.verify("d", receipt).problems == []
        sql(statement.format("WHERE dataset = 'd'"))
        assert expected in " ".join(client.verify("d").problems), statement
        put_back(sql)


def test_a_damaged_journal_can_still_be_read(client, sql, receipt):
    sql("UPDATE journal SET loss = 'x' WHERE dataset = 'd' AND sequence = 5")
    assert whole_journal(client, "d")[4].loss == "x"
    sql("DELETE FROM journal")
    assert client.usage("d").spend == []


def test_a_truncation_with_matching_balances_is_caught_by_the_mark_or_a_receipt(
    client, running, sql, receipt
):
    keep_copy(sql)
    lost = spend(client, "d").receipt
    put_back(sql)
    [problem] = client.verify("d").problems
    assert "lacks entry 8 as it was recorded outside the database" in problem

    next((running.home / "marks").glob("*-d")).unlink()
    [problem] = client.verify("d", receipt).problems
    assert "marks/ is missing" in problem
    assert client.verify("d", lost).problems == ["The receipt is not in the journal."]


def test_an_edit_with_a_recomputed_chain_is_caught(client, sql, receipt):
    """The hash is worked out here as the manual tells an auditor to."""
    head = ""
    for *fields, stored in sql("SELECT * FROM journal WHERE dataset = 'd' ORDER BY sequence"):
        fields[7] = "forged" if fields[1] == 5 else fields[7]
        head = hashlib.sha256(orjson.dumps([head, *fields])).hexdigest()
        assert (head == stored) == (fields[1] < 5)
        where = f"WHERE dataset = 'd' AND sequence = {fields[1]}"
        sql(f"UPDATE journal SET reason = '{fields[7]}', hash = '{head}' {where}")
    sql(f"UPDATE accounts SET head = '{head}' WHERE dataset = 'd'")
    by_mark, by_receipt = client.verify("d", receipt).problems
    assert "outside the database" in by_mark
    assert "receipt" in by_receipt


def test_the_journal_says_who_what_and_why_and_filters_and_pages(client, running, monkeypatch):
    client.create_dataset(budget_only("d"), reason="new")
    token = client.create_token("app", role="producer", datasets=["d"], reason="joined")
    client.set_quota("d", "app", 0.5, reason="fair")
    with connect(running, token) as app:
        for _ in range(3):
            spend(app, "d", reason="daily")
    client.raise_budget("d", epsilon=2, reason="board")
    client.update_dataset(budget_only("d", epsilon=2.0), reason="tidy")
    client.revoke_token("app", reason="left")
    client.archive_dataset("d", reason="over")

    entries = whole_journal(client, "d")
    assert [(entry.kind, entry.caller, entry.reason) for entry in entries] == [
        ("create", "admin", "new"),
        ("token", "admin", "joined"),
        ("quota", "admin", "fair"),
        *[("release", "app", "daily")] * 3,
        ("raise", "admin", "board"),
        ("update", "admin", "tidy"),
        ("token", "admin", "left"),
        ("archive", "admin", "over"),
    ]
    assert client.verify("d").problems == client.verify().problems == []
    for size in (1, 3, 10):
        assert whole_journal(client, "d", size) == entries
    assert client.journal("d", page_size=10).next_after == 0
    assert whole_journal(client, "d", 2, caller="app") == entries[3:6]
    assert whole_journal(client, "d", 1, kind="token") == [entries[1], entries[8]]
    assert whole_journal(client, "d", 2, since=entries[2].at, until=entries[7].at) == entries[2:7]
    assert whole_journal(client, "d", since=entries[-1].at + timedelta(seconds=1)) == []
    assert whole_journal(client, "d", caller="app' OR '1'='1") == []
    assert client.journal("d", after=2**64 - 1).entries == []
    with pytest.raises(InvalidRequest, match="10,000"):
        client.journal("d", page_size=10_001)
    assert [caller.approved for caller in client.usage("d").callers] == [3]

    monkeypatch.setattr(audit, "_PAGE_BYTES", 500)
    assert len(client.journal("d").entries) < len(entries)
    assert whole_journal(client, "d") == entries


def test_refusals_are_coalesced_and_all_counted(admin, name):
    admin.create_dataset(budget_only(name))
    spend(admin, name, 1)
    for _ in range(50):
        with pytest.raises(BudgetExhausted):
            spend(admin, name)
    assert [e.detail["count"] for e in whole_journal(admin, name, kind="refusal")] == [1, 49]
    assert admin.verify(name).problems == []
