"""The ledger's tables, as the migrations leave them.

Amounts are decimal integers kept as text, since SQLite's NUMERIC is a float. Times are
microseconds since 1970.
"""

import time

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

SECOND = 1_000_000
ROW_OVERHEAD = 200  # bytes, so that a limit on size also limits the number of rows


def now() -> int:
    return time.time_ns() // 1000


metadata = MetaData()

# A partial index serves only a statement that has its condition word for word.
UNEXPIRED = text("state <> 'expired'")
EVICTABLE = text("size > 0 AND state = 'answered'")

# One row. Every administrative change gives `catalog_version` a new random value.
state = Table(
    "state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("catalog_version", Text, nullable=False),
    Column("digest_key", LargeBinary, nullable=False),  # of format 1; empty once the home has it
    Column("probed_at", BigInteger, nullable=False),
    Column("home", Text, nullable=False),  # the fingerprint of the home's key
    Column("trusted_at", BigInteger, nullable=False),  # see `state.trusted_time`
)

datasets = Table(
    "datasets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("revision", Text, nullable=False),
    Column("definition", Text, nullable=False),
    Column("budget", Text, nullable=False),
    Column("quotas", Text, nullable=False),
    Column("loads", Text, nullable=False),
    Column("archived", Boolean, nullable=False),
)

callers = Table(
    "callers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("datasets", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("caller", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger),
    Column("revoked", Boolean, nullable=False),
)

# The row that a commit locks. See `Account` for what the sums mean.
accounts = Table(
    "accounts",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("revision", Text, nullable=False),
    Column("promise", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("head", Text, nullable=False),
    Column("everywhere", Text, nullable=False),
    Column("peak", Text, nullable=False),
    Column("total", Text, nullable=False),
    Column("quotas", Text, nullable=False),
)

cell_pages = Table(
    "cell_pages",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("page", Integer, primary_key=True, autoincrement=False),
    Column("spend", Text, nullable=False),
)

# Triggers refuse to update or delete its rows.
journal = Table(
    "journal",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("request_id", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("occurrences", BigInteger, nullable=False),
    Column("loss", Text, nullable=False),
    Column("delta", Text, nullable=False),
    Column("loss_saved", Double, nullable=False),
    Column("loss_spent", Double, nullable=False),
    Column("hash", Text, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("request_id", Text, primary_key=True),
    Column("caller", Text, primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("state", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("size", BigInteger, nullable=False),  # what it counts for in `storage`
    Index("requests_to_expire", "at", sqlite_where=UNEXPIRED, postgresql_where=UNEXPIRED),
    Index("requests_to_evict", "caller", "at", sqlite_where=EVICTABLE, postgresql_where=EVICTABLE),
)

# The sum of `size` over each caller's requests.
storage = Table(
    "storage",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
)

measurements = Table(
    "measurements",
    metadata,
    Column("key", Text, primary_key=True),
    Column("scale", Double, nullable=False),
    Column("at", BigInteger, nullable=False),  # when it was last used
    Column("size", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
)
