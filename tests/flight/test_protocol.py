"""Through Arrow's own C++ client, one call at a time."""

import json

import pyarrow as pa
import pytest
from pyarrow import flight

from accountant_server.flight import protocol_pb2 as pb
from accountant_server.flight.wire import pack, unpack
from tests.conftest import in_process
from tests.flight.conftest import BY_SITE, spent
from tests.harness import budget_only


@pytest.fixture
def client(server):
    with flight.connect(f"grpc://{server.address}") as connection:
        yield connection


def bearing(token, **options):
    authorization = (b"authorization", f"Bearer {token}".encode())
    return flight.FlightCallOptions(headers=[authorization], **options)


def described(message):
    return flight.FlightDescriptor.for_command(pack(message))


def ticket_for(client, token, sql):
    command = described(pb.CommandStatementQuery(query=sql))
    info = client.get_flight_info(command, bearing(token))
    return info.endpoints[0].ticket


@pytest.mark.parametrize("executions", [1, 2])  # the second is free, and its answer is not stored
def test_fetching_twice_pays_once_on_any_replica(server, client, token, admin, stays, executions):
    *_, ticket = (ticket_for(client, token, BY_SITE) for _ in range(executions))
    tables = [client.do_get(ticket, bearing(token)).read_all() for _ in range(2)]
    with in_process(server.home) as replica, flight.connect(f"grpc://{replica.address}") as other:
        tables.append(other.do_get(ticket, bearing(token)).read_all())
    assert tables[0] == tables[1] == tables[2]
    receipts = [json.loads(table.schema.metadata[b"accountant.receipt"]) for table in tables]
    assert [receipt["replayed"] for receipt in receipts] == [False, True, True]
    assert spent(admin, stays) == pytest.approx(0.01)


def test_a_ticket_is_no_credential(client, token, admin, stays):
    stranger = admin.create_token(stays, role="analyst")
    with pytest.raises(pa.ArrowKeyError, match="no dataset"):
        client.do_get(ticket_for(client, token, BY_SITE), bearing(stranger)).read_all()
    with pytest.raises(flight.FlightUnauthenticatedError):
        client.do_get(ticket_for(client, token, BY_SITE), bearing("pa_wrong")).read_all()


@pytest.mark.extended
def test_a_long_answer_comes_in_batches(client, admin, name, tmp_path):
    columns = "[tables.t.columns]\ng = { type = 'int', min = 1, max = 100000, required = true }"
    admin.create_dataset(budget_only(name) + columns)
    (tmp_path / "t.csv").write_text("g\n1\n")
    admin.load(name, tmp_path / "t.csv")
    token = admin.create_token(name, role="analyst", datasets=name, default_share=0.1)
    ticket = ticket_for(client, token, "SELECT g, COUNT(*) FROM t GROUP BY g")
    table = client.do_get(ticket, bearing(token)).read_all()
    assert table["g"].num_chunks > 1
    assert sorted(table["g"].to_pylist()) == list(range(1, 100_001))


@pytest.mark.parametrize(
    ("command", "column", "expected"),
    [
        (pb.CommandGetTables(table_name_filter_pattern="st_y%"), "table_name", ["stays"]),
        (pb.CommandGetTables(table_name_filter_pattern="st\\_y%"), "table_name", []),
        (pb.CommandGetTables(table_types=["VIEW"]), "table_name", []),
        (pb.CommandGetTables(catalog="other"), "table_name", []),
        (pb.CommandGetDbSchemas(db_schema_filter_pattern="x%"), "db_schema_name", []),
        (pb.CommandGetXdbcTypeInfo(data_type=12), "type_name", ["VARCHAR"]),
        (pb.CommandGetSqlInfo(info=[3, 504, 9999]), "value", [True, '"']),
    ],
)
def test_listings_follow_their_filters(client, shared_token, command, column, expected):
    info = client.get_flight_info(described(command), bearing(shared_token))
    table = client.do_get(info.endpoints[0].ticket, bearing(shared_token)).read_all()
    assert table[column].to_pylist() == expected
    assert (
        table.schema
        == info.schema
        == client.get_schema(info.descriptor, bearing(shared_token)).schema
    )


@pytest.mark.parametrize(
    ("values", "compression", "refusal"),
    [
        ([1, 2], None, "one row"),
        ([[1]], None, "must be a number"),
        ([b"bytes"], None, "cannot be used"),
        ([1], "zstd", "without compression"),
    ],
)
def test_parameters_that_cannot_be_bound_are_refused(
    client, shared_token, values, compression, refusal
):
    asked = pb.ActionCreatePreparedStatementRequest(query="SELECT SUM(age * ?) FROM stays")
    action = flight.Action("CreatePreparedStatement", pack(asked))
    [result] = client.do_action(action, bearing(shared_token))
    prepared = unpack(result.body.to_pybytes()).read(pb.ActionCreatePreparedStatementResult)
    assert pa.ipc.read_schema(pa.py_buffer(prepared.parameter_schema)).names == ["1"]
    handle = prepared.prepared_statement_handle
    command = described(pb.CommandPreparedStatementQuery(prepared_statement_handle=handle))
    row = pa.table({"1": values})
    options = bearing(shared_token, write_options=pa.ipc.IpcWriteOptions(compression=compression))
    with pytest.raises(pa.ArrowInvalid, match=refusal):
        writer, _ = client.do_put(command, row.schema, options)
        with writer:
            writer.write_table(row)


def test_what_is_not_flight_sql_is_refused_in_words(client, shared_token):
    for descriptor in (
        flight.FlightDescriptor.for_path("stays"),
        flight.FlightDescriptor.for_command(b"SELECT 1"),
    ):
        with pytest.raises(pa.ArrowInvalid, match="Flight SQL"):
            client.get_flight_info(descriptor, bearing(shared_token))
    with pytest.raises(pa.ArrowInvalid, match="no transactions"):
        list(client.do_action(flight.Action("BeginTransaction", b""), bearing(shared_token)))
