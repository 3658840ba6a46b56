"""Puts the service together."""

import fcntl
from contextlib import ExitStack

from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger.commit import Committer
from accountant_server.ledger.database import Database
from accountant_server.ledger.group_commit import GroupCommit
from accountant_server.ledger.home import open_home
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.migrate import migrate
from accountant_server.ledger.transaction import Ledger
from accountant_server.locations import admin_token_path
from accountant_server.outer.workers import Workers
from accountant_server.service.audit import Audit
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.datasets import Datasets
from accountant_server.service.locks import NamedLocks
from accountant_server.service.path import RequestPath
from accountant_server.service.producer_stages import Ending, ProducerRequest, ProducerStages
from accountant_server.service.producing import Release
from accountant_server.service.query_stages import QueryStages
from accountant_server.service.questions import QueryTools
from accountant_server.service.refusals import RefusalLog
from accountant_server.service.sources import Sources
from accountant_server.service.stages import SharedStages
from accountant_server.service.tokens import Tokens
from accountant_server.service.training import Pricer
from accountant_server.settings import Settings

_SMALL_RELEASE = 8000  # bytes


class Service:
    def __init__(self, settings: Settings, sampler: Sampler) -> None:
        home, seconds = settings.home, settings.query_seconds
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.ledger = Ledger(Database(settings.ledger_url), HighWaterMarks(home / "marks"))
        with (home / "start.lock").open("a") as lock, ExitStack() as on_failure:
            on_failure.callback(self.ledger.database.close)
            fcntl.flock(lock, fcntl.LOCK_EX)  # SQLite does not wait its turn to switch to WAL
            migrate(self.ledger.database)
            keys = open_home(home, self.ledger, adopt=settings.adopt_home)
            on_failure.pop_all()

        self.answer_bytes = settings.shares.answer_bytes
        self.catalog = CatalogCache(self.ledger, settings)
        self.committer = Committer(self.ledger, settings.answer_size)
        self.refusals = RefusalLog(self.ledger)
        self.sources = Sources(home, seconds, settings.query_memory, settings.shares.spill_bytes)
        memory, places = settings.shares.query_bytes, settings.query_workers
        self.workers = Workers(seconds, memory, self.answer_bytes, places)
        self.pricer = Pricer()
        self.tokens = Tokens(self.ledger, self.catalog, admin_token_path(home))
        self.datasets = Datasets(self.ledger, self.catalog, self.sources)
        self.audit = Audit(self.ledger, self.catalog, self.refusals, self.pricer, self.datasets)

        shared = SharedStages(self.ledger, keys, self.committer, self.refusals)
        tools = QueryTools(
            self.sources, sampler, settings.reuse_size, self.answer_bytes, self.workers
        )
        # An attempt may take the time limit, and be held for as long again.
        locks = NamedLocks(home / "attempts", patience=2 * seconds + 10)
        self.path = RequestPath(
            self.catalog,
            shared,
            QueryStages(shared, tools, locks, seconds, self.tokens.note_overrun),
            ProducerStages(shared, self.pricer, sampler),
        )
        self._small_releases = GroupCommit[ProducerRequest, Ending](self.path.produce)

    def close(self) -> None:
        self.refusals.flush()
        self.pricer.close()
        self.workers.close()
        self.sources.close()
        self.ledger.database.close()

    def produce(self, asked: ProducerRequest) -> bytes:
        """Small releases that arrive together walk the path together, as a batch would."""
        if isinstance(asked.product, Release) and len(asked.request.content) <= _SMALL_RELEASE:
            [ending] = self._small_releases.run([asked])
        else:
            [ending] = self.path.produce([asked])
        if isinstance(ending, Exception):
            raise ending
        return ending
