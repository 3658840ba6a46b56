"""Queries that analysts write, with schemas and Arrow tables on which no bound or limit bites.

Each query is valid in plain DuckDB too, on the same tables. `HIE` needs nothing installed; `TPCH`
needs tpchgen-cli.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import duckdb

from accountant_server.kernel.schema import read_dataset_file
from tests.conftest import needs

EXAMPLE = files("accountant_server.example")


@dataclass(frozen=True)
class Corpus:
    dataset_file: str
    tables: Callable[[], dict]  # Arrow tables, by name
    queries: list[str]

    @property
    def schema(self):
        return read_dataset_file(self.dataset_file)


def statements(text):
    return [" ".join(query.split()) for query in text.split(";") if query.strip()]


def as_declared(connection, source, table):
    """The declared columns of a source, in their declared types and within their bounds."""
    types = {"int": "BIGINT", "float": "DOUBLE"}
    columns = []
    for name, column in table.columns.items():
        value = name
        if column.min is not None:
            value = f"CASE WHEN {name} < '{column.min}' THEN '{column.min}'"
            value += f" WHEN {name} > '{column.max}' THEN '{column.max}' ELSE {name} END"
        columns.append(f"CAST({value} AS {types.get(column.type, column.type)}) AS {name}")
    return connection.sql(f"SELECT {', '.join(columns)} FROM {source}").to_arrow_table()


HIE_FILE = (
    (EXAMPLE / "hie.toml").read_text()
    + """
[tables.sites]
public = true
[tables.sites.columns]
site = { type = "int", values = [1, 2, 3, 4, 5, 6], required = true }
city = { type = "text" }
state = { type = "text", values = ["MA", "OH", "SC", "WA"], required = true }
"""
)
SITES = """(VALUES (1, 'Dayton', 'OH'), (2, 'Seattle', 'WA'), (3, 'Fitchburg', 'MA'),
    (4, 'Franklin County', 'MA'), (5, 'Charleston', 'SC'), (6, 'Georgetown County', 'SC'))
    AS sites (site, city, state)"""


@cache
def hie_tables():
    sources = {"visits": f"read_csv('{EXAMPLE / 'visits.csv'}', sample_size = -1)", "sites": SITES}
    with duckdb.connect() as connection:
        tables = read_dataset_file(HIE_FILE).tables
        return {name: as_declared(connection, sources[name], tables[name]) for name in tables}


HIE_QUERIES = statements("""
SELECT COUNT(*) FROM visits;
SELECT COUNT(education), COUNT(1), COUNT(plan) FROM visits;
SELECT COUNT(DISTINCT person) AS people FROM visits;
SELECT SUM(doctor_visits), SUM(spending) FROM visits;
SELECT AVG(age), AVG(income), AVG(family_size) FROM visits;
SELECT AVG(CAST(admissions > 0 AS INT)) FROM visits;
SELECT AVG(CASE WHEN health = 'poor' THEN 1 ELSE 0 END) FROM visits;
SELECT AVG(CASE WHEN female THEN spending END) FROM visits;
SELECT VARIANCE(age), STDDEV(age) FROM visits;
SELECT VAR_POP(doctor_visits), STDDEV_POP(spending), STDDEV_SAMP(education) FROM visits;
SELECT MEDIAN(doctor_visits), MEDIAN(age) FROM visits;
SELECT QUANTILE_CONT(spending, 0.9), QUANTILE_CONT(spending, 0.25) FROM visits;
SELECT PERCENTILE_CONT(0.75) WITHIN GROUP (ORDER BY income) FROM visits;
SELECT PERCENTILE_CONT(0.1) WITHIN GROUP (ORDER BY age DESC) FROM visits;
SELECT COUNT(*) FILTER (WHERE female), SUM(spending) FILTER (WHERE age >= 18) FROM visits;
SELECT COUNT_IF(admissions > 0) FROM visits;
SELECT 100.0 * SUM(admissions) / COUNT(*) AS rate FROM visits;
SELECT SUM(spending) / NULLIF(SUM(doctor_visits), 0) FROM visits;
SELECT AVG(spending) FILTER (WHERE female) - AVG(spending) FILTER (WHERE NOT female) FROM visits;
SELECT ROUND(AVG(age), 1), SQRT(AVG(age * age)) FROM visits;
SELECT COUNT(*) FROM visits WHERE age BETWEEN 18 AND 40 AND health IN ('good', 'fair');
SELECT COUNT(*) FROM visits WHERE NOT (site = 1 OR year > 3) AND health NOT IN ('poor');
SELECT COUNT(*) FROM visits WHERE health LIKE '%oo%' OR health ILIKE 'EX_e%';
SELECT COUNT(*) FROM visits WHERE education IS NULL OR plan IS NOT DISTINCT FROM 11;
SELECT COUNT(*) FROM visits WHERE female IS TRUE AND coinsurance <> 0;
SELECT COUNT(*), SUM(spending) FROM visits WHERE age > 64.9;
SELECT SUM(spending * coinsurance / 100) FROM visits;
SELECT AVG(income / family_size) FROM visits;
SELECT AVG(COALESCE(education, 0)), AVG(ABS(age - 30)) FROM visits;
SELECT SUM(ROUND(age)), SUM(FLOOR(age)), SUM(CEIL(age)), SUM(ROUND(spending, 1)) FROM visits;
SELECT SUM(LEAST(doctor_visits, 5)), AVG(GREATEST(spending, 100)) FROM visits;
SELECT AVG(LN(1 + spending)), AVG(SQRT(income)), AVG(EXP(-age / 50)) FROM visits;
SELECT AVG(LN(spending)) FROM visits WHERE spending >= 1;
SELECT SUM(CAST(age AS INTEGER)), AVG(doctor_visits::DOUBLE), SUM(female::INT) FROM visits;
SELECT SUM(plan) FROM visits WHERE plan BETWEEN 1 AND 20;
SELECT SUM(LEAST(GREATEST(plan, 0), 10)) FROM visits;
SELECT SUM(doctor_visits % 4), SUM(doctor_visits // 4), SUM(-doctor_visits) FROM visits;
SELECT AVG(POWER(age - 25, 2)) FROM visits;
SELECT site, COUNT(*) FROM visits GROUP BY site;
SELECT site, year, AVG(spending), COUNT(*) FROM visits GROUP BY site, year;
SELECT health, female, COUNT(DISTINCT person) FROM visits GROUP BY 1, 2;
SELECT site, MEDIAN(age), STDDEV(age) FROM visits GROUP BY site;
SELECT year, health, SUM(admissions) FROM visits GROUP BY ALL;
SELECT FLOOR(age / 10) * 10 AS decade, AVG(doctor_visits) FROM visits GROUP BY decade;
SELECT CASE WHEN age < 18 THEN 'child' WHEN age < 45 THEN 'adult' ELSE 'older' END AS band,
    COUNT(*), AVG(spending) FROM visits GROUP BY band;
SELECT CASE health WHEN 'poor' THEN 0 WHEN 'fair' THEN 0 ELSE 1 END, COUNT(*) FROM visits
    GROUP BY 1;
SELECT admissions > 0 AS admitted, AVG(age) FROM visits GROUP BY admitted;
SELECT UPPER(SUBSTRING(health, 1, 1)) AS letter, COUNT(*) FROM visits GROUP BY letter;
SELECT LOWER(health) || '/' || CAST(site AS TEXT) AS label, COUNT(*) FROM visits GROUP BY label;
SELECT family_size, COUNT(*) FROM visits WHERE family_size <= 4 GROUP BY family_size;
SELECT plan, AVG(spending) FROM visits WHERE plan IN (1, 11, 13) GROUP BY plan;
SELECT plan, COUNT(*), AVG(spending) FROM visits GROUP BY plan;
SELECT plan, female, COUNT(DISTINCT person), MEDIAN(doctor_visits) FROM visits
    GROUP BY plan, female;
SELECT DISTINCT plan FROM visits;
SELECT site, female, COUNT(*) FROM visits GROUP BY ROLLUP (site, female);
SELECT health, year, SUM(spending), AVG(age) FROM visits GROUP BY CUBE (health, year);
SELECT site, year, GROUPING(site), COUNT(*) FROM visits GROUP BY GROUPING SETS ((site), (year));
SELECT site, COUNT(*) AS n FROM visits GROUP BY site HAVING COUNT(*) > 3000;
SELECT site FROM visits GROUP BY site HAVING AVG(spending) > 150 AND site <> 2;
SELECT site, AVG(income) AS mean FROM visits GROUP BY site ORDER BY mean DESC LIMIT 3;
SELECT year, site, COUNT(*) FROM visits WHERE year <= 3 GROUP BY year, site
    ORDER BY 2 DESC, 1 LIMIT 5 OFFSET 4;
SELECT s.state, COUNT(*), AVG(v.spending) FROM visits v JOIN sites s ON v.site = s.site
    GROUP BY s.state;
SELECT city, COUNT(DISTINCT person) FROM visits JOIN sites USING (site) GROUP BY city;
SELECT COUNT(*), COUNT(s.city) FROM visits v
    LEFT JOIN sites s ON v.site = s.site AND s.state = 'MA';
SELECT AVG(age) FROM visits, sites WHERE visits.site = sites.site AND city LIKE '%County';
SELECT COUNT(*) FROM visits WHERE site IN (SELECT site FROM sites WHERE state = 'SC');
SELECT AVG(b.spending - a.spending) FROM visits a
    JOIN visits b ON a.person = b.person AND b.year = a.year + 1;
SELECT COUNT(*) FROM (SELECT person FROM visits GROUP BY person HAVING SUM(doctor_visits) > 3);
SELECT years, COUNT(*) FROM (SELECT person, COUNT(*) AS years FROM visits GROUP BY person)
    GROUP BY years;
WITH totals AS (SELECT person, SUM(spending) AS total, MAX(age) AS age FROM visits GROUP BY person)
    SELECT age >= 18 AS adult, AVG(total), MEDIAN(total) FROM totals GROUP BY adult;
WITH people AS (SELECT person, site, AVG(doctor_visits) AS mean, BOOL_OR(admissions > 0) AS ever
    FROM visits GROUP BY person, site) SELECT site, ever, AVG(mean) FROM people GROUP BY site, ever;
WITH adults AS (SELECT * FROM visits WHERE age >= 18), women AS (SELECT * FROM adults WHERE female)
    SELECT health, COUNT(*) FROM women GROUP BY health;
SELECT COUNT(*), AVG(spending) FROM visits
    WHERE person IN (SELECT person FROM visits WHERE admissions > 0);
SELECT COUNT(DISTINCT person) FROM visits
    WHERE person NOT IN (SELECT person FROM visits WHERE doctor_visits > 0);
SELECT v.year, AVG(v.spending - p.mean) FROM visits v
    JOIN (SELECT person, AVG(spending) AS mean FROM visits GROUP BY person) p USING (person)
    GROUP BY v.year;
SELECT COUNT(*) FROM (SELECT DISTINCT person FROM visits WHERE health = 'fair') AS fair;
""")

TPCH_FILE = """
name = "tpch"
unit = ["custkey"]
[budget]
epsilon = 1.0
delta = 1e-6

[tables.customer]
max_rows_per_unit = 1
[tables.customer.columns]
custkey = { type = "int" }
c_nationkey = { type = "int", min = 0, max = 24 }
c_phone = { type = "text" }
c_acctbal = { type = "float", min = -1000, max = 10000 }
c_mktsegment.type = "text"
c_mktsegment.values = ["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"]

[tables.orders]
max_rows_per_unit = 40
[tables.orders.columns]
custkey = { type = "int" }
o_orderkey = { type = "int" }
o_orderstatus = { type = "text", values = ["F", "O", "P"], required = true }
o_totalprice = { type = "float", min = 0, max = 600000 }
o_orderdate = { type = "date", min = 1992-01-01, max = 1998-12-31 }
o_orderpriority = { type = "text" }
o_comment = { type = "text" }

[tables.lineitem]
max_rows_per_unit = 200
[tables.lineitem.columns]
custkey = { type = "int" }
l_orderkey = { type = "int" }
l_partkey = { type = "int" }
l_quantity = { type = "int", min = 1, max = 50 }
l_extendedprice = { type = "float", min = 0, max = 105000 }
l_discount = { type = "float", min = 0, max = 0.1 }
l_tax = { type = "float", min = 0, max = 0.08 }
l_returnflag = { type = "text", values = ["A", "N", "R"], required = true }
l_linestatus = { type = "text", values = ["F", "O"], required = true }
l_shipdate = { type = "date", min = 1992-01-01, max = 1998-12-31 }
l_commitdate = { type = "date", min = 1992-01-01, max = 1998-12-31 }
l_receiptdate = { type = "date", min = 1992-01-01, max = 1998-12-31 }
l_shipmode = { type = "text" }
l_scanned = { type = "timestamp", min = 1992-01-01T00:00:00, max = 1999-01-01T00:00:00 }

[tables.nation]
public = true
[tables.nation.columns]
n_nationkey = { type = "int" }
n_name = { type = "text" }
n_regionkey = { type = "int", min = 0, max = 4 }

[tables.region]
public = true
[tables.region.columns]
r_regionkey = { type = "int" }
r_name = { type = "text", values = ["AFRICA", "AMERICA", "ASIA", "EUROPE", "MIDDLE EAST"] }

[tables.part]
public = true
[tables.part.columns]
p_partkey = { type = "int" }
p_brand = { type = "text" }
p_type = { type = "text" }
p_size = { type = "int", min = 1, max = 50 }
"""
# Every private table carries the unit key. TPC-H has no timestamp, so one is derived.
TPCH_SOURCES = {
    "customer": "(SELECT *, c_custkey AS custkey FROM customer)",
    "orders": "(SELECT *, o_custkey AS custkey FROM orders)",
    "lineitem": """(SELECT *, o_custkey AS custkey,
        l_shipdate + TO_SECONDS(l_orderkey * 7919 % 86400) AS l_scanned
        FROM lineitem JOIN orders ON l_orderkey = o_orderkey)""",
}


@cache
def tpch_tables():
    program = shutil.which("tpchgen-cli", path=Path(sys.executable).parent)
    command = [needs(program, "tpchgen-cli"), "parquet", "-s", "0.01", "--output-dir"]
    tables = read_dataset_file(TPCH_FILE).tables
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        subprocess.run([*command, folder], check=True, capture_output=True)
        for name in tables:
            connection.execute(f"CREATE VIEW {name} AS FROM '{folder}/{name}.parquet'")
        return {
            name: as_declared(connection, TPCH_SOURCES.get(name, name), table)
            for name, table in tables.items()
        }


TPCH_QUERIES = statements("""
SELECT l_returnflag, l_linestatus, SUM(l_quantity), SUM(l_extendedprice),
    SUM(l_extendedprice * (1 - l_discount)), SUM(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
    AVG(l_quantity), AVG(l_discount), COUNT(*) FROM lineitem
    WHERE l_shipdate <= DATE '1998-12-01' - INTERVAL '90' DAY
    GROUP BY l_returnflag, l_linestatus ORDER BY l_returnflag, l_linestatus;
SELECT o_orderpriority, COUNT(*) FROM orders
    WHERE o_orderdate >= DATE '1993-07-01' AND o_orderdate < DATE '1993-07-01' + INTERVAL '3' MONTH
    AND (custkey, o_orderkey) IN
        (SELECT custkey, l_orderkey FROM lineitem WHERE l_commitdate < l_receiptdate)
    GROUP BY o_orderpriority ORDER BY o_orderpriority;
SELECT n_name, SUM(l_extendedprice * (1 - l_discount)) AS revenue
    FROM customer c, lineitem l, nation, region
    WHERE c.custkey = l.custkey AND c_nationkey = n_nationkey AND n_regionkey = r_regionkey
    AND r_name = 'ASIA' GROUP BY n_name ORDER BY revenue DESC;
SELECT SUM(l_extendedprice * l_discount) AS revenue FROM lineitem
    WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1994-01-01' + INTERVAL '1' YEAR
    AND l_discount BETWEEN 0.06 - 0.01 AND 0.06 + 0.01 AND l_quantity < 24;
SELECT l_shipmode,
    SUM(CASE WHEN o_orderpriority = '1-URGENT' OR o_orderpriority = '2-HIGH' THEN 1 ELSE 0 END),
    SUM(CASE WHEN o_orderpriority <> '1-URGENT' AND o_orderpriority <> '2-HIGH' THEN 1 ELSE 0 END)
    FROM orders o JOIN lineitem l ON o.custkey = l.custkey AND o_orderkey = l_orderkey
    WHERE l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate
    AND l_shipdate < l_commitdate GROUP BY l_shipmode ORDER BY l_shipmode;
SELECT c_count, COUNT(*) AS custdist FROM (SELECT c.custkey, COUNT(o_orderkey) FROM customer c
    LEFT OUTER JOIN orders o ON c.custkey = o.custkey AND o_comment NOT LIKE '%special%requests%'
    GROUP BY c.custkey) AS c_orders (custkey, c_count) GROUP BY c_count;
SELECT 100.00 * SUM(CASE WHEN p_type LIKE 'PROMO%' THEN l_extendedprice * (1 - l_discount)
    ELSE 0 END) / SUM(l_extendedprice * (1 - l_discount)) AS promo_revenue FROM lineitem, part
    WHERE l_partkey = p_partkey AND l_shipdate >= '1995-09-01' AND l_shipdate < '1995-10-01';
SELECT SUM(l_extendedprice * (1 - l_discount)) FROM lineitem JOIN part ON p_partkey = l_partkey
    WHERE (p_brand = 'Brand#12' AND l_quantity BETWEEN 1 AND 11 AND p_size BETWEEN 1 AND 25)
    OR (p_brand = 'Brand#23' AND l_quantity BETWEEN 10 AND 20 AND l_shipmode IN ('AIR', 'RAIL'));
SELECT code, COUNT(*), SUM(c_acctbal) FROM (SELECT SUBSTRING(c_phone FROM 1 FOR 2) AS code,
    c_acctbal FROM customer WHERE SUBSTRING(c_phone FROM 1 FOR 2) IN ('13', '31', '23', '29')
    AND c_acctbal > 0 AND custkey NOT IN (SELECT custkey FROM orders)) AS idle
    GROUP BY code ORDER BY code;
SELECT c_mktsegment, COUNT(*), AVG(c_acctbal), STDDEV(c_acctbal) FROM customer GROUP BY 1;
SELECT MEDIAN(c_acctbal), QUANTILE_CONT(c_acctbal, 0.05) FROM customer;
SELECT c_mktsegment, COUNT(DISTINCT custkey), SUM(o_totalprice) FROM customer
    JOIN orders USING (custkey) GROUP BY c_mktsegment;
SELECT r_name, COUNT(DISTINCT c.custkey) FROM customer c JOIN orders o ON o.custkey = c.custkey
    JOIN nation ON n_nationkey = c_nationkey JOIN region ON r_regionkey = n_regionkey
    WHERE o_orderstatus = 'P' GROUP BY r_name;
SELECT COUNT(*) FROM customer c LEFT JOIN orders o USING (custkey) WHERE o_orderkey IS NULL;
SELECT COUNT(*), COUNT(o_orderkey) FROM orders o RIGHT JOIN customer c ON c.custkey = o.custkey;
SELECT COUNT(*), COUNT(c_phone), COUNT(DISTINCT custkey) FROM
    (SELECT * FROM customer WHERE c_acctbal > 5000) c FULL JOIN orders USING (custkey);
SELECT c_mktsegment, AVG(l_quantity) FROM customer JOIN orders USING (custkey)
    JOIN lineitem USING (custkey) WHERE l_orderkey = o_orderkey AND o_orderdate < '1993-01-01'
    GROUP BY c_mktsegment;
SELECT EXTRACT(YEAR FROM o_orderdate) AS year, COUNT(*), AVG(o_totalprice) FROM orders
    GROUP BY year;
SELECT DATE_TRUNC('month', o_orderdate) AS month, COUNT(*) FROM orders
    WHERE o_orderdate BETWEEN '1995-01-01' AND '1995-12-31' GROUP BY month ORDER BY month;
SELECT DATE_TRUNC('quarter', o_orderdate), o_orderstatus, COUNT(*) FROM orders GROUP BY 1, 2;
SELECT DATE_TRUNC('week', o_orderdate), COUNT(*) FROM orders WHERE YEAR(o_orderdate) = 1996
    GROUP BY 1;
SELECT EXTRACT(DOW FROM o_orderdate), QUARTER(o_orderdate), COUNT(*) FROM orders GROUP BY 1, 2;
SELECT DATE_PART('week', o_orderdate), COUNT(*) FROM orders GROUP BY 1;
SELECT o_orderdate, COUNT(*) FROM orders WHERE o_orderdate >= '1998-07-20' GROUP BY o_orderdate;
SELECT AVG(l_receiptdate - l_shipdate), AVG(DATE_DIFF('day', l_commitdate, l_receiptdate))
    FROM lineitem;
SELECT DATE_DIFF('month', l_shipdate, l_receiptdate) AS months, COUNT(*) FROM lineitem
    GROUP BY months;
SELECT COUNT(*) FROM lineitem WHERE l_receiptdate > l_shipdate + INTERVAL 2 WEEK;
SELECT EXTRACT(HOUR FROM l_scanned) AS hour, COUNT(*) FROM lineitem GROUP BY hour;
SELECT CAST(l_scanned AS DATE) AS day, SUM(l_quantity) FROM lineitem
    WHERE l_scanned >= TIMESTAMP '1995-03-01 12:00:00' AND l_scanned < '1995-03-08' GROUP BY day;
SELECT AVG(DATE_DIFF('hour', l_scanned, l_receiptdate)) FROM lineitem;
SELECT LOWER(l_shipmode), MEDIAN(l_quantity), VARIANCE(l_discount) FROM lineitem GROUP BY 1;
SELECT YEAR(o_orderdate), o_orderstatus, COUNT(*), SUM(o_totalprice) FROM orders
    GROUP BY ROLLUP (1, 2);
SELECT p_size // 10 AS size, AVG(l_extendedprice) FROM lineitem
    JOIN part ON l_partkey = p_partkey GROUP BY size HAVING COUNT(*) > 2000;
WITH spend AS (SELECT custkey, COUNT(*) AS n, SUM(o_totalprice) AS total FROM orders GROUP BY 1)
    SELECT c_mktsegment, AVG(n), AVG(total) FROM customer JOIN spend USING (custkey) GROUP BY 1;
WITH spans AS (SELECT custkey, MIN(o_orderdate) AS since, MAX(o_orderdate) AS until FROM orders
    GROUP BY custkey) SELECT YEAR(since), COUNT(*), AVG(until - since) FROM spans GROUP BY 1;
SELECT COUNT(*), AVG(items) FROM (SELECT custkey, l_orderkey, COUNT(*) AS items FROM lineitem
    GROUP BY custkey, l_orderkey HAVING SUM(l_quantity) > 200);
SELECT modes, COUNT(*) FROM (SELECT custkey, COUNT(DISTINCT l_shipmode) AS modes FROM lineitem
    WHERE l_quantity > 45 GROUP BY custkey) GROUP BY modes;
""")

HIE = Corpus(HIE_FILE, hie_tables, HIE_QUERIES)
TPCH = Corpus(TPCH_FILE, tpch_tables, TPCH_QUERIES)
