"""Made-up health records: persons, their visits, the diagnoses of those, and a vocabulary.

No bound or limit bites. Each person has a twin, so that every private key is selected.
"""

import random
import re
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.ingest.files.converting import ARROW_TYPES
from accountant_server.kernel.schema import read_dataset_file
from tests.query.corpus import Corpus, statements

FILE = """
name = "health"
unit = ["person_id"]
[budget]
epsilon = 1.0
delta = 1e-6

[tables.persons]
max_rows_per_unit = 1
key = ["person_id"]
[tables.persons.columns]
person_id = { type = "int" }
sex = { type = "text", values = ["F", "M"], required = true }
birth_year = { type = "int", min = 1930, max = 2010, required = true }
birth_month = { type = "int", min = 1, max = 12 }
died = { type = "date", min = 2020-01-01, max = 2023-12-31 }
smoker = { type = "int", min = 0, max = 1 }

[tables.visits]
unit = ["patient"]
max_rows_per_unit = 8
key = ["visit_id"]
[tables.visits.columns]
visit_id = { type = "int" }
patient = { type = "int" }
kind = { type = "text", values = ["emergency", "inpatient", "outpatient"], required = true }
admitted = { type = "date", min = 2020-01-01, max = 2023-12-31, required = true }
discharged = { type = "date", min = 2020-01-01, max = 2023-12-31 }
cost = { type = "float", min = 0, max = 20000 }
systolic = { type = "int", min = 60, max = 220 }
diastolic = { type = "int", min = 30, max = 140 }

[tables.diagnoses]
belongs_to = { table = "visits", on = { visit = "visit_id" } }
max_rows_per_unit = 24
key = ["visit", "position"]
[tables.diagnoses.columns]
visit = { type = "int" }
position = { type = "int", min = 1, max = 3 }
code = { type = "text" }

[tables.concepts]
public = true
key = ["code"]
[tables.concepts.columns]
code = { type = "text" }
name = { type = "text" }
chapter = { type = "text", values = ["circulatory", "endocrine", "respiratory"], required = true }
weight = { type = "int", min = 0, max = 3 }
"""
CONCEPTS = [
    ("250", "Diabetes", "endocrine", 1),
    ("272", "Lipid disorder", "endocrine", 0),
    ("401", "Hypertension", "circulatory", 0),
    ("410", "Heart attack", "circulatory", 2),
    ("428", "Heart failure", "circulatory", 3),
    ("486", "Pneumonia", "respiratory", 1),
    ("493", "Asthma", "respiratory", None),
]
CODES = [*(code for code, *_ in CONCEPTS), "799"]  # the vocabulary lacks the last


def _records(person, draw):
    """One person's rows. No two of their visits start on one day."""
    born = draw.randint(1930, 2010), draw.choice([*range(1, 13), None])
    died = draw.choice([None, None, date(2022, 1, 31) + timedelta(draw.randrange(600))])
    yield "persons", (person, draw.choice("FM"), *born, died, draw.choice([0, 0, 1, None]))
    day = date(2020, 1, 1) + timedelta(draw.randrange(200))
    for visit in range(10 * person, 10 * person + draw.choice([0, 1, 2, 3, 5, 8])):
        day += timedelta(draw.choice([3, 12, 29, 31, 45, 140]))
        kind = draw.choice(["emergency", "inpatient", "outpatient"])
        left = draw.choice([None, *(day + timedelta(stay) for stay in (0, 1, 2, 9))])
        pressures = draw.choice([None, *range(100, 180, 9)]), draw.choice([None, 60, 75, 95])
        yield "visits", (visit, person, kind, day, left, draw.randrange(80_000) / 4, *pressures)
        for position, code in enumerate(draw.sample(CODES, draw.randint(0, 3)), start=1):
            yield "diagnoses", (visit, position, code)


@cache
def tables():
    schema = read_dataset_file(FILE)
    rows = {name: [] for name in schema.tables} | {"concepts": CONCEPTS}
    for person in range(400):
        for name, row in _records(person, random.Random(person // 2)):
            rows[name].append(row)
    return {
        name: pa.table(
            list(zip(*rows[name], strict=True)),
            schema=pa.schema({own: ARROW_TYPES[c.type] for own, c in table.columns.items()}),
        )
        for name, table in schema.tables.items()
    }


def as_live():
    """The schema and the tables with the unit in each, as a live table has no key and no parent."""
    link = r"belongs_to = .*"
    text = re.sub(link, 'unit = ["owner"]', re.sub(r"\nkey = .*", "", FILE))
    text = text.replace("\nvisit = ", '\nowner = { type = "int" }\nvisit = ')
    diagnoses = tables()["diagnoses"]
    owned = diagnoses.add_column(0, "owner", pc.divide(diagnoses["visit"], 10))
    return read_dataset_file(text), tables() | {"diagnoses": owned}


def naming_the_unit(sql):
    """For `as_live`."""
    for key, with_unit in {
        r"visit = (r\.)?visit_id|visit_id = visit": r"\g<0> AND owner = \1patient",
        r"a\.visit = b\.visit": r"\g<0> AND a.owner = b.owner",
        r"visit_id( NOT)? IN \(": r"(patient, visit_id)\1 IN (",
        r"(SELECT|BY) visit\b": r"\1 owner, visit",
        r"FROM diagnoses WHERE code = '401'": r"\g<0> AND visit IS NOT NULL",
    }.items():
        sql = re.sub(key, with_unit, sql)
    return sql


QUERIES = statements(Path(__file__).with_name("health.sql").read_text())
HEALTH = Corpus(FILE, tables, QUERIES)
