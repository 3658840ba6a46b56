"""Seeded queries over the schemas of `hostile`, from a grammar of what the planner accepts."""

import re

from accountant_server.errors import InvalidRequest
from tests.engines.stores import plan_of


def _forms(text):
    return [form.strip() for form in text.split(";")]


# <name> stands for any form of that name, and @ for a table. Engines may differ in the last bit of
# LN and EXP, so those are rounded.
LEAVES = {
    "int": _forms("@i; @i; @j; @h; 2; -1; 0; 9223372036854775807"),
    "float": _forms("@x; @x; @y; @y; 0.5; 1e99; 1e-200"),
    "bool": _forms("@f; @x > 1; @g = 'a'; @h IN (1, 3); @i <= 2; @y < 2; @j <> 1"),
    "text": _forms("@g; @t; @t; 'a'; '\\'; ''''; '${env:HOME}'"),
    "date": _forms("@d; @e; DATE '2020-03-01'"),
    "time": _forms("@s"),
}
FORMS = {
    "int": _forms("""(<int> + <int>); (<int> - <int>); (<int> * <int>); (<int> % <int>);
        (<int> // <int>); ABS(<int>); (- <int>); CAST(<float> AS BIGINT); CAST(<text> AS BIGINT);
        CAST(<bool> AS INT); LENGTH(<text>); LEAST(<int>, <int>); COALESCE(<int>, <int>);
        NULLIF(<int>, <int>); ROUND(<int>, -1); (<date> - <date>); YEAR(<date>); WEEK(<date>);
        EXTRACT(DOY FROM <date>); EXTRACT(DOW FROM <time>); EXTRACT(HOUR FROM <time>);
        DATE_DIFF('month', <date>, <date>); DATE_DIFF('minute', <time>, <time>);
        WIDTH_BUCKET(<float>, -1, 10, 4); CASE WHEN <bool> THEN <int> ELSE <int> END"""),
    "float": _forms("""(<float> + <int>); (<float> - <float>); (<float> * <float>);
        (<float> / <float>); (<int> / <int>); ABS(<float>); FLOOR(<float>); CEIL(<float>);
        ROUND(<float>); ROUND(<float>, 2); SQRT(<float>); POWER(<float>, 3); ROUND(LN(<float>), 3);
        ROUND(LEAST(EXP(<float>), 100), 3); CAST(<text> AS DOUBLE); GREATEST(<float>, <float>);
        (<float> * PI()); COALESCE(<float>, <float>); CASE WHEN <bool> THEN <float> END"""),
    "bool": _forms("""(<bool> AND <bool>); (<bool> OR <bool>); (NOT <bool>); (<int> < <int>);
        (<float> >= <float>); (<float> = <float>); (<text> < <text>); (<text> = <text>);
        (<float> IS NULL); (<int> BETWEEN 0 AND 5); (<float> IN (0, 0.5)); (<date> < <time>);
        (<text> IN ('a', 'É', '\\')); (<text> LIKE 'a%'); (<text> LIKE '_'); (<text> ILIKE '%é%');
        (<text> LIKE '!%' ESCAPE '!'); (<text> LIKE '\\'); (<text> LIKE 'a_b');
        (<int> IS DISTINCT FROM <int>); (<bool> < <bool>); (NOT <int>);
        (<text> = <int>); (<text> > <float>)"""),
    "text": _forms("""LOWER(<text>); UPPER(<text>); TRIM(<text>); SUBSTRING(<text>, 2);
        LEFT(<text>, 1); (<text> || <text>); CAST(<int> AS TEXT); CAST(<date> AS TEXT);
        CAST(<bool> AS TEXT); GREATEST(<text>, <text>); COALESCE(<text>, <text>)"""),
    "date": _forms("""DATE_TRUNC('month', <date>); DATE_TRUNC('week', <date>);
        DATE_TRUNC('quarter', <time>); DATE_TRUNC('year', <date>); CAST(<time> AS DATE);
        (<date> + <int>); LEAST(<date>, <date>); MAKE_DATE(<int>, <int>, <int>);
        (<date> + INTERVAL (<int>) MONTH)"""),
    "time": _forms("""DATE_TRUNC('hour', <time>); (<time> + INTERVAL 3 DAY);
        (<time> - INTERVAL 1 YEAR); CAST(<date> AS TIMESTAMP)"""),
}
CHOICES = {
    "value": _forms("""@x; @x; @i; @i; @h; <int>; <float>; LEAST(GREATEST(<float>, -3), 8);
        LEAST(GREATEST(<int>, 0), 1000)"""),
    "aggregate": _forms("""COUNT(*); COUNT(<float>); COUNT(<text>); COUNT(DISTINCT <unit>);
        SUM(<value>); SUM(<value>); AVG(<value>); AVG(<bool>); STDDEV(<value>); MEDIAN(<value>);
        SUM(<value>) FILTER (WHERE <bool>); COUNT(*) FILTER (WHERE <bool>)"""),
    "key": _forms(
        "@g; @h; @f; @t; @j; @y; MONTH(@d); <bool>; <text>; <int>; <float>; <date>; <time>"
    ),
    "join": _forms("JOIN; JOIN; LEFT JOIN; RIGHT JOIN; FULL JOIN"),
    "order": _forms("j; t DESC; y NULLS FIRST, f; e, s DESC"),
    "compared": _forms("<; <=; <>; >=; ="),
    "paired": _forms("b.t = a.t; b.e BETWEEN a.e AND a.e + 60; (b.y < a.y OR a.t IS NULL)"),
    "few": ["1", "1", "2"],
    "unpivot": _forms("UNPIVOT (v FOR k IN (i, j)); UNPIVOT INCLUDE NULLS (v FOR k IN (i, j))"),
    "not": ["", "NOT"],
    "within": _forms("<key_names>; <key_names>; <key_names>, g"),
    "frame": _forms("""; ; ROWS 1 PRECEDING; ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING"""),
    "rank": _forms("ROW_NUMBER(); ROW_NUMBER(); RANK(); DENSE_RANK()"),
    "set": _forms("UNION; INTERSECT; EXCEPT"),
}
_OVER = "OVER (PARTITION BY <within> ORDER BY <order> <frame>)"
_WINDOWS = f"""<rank> {_OVER} AS i, SUM(j) {_OVER} AS j, AVG(x) {_OVER} AS x, LAG(y) {_OVER} AS y,
    LEAD(f, 2, TRUE) {_OVER} AS f, FIRST_VALUE(g) {_OVER} AS g, LAST_VALUE(t) {_OVER} AS t,
    MIN(d) {_OVER} AS d, MAX(e) {_OVER} AS e, s"""
_PICKED = """ARG_MIN(i, y) AS i, ANY_VALUE(j) AS j, ARG_MAX(x, t) AS x, ARG_MIN(y, e) AS y,
    ARG_MAX(f, j) AS f, ARG_MIN(g, f) AS g, MAX(t) AS t, MIN(d) AS d, MAX(e) AS e, MIN(s) AS s"""
_PER_UNIT = """COUNT(*) AS i, SUM(j) AS j, SUM(x) AS x, MAX(y) AS y, BOOL_OR(f) AS f, MIN(g) AS g,
    MAX(t) AS t, MIN(d) AS d, MAX(e) AS e, MIN(s) AS s"""
_ONE_A_UNIT = f"SELECT <key_names>, <spare_h> {_PER_UNIT} FROM"
# Each has the names of its tables, then its FROM.
ANY_UNIT = [
    ("a", "a"),
    ("a", "a"),
    ("ap", "a JOIN p ON a.h = p.h"),
    ("ap", "a LEFT JOIN p ON a.t = p.t AND p.i > 0"),
    ("a", "(SELECT * FROM a WHERE x > 0 OR f) a"),
    ("a", "(SELECT * FROM a WHERE t IN (SELECT t FROM p)) a"),
    ("ap", "p, a WHERE (a.h = p.h AND a.f OR p.h = a.h AND p.f) <and>"),
    ("a", "(SELECT * FROM a WHERE <not> EXISTS (FROM p WHERE p.t = a.t AND p.j <compared> a.j)) a"),
    ("a", "(SELECT * FROM a WHERE EXISTS (FROM p WHERE p.j BETWEEN a.i AND a.j)) a"),
    ("a", "(SELECT * FROM a WHERE x > (SELECT x FROM p WHERE p.h = a.h ORDER BY x LIMIT 1)) a"),
    ("a", "(SELECT * FROM a UNION ALL SELECT * FROM b WHERE f) a"),
    ("a", "(SELECT * FROM a UNION ALL SELECT * FROM a) a"),
    ("a", "(SELECT u, h, i, j, x, y, f, g, t, d, e, s FROM a, UNNEST([i, j]) n (k) WHERE k > 0) a"),
    ("a", "(SELECT u, h, v AS i, LENGTH(k) AS j, x, y, f, g, t, d, e, s FROM a <unpivot>) a"),
]
KEYED = [
    ("ab", "a <join> b USING (<key_names>)"),
    ("ab", "a <join> a b USING (<key_names>)"),
    ("abp", "a <join> b USING (<key_names>) JOIN p ON b.g = p.g"),
    ("a", f"(SELECT u, h, {_PER_UNIT} FROM a GROUP BY u, h) a"),
    ("a", f"({_ONE_A_UNIT} a GROUP BY ALL HAVING COUNT(*) > 1) a"),
    ("ab", f"a <join> (SELECT u, h, {_PER_UNIT} FROM b GROUP BY u, h) b USING (<key_names>)"),
    ("a", "(SELECT * FROM a WHERE (<key_names>) IN (SELECT <key_names> FROM b WHERE f)) a"),
    ("a", "(SELECT DISTINCT * FROM a) a"),
    ("ab", f"({_ONE_A_UNIT} a GROUP BY ALL) a <join> ({_ONE_A_UNIT} b GROUP BY ALL) b ON <on>"),
    ("ab", "a <join> b ON <on>"),
    (
        "a",
        f"({_ONE_A_UNIT} (SELECT * FROM a FULL JOIN (SELECT <key_names> FROM b) b"
        " USING (<key_names>)) GROUP BY ALL) a",
    ),
    ("a", "(SELECT * FROM a WHERE (<key_names>, g) IN (SELECT <key_names>, g FROM b)) a"),
    ("abp", "p, b, a WHERE p.g = a.g AND <on> <and>"),
    ("abp", "a LEFT JOIN (b JOIN p ON b.g = p.g) ON <same_unit>"),
    (
        "a",
        "(SELECT * FROM a WHERE <not> EXISTS (FROM b WHERE <same_unit> AND b.y <compared> a.y)) a",
    ),
    ("a", "(SELECT * FROM a WHERE <not> EXISTS (FROM b WHERE <same_unit> AND <paired>)) a"),
    ("a", "(SELECT * FROM a WHERE x >= (SELECT AVG(x) FROM b WHERE <same_unit> AND <paired>)) a"),
    ("a", "(SELECT * FROM a WHERE j IN (SELECT j FROM b WHERE <same_unit> AND <paired>)) a"),
    ("ab", f"a, LATERAL (SELECT MIN(h) AS h, {_PER_UNIT} FROM b WHERE <same_unit>) b"),
    ("ab", "a LEFT JOIN LATERAL (FROM b WHERE <same_unit> ORDER BY <order> LIMIT <few>) b ON TRUE"),
    ("a", f"(SELECT u, h, {_WINDOWS} FROM a WHERE f OR i > 0) a"),
    ("a", f"(SELECT * FROM a QUALIFY <rank> {_OVER} <= <few>) a"),
    ("ab", f"(SELECT *, <rank> {_OVER} AS n FROM a) a JOIN b ON <same_unit> AND n = <few>"),
    ("a", "(SELECT DISTINCT ON (<within>) * FROM a ORDER BY <order>) a"),
    ("a", f"(SELECT u, h, {_PICKED} FROM a GROUP BY u, h) a"),
    ("a", "(SELECT * FROM a <set> SELECT * FROM a WHERE f) a"),
]


def random_sql(draw, schema):
    tables, source = draw.choice(ANY_UNIT + KEYED * bool(schema.unit))
    choices = CHOICES | {
        "key_names": [", ".join(schema.unit)],
        "unit": [f"({', '.join(f'a.{part}' for part in schema.unit)})"],
        "on": [" AND ".join([*(f"a.{part} = b.{part}" for part in schema.unit), "<bool>"])],
        "same_unit": [" AND ".join(f"a.{part} = b.{part}" for part in schema.unit)],
        "spare_h": ["" if "h" in schema.unit else "COUNT(DISTINCT t) AS h,"],
    }

    def expand(text, depth):
        def one(match):
            if match[1] in choices:
                return expand(draw.choice(choices[match[1]]), depth)
            forms = FORMS if depth and draw.random() < 0.75 else LEAVES
            return expand(draw.choice(forms[match[1]]), depth - 1)

        return re.sub("@", lambda _: f"{draw.choice(tables)}.", re.sub(r"<(\w+)>", one, text))

    keys = ["<key>"] * draw.choice([0, 1, 1, 2])
    sql = f"SELECT {', '.join(keys + ['<aggregate>'] * draw.randint(1, 3))} FROM {source}"
    more = " AND <bool>" if "<and>" in source else " WHERE <bool>"
    sql = sql.replace("<and>", "") + more * (draw.random() < 0.4) + " GROUP BY ALL" * bool(keys)
    return " ".join(expand(sql, draw.randint(1, 3)).split())


def accepted_queries(draw, schema, count):
    """Each as its description and its plan."""
    found = []
    for _ in range(20 * count):
        sql = random_sql(draw, schema)
        options = {
            "mechanism": draw.choice(["gaussian", "laplace"]),
            "max_groups": draw.choice([None, None, 1, 2]),
            "max_rows_per_group": draw.choice([None, None, 1, 2]),
        }
        try:
            plan = plan_of(schema, sql, **options)
        except InvalidRequest:
            continue
        if plan.groups <= 100:  # many declared groups are slow, and show nothing more
            found.append((f"{sql} with {options}", plan))
        if len(found) == count:
            return found
    raise AssertionError("the planner refuses nearly every query of the grammar")
