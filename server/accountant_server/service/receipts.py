"""What is remembered of each load, for a retry and to notice rows that come twice.

It is kept in the home and not in the ledger, since it holds true counts and digests of rows. A
receipt is written before its load commits, and counts only if the journal has the entry it names.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from accountant_server.ingest.storage import prefix_of
from accountant_server.ledger import journal
from accountant_server.ledger.database import Database
from accountant_server.ledger.journal import Entry
from accountant_server.locations import sync_to_disk


class Receipts:
    def __init__(self, folder: Path, database: Database, dataset: str) -> None:
        self._folder, self._database, self._dataset = folder / prefix_of(dataset), database, dataset

    def find(self, subject: Sequence[str]) -> dict[str, Any] | None:
        try:
            receipt: dict[str, Any] = orjson.loads(self._path(subject).read_bytes())
        except FileNotFoundError:
            return None
        with self._database.reading() as session:
            entries = journal.read_page(session, self._dataset, receipt["sequence"] - 1, 1)
        return receipt if [entry.hash for entry in entries] == [receipt["hash"]] else None

    def write(self, subject: Sequence[str], entry: Entry, facts: Mapping[str, object]) -> None:
        """The caller holds the dataset's lock."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft = self._folder / "draft"
        draft.write_bytes(orjson.dumps({"sequence": entry.sequence, "hash": entry.hash, **facts}))
        sync_to_disk(draft)
        draft.replace(self._path(subject))
        sync_to_disk(self._folder)
        sync_to_disk(self._folder.parent)

    def _path(self, subject: Sequence[str]) -> Path:
        return self._folder / hashlib.sha256(orjson.dumps(subject)).hexdigest()
