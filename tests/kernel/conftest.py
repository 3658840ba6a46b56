from tests.engines.conftest import (  # noqa: F401
    duckdb_store,
    live_store,
    postgres_store,
    spark_store,
    store,
)
