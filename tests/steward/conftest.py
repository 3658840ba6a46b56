import pytest

from accountant_server.ledger.catalog import read_datasets
from accountant_server.ledger.database import Database
from accountant_server.service.dataset import Dataset
from accountant_server.settings import Settings
from tests.steward.support import Desk


@pytest.fixture
def desk(admin, name, tmp_path):
    return Desk(admin, name, tmp_path)


@pytest.fixture
def stored(server, name):
    """Gives the dataset as the server's ledger has it now."""
    database = Database(Settings(home=server.home).ledger_url)

    def read():
        with database.reading() as session:
            return Dataset(read_datasets(session, name)[name])

    yield read
    database.close()
