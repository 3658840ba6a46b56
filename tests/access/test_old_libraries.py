"""The client, installed with the oldest gRPC and protobuf that it allows."""

import pytest

from tests.client import ward
from tests.packaging.conftest import ROOT, install, run  # noqa: F401

pytestmark = pytest.mark.extended

PROGRAM = """
import asyncio, sys
import google.protobuf, grpc
from privacy_accountant import AsyncClient, BudgetExhausted, Client

name, rows = sys.argv[1:]
print(google.protobuf.__version__, grpc.__version__)
with Client() as client:
    client.load(name, rows, replace=True)
    answer = client.query(name, "SELECT site, COUNT(*) FROM stays GROUP BY 1", share=0.5)
    print([(site, round(count)) for site, count in answer.rows])
    print(round(client.release(name, 7, sensitivity=1, share=0.4, unit="person").value))
    try:
        client.release(name, 7, sensitivity=1, share=0.4, unit="person")
    except BudgetExhausted as refusal:
        print(refusal.account)
    client.create_token(name, role="analyst", datasets=name, expires_in=60)
    print(any(each.expires_at for each in client.tokens()), client.verify(name).problems)

async def main():
    async with AsyncClient() as client:
        print(round((await client.budget(name)).fraction_remaining, 3))

asyncio.run(main())
"""


def test_the_client_works_at_its_floors(install, server, admin, name, tmp_path):  # noqa: F811
    # Given as requirements too, or uv would not count the client's dependencies as direct.
    client = ROOT / "client"
    programs = install("--resolution=lowest-direct", "-r", client / "pyproject.toml", client)
    ward.create(admin, name, tmp_path)
    settings = {"ACCOUNTANT_ADDRESS": server.address, "ACCOUNTANT_TOKEN": server.admin_token}
    printed = run(programs / "python", "-c", PROGRAM, name, "stays.csv", cwd=tmp_path, **settings)
    assert printed.splitlines() == [
        "4.22.1 1.49.1",
        "[(1, 80), (2, 80), (3, 80)]",
        "7",
        "dataset",
        "True []",
        "0.1",
    ]
