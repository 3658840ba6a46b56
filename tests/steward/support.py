"""A dataset whose budget is so large that counts come back exact."""

from itertools import count

import duckdb

from tests.harness import budget_only

SITE = 'site = { type = "int", values = [1, 2, 3], required = true }'
MONTH = (
    'month = { type = "date", min = 2027-01-01, max = 2027-12-31, period = "month",'
    " required = true }"
)
X = 'x = { type = "int", min = 0, max = 9 }'


def table(name, *columns, limit=5, settings=""):
    lines = [f"[tables.{name}]", f"max_rows_per_unit = {limit}", settings]
    return "\n".join([*lines, f"[tables.{name}.columns]", *columns, ""])


def by_site(name, tables="t", key="text"):
    declared = "".join(table(each, f'id = {{ type = "{key}" }}', SITE, X) for each in tables)
    return budget_only(name, 1e6, unit='["id"]', partition_by=["site"]) + declared


def by_month(name, tables="t"):
    declared = "".join(table(each, 'id = { type = "text" }', MONTH) for each in tables)
    return budget_only(name, 1e6, unit='["id", "month"]', partition_by=["month"]) + declared


class Desk:
    """A client, with one dataset and a folder for its files."""

    def __init__(self, client, name, folder):
        self.client, self.name, self.folder = client, name, folder
        self._numbers = count()

    def file(self, *lines):
        path = self.folder / f"rows-{next(self._numbers)}.csv"
        path.write_text("\n".join(lines) + "\n")
        return path

    def load(self, *lines, **options):
        return self.client.load(self.name, self.file(*lines), **options)

    def erase(self, **what):
        return self.client.erase(self.name, reason="Asked", **what)

    def count(self, source="t", share=0.02):
        answer = self.client.query(
            self.name, f"SELECT COUNT(*) FROM {source}", share=share, fresh=True
        )
        return round(answer.rows[0][0])

    def spent(self):
        cells = self.client.budget(self.name, cells=True).cells
        return [round(1 - cell.fraction_remaining, 6) for cell in cells]

    def is_sound(self):
        return not self.client.verify(self.name).problems


def holders_of(home, text):
    """The files that hold a text as bytes, or in a table, where it may be compressed."""
    found = []
    for path in filter(lambda path: path.is_file(), home.rglob("*")):
        content = path.read_bytes()
        if content[8:12] == b"DUCK":
            with duckdb.connect() as connection:
                connection.execute(f"ATTACH '{path}' AS s (TYPE duckdb, READ_ONLY); USE s")
                for (name,) in connection.execute("SHOW TABLES").fetchall():
                    content += repr(connection.execute(f"FROM {name}").fetchall()).encode()
        if text.encode() in content:
            found.append(path.name)
    return found
