"""Puts the service together, and routes each kind of request onto the path."""

import fcntl

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.commit import Committer
from accountant_server.ledger.database import Database
from accountant_server.ledger.group_commit import GroupCommit
from accountant_server.ledger.marks import HighWaterMarks
from accountant_server.ledger.migrate import migrate
from accountant_server.ledger.state import read_digest_key
from accountant_server.ledger.transaction import Ledger
from accountant_server.locations import admin_token_path
from accountant_server.service.audit import Audit
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.datasets import Datasets
from accountant_server.service.path import RequestPath
from accountant_server.service.producing import MAX_VALUES, Charge, Release
from accountant_server.service.querying import Query, QueryTools
from accountant_server.service.reading import describe, read_budget
from accountant_server.service.refusals import RefusalLog
from accountant_server.service.request import Request
from accountant_server.service.sources import Sources
from accountant_server.service.tokens import Tokens
from accountant_server.service.training import Pricer
from accountant_server.settings import Settings
from privacy_accountant.v1 import accountant_pb2 as pb

MAX_BATCH = 1000
_SMALL_RELEASE = 1000  # values and named cells


class Service:
    def __init__(self, settings: Settings, sampler: Sampler) -> None:
        home = settings.home
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = Database(settings.ledger_url)
        with (home / "start.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # SQLite does not wait its turn to switch to WAL
            migrate(database)
        with database.reading() as session:
            digest_key = read_digest_key(session)

        self.ledger = Ledger(database, HighWaterMarks(home / "marks"))
        self.catalog = CatalogCache(self.ledger)
        self.committer = Committer(self.ledger)
        self.refusals = RefusalLog(self.ledger)
        self.sources = Sources(home, settings.query_seconds, settings.query_memory)
        self.pricer = Pricer()
        self.tokens = Tokens(self.ledger, self.catalog, admin_token_path(home))
        self.datasets = Datasets(self.ledger, self.catalog, self.sources)
        self.audit = Audit(self.ledger, self.catalog, self.refusals, self.pricer)

        self._tools = QueryTools(database, self.sources, sampler, settings.reuse_size)
        self._path = RequestPath(
            self.ledger, self.catalog, self.committer, self.refusals, sampler, digest_key
        )
        self._small_releases = GroupCommit[Request](self._path.answer)

    def close(self) -> None:
        self.refusals.flush()
        self.pricer.close()
        self.sources.close()
        self.ledger.database.close()

    def query(self, token_hash: str, message: pb.QueryRequest) -> bytes:
        return self._answer(Query(message, token_hash, self._tools))

    def charge(self, token_hash: str, message: pb.ChargeRequest) -> bytes:
        return self._answer(Charge(message, token_hash, self.pricer.quote))

    def release(self, token_hash: str, message: pb.ReleaseRequest) -> bytes:
        """Small releases that arrive together walk the path together, as a batch would."""
        request = Release(message, token_hash)
        if len(message.values) + len(message.cells) > _SMALL_RELEASE or message.HasField("vectors"):
            return self._answer(request)
        self._small_releases.run([request])
        return request.answer()

    def release_batch(self, token_hash: str, batch: pb.ReleaseBatchRequest) -> list[Request]:
        self.catalog.current().authenticate(token_hash)  # a bad token fails the call, not its items
        releases = batch.releases
        if (
            len(releases) > MAX_BATCH
            or sum(len(release.values) + release.vectors.dimension for release in releases)
            > MAX_VALUES
        ):
            raise InvalidRequest(
                f"A batch has at most {MAX_BATCH:,} releases, and {MAX_VALUES:,} values in all."
            )
        requests: list[Request] = [Release(message, token_hash) for message in releases]
        self._path.answer(requests)
        return requests

    def _answer(self, request: Request) -> bytes:
        self._path.answer([request])
        return request.answer()

    def calibrate_training(
        self, caller: Caller, asked: pb.CalibrateTrainingRequest
    ) -> pb.CalibrateTrainingResponse:
        budget = self.catalog.current().dataset(caller, asked.dataset).budget
        found = self.pricer.noise_multiplier(budget, asked.sampling_rate, asked.steps, asked.share)
        return pb.CalibrateTrainingResponse(noise_multiplier=found)

    def get_budget(self, caller: Caller, asked: pb.GetBudgetRequest) -> pb.GetBudgetResponse:
        dataset = self.catalog.current().dataset(caller, asked.dataset, even_archived=True)
        return read_budget(self.ledger, dataset, caller, asked.include_cells, asked.group_size or 2)

    def list_datasets(self, caller: Caller, _: pb.ListDatasetsRequest) -> pb.ListDatasetsResponse:
        catalog = self.catalog.current()
        visible = [each for each in catalog.datasets.values() if catalog.may_see(caller, each)]
        return pb.ListDatasetsResponse(datasets=[describe(self.ledger, each) for each in visible])

    def describe_dataset(
        self, caller: Caller, asked: pb.DescribeDatasetRequest
    ) -> pb.DescribeDatasetResponse:
        dataset = self.catalog.current().dataset(caller, asked.dataset, even_archived=True)
        return pb.DescribeDatasetResponse(dataset=describe(self.ledger, dataset))
