import uuid

import pytest
from adbc_driver_flightsql import dbapi

from tests.client import ward

BY_SITE = "SELECT site, COUNT(*) AS n FROM stays GROUP BY site ORDER BY site"


def driver(server, token, scheme="grpc", options=None, **headers):
    given = {"adbc.flight.sql.authorization_header": f"Bearer {token}"} | (options or {})
    for header, value in headers.items():
        given[f"adbc.flight.sql.rpc.call_header.x-accountant-{header.replace('_', '-')}"] = value
    return dbapi.connect(f"{scheme}://{server.address}", db_kwargs=given, autocommit=True)


def read(db, sql, parameters=None):
    with db.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetch_arrow_table()


def spent(admin, dataset):
    return 1 - admin.budget(dataset).fraction_remaining


@pytest.fixture
def stays(admin, name, tmp_path):
    return ward.create(admin, name, tmp_path)


@pytest.fixture
def token(admin, stays):
    return admin.create_token(uuid.uuid4().hex, role="analyst", datasets=stays, default_share=0.01)


@pytest.fixture(scope="session")
def shared_token(admin, tmp_path_factory):
    """For tests that spend nothing."""
    name = ward.create(admin, f"d{uuid.uuid4().hex}", tmp_path_factory.mktemp("stays"))
    return admin.create_token(name, role="analyst", datasets=name, default_share=0.01)


@pytest.fixture
def db(server, token):
    with driver(server, token) as connection:
        yield connection
