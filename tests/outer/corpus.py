"""Queries on the example data that need an outer query, each valid in plain DuckDB too.

After `--` stands a letter for each column: k is exact, i has an interval, and n is noisy with none.
"""

import re

BY_SITE = (
    "(SELECT site, COUNT(*) AS n, SUM(doctor_visits) AS v, AVG(age) AS a FROM visits GROUP BY 1)"
)
_TEXT = f"""
SELECT * FROM {BY_SITE} t LIMIT 1000; -- kiii
SELECT "t"."site", "t"."n" FROM (SELECT site, COUNT(*) n FROM "hie"."visits" GROUP BY 1) "t"; -- ki
(SELECT site, COUNT(*) FROM visits GROUP BY 1 ORDER BY 2 DESC) LIMIT 2; -- ki
SELECT city, n FROM {BY_SITE} JOIN sites USING (site) ORDER BY n DESC; -- ki
SELECT * FROM {BY_SITE} t JOIN sites USING (site) ORDER BY site; -- kiiikk
SELECT * FROM sites s LEFT JOIN {BY_SITE} t ON s.site = t.site ORDER BY 1; -- kkkkiii
SELECT * EXCLUDE (v) FROM sites NATURAL JOIN {BY_SITE} ORDER BY 1; -- kkkii
SELECT t.*, city FROM {BY_SITE} t, sites s WHERE s.site = t.site AND n > 3000 ORDER BY 1; -- kiiik
SELECT x, y FROM {BY_SITE} t (x, y) ORDER BY 2; -- ki
SELECT state, SUM(n), AVG(v), COUNT(*) FROM {BY_SITE} JOIN sites USING (site) GROUP BY 1 ORDER BY
    1; -- kiik
SELECT state, SUM(v) / SUM(n) FROM {BY_SITE} JOIN sites USING (site) GROUP BY ALL ORDER BY
    ALL; -- ki
SELECT SUM(n), COUNT(*), MAX(n), AVG(a) FROM {BY_SITE} WHERE n > 3000; -- nnnn
SELECT SUM(n) FILTER (WHERE site < 3), SUM(CASE WHEN site = 1 THEN n ELSE 0 END) FROM
    {BY_SITE}; -- ii
SELECT n / 1000, -2 * n + 1, ROUND(a, 1), n - v, a - n, n * v, SQRT(n), n::INT FROM
    {BY_SITE}; -- iiiinnii
SELECT site, RANK() OVER (ORDER BY n DESC) AS r, n FROM {BY_SITE} QUALIFY r <= 3 ORDER BY r; -- kni
SELECT site, n * 2 AS m, m + 1 AS o FROM {BY_SITE}; -- kii
SELECT DISTINCT ROUND(n, -4) FROM {BY_SITE}; -- i
SELECT site, 100.0 * COUNT(*) / SUM(COUNT(*)) OVER () AS share FROM visits GROUP BY site ORDER BY
    1; -- ki
SELECT year, SUM(COUNT(*)) OVER (ORDER BY year) FROM visits GROUP BY year; -- ki
SELECT year, female, SUM(SUM(admissions)) OVER (PARTITION BY female ORDER BY year) FROM visits GROUP
    BY year, 2 ORDER BY 1, 2; -- kki
SELECT year AS y, COUNT(*) AS n, n - LAG(n) OVER (ORDER BY y) AS rise FROM visits GROUP BY y ORDER
    BY y; -- kii
SELECT year, AVG(COUNT(*)) OVER w FROM visits GROUP BY 1 WINDOW w AS (ORDER BY year ROWS 1
    PRECEDING); -- ki
SELECT site, AVG(age) AS age, RANK() OVER (ORDER BY AVG(age)) FROM visits GROUP BY 1 ORDER BY age
    LIMIT 3; -- kin
SELECT site, SUM(COUNT(*)) OVER (ORDER BY COUNT(*) DESC) FROM visits GROUP BY 1 ORDER BY COUNT(*)
    DESC; -- kn
SELECT site, health, COUNT(*) FROM visits GROUP BY 1, 2 QUALIFY ROW_NUMBER() OVER (PARTITION BY site
    ORDER BY COUNT(*) DESC) = 1 ORDER BY 1; -- kki
SELECT DISTINCT ON (site) site, health, COUNT(*) FROM visits GROUP BY 1, 2 ORDER BY site, COUNT(*)
    DESC; -- kki
SELECT site, COUNT(*) / MAX(COUNT(*)) OVER () FROM visits GROUP BY ROLLUP (site) ORDER BY
    GROUPING(site), site; -- kn
SELECT site, COUNT(*) FROM visits GROUP BY 1 HAVING COUNT(*) > (SELECT COUNT(*) / 6 FROM visits)
    ORDER BY 1; -- ki
SELECT health, COUNT(*) / (SELECT COUNT(*) FROM visits) FROM visits GROUP BY 1 ORDER BY 1; -- ki
SELECT (SELECT city FROM sites s WHERE s.site = v.site) AS city, COUNT(*) FROM visits v GROUP BY
    site ORDER BY 1; -- ki
SELECT site, COUNT(*) / (SELECT COUNT(*) FROM visits b WHERE b.site = a.site) FROM visits a WHERE
    female GROUP BY site ORDER BY 1; -- ki
SELECT city, (SELECT AVG(age) FROM visits v WHERE v.site = s.site AND female) FROM sites s ORDER BY
    1; -- ki
SELECT (SELECT COUNT(*) FROM visits WHERE female) AS women, (SELECT COUNT(*) FROM sites); -- ik
SELECT 'all' AS who, COUNT(*) FROM visits UNION ALL SELECT 'women', COUNT(*) FROM visits WHERE
    female UNION ALL SELECT 'none', 0; -- ki
SELECT 'a', AVG(age) FROM visits UNION SELECT 'b', AVG(income) FROM visits UNION SELECT 'c', 1 UNION
    SELECT 'c', 1 ORDER BY 1; -- ki
SELECT site FROM {BY_SITE} WHERE n > 3000 EXCEPT SELECT site FROM sites WHERE state = 'OH' ORDER BY
    1; -- k
WITH t AS {BY_SITE} SELECT city, n FROM sites JOIN t USING (site) WHERE n = (SELECT MAX(n) FROM
    t); -- ki
WITH t AS {BY_SITE} SELECT a.site, a.n - b.n FROM t a JOIN t b ON a.site = b.site + 1 ORDER BY
    1; -- ki
WITH t AS {BY_SITE} SELECT city FROM sites WHERE EXISTS (SELECT * FROM t WHERE t.site = sites.site
    AND n > 3000) ORDER BY 1; -- k
WITH p AS (SELECT person, SUM(admissions) > 0 AS was FROM visits GROUP BY 1), c AS (SELECT was,
    COUNT(*) n FROM p GROUP BY 1), unused AS (SELECT AVG(age) FROM visits) SELECT was, n / SUM(n)
    OVER () FROM c WHERE was IS NOT NULL ORDER BY 1; -- ki
WITH visits AS (SELECT site, COUNT(*) n FROM hie.visits GROUP BY 1) SELECT visits.n, (SELECT
    COUNT(*) FROM hie.visits) FROM visits ORDER BY site; -- ii
SELECT plan, n, SUM(n) OVER () > 0 FROM (SELECT plan, COUNT(*) n FROM visits GROUP BY 1) ORDER BY n
    DESC LIMIT 3; -- kin
SELECT plan, SUM(COUNT(*)) OVER (ORDER BY plan) FROM visits GROUP BY 1 ORDER BY 1 LIMIT 3; -- kn
SELECT COUNT(*) FROM visits WHERE age > (SELECT AVG(age) FROM visits); -- i
SELECT age > (SELECT AVG(age) FROM visits) AS old, COUNT(*) FROM visits WHERE age IS NOT NULL GROUP
    BY 1 HAVING COUNT(*) > 1 ORDER BY 1; -- ki
SELECT COUNT(*) FROM visits WHERE age > (SELECT AVG(age) FROM visits WHERE income > (SELECT
    AVG(income) FROM visits)); -- i
SELECT AVG(age) FROM visits WHERE site = (SELECT site FROM sites WHERE city = 'Dayton'); -- i
SELECT AVG(age) FROM visits WHERE site IN (SELECT site FROM visits GROUP BY 1 ORDER BY COUNT(*) DESC
    LIMIT 2); -- i
SELECT COUNT(*) FROM visits WHERE site NOT IN (SELECT site FROM visits GROUP BY 1 HAVING COUNT(*) >
    1e6); -- i
WITH m AS (SELECT AVG(age) AS mean FROM visits) SELECT COUNT(*) FROM m, visits WHERE age >
    m.mean; -- i
SELECT mean, COUNT(*) FROM visits JOIN (SELECT AVG(age) AS mean FROM visits) m ON age > mean GROUP
    BY mean; -- ki
WITH p AS (SELECT 18 AS adult) SELECT COUNT(*) FROM visits CROSS JOIN p WHERE age >= adult; -- i
SELECT y, COALESCE(n, 0) FROM range(7) r (y) LEFT JOIN (SELECT year, COUNT(*) n FROM visits GROUP BY
    1) ON y = year ORDER BY 1; -- ki
SELECT label, n FROM (VALUES (1, 'one'), (2, 'two')) l (site, label) JOIN {BY_SITE} USING (site)
    ORDER BY 1; -- ki
SELECT * FROM (SELECT year, female, COUNT(*) n FROM visits GROUP BY 1, 2) PIVOT (SUM(n) FOR year IN
    (1, 2)) ORDER BY 1; -- nnn
SELECT COUNT(*) FROM visits WHERE health = (SELECT health FROM visits GROUP BY 1 ORDER BY COUNT(*)
    LIMIT 1) AND family_size > (SELECT MAX(site) FROM sites); -- i
SELECT 1; -- k
SELECT DATE '2027-01-31' + 1, TIMESTAMP '2027-01-31 10:00', 1.5, TRUE, NULL, 'é'; -- kkkkkk
SELECT state, STRING_AGG(city, ', ' ORDER BY city), MAX(site) FROM hie.sites GROUP BY 1 ORDER BY
    1; -- kkk
WITH RECURSIVE r (x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM r WHERE x < 3) SELECT city FROM r JOIN
    sites ON x = site ORDER BY 1; -- k
SELECT DISTINCT health FROM visits WHERE health < 'g' ORDER BY 1; -- k
SELECT site FROM visits WHERE site > 4 OR year > 5 GROUP BY site ORDER BY site DESC LIMIT 3; -- k
SELECT DISTINCT plan FROM visits WHERE plan < 9 ORDER BY 1; -- k
SELECT city FROM sites WHERE site IN (SELECT DISTINCT site FROM visits WHERE site % 2 = 0) ORDER BY
    1; -- k
SELECT COUNT(DISTINCT health) FROM visits; -- n
SELECT COUNT(DISTINCT plan) FROM visits WHERE plan < 9; -- n
SELECT 'all', site AS s, COUNT(DISTINCT year) AS n FROM visits GROUP BY s ORDER BY n, s; -- kkn
SELECT female, COUNT(*), COUNT(DISTINCT person), COUNT(DISTINCT site) FILTER (WHERE site > 2) FROM
    visits GROUP BY 1 HAVING COUNT(DISTINCT year) > 1 ORDER BY 1; -- kiin
SELECT COUNT(DISTINCT CASE WHEN year > 3 THEN year END) FROM visits; -- n
"""
QUERIES = [
    (" ".join(sql.split()), kinds)
    for sql, kinds in re.findall(r"(.+?); -- (\w+)", _TEXT, re.DOTALL)
]
