"""Through Apache Arrow's ADBC driver, and the libraries that build on it."""

import json

import pandas
import polars
import pyarrow as pa
import pytest
import sqlalchemy
from adbc_driver_flightsql import dbapi

from tests.client import ward
from tests.conftest import connect, in_process
from tests.flight.conftest import BY_SITE, driver, read, spent
from tests.operations.test_serving import pem  # noqa: F401

EIGHTY_EACH = pytest.approx([80] * 3, abs=1)


def test_pandas_pays_the_default_and_polars_reuses_it(db, admin, stays):
    frame = pandas.read_sql(BY_SITE, db)
    assert (list(frame.site), list(frame.n)) == ([1, 2, 3], EIGHTY_EACH)
    assert polars.read_database(BY_SITE, db)["n"].to_list() == list(frame.n)
    assert spent(admin, stays) == pytest.approx(0.01)


def test_sqlalchemy_reflects_and_queries(server, token, stays):
    engine = sqlalchemy.create_engine(
        f"adbc+flightsql://:{token}@{server.address}?tls=false",
        connect_args={"autocommit": True},
        pool_pre_ping=True,
    )
    assert sqlalchemy.inspect(engine).get_schema_names() == [stays]
    table = sqlalchemy.Table("stays", sqlalchemy.MetaData(), schema=stays, autoload_with=engine)
    query = sqlalchemy.select(table.c.site, sqlalchemy.func.count().label("n"))
    query = query.where(table.c.age > 15).group_by(table.c.site).order_by(table.c.site)
    assert list(pandas.read_sql(query, engine).n) == pytest.approx([0, 80, 80], abs=1)
    engine.dispose()


def test_over_tls_with_a_password(pem, tmp_path):  # noqa: F811
    files = {"tls_cert": pem / "server.crt", "tls_key": pem / "server.key"}
    with (
        in_process(tmp_path / "home", **files) as server,
        connect(server, tls_ca=pem / "ca.crt") as admin,
    ):
        ward.create(admin, "ward", tmp_path)
        token = admin.create_token("bi", role="analyst", datasets="ward", default_max_error=0.1)
        options = {"adbc.flight.sql.client_option.tls_root_certs": (pem / "ca.crt").read_text()}
        options |= {"username": "anyone", "password": token}
        with dbapi.connect(f"grpc+tls://{server.address}", options, autocommit=True) as db:
            table = read(db, BY_SITE)
        assert table["n"].to_pylist() == EIGHTY_EACH
        error = json.loads(table.field("n").metadata[b"accountant.max_error"])
        assert error == pytest.approx(0.1, rel=0.01)
        with pytest.raises(dbapi.Error), driver(server, token) as in_the_clear:
            read(in_the_clear, BY_SITE)


def listed(db):
    catalogs = db.adbc_get_objects().read_all().to_pylist()
    return {
        schema["db_schema_name"]: {
            table["table_name"]: [column["column_name"] for column in table["table_columns"]]
            for table in schema["db_schema_tables"]
        }
        for catalog in catalogs
        for schema in catalog["catalog_db_schemas"]
    }


def test_a_wrong_expired_or_revoked_token_reads_and_lists_nothing(server, admin, stays):
    terms = {"role": "analyst", "datasets": stays, "default_share": 0.01}
    expired = admin.create_token(f"{stays}-expired", expires_in=1e-6, **terms)
    revoked = admin.create_token(f"{stays}-revoked", **terms)
    with driver(server, revoked) as db:
        assert stays in listed(db)
    admin.revoke_token(f"{stays}-revoked")
    for token in ("pa_wrong", "", expired, revoked):
        with driver(server, token) as db:
            for attempt in (listed, lambda db: read(db, BY_SITE)):
                with pytest.raises(dbapi.Error, match="UNAUTHENTICATED"):
                    attempt(db)
    assert spent(admin, stays) == 0


def test_an_ungranted_token_reads_and_lists_nothing(server, admin, stays):
    with driver(server, admin.create_token(stays, role="analyst", default_share=0.01)) as db:
        assert listed(db) == {}
        for sql in (BY_SITE, f"SELECT COUNT(*) FROM {stays}.stays"):
            with pytest.raises(dbapi.Error, match="no dataset"):
                read(db, sql)
    auditor = admin.create_token(f"{stays}-a", role="auditor", datasets=stays, default_share=0.01)
    with driver(server, auditor) as db, pytest.raises(dbapi.Error, match="role auditor"):
        read(db, BY_SITE)
    assert spent(admin, stays) == 0


def test_browsing_and_schemas_are_free_and_work_with_no_budget_left(db, admin, stays):
    answered = read(db, BY_SITE).schema
    admin.release(stays, 1, sensitivity=1, share=0.99, unit="person")
    entries = admin.journal(stays).entries
    assert listed(db)[stays]["stays"][:3] == ["person", "site", "age"]
    assert db.adbc_get_table_schema("stays", db_schema_filter=stays).field("day").type == "date32"
    assert db.adbc_get_table_types() == ["TABLE"]
    assert db.adbc_get_info()["vendor_name"] == "Privacy accountant"
    with db.cursor() as cursor:
        assert cursor.adbc_execute_schema(BY_SITE) == answered
        assert cursor.adbc_execute_schema("SELECT AVG(age) AS a FROM stays").names == ["a"]
    assert admin.journal(stays).entries == entries
    with pytest.raises(dbapi.Error, match="budget"):
        read(db, "SELECT AVG(age) FROM stays")


def test_parameters_and_every_type(db):
    sql = (
        "SELECT smoker, note, day, moment, bed, COUNT(*) AS n FROM stays"
        " WHERE age > ? AND note = ? AND day = ? AND moment = ? AND smoker = ? GROUP BY ALL"
    )
    table = read(db, sql, (15, ward.HTML, ward.DAY, ward.MOMENT, True))
    [row] = [row for row in table.to_pylist() if row["n"] > 5]
    assert list(row.values()) == [
        *(True, ward.HTML, ward.DAY, ward.MOMENT, None, pytest.approx(40, abs=1))
    ]
    named = pa.record_batch({"low": [25], "high": [99]})
    counted = read(db, "SELECT COUNT(*) FROM stays WHERE age < $high AND age > $low", named)
    assert counted[0].to_pylist() == pytest.approx([80], abs=1)


def test_intervals_and_the_receipt_travel_as_metadata_and_as_columns(server, token, stays):
    with driver(server, token, share="0.02", columns="intervals, warnings, receipt") as db:
        table = read(db, BY_SITE)
        with db.cursor() as cursor:
            assert cursor.adbc_execute_schema(BY_SITE) == table.schema
    assert table.column_names[:5] == ["site", "n", "n_low", "n_high", "warnings"]
    receipt = json.loads(table.schema.metadata[b"accountant.receipt"])
    assert (receipt["dataset"], receipt["share"]) == (stays, pytest.approx(0.02))
    assert json.loads(table.schema.metadata[b"accountant.warnings"]) == []
    intervals = json.loads(table.field("n").metadata[b"accountant.intervals"])
    for row, (low, high) in zip(table.to_pylist(), intervals, strict=True):
        assert low == row["n_low"] < row["n"] < row["n_high"] == high
        assert row["receipt_request_id"] == receipt["request_id"]


def test_warnings_and_options_reach_the_tool(server, token):
    with driver(server, token, columns="warnings") as db:
        table = read(db, "SELECT DISTINCT day FROM stays")
    [warning] = json.loads(table.schema.metadata[b"accountant.warnings"])
    assert (warning["code"], warning["columns"]) == ("rare_values", ["day"])
    assert table["warnings"].to_pylist() == [warning["message"]]
    with driver(server, token, population="true") as db:
        table = read(db, "SELECT AVG(age) FROM stays")
    assert table.schema.metadata[b"accountant.population"] == b"true"


def test_with_no_default_cost_the_refusal_names_the_remedy(server, admin, stays):
    token = admin.create_token(stays, role="analyst", datasets=stays)
    with driver(server, token) as db:
        assert read(db, "SELECT 1 AS one").to_pylist() == [{"one": 1}]
        with pytest.raises(dbapi.Error, match=r"--default-share.*x-accountant-share"):
            read(db, BY_SITE)
        with pytest.raises(dbapi.Error, match="height"):
            read(db, "SELECT AVG(height) FROM stays WHERE age > ?", (1,))
    assert spent(admin, stays) == 0


def test_what_tools_wrap_around_a_query_costs_no_more(db, admin, stays):
    first = read(db, BY_SITE)["n"].to_pylist()
    quoted = BY_SITE.replace("FROM stays", f'FROM "{stays}"."stays"')
    assert read(db, f"SELECT * FROM ({quoted}) AS t LIMIT 1000")["n"].to_pylist() == first
    assert read(db, "SELECT * FROM stays WHERE 1 = 0").column_names[:2] == ["person", "site"]
    with pytest.raises(dbapi.Error, match=r"COUNT\(\*\)"):
        read(db, "SELECT * FROM stays LIMIT 100")
    assert spent(admin, stays) == pytest.approx(0.01)


def test_a_caller_with_several_datasets_names_one(server, admin, stays, tmp_path):
    other = ward.create(admin, f"{stays}_2", tmp_path)
    token = admin.create_token(stays, role="analyst", datasets=[stays, other], default_share=0.01)
    with driver(server, token) as db, pytest.raises(dbapi.Error, match="several datasets"):
        read(db, BY_SITE)
    with driver(server, token, dataset=other) as db:
        read(db, BY_SITE)
    assert (spent(admin, stays), spent(admin, other)) == (0, pytest.approx(0.01))


@pytest.mark.parametrize(
    "headers",
    [
        {"share": "1%"},
        {"share": "nan"},
        {"shar": "0.001"},
        {"share": "0.1", "epsilon": "1"},
        {"columns": "all"},
        {"fresh": "perhaps"},
    ],
)
def test_a_bad_header_costs_nothing(server, shared_token, headers):
    with driver(server, shared_token, **headers) as db, pytest.raises(dbapi.Error, match="INVALID"):
        read(db, BY_SITE)
    with connect(server, shared_token) as client:
        assert spent(client, client.datasets()[0].name) == 0
