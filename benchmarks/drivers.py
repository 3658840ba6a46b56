"""A long answer through Flight SQL, beside the same through the client."""

from adbc_driver_flightsql import dbapi

from benchmarks.results import Comparison, Section, compared
from benchmarks.service import bench, events_file
from benchmarks.timing import in_turns
from benchmarks.workload import EPSILON, GROUPED_MEAN, QUERIES, events

_HEADER = "adbc.flight.sql.rpc.call_header.x-accountant-"


def run(groups: int = 100_000) -> Section:
    sql, rows = QUERIES[GROUPED_MEAN], events(10 * groups)
    with bench() as ours:
        ours.client.create_dataset(events_file("wide", groups=groups))
        ours.load("wide", {**rows, "g": rows["uid"] % groups})
        token = ours.client.create_token("tool", role="analyst", datasets="wide")
        options = {
            "adbc.flight.sql.authorization_header": f"Bearer {token}",
            f"{_HEADER}epsilon": str(EPSILON),
            f"{_HEADER}fresh": "true",
            f"{_HEADER}columns": "intervals",  # which the client always gets
        }
        with dbapi.connect(f"grpc://{ours.server.address}", options, autocommit=True) as db:

            def fetch() -> None:
                with db.cursor() as cursor:
                    cursor.execute(sql)
                    if cursor.fetch_arrow_table().num_rows != groups:
                        raise RuntimeError("The answer has the wrong number of rows.")

            flight, client = in_turns(lambda: ours.measure(fetch), lambda: ours.query("wide", sql))
    work = f"mean in {groups:,} groups, through Flight SQL"
    return compared([Comparison(work, flight, "the client", client)])
