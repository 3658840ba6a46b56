"""Copies of public tables, for the queries that run on noisy results."""

from collections.abc import Sequence

import pyarrow as pa

from accountant_server.engines.engine import SqlReader
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.plan import Scan
from accountant_server.outer.results import array_of


def read_public(reader: SqlReader, table: str, names: Sequence[str], most_bytes: int) -> pa.Table:
    """The values as they are stored. The kernel refuses a table that is private."""
    declared = reader.schema.tables[table]
    types = [declared.columns[name].type for name in names]
    batches, size = [pa.record_batch([array_of([], type) for type in types], names)], 0
    for columns in reader.read_public(Scan(table, tuple(names))):
        batches.append(pa.record_batch(list(map(array_of, columns, types)), names))
        if (size := size + batches[-1].nbytes) > most_bytes:
            raise InvalidRequest(
                f'The columns of "{table}" that the query names are past the limit of'
                f" {most_bytes >> 20} MiB. Name fewer of them."
            )
    return pa.Table.from_batches(batches)
