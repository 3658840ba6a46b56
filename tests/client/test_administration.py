from datetime import UTC, datetime, timedelta

import pytest

import privacy_accountant as pa
from tests.client import ward


def test_a_datasets_life(client, name, tmp_path):
    created = client.create_dataset(ward.definition(name, epsilon=1))
    [table] = created.tables
    assert (created.unit, created.partition_by, table.loaded) == (["person"], ["site"], False)
    assert (table.columns[1].values, table.columns[2].max) == ([1, 2, 3], 100)

    file, seen = ward.write_rows(tmp_path / "stays.csv"), []
    report = client.load(name, file, progress=lambda *sizes: seen.append(sizes))
    assert report.rows_loaded == ward.ROWS and seen[-1] == (file.stat().st_size,) * 2
    assert client.load(name, str(file), append=True, again=True).units_over_limit == ward.ROWS

    updated = client.update_dataset(ward.definition(name, 1).replace("max = 100", "max = 90"))
    assert updated == client.describe(name) and updated.tables[0].columns[2].max == 90
    assert client.raise_budget(name, epsilon=2, reason="Board").epsilon == 2
    assert client.reconcile(name).entries_lost == 0
    client.archive_dataset(name)
    assert [each.archived for each in client.datasets() if each.name == name] == [True]


def test_a_failed_upload_raises_its_own_error_and_loads_nothing(client, name, tmp_path):
    client.create_dataset(ward.definition(name))
    with pytest.raises(ZeroDivisionError):
        client.load(name, ward.write_rows(tmp_path / "stays.csv"), progress=lambda *_: 1 / 0)
    with pytest.raises(pa.InvalidRequest, match="not a file"):
        client.load(name, tmp_path / "absent")
    assert not client.describe(name).tables[0].loaded


def test_a_refusal_reaches_a_client_that_is_still_sending(client, tmp_path):
    file = tmp_path / "large.csv"
    file.write_bytes(b"x\n" * 2**23)
    for _ in range(10):  # the refusal races with the next chunk
        with pytest.raises(pa.NotFound):
            client.load("absent", file)


def test_a_callers_life(open_client, client, clicks):
    token = client.create_token(clicks, role="producer", datasets=clicks, expires_in=timedelta(1))
    [caller] = [each for each in client.tokens() if each.caller == clicks]
    assert (caller.role, caller.datasets, caller.revoked) == ("producer", [clicks], False)
    assert (caller.expires_at - caller.created_at).total_seconds() == pytest.approx(86400, abs=60)

    producer = open_client(token=token)
    assert client.set_quota(clicks, clicks, 0.25).quotas[0].share == pytest.approx(0.25)
    with pytest.raises(pa.BudgetExhausted) as refused:
        producer.release(clicks, 1, sensitivity=1, share=0.5)
    assert refused.value.account == "quota"
    assert client.set_quota(clicks, clicks, None).quotas == []
    with pytest.raises(pa.PermissionDenied):
        producer.tokens()

    rotated = open_client(token=client.rotate_token(clicks))
    assert [each.name for each in rotated.datasets()] == [clicks]
    client.revoke_token(clicks)
    for ended in (producer, rotated):
        with pytest.raises(pa.Unauthenticated):
            ended.datasets()


def test_the_journal_is_paged_filtered_and_verified(client, clicks):
    receipts = [client.release(clicks, 1, sensitivity=1, share=0.25).receipt for _ in range(3)]
    first = client.journal(clicks, kind="release", page_size=2)
    last = client.journal(clicks, kind="release", after=first.next_after)
    entries = first.entries + last.entries
    assert [entry.entry_hash for entry in entries] == [each.entry_hash for each in receipts]
    assert last.next_after == 0 and entries[0].at.tzinfo is UTC and entries[0].detail
    assert client.journal(clicks, since=datetime(2200, 1, 1)).entries == []

    assert client.verify(clicks, receipts[0]).ok
    assert not client.verify(clicks, (receipts[0].sequence, receipts[1].entry_hash))
    [caller] = client.usage(clicks).callers
    assert (caller.approved, caller.share) == (3, pytest.approx(0.75))
