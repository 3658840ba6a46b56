"""Finds text keys that differ only in letter case, which may make two units of one person."""

from collections.abc import Iterable
from pathlib import Path

import duckdb
import pyarrow as pa

from accountant_server.ingest.files.batches import quoted


class KeyCases:
    """Comparing keys takes a second pass, which is needed only if some letter has both cases."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bytes_seen = b""

    def watch(self, keys: pa.Array) -> None:
        if buffer := keys.buffers()[2]:
            self._bytes_seen += bytes(set(buffer.to_pybytes().translate(None, self._bytes_seen)))

    @property
    def may_clash(self) -> bool:
        seen = self._bytes_seen
        return not seen.isascii() or len(set(seen.lower())) < len(seen)

    def clashes(self, keys: Iterable[pa.Array], scratch: Path | None) -> list[str]:
        layout = pa.schema({"key": pa.string()})
        batches = (pa.record_batch([each], schema=layout) for each in keys)
        spill = str(scratch / "keys") if scratch else ""
        with duckdb.connect(config={"memory_limit": "1GB", "temp_directory": spill}) as connection:
            connection.register("keys", pa.RecordBatchReader.from_batches(layout, batches))
            found = connection.execute(
                "SELECT min(key), max(key), count(*) OVER () FROM keys GROUP BY lower(key)"
                " HAVING min(key) <> max(key) ORDER BY 1 LIMIT 1"
            ).fetchall()
        return [
            f"Column {quoted(self._name)} has keys that differ only in letter case, such as"
            f" {quoted(one)} and {quoted(other)} ({count:,} in all). They were loaded as different"
            " keys. If they mean the same, spell them alike and load again."
            for one, other, count in found
        ]
