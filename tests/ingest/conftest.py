import pytest

from tests.ingest.loads import Folder
from tests.ingest.reads import Reader


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)
