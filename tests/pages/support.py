"""Datasets to report on, and a way to read a page without a browser."""

import json
from collections import defaultdict
from contextlib import contextmanager, suppress
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from accountant_server.cli.main import app
from accountant_server.ledger import transaction
from accountant_server.ledger.tables import SECOND, now
from accountant_server.pages.report import read_facts, report_page
from privacy_accountant import BudgetExhausted
from tests.conftest import connect
from tests.harness import budget_only

SITE = 'type = "int", values = [1, 2], required = true'
COUNT = "SELECT COUNT(*) FROM t"
# Each is short enough to be drawn whole as a label.
HOSTILE = ["<img src=x onerror=f>", '<a href="//x">y</a>', "</script><b>", "&lt;%{z}{{7*7}}"]
CONTROLS, CONTROLS_SHOWN = "\x1b[2J\u202e=1+1", r"\x1b[2J\u202e=1+1"


class Page(HTMLParser):
    """The visible text, the table rows by section, and the charts' data."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.rows, self.words = [], defaultdict(list), []
        self._section = self._cell = self._hidden = None
        self.feed(source)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        identifier = dict(attributes).get("id")
        if tag in ("script", "style"):
            self._hidden = identifier or tag
        elif tag == "section" or (tag == "table" and identifier):
            self._section = identifier
        elif tag == "tr":
            self._row = []
        elif tag == "td":
            self._cell = len(self.words)

    def handle_endtag(self, tag):
        self._hidden = None
        if tag == "td":
            self._row.append(" ".join("".join(self.words[self._cell :]).split()))
        elif tag == "tr" and self._row:
            self.rows[self._section].append(self._row)

    def handle_data(self, text):
        if self._hidden == "data":
            self.data = json.loads(text)
        elif not self._hidden:
            self.words.append(text)


def report_of(client, dataset):
    return Page(report_page(read_facts(client, dataset)))


def run(server, *arguments, token=None):
    connection = ["--address", server.address, "--home", str(server.home)]
    return CliRunner(env={"ACCOUNTANT_TOKEN": token}).invoke(
        app, [*arguments, *connection], catch_exceptions=False
    )


def run_report(server, dataset, path, *flags, token=None):
    return run(server, "report", dataset, "--output", str(path), *flags, token=token)


@contextmanager
def days_ago(days):
    """Backdates what an in-process server journals."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transaction, "now", lambda: now() - days * 86_400 * SECOND)
        yield


def spend(client, dataset, share, **options):
    with suppress(BudgetExhausted):
        client.release(dataset, 1.0, sensitivity=1, share=share, **options)


def with_cells(name, **columns):
    lines = (
        f"{json.dumps(column)} = {{ {declared}, immutable = true }}\n"
        for column, declared in columns.items()
    )
    return budget_only(name, partition_by=list(columns)) + "[tables.t.columns]\n" + "".join(lines)


def counting(server, admin, name):
    """A dataset with one table to count."""
    admin.create_dataset(budget_only(name) + '[tables.t.columns]\ncity = { type = "text" }')
    rows = server.home.parent / f"{name}.csv"
    rows.write_text("city\nHaifa\n")
    admin.load(name, rows)


def create_hostile(server, admin, name):
    """Every text that a user can get into a report holds markup or control characters."""
    texts, column = [*HOSTILE, CONTROLS], "<i>ward</i>"
    declared = f'type = "text", values = {json.dumps(texts)}'
    definition = with_cells(name, **{column: declared}, bed='type = "int", min = 1, max = 5')
    admin.create_dataset(f"description = {json.dumps(' '.join(texts))}\n{definition}")
    rows = server.home.parent / f"{name}.csv"
    rows.write_text(f"{column},bed\nother,1\n")
    admin.load(name, rows)
    for text in texts:
        with connect(server, admin.create_token(text, role="analyst", datasets=[name])) as caller:
            admin.set_quota(name, text, 0.5)
            sql = f"""SELECT COUNT(*) FROM t WHERE "{column}" = '{text}'"""
            caller.query(name, sql, share=0.2, reason=f"Because {text}")
            with pytest.raises(BudgetExhausted):
                caller.query(name, sql, share=0.9, reason=f"Again {text}")
        admin.revoke_token(text)
    admin.raise_budget(name, epsilon=1.1, reason=f"Raised {' '.join(texts)}")
