"""No answer leaves unless its charge would outlast a restore."""

import errno

import pytest

from accountant_server.ledger import marks
from accountant_server.rpc.messages import queries
from privacy_accountant import AccountantError
from tests.query.support import dataset_file

COUNT = "SELECT COUNT(*) FROM t"


@pytest.fixture
def loaded(admin, name, tmp_path):
    admin.create_dataset(dataset_file({"v": 'type = "int"'}, name=name))
    (file := tmp_path / "t.csv").write_text("v\n1\n2\n")
    admin.load(name, file)
    return name


def test_a_retry_is_not_answered_until_its_debit_is_marked(admin, loaded, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(marks, "_write", fail)
        for _ in range(2):
            with pytest.raises(AccountantError):
                admin.query(loaded, COUNT, share=0.5, request_id=loaded, timeout=1)
    assert admin.query(loaded, COUNT, share=0.5, request_id=loaded).rows
    assert admin.budget(loaded).fraction_remaining == pytest.approx(0.5)


def test_a_request_that_is_not_recorded_cannot_read_real_rows(admin, loaded, monkeypatch):
    """As a protocol would ask that told the path of the sandbox, and not the query."""
    request = queries.Request
    monkeypatch.setattr(queries, "Request", lambda *fields: request(*fields)._replace(sandbox=True))
    with pytest.raises(AccountantError):
        admin.query(loaded, COUNT, share=0.5, timeout=1)
