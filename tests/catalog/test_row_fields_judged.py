"""The ways in which a routine can name a column as a field of a row. PostgreSQL runs each, and judges `impact`."""

import json

import psycopg
import pytest

from meteor_tasks import open_catalog
from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.testing import run_extractor
from tests.catalog.company import write
from tests.extractors.test_postgres_dependents import plpgsql
from tests.support.postgres import cluster

#: Each is its parameter, what it declares and its body. All need the column `a` of `t`, and none needs `b`.
FUNCTIONS = {
    "numbered": ("t", "", "RETURN $1.a"),
    "numbered_and_named": ("p t", "", "RETURN ($1).a"),
    "aliased": ("t", "p ALIAS FOR $1;", "RETURN p.a"),
    "in_parentheses": ("p t", "", "RETURN (p).a"),
    "qualified": ("p t", "", "RETURN qualified.p.a"),
    "element": ("p t[]", "", "RETURN p[1].a"),
    "each": ("p t[]", "r record;", "FOREACH r IN ARRAY p LOOP RETURN r.a; END LOOP"),
    "typed": ("", "r t;", "r.a := 1; RETURN 1"),
    "typed_in_full": ("", "r public.t;", "RETURN r.a"),
    "populated": ("", "r record;", "r := json_populate_record(NULL::t, '{}'); RETURN r.a"),
    "casted": ("", "", "RETURN (CAST(NULL AS t)).a"),
    "copied": ("", "r record; s record;", "SELECT * INTO r FROM t; s = r; RETURN s.a"),
    "bound": ("", "r record;", "SELECT * INTO r FROM t; FOR n IN 1..r.a LOOP END LOOP; RETURN 1"),
    "labelled": ("", "", "<<own>> DECLARE r record; BEGIN SELECT * INTO r FROM t; RETURN own.r.a; END"),
    "called": ("", "", "RETURN (one()).a"),
    "called_and_kept": ("", "r record;", "r := one(); RETURN r.a"),
    "of_a_subquery": ("", "r record;", "r := (SELECT t FROM t LIMIT 1); RETURN r.a"),
    "upper_case": ("", "c CURSOR FOR SELECT * FROM t;", "FOR R IN c LOOP RETURN R.A; END LOOP"),
}
#: A query takes their fields as columns, which are not followed.
DOUBTED = {
    "unnested": ("p t[]", "", "RETURN (SELECT sum(x.a) FROM unnest(p) x)"),
    "from_json": ("", "", "RETURN (SELECT a FROM json_populate_record(NULL::t, '{}'))"),
}
TRIGGERS = {
    "branched": ("r record;", "IF TG_OP = 'DELETE' THEN r := OLD; ELSE r := NEW; END IF; PERFORM r.a"),
    "by_default": ("r record := NEW;", "RAISE DEBUG '%', r.a"),
    "coalesced": ("", "IF (coalesce(NEW, OLD)).a > 0 THEN END IF"),
    "chosen": ("r record;", "r := CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END; RAISE DEBUG '%', r.a"),
    "counting": ("", "FOR n IN 1..NEW.a LOOP END LOOP"),
}
ARGUMENTS = {"": "", "t": "one()", "t[]": "ARRAY[one()]"}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    statements = [
        "CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 2); CREATE TABLE u (a int);",
        "CREATE FUNCTION one() RETURNS t LANGUAGE sql AS 'SELECT * FROM t';",
        "CREATE FUNCTION in_sql(OUT n int, t) LANGUAGE sql AS 'SELECT $1.a';",
    ]
    for name, (parameter, declared, body) in (FUNCTIONS | DOUBTED).items():
        statements.append(plpgsql(f"FUNCTION {name}({parameter}) RETURNS int", f"{body};", declared))
    for name, (declared, body) in TRIGGERS.items():
        statements.append(plpgsql(f"FUNCTION for_{name}() RETURNS trigger", f"{body}; RETURN NULL;", declared))
        statements.append(f"CREATE TRIGGER {name} AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION for_{name}();")
    with cluster() as server:
        database = server.create(statements="".join(statements))
        config = {"connection_url": server.url(), "include": {"databases": [database]}}
        records = [json.loads(it.to_json()) for it in run_extractor(Postgres, config).records]
        yield server.url(database), open_catalog(write(tmp_path_factory.mktemp("rows") / "all.ndjson", records))


def fails_without(url, column, name):
    parameter = "t" if name == "in_sql" else (FUNCTIONS | DOUBTED).get(name, [""])[0].removeprefix("p ")
    fire = f"ALTER TABLE t DISABLE TRIGGER USER, ENABLE TRIGGER {name}; INSERT INTO t SELECT * FROM t"
    with psycopg.connect(url) as connection, connection.transaction(force_rollback=True):
        connection.execute(f"ALTER TABLE t DROP COLUMN {column}")
        try:
            connection.execute(fire if name in TRIGGERS else f"SELECT {name}({ARGUMENTS[parameter]})")
        except psycopg.errors.UndefinedColumn:
            return True
    return False


def breaking(catalog, table, column):
    return {it.name: it.certain for it in catalog.impact(f"public.{table}", column).affected if it.effect == "breaks"}


@pytest.mark.parametrize("name", [*FUNCTIONS, "in_sql", *TRIGGERS, *DOUBTED])
def test_a_routine_breaks_without_the_column_that_it_names_and_no_other(judged, name):
    url, catalog = judged
    assert (fails_without(url, "a", name), fails_without(url, "b", name)) == (True, False)
    said = [breaking(catalog, *column).get(name) for column in ("ta", "tb", "ua")]
    assert said == ([False, False, None] if name in DOUBTED else [True, None, None])
