"""Tie the ledger to its home, pay before reading, and count what each caller stores."""

import time

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Text

revision = "0002"
down_revision = "0001"


def _index(name: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, "requests", columns, sqlite_where=condition, postgresql_where=condition)


def upgrade() -> None:
    op.add_column("state", sa.Column("home", Text, nullable=False, server_default=""))
    op.add_column("state", sa.Column("trusted_at", BigInteger, nullable=False, server_default="0"))
    op.execute(
        sa.text(
            "UPDATE state SET trusted_at = CASE WHEN probed_at > 0 THEN probed_at ELSE :now END"
        ).bindparams(sa.bindparam("now", time.time_ns() // 1000, BigInteger))
    )

    op.add_column("requests", sa.Column("size", BigInteger, nullable=False, server_default="0"))
    op.drop_index("requests_to_expire", "requests")
    _index("requests_to_expire", ["at"], "state <> 'expired'")
    _index("requests_to_evict", ["caller", "at"], "size > 0 AND state = 'answered'")
    empty = sa.bindparam("empty", b"", sa.LargeBinary)
    for change in (
        "digest = :empty WHERE state = 'expired'",
        # No secret was kept with these debits, so another attempt could not repeat their noise.
        "state = 'failed', body = :empty WHERE state = 'unfinished'",
    ):
        op.execute(sa.text(f"UPDATE requests SET {change}").bindparams(empty))

    op.create_table(
        "storage",
        sa.Column("caller", Text, primary_key=True),
        sa.Column("size", BigInteger, nullable=False),
    )
