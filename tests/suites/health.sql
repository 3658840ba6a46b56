SELECT sex, COUNT(*), SUM(cost) FROM persons JOIN visits ON person_id = patient GROUP BY sex;
SELECT kind, COUNT(*) FROM visits JOIN diagnoses ON visit = visit_id GROUP BY kind;
SELECT chapter, sex, COUNT(DISTINCT person_id) FROM concepts c, persons, diagnoses d, visits
    WHERE c.code = d.code AND visit_id = visit AND patient = person_id GROUP BY chapter, sex;
SELECT name, COUNT(*) FROM diagnoses LEFT JOIN concepts USING (code) GROUP BY name;
SELECT COUNT(*), COUNT(code) FROM persons LEFT JOIN (visits JOIN diagnoses ON visit = visit_id)
    ON patient = person_id AND position = 1;
SELECT sex, COUNT(*), COUNT(visit_id), COUNT(code) FROM ((persons LEFT JOIN visits
    ON patient = person_id) LEFT JOIN diagnoses ON visit = visit_id) GROUP BY sex;
SELECT COUNT(*) FROM visits, diagnoses WHERE (visit = visit_id AND code = '410')
    OR (visit_id = visit AND kind = 'emergency' AND code = '428');
SELECT COUNT(*), COUNT(visit), COUNT(visit_id) FROM (SELECT * FROM diagnoses WHERE code = '250') d
    FULL JOIN (SELECT * FROM visits WHERE kind = 'inpatient') v ON visit = visit_id;
SELECT a.code, b.code, COUNT(*) FROM diagnoses a JOIN diagnoses b
    ON a.visit = b.visit AND a.code < b.code GROUP BY 1, 2;
SELECT kind, AVG(cost) FROM visits JOIN diagnoses ON visit = visit_id AND position = 1
    WHERE code = '428' GROUP BY kind;
SELECT codes, COUNT(*) FROM (SELECT visit, COUNT(*) AS codes FROM diagnoses GROUP BY visit)
    GROUP BY codes;
SELECT kind, AVG(COALESCE(score, 0)) FROM visits LEFT JOIN (SELECT visit, SUM(weight) AS score
    FROM diagnoses JOIN concepts USING (code) GROUP BY visit) s ON visit = visit_id GROUP BY kind;
SELECT sex, COUNT(*) FROM persons WHERE EXISTS
    (SELECT 1 FROM visits WHERE patient = person_id AND kind = 'inpatient') GROUP BY sex;
SELECT COUNT(*) FROM persons p WHERE NOT EXISTS (SELECT * FROM visits v WHERE v.patient = p.person_id);
SELECT COUNT(*) FROM persons WHERE EXISTS (SELECT 1 FROM visits WHERE patient = person_id
    AND EXISTS (SELECT 1 FROM diagnoses WHERE visit = visit_id AND code = '250'));
SELECT kind, AVG(CAST(EXISTS (SELECT 1 FROM diagnoses d JOIN concepts c ON c.code = d.code
    WHERE visit = visit_id AND chapter = 'circulatory') AS INT)) FROM visits GROUP BY kind;
SELECT COUNT(*) FROM diagnoses d WHERE NOT EXISTS (SELECT 1 FROM concepts c WHERE c.code = d.code);
SELECT COUNT(*) FROM visits v WHERE NOT EXISTS
    (SELECT 1 FROM visits e WHERE e.patient = v.patient AND e.admitted < v.admitted);
SELECT COUNT(*) FROM visits v WHERE EXISTS
    (SELECT 1 FROM visits o WHERE o.patient = v.patient AND v.systolic <> o.systolic AND v.cost > 100);
SELECT kind, COUNT(*), COUNT(*) FILTER (WHERE EXISTS (SELECT 1 FROM visits r
    WHERE r.patient = v.patient AND r.admitted > v.discharged
    AND r.admitted <= v.discharged + INTERVAL 30 DAY)) AS readmitted FROM visits v GROUP BY kind;
SELECT sex, COUNT(*) FROM visits v, persons p WHERE v.patient = p.person_id AND NOT EXISTS
    (SELECT 1 FROM visits r WHERE r.patient = p.person_id
    AND r.admitted BETWEEN v.admitted + 1 AND COALESCE(p.died, DATE '2020-09-01')) GROUP BY sex;
SELECT COUNT(*) FROM visits v WHERE EXISTS (SELECT 1 FROM visits r WHERE r.patient = v.patient
    AND EXISTS (SELECT 1 FROM diagnoses WHERE visit = r.visit_id AND position * 50 < v.systolic));
SELECT COUNT(*) FROM persons WHERE EXISTS
    (SELECT kind FROM visits WHERE patient = person_id GROUP BY kind HAVING COUNT(*) >= 3);
SELECT COUNT(*) FROM visits WHERE EXISTS
    (SELECT 1 FROM concepts WHERE systolic BETWEEN 50 * weight AND 50 * weight + 10);
SELECT COUNT(*) FROM visits WHERE EXISTS (SELECT 1 FROM concepts WHERE weight = 3)
    AND NOT EXISTS (SELECT 1 FROM concepts WHERE name = 'Gout');
SELECT (SELECT COUNT(*) FROM visits WHERE patient = person_id) AS n, COUNT(*) FROM persons GROUP BY n;
SELECT COUNT(*) FROM visits v WHERE cost > (SELECT AVG(cost) FROM visits WHERE patient = v.patient);
SELECT kind, COUNT(*) FROM visits v
    WHERE admitted = (SELECT MAX(admitted) FROM visits l WHERE l.patient = v.patient) GROUP BY kind;
SELECT earlier, AVG(cost) FROM (SELECT cost, (SELECT COUNT(*) FROM visits e
    WHERE e.patient = v.patient AND e.admitted BETWEEN v.admitted - 90 AND v.admitted - 1) AS earlier
    FROM visits v) GROUP BY earlier;
SELECT AVG((SELECT COALESCE(SUM(cost), 0) FROM visits WHERE patient = person_id)) FROM persons;
SELECT (SELECT kind FROM visits WHERE patient = person_id ORDER BY admitted DESC LIMIT 1) AS last,
    COUNT(*) FROM persons GROUP BY last;
SELECT (SELECT chapter FROM concepts c WHERE c.code = d.code) AS chapter, COUNT(*) FROM diagnoses d
    GROUP BY 1;
SELECT COUNT(*) FROM visits WHERE visit_id IN (SELECT visit FROM diagnoses WHERE code LIKE '4%')
    AND visit_id NOT IN (SELECT visit FROM diagnoses WHERE code = '401');
SELECT COUNT(*) FROM visits v WHERE systolic NOT IN (SELECT systolic FROM visits o
    WHERE o.patient = v.patient AND o.kind = 'emergency' AND systolic IS NOT NULL);
SELECT COUNT(*) FROM diagnoses WHERE code = ANY (SELECT code FROM concepts WHERE weight > 0);
SELECT COUNT(*) FROM diagnoses WHERE code IN
    (SELECT code FROM concepts ORDER BY weight DESC, code LIMIT 3);
SELECT sex, AVG(n), AVG(total) FROM persons, LATERAL (SELECT COUNT(*) AS n, SUM(cost) AS total
    FROM visits WHERE patient = person_id) v GROUP BY sex;
SELECT following.kind, COUNT(*) FROM visits v LEFT JOIN LATERAL (SELECT kind FROM visits n
    WHERE n.patient = v.patient AND n.admitted > v.admitted ORDER BY n.admitted LIMIT 1) following
    ON TRUE GROUP BY 1;
SELECT kind, COUNT(*), AVG(cost) FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY patient
    ORDER BY admitted) AS n FROM visits) WHERE n = 1 GROUP BY kind;
SELECT sex, AVG(YEAR(admitted) - birth_year) FROM persons JOIN (SELECT * FROM visits QUALIFY
    ROW_NUMBER() OVER (PARTITION BY patient ORDER BY admitted) = 1) ON patient = person_id GROUP BY sex;
SELECT kind, COUNT(*) FROM (SELECT DISTINCT ON (patient) kind FROM visits
    ORDER BY patient, admitted DESC) GROUP BY kind;
SELECT first, last, COUNT(*), AVG(pressure) FROM (SELECT ARG_MIN(kind, admitted) AS first,
    MAX_BY(kind, admitted) AS last, ARG_MAX(systolic, admitted) AS pressure FROM visits
    GROUP BY patient) GROUP BY ALL;
WITH numbered AS (SELECT patient, systolic, ROW_NUMBER() OVER (PARTITION BY patient
    ORDER BY admitted) AS n FROM visits) SELECT COUNT(*), AVG(b.systolic - a.systolic)
    FROM numbered a JOIN numbered b ON a.patient = b.patient AND a.n = 1 AND b.n = 2;
WITH stays AS (SELECT discharged, LEAD(admitted) OVER (PARTITION BY patient ORDER BY admitted) AS next
    FROM visits WHERE kind = 'inpatient')
    SELECT AVG(CASE WHEN next - discharged BETWEEN 0 AND 30 THEN 1 ELSE 0 END) FROM stays;
SELECT before, kind, COUNT(*) FROM (SELECT kind, LAG(kind, 1, 'none') OVER w AS before FROM visits
    WINDOW w AS (PARTITION BY patient ORDER BY admitted)) GROUP BY ALL;
SELECT COUNT(*) FILTER (WHERE so_far > 30000), AVG(recent), AVG(n) FROM (SELECT SUM(cost) OVER w AS so_far,
    AVG(systolic) OVER (w ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING) AS recent,
    COUNT(*) OVER (PARTITION BY patient, kind) AS n FROM visits
    WINDOW w AS (PARTITION BY patient ORDER BY admitted));
SELECT kind, COUNT(*) FROM (SELECT patient, kind, RANK() OVER (PARTITION BY patient
    ORDER BY COUNT(*) DESC) AS place FROM visits GROUP BY patient, kind) WHERE place = 1 GROUP BY kind;
SELECT first, last, COUNT(*) FROM (SELECT DISTINCT patient, FIRST_VALUE(kind) OVER w AS first,
    LAST_VALUE(kind) OVER w AS last FROM visits WINDOW w AS (PARTITION BY patient ORDER BY admitted
    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)) GROUP BY ALL;
WITH gaps AS (SELECT patient, admitted, CASE WHEN admitted - LAG(admitted) OVER (PARTITION BY patient
    ORDER BY admitted) <= 30 THEN 0 ELSE 1 END AS starts FROM visits),
    episodes AS (SELECT patient, SUM(starts) OVER (PARTITION BY patient ORDER BY admitted) AS episode
    FROM gaps) SELECT AVG(n), COUNT(*) FROM (SELECT COUNT(*) AS n FROM episodes GROUP BY patient, episode);
SELECT chapter, COUNT(*) FROM (SELECT * FROM diagnoses JOIN concepts USING (code) QUALIFY DENSE_RANK()
    OVER (PARTITION BY visit ORDER BY weight DESC) = 1) GROUP BY chapter;
SELECT event, YEAR(day), COUNT(*) FROM (SELECT 'visit' AS event, admitted AS day FROM visits
    UNION ALL SELECT 'death', died FROM persons WHERE died IS NOT NULL
    UNION ALL SELECT 'smoker', NULL FROM persons WHERE smoker) GROUP BY ALL;
SELECT sex, COUNT(*) FROM persons JOIN (SELECT patient FROM visits WHERE systolic > 160
    UNION SELECT patient FROM visits JOIN diagnoses ON visit = visit_id WHERE code = '401') cohort
    ON patient = person_id GROUP BY sex;
SELECT COUNT(*) FROM (SELECT patient FROM visits WHERE kind = 'emergency'
    INTERSECT SELECT patient FROM visits WHERE kind = 'inpatient'
    EXCEPT SELECT person_id FROM persons WHERE smoker = 1);
SELECT measure, COUNT(*), AVG(value) FROM visits UNPIVOT (value FOR measure IN (systolic, diastolic))
    GROUP BY measure;
SELECT what, COUNT(DISTINCT patient) FROM (UNPIVOT visits ON admitted, discharged INTO NAME what VALUE day)
    WHERE day < DATE '2020-03-01' GROUP BY what;
SELECT sex, m.name, AVG(m.value) FROM visits v JOIN persons p ON v.patient = p.person_id CROSS JOIN
    LATERAL (VALUES ('upper', v.systolic), ('lower', v.diastolic)) m (name, value) GROUP BY ALL;
SELECT kind, COUNT(pressure) FROM visits, UNNEST([systolic, diastolic]) u (pressure) GROUP BY kind;
SELECT band, COUNT(*) FROM persons JOIN (VALUES ('older', 1930, 1959), ('younger', 1960, 2010))
    bands (band, since, until) ON birth_year BETWEEN since AND until GROUP BY band;
SELECT COUNT(*) FILTER (WHERE code = 250), COUNT(*) FILTER (WHERE code NOT IN (401, 410)),
    COUNT(*) FILTER (WHERE CAST(code AS INT) BETWEEN 400 AND 459) FROM diagnoses;
SELECT AVG(DATE_DIFF('day', MAKE_DATE(birth_year, birth_month, 15), admitted)), SUM(PI() * smoker)
    FROM persons JOIN visits ON patient = person_id WHERE NOT smoker OR birth_month;
SELECT COUNT(*), AVG(died - admitted) FROM persons JOIN visits ON patient = person_id
    WHERE died <= admitted + INTERVAL 2 YEAR AND admitted - INTERVAL 1 MONTH > DATE '2020-02-29';
SELECT COUNT(*), AVG(stays) FROM (SELECT ANY_VALUE(sex) AS sex, COUNT(*) AS stays FROM persons
    JOIN visits ON patient = person_id GROUP BY person_id ORDER BY stays) WHERE sex = 'F';
WITH codes (c, label) AS (VALUES ('250', 'sugar'), ('401', 'heart'), ('410', 'heart'))
    SELECT label, COUNT(*), COUNT(c) FROM diagnoses LEFT JOIN codes ON c = code GROUP BY label;
SELECT kind, SUM(points) FROM visits, diagnoses JOIN (SELECT '250' AS c, 1 AS points
    UNION ALL SELECT '428', 3) s ON s.c = code AND points > position WHERE visit = visit_id GROUP BY kind;
SELECT AVG(age) FROM (persons JOIN visits ON patient = person_id) stays,
    LATERAL (SELECT YEAR(stays.admitted) - birth_year AS age) computed;
SELECT COUNT(*) FROM visits v WHERE 40 < (SELECT COALESCE(MIN(n.admitted), DATE '2021-01-01')
    - v.admitted FROM visits n WHERE n.patient = v.patient AND n.admitted > v.admitted);
