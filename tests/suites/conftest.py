from tests.engines.conftest import duckdb_store, live_store, postgres_store, spark_store

__all__ = ["duckdb_store", "live_store", "postgres_store", "spark_store"]
