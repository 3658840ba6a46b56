"""The fault test's requests, and what must be true of the ledger after them."""

from collections import Counter
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from privacy_accountant import BudgetExhausted, MeasurementFailed, PureEpsilon, Release
from tests.harness import budget_only
from tests.operations.support import SITES, load_visits, whole_journal

STEP = 2**-10  # every request on "tight" costs this epsilon, so its limits are whole counts
GIVEN_UP = "charged, and cut off at each of its attempts"


class Ask(NamedTuple):
    caller: str
    kind: str
    datasets: list[str]
    arguments: dict

    def send(self, client):
        target = self.datasets[0] if self.kind == "query" else self.datasets
        try:
            return getattr(client, self.kind)(target, **self.arguments)
        except MeasurementFailed as failure:
            if failure.metadata.get("retry") != "no":
                raise
            return GIVEN_UP


def receipts(answer):
    return getattr(answer, "receipts", None) or [answer.receipt]


def content(answer):
    """All that a caller sees of an outcome. None is a refusal for lack of budget."""
    if answer is None or isinstance(answer, BudgetExhausted):
        return None
    if answer is GIVEN_UP:
        return answer
    return getattr(answer, "values", None), getattr(answer, "rows", None), receipts(answer)


class Workload:
    """The budget of "tight" runs out two thirds of the way through, and its quota before that."""

    def __init__(self, admin, folder, requests, seed):
        self.requests, self._seed = requests, seed
        self.quota = requests // 40
        self.room = self.quota * 8
        admin.create_dataset(budget_only("wide"))
        admin.create_dataset(budget_only("tight", self.room * STEP, 0, policy="basic"))
        load_visits(admin, "cells", folder)
        self.tokens = {
            name: admin.create_token(name, role="producer", datasets=["wide", "tight", "cells"])
            for name in ("free", "limited")
        }
        admin.set_quota("tight", "limited", 1 / 8)

    def ask(self, number):
        random = Random(f"{self._seed} {number}")
        draw, share = random.random(), 1 / self.requests
        caller = "limited" if random.random() < 0.25 else "free"
        common = {"request_id": str(number)}
        release = common | {"values": [random.uniform(0, 1000)], "sensitivity": 1}
        if draw < 0.03:
            sql = f"SELECT COUNT(*) FROM visits WHERE site = {random.choice(SITES)}"
            # One share throughout, so that no stored measurement is refined under a free answer.
            query = {"sql": sql, "share": max(share, 1e-4), "fresh": random.random() < 0.7}
            return Ask(caller, "query", ["cells"], common | query)
        if draw < 0.13:
            charge = {"mechanism": PureEpsilon(STEP), "allow_replay": True}
            return Ask(caller, "charge", ["tight"], common | charge)
        if draw < 0.38:
            datasets = ["tight", "cells"] if draw < 0.18 else ["tight"]
            return Ask(caller, "release", datasets, release | {"epsilon": STEP})
        return Ask(caller, "release", ["wide"], release | {"share": share})

    def check(self, server, seen):
        """Gives a summary, and what is wrong. `seen` has every outcome of each request."""
        asks = list(map(self.ask, range(self.requests)))
        problems = [
            f"request {number} had different outcomes"
            for number, last in enumerate(self._send_again(server, asks))
            if any(content(outcome) != content(last) for outcome in seen[number])
        ]
        charged = [(ask, first) for ask, (first, *_) in zip(asks, seen, strict=True) if first]
        answered = [(ask, first) for ask, first in charged if first is not GIVEN_UP]
        given_up = [ask.arguments["request_id"] for ask, first in charged if first is GIVEN_UP]
        given = Counter(
            (receipt.dataset, ask.caller, receipt.request_id, receipt.sequence, receipt.entry_hash)
            for ask, answer in answered
            for receipt in receipts(answer)
        )
        journalled, verified = Counter(), 0
        with server.client() as admin:
            for name in ("", "wide", "tight", "cells"):
                verdict = admin.verify(name)
                problems += verdict.problems
                verified += verdict.entries
                journalled.update(
                    (name, entry.caller, entry.request_id, entry.sequence, entry.entry_hash)
                    for entry in whole_journal(admin, name)
                    if entry.request_id and entry.kind not in ("refusal", "warning")
                )
            wide_left = admin.budget("wide").fraction_remaining
        problems += [f"answered but not journalled: {entry}" for entry in given - journalled]
        unanswered = sorted(entry[2] for entry in (journalled - given).elements())
        if unanswered != sorted(given_up):
            problems.append(f"journalled but never answered: {unanswered}; given up: {given_up}")

        # From what clients saw alone, so that no sum of the server's is taken on trust.
        tight = Counter(ask.caller for ask, _ in answered if "tight" in ask.datasets)
        if (tight.total(), tight["limited"]) != (self.room, self.quota):
            problems.append(f"{tight} were approved, of {self.room} with a quota of {self.quota}")
        wide = sum(ask.datasets == ["wide"] for ask, _ in answered)
        if abs(1 - wide_left - wide / self.requests) > 0.01 / self.requests:
            problems.append(f"{wide} releases left {wide_left} of the budget")
        return {
            "answered": dict(Counter(ask.kind for ask, _ in answered)),
            "refused for lack of budget": self.requests - len(charged),
            "queries that were cut off three times": len(given_up),
            "requests sent again afterwards, and compared": self.requests,
            "receipts matched one to one with journal entries": (given & journalled).total(),
            "approved on the exhausted budget, and its limit": [tight.total(), self.room],
            "approved on the exhausted quota, and its limit": [tight["limited"], self.quota],
            "entries that audit verify checked": verified,
        }, problems

    def _send_again(self, server, asks):
        with ExitStack() as stack:
            clients = {n: stack.enter_context(server.client(t)) for n, t in self.tokens.items()}
            outcomes = {}
            for caller, client in clients.items():
                own = [n for n, a in enumerate(asks) if (a.caller, a.kind) == (caller, "release")]
                for start in range(0, len(own), 1000):
                    numbers = own[start : start + 1000]
                    batch = [Release(asks[n].datasets, **asks[n].arguments) for n in numbers]
                    outcomes.update(zip(numbers, client.release_batch(batch), strict=True))
            for number, ask in enumerate(asks):
                try:
                    yield outcomes.get(number) or ask.send(clients[ask.caller])
                except BudgetExhausted:
                    yield None
