import pytest

from tests.ingest.loads import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
