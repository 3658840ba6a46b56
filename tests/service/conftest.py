import pytest

from tests.conftest import connect
from tests.operations.support import load_visits


@pytest.fixture
def visits(admin, name, tmp_path):
    """A dataset whose noise is so wide that two draws never agree."""
    load_visits(admin, name, tmp_path, epsilon=1)
    return name


@pytest.fixture
def analyst(admin, server, visits):
    token = admin.create_token(visits, role="analyst", datasets=[visits])
    with connect(server, token, retry_for=0) as client:
        yield client
