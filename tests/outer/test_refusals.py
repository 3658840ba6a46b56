"""What is refused, in the words that were typed, and for free."""

import re

import pytest

from accountant_server.errors import InvalidRequest as Refusal
from accountant_server.sql.parsing import split_statements
from accountant_server.sql.prefixes import dataset_named
from privacy_accountant import InvalidRequest

COUNTS = "(SELECT site, COUNT(*) n FROM visits GROUP BY 1)"
REFUSED = {
    "SELECT * FROM visits LIMIT 100": "The rows of visits are private",
    "SELECT age FROM visits UNION ALL SELECT COUNT(*) FROM visits": "cannot be previewed or listed",
    "SELECT SUM(age) OVER () FROM visits": "cannot be previewed or listed",
    "SELECT * FROM (SELECT person FROM visits group by 1) t": "group by 1 lists individuals",
    "SELECT DISTINCT person FROM visits": "lists individuals",
    "SELECT city FROM sites WHERE site IN (SELECT site FROM visits)": "one individual's rows",
    f"SELECT COUNT(*) FROM visits JOIN {COUNTS} USING (site)": "cannot be joined to private rows",
    "SELECT (SELECT COUNT(*) FROM visits v WHERE v.site < s.site) FROM sites s": "value of s.site",
    f"SELECT COUNT(*) FROM visits WHERE age > (FROM {COUNTS})": "must have one column",
    "SELECT COUNT(*) FROM visits WHERE age > (SELECT AVG(age) FROM visits GROUP BY site)": "has 6",
    "SELECT COUNT(*) FROM visits WHERE site = (SELECT site FROM sites)": "has 6 values",
    "SELECT COUNT(*) FROM visits WHERE agee > (SELECT AVG(age) FROM visits)": 'Did you mean "age"',
    f"SELECT m FROM {COUNTS}": 'column "m" not found',
    f"SELECT n FROM {COUNTS} WHERE site = 'abc'": "Could not convert string 'abc'",
    f"SELECT [n] AS l FROM {COUNTS}": "CAST it to TEXT",
    f"SELECT n + $x FROM {COUNTS}": 'a parameter "x" with no value',
    "SELECT COUNT(*) FROM other.visits": 'other.visits is not in the dataset "hie"',
    "SELECT any_value( age ) FROM visits": "any_value( age ) is not supported: it would show",
    "SELECT SUM(datetime_diff(age, age, day)) FROM visits": "datetime_diff(age, age, day) is not",
    "SELECT version()": "version() is not supported",
    "SELECT current_setting('threads')": "current_setting('threads') is not supported",
    "SELECT Now()": "Now() is not supported: pass the date",
    "SELECT current_date": "pass the date",
    f"SELECT n * random() FROM {COUNTS}": "random() is not supported",
    "SELECT * FROM sites USING SAMPLE 1": "USING SAMPLE 1 is not supported",
    "SELECT * FROM duckdb_settings()": "duckdb_settings() is not supported",
    "WITH RECURSIVE pg_settings AS (FROM pg_settings) FROM pg_settings": "is not supported",
    "SELECT * FROM query('SELECT 1')": "query('SELECT 1') is not supported",
    "SELECT * FROM range(2000000)": "past the limit of 1,000,000 rows",
    "SELECT " + "+".join("1" * 3000): "nested too deeply",
}


@pytest.mark.parametrize("sql", REFUSED, ids=lambda sql: sql[:60])
def test_refused_for_free(silent, sql):
    before = silent.budget("hie")
    with pytest.raises(InvalidRequest, match=re.escape(REFUSED[sql])):
        silent.query("hie", sql, share=0.001)
    assert silent.budget("hie") == before


def test_no_file_can_be_read(silent, tmp_path):
    (path := tmp_path / "own.csv").write_text("x\n1\n")
    for source in (f"read_csv('{path}')", f"'{path}'"):
        with pytest.raises(InvalidRequest, match=r"is not supported|There is no table"):
            silent.query("hie", f"SELECT * FROM {source}")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT LEVENSHTEIN(REPEAT(city, 90000), REPEAT(state, 90000)) FROM sites", "too long"),
        ("SELECT LENGTH(REPEAT(city, 200000000)) FROM sites", "needs more than"),
    ],
)
def test_limits_reach_inside_a_function_and_the_next_query_is_answered(silent, sql, words):
    with pytest.raises(InvalidRequest, match=words):
        silent.query("hie", sql)
    assert silent.query("hie", "SELECT 1").rows == [(1,)]


@pytest.mark.parametrize(
    ("dialect", "sql", "words"),
    [
        ("mysql", "SELECT 1", 'There is no dialect "mysql"'),
        ("postgres", "SELECT nope / 2 FROM sites", "the type of nope is not known"),
        ("tsql", "SELECT DATEDIFF(wk, '2020-01-01', '2021-01-01')", "DATEDIFF(wk, '2020-01-01'"),
        ("bigquery", "SELECT COUNTIF(REGEXP_CONTAINS(health, r'a')) FROM visits", "(health, r'a')"),
        ("bigquery", "SELECT " + "GREATEST(1, " * 30 + "1" + ")" * 30, "Nest fewer calls"),
    ],
)
def test_refusals_in_other_dialects(silent, dialect, sql, words):
    with pytest.raises(InvalidRequest, match=re.escape(words)):
        silent.query("hie", sql, dialect=dialect, share=0.001)


def test_a_file_is_split_at_its_semicolons_only():
    text = "\ufeff-- one;\nSELECT ';' /* ; */ AS \"a;\";;\n SELECT 2 -- two\n"
    assert split_statements(text) == ["SELECT ';' /* ; */ AS \"a;\"", "SELECT 2"]


def test_prefixes_name_one_dataset():
    known = ["hie", "lab.v2"]
    assert dataset_named('SELECT 1 FROM "HIE".a, x.hie.b, c', known) == "hie"
    assert dataset_named("SELECT 1 FROM lab.v2.a", known) == "lab.v2"
    assert dataset_named("SELECT 1 FROM [hie].dbo.a", known, "tsql") == "hie"
    assert dataset_named("SELECT 1 FROM public.a", known) is None
    with pytest.raises(Refusal, match="only one dataset"):
        dataset_named("SELECT 1 FROM hie.a, other.b", known)
