"""What surrounds every change to a dataset's files: its lock, upgrades, and collecting after it."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from accountant_server.errors import InvalidRequest, Refusal
from accountant_server.ingest.cell_record import movable_columns
from accountant_server.ingest.refitting import format_1_record_name, upgrade_rows, upgraded_record
from accountant_server.ingest.segments import Segments
from accountant_server.ingest.storage import DamagedFile, Workspace
from accountant_server.ledger.accounts import save_account
from accountant_server.ledger.catalog import DatasetRecord, read_datasets, save_dataset
from accountant_server.ledger.transaction import Ledger, Transaction
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.dataset import Dataset
from accountant_server.service.sources import Sources

log = logging.getLogger(__name__)


def tables_of(space: Workspace, dataset: Dataset) -> dict[str, Segments]:
    return {
        name: Segments(space, dataset.schema, name, load.files, load.appends)
        for name, load in dataset.loads.items()
    }


@dataclass(frozen=True)
class Upkeep:
    ledger: Ledger
    catalog: CatalogCache
    sources: Sources

    @contextmanager
    def changing(self, name: str) -> Iterator[tuple[Dataset, Workspace]]:
        """Until this ends, nothing else changes the dataset's schema or files."""
        with self.sources.exclusive(name):
            self._settle(name)
            try:
                with self.sources.data.workspace(name) as space:
                    self._upgrade(space, self.catalog.current().datasets[name])
                    yield self.catalog.current().datasets[name], space
            except DamagedFile as damage:
                remedy = _remedy(self.catalog.current().datasets[name].record, damage.file)
                raise InvalidRequest(f"{damage} Without one, {remedy}.") from None
            finally:
                with suppress(Refusal, OSError):  # the next tidying tries again
                    self.collect(name)

    @contextmanager
    def commit(self, name: str) -> Iterator[tuple[Transaction, DatasetRecord]]:
        """Refuses a ledger that is behind: it cannot say which cells have spent, nor on what."""
        with self.ledger.transaction([name]) as transaction:
            if name in transaction.stopped:
                raise transaction.stopped[name]
            yield transaction, read_datasets(transaction.session, name)[name]

    def _settle(self, name: str) -> None:
        """Waits for any commit whose outcome was not heard, and refuses as `commit` does."""
        with self.commit(name):
            pass

    def collect(self, name: str, former: Collection[str] = ()) -> None:
        """Deletes the files that nothing refers to. The caller holds the dataset's lock.

        A restored ledger may not know of files that a newer one needs, so nothing goes while it
        is behind. Files of format 1 may be any dataset's, unless `former` names them.
        """
        data = self.sources.data
        data.clear_scratch(name)
        if not self._unused(name):
            return
        self._settle(name)
        unused = self._unused(name)
        anonymous = (unused & data.format_1_files()) - set(former)
        if anonymous and any(map(self.ledger.is_behind, self.catalog.current().datasets)):
            unused -= anonymous
        self.sources.discard(unused)

    def _unused(self, name: str) -> set[str]:
        datasets, data = self.catalog.current().datasets, self.sources.data
        format_1 = data.format_1_files()
        unused = data.files_of(name) | format_1
        for dataset in datasets.values() if format_1 else [datasets[name]]:
            unused -= dataset.record.files
            if format_1 and _awaits_record(dataset):
                unused.discard(format_1_record_name(dataset.schema))
        return unused

    def tidy(self) -> None:
        """Upgrades what format 1 stored, and clears what a crash left. Skips busy datasets."""
        self.sources.clear_abandoned_uploads()
        format_1 = self.sources.data.format_1_files()
        for name, dataset in self.catalog.current().datasets.items():
            try:
                with self.sources.exclusive(name, wait=False):
                    if format_1 & dataset.record.files or (format_1 and _awaits_record(dataset)):
                        with self.sources.data.workspace(name) as space:
                            self._upgrade(space, self.catalog.current().datasets[name])
                    self.collect(name)
            except (Refusal, OSError) as error:
                log.warning("not tidied", extra={"dataset": name, "error": type(error).__name__})

    def _upgrade(self, space: Workspace, dataset: Dataset) -> None:
        format_1, tables = self.sources.data.format_1_files(), tables_of(space, dataset)
        for stored in tables.values():
            if stored.files[0] in format_1:
                with suppress(DamagedFile):  # whatever needs the table will say so
                    upgrade_rows(stored)
        if not (format_1 and _awaits_record(dataset)):
            return
        if cells := upgraded_record(space, dataset.schema, tables.values()):
            space.publish(cells.files)
            # It has the same units in the same cells, so there is nothing to journal.
            with self.ledger.transaction([dataset.name]) as transaction:
                record = read_datasets(transaction.session, dataset.name)[dataset.name]
                save_dataset(transaction, record._replace(cells=cells))
                save_account(transaction.session, transaction.accounts[dataset.name])


def _awaits_record(dataset: Dataset) -> bool:
    return dataset.record.cells is None and bool(movable_columns(dataset.schema))


def _remedy(record: DatasetRecord, file: str) -> str:
    for table, load in record.loads.items():
        if file in load.files:
            return f'load "{table}" again with --replace, or erase it with --all --table {table}'
    return "load with --level, which starts the record of cells afresh"
