"""Add callers' default costs and overruns, and what single sign-on keeps."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0003"
down_revision = "0002"


def _create(table: str, key: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(table, Column(key, Text, primary_key=True), *columns)


def upgrade() -> None:
    _create("default_costs", "caller", Column("share", Double), Column("max_error", Double))
    _create(
        "overruns",
        "caller",
        Column("moments", Text, nullable=False),
        Column("suspended", Boolean, nullable=False),
    )
    _create(
        "group_grants",
        "name",
        Column("id", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("datasets", Text, nullable=False),
        Column("quota", Double),
        Column("default_share", Double),
        Column("default_max_error", Double),
    )
    _create(
        "people",
        "name",
        Column("groups", Text, nullable=False),
        Column("issued_at", BigInteger, nullable=False),
        Column("quotas", Text, nullable=False),
        Column("created_at", BigInteger, nullable=False),
        Column("admission", Integer, nullable=False),
        Column("shut_out", Boolean, nullable=False),
    )
