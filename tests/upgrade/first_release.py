"""Runs under the first release's own code: `python first_release.py write|call FOLDER TARGET`.

`write` fills a home and a ledger, and `call` uses a running server. Each prints what it saw.
"""

import json
import sys
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import privacy_accountant
from privacy_accountant import AccountantError, Client, PureEpsilon, Release

SITES = """
[tables.sites]
public = true
[tables.sites.columns]
site = { type = "int", values = [1, 2, 3, 4, 5, 6], required = true }
region = { type = "text", values = ["east", "west"], required = true }
"""
QUERIES = {
    "count": "SELECT COUNT(*) FROM visits",
    "one cell": "SELECT SUM(spending) FROM visits WHERE site = 2 AND age > 30",
    "mean by group": "SELECT health, AVG(age) FROM visits GROUP BY health",
    "median": "SELECT MEDIAN(income) FROM visits",
    "join": "SELECT region, COUNT(*) FROM visits JOIN sites USING (site) GROUP BY region",
    "subquery": "SELECT AVG(n) FROM (SELECT person, COUNT(*) AS n FROM visits GROUP BY person)",
    "private keys": "SELECT plan, COUNT(*), AVG(age) FROM visits GROUP BY plan",
}
MONTHLY = """
name = "monthly"
unit = ["person", "month"]
[budget]
epsilon = 8.0
delta = 1e-6
partition_by = ["month"]
[tables.visits]
max_rows_per_unit = 2
[tables.visits.columns]
person = { type = "int" }
month = { type = "date", min = 2026-01-01, max = 2026-12-31, period = "month", required = true }
cost = { type = "float", min = 0, max = 100 }
"""
MONTHLY_QUERIES = {
    "all periods": "SELECT COUNT(*), AVG(cost) FROM visits",
    "by period": "SELECT DATE_TRUNC('month', month), SUM(cost) FROM visits GROUP BY 1",
    "one period": "SELECT MEDIAN(cost) FROM visits"
    " WHERE month >= DATE '2026-02-01' AND month < DATE '2026-03-01'",
}
ASKED = {name: ("hie", sql) for name, sql in QUERIES.items()}
ASKED |= {name: ("monthly", sql) for name, sql in MONTHLY_QUERIES.items()}
UNFINISHED = "SELECT COUNT(*) FROM visits WHERE female"
SHARE = 1 / 16
RELEASE = {"sensitivity": 1, "share": SHARE, "unit": "person", "request_id": "release"}
CHARGE = {"unit": "person", "request_id": "charge"}


def seen(answer):
    """As JSON gives it back, with only what the first release's receipts have."""
    receipt = {name: value for name, value in asdict(answer.receipt).items() if name != "replayed"}
    figures = getattr(answer, "rows", None) or getattr(answer, "values", None)
    return json.loads(json.dumps({"figures": figures, "receipt": receipt}, default=str))


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except AccountantError as error:
        return type(error).__name__


def use(admin, folder, example):
    file = (example / "hie.toml").read_text().replace("epsilon = 1.0", "epsilon = 8.0")
    admin.create_dataset(file.replace("[budget]", '[budget]\npartition_by = ["site"]') + SITES)
    admin.load("hie", str(example / "visits.csv"), table="visits")
    regions = "".join(f"{site},{'east' if site < 4 else 'west'}\n" for site in range(1, 7))
    (folder / "sites.csv").write_text(f"site,region\n{regions}")
    admin.load("hie", folder / "sites.csv", table="sites")
    admin.create_dataset(MONTHLY)
    visits = "".join(f"{n},2026-0{1 + n % 3}-15,{n % 100}\n" for n in range(900))
    (folder / "monthly.csv").write_text(f"person,month,cost\n{visits}")
    admin.load("monthly", folder / "monthly.csv", through="2026-03-31")
    tokens = {
        name: admin.create_token(name, role="analyst", datasets=["hie", "monthly"])
        for name in ("analyst", "revoked")
    }
    admin.revoke_token("revoked")
    admin.set_quota("hie", "analyst", 0.75)
    with Client(admin.address, tokens["analyst"]) as analyst:
        answers = {
            name: seen(analyst.query(*asked, share=SHARE, request_id=name))
            for name, asked in ASKED.items()
        }
    answers["release"] = seen(admin.release("hie", [3, 4], **RELEASE))
    answers["charge"] = seen(admin.charge("hie", PureEpsilon(0.1), **CHARGE))
    return {"tokens": tokens, "answers": answers}


def spend_of(admin):
    budget = admin.budget("hie", cells=True)
    quotas = [quota.share_remaining for quota in budget.quotas]
    return [cell.fraction_remaining for cell in budget.cells] + quotas


def write(folder, database_url, example):
    from accountant_server.rpc.server import serving
    from accountant_server.service.querying import Query
    from accountant_server.settings import Settings

    settings = Settings(home=folder / "home", address="127.0.0.1:0", database_url=database_url)
    with serving(settings) as server, Client(server.address, server.admin_token) as admin:
        record = use(admin, folder, example)
        with patch.object(Query, "_respond", side_effect=MemoryError):
            ending = refusal(admin.query, "hie", UNFINISHED, share=SHARE, request_id="unfinished")
        return record | {"unfinished": ending, "spend": spend_of(admin)}


def call(folder, address, example):
    with Client(address, (folder / "home" / "admin.token").read_text().strip()) as admin:
        record = use(admin, folder, example)
        [again] = admin.release_batch([Release("hie", [3, 4], **RELEASE)])
        return record | {
            "release again": seen(again),
            "too much": refusal(admin.query, "hie", UNFINISHED, share=1),
            "datasets": [dataset.name for dataset in admin.datasets()],
            "callers": [caller.caller for caller in admin.tokens()],
            "problems": admin.verify("hie").problems,
            "approved": sum(caller.approved for caller in admin.usage("hie").callers),
            "spend": spend_of(admin),
        }


if __name__ == "__main__":
    action, folder, target = sys.argv[1:]
    example = files("accountant_server.example")
    record = {"write": write, "call": call}[action](Path(folder), target, example)
    print(json.dumps(record | {"client": privacy_accountant.__file__}))
