"""Functions, triggers, rules, policies and inheritance, from a real PostgreSQL that has no query log.

In `told`, `!` marks a column of `filters`, `~` one of `idle`, and `*` one of `unnamed`.
"""

import pytest

from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.testing import load, run_extractor, run_removals
from tests.extractors.tables import told
from tests.support.contract import check_sinks
from tests.support.postgres import VERSIONS, cluster

TABLES = """
CREATE TABLE src (id int, a int, b int); CREATE TABLE audit (x int, y int); CREATE TABLE kpi (id int, n int);
CREATE SCHEMA other; CREATE TABLE other.part (k int, v int) PARTITION BY RANGE (k);
CREATE TABLE other.part_all PARTITION OF other.part DEFAULT;
"""


@pytest.fixture(scope="module", params=VERSIONS)
def server(request):
    with cluster(version=request.param) as running:
        running.sql("postgres", "CREATE ROLE plain LOGIN PASSWORD 'plain-word'")
        yield running


class Made:
    def __init__(self, server, statements, **config):
        self.name = server.create(statements=TABLES + statements)
        url = server.url(user="plain", password="plain-word")
        self.config = {"connection_url": url, "include": {"databases": [self.name]}, "column_lineage": True} | config
        self.outcome = run_extractor(Postgres, self.config)
        self.told = {it.entity.urn.split(f":{self.name}.")[1]: told(it, self.name) for it in self.outcome.records}


def plpgsql(header, body, declared=""):
    return f"CREATE {header} LANGUAGE plpgsql AS $$ DECLARE {declared} BEGIN {body} END $$;"


def assert_told(made, expected):
    assert {name: made.told.get(name) for name in expected} == expected


FUNCTIONS = f"""
CREATE FUNCTION rows_of() RETURNS TABLE (k int, v int) LANGUAGE sql AS 'SELECT id, a FROM src WHERE b > 0';
CREATE FUNCTION whole() RETURNS SETOF src LANGUAGE sql AS 'SELECT * FROM src';
CREATE FUNCTION a_of(k int) RETURNS int RETURN (SELECT a FROM src WHERE id = k);
CREATE FUNCTION outer_of(k int) RETURNS int LANGUAGE sql AS 'SELECT a_of(k) + count(n) FROM kpi';
CREATE FUNCTION twice(k int) RETURNS int LANGUAGE sql AS 'SELECT 2 * k';
CREATE OPERATOR ## (RIGHTARG = int, FUNCTION = a_of);
{plpgsql("FUNCTION queried() RETURNS TABLE (v int)", "RETURN QUERY SELECT a FROM src;")}
{plpgsql("FUNCTION held() RETURNS int", "SELECT a INTO got FROM src; RETURN got;", "unused int; got int;")}
{plpgsql("FUNCTION dynamic() RETURNS int", "EXECUTE 'SELECT 1'; RETURN 1;")}
{plpgsql("FUNCTION one() RETURNS src", "SELECT * INTO got FROM src; RETURN got;", "got src;")}
CREATE FUNCTION packed() RETURNS src LANGUAGE sql AS 'SELECT s FROM src s';
CREATE FUNCTION step(int, int) RETURNS int LANGUAGE sql AS 'SELECT $1 + $2 + max(n) FROM kpi';
CREATE AGGREGATE total(int) (sfunc = step, stype = int);
CREATE VIEW summed AS SELECT total(x) FROM audit;
CREATE VIEW listed AS SELECT * FROM rows_of();
CREATE VIEW halved AS SELECT k FROM rows_of();
CREATE VIEW typed AS SELECT a FROM whole();
CREATE VIEW nested AS SELECT x, outer_of(y) AS z FROM audit;
CREATE VIEW filtered AS SELECT x FROM audit WHERE a_of(y) > 0;
CREATE VIEW pure AS SELECT twice(x) AS z FROM audit;
CREATE VIEW operated AS SELECT ## x AS z FROM audit;
CREATE VIEW from_query AS SELECT v FROM queried();
CREATE VIEW from_variable AS SELECT held();
CREATE VIEW untraced AS SELECT dynamic();
CREATE VIEW texted AS SELECT query_to_xml('TABLE src', true, true, '');
CREATE VIEW plain AS SELECT abs(x) AS z FROM audit;
"""


def test_a_view_has_the_edges_of_the_functions_that_it_calls(server):
    expected = {
        "listed": "<src(a,b,id) k=id v=a calls:rows_of()",
        "halved": "<src(a~,b,id) k=id calls:rows_of()",
        "typed": "<src(a) a=a calls:whole()",
        "nested": "<audit(x,y) x=x z=y <kpi(n) z=n <src(a,id) z=a calls:outer_of(integer)",
        "filtered": "<audit(x,y) x=x <src(a,id) calls:a_of(integer)",
        "pure": "<audit(x) z=x calls:twice(integer)",
        "operated": "<audit(x) <src(a,id) calls:a_of(integer) column_lineage",
        "from_query": "<src(a) v=a calls:queried()",
        "from_variable": "<src(a) calls:held() column_lineage",
        "untraced": "calls:dynamic() column_lineage lineage",
        "texted": "lineage",
        "whole()": "<src(a*,b*,id*)",
        "outer_of(integer)": "<kpi(n) <src(a,id) calls:a_of(integer)",
        "one()": "<src(a*,b*,id*)",
        "packed()": "<src(a*,b*,id*)",
        "summed": "<audit(x) total=x <kpi(n) calls:total(integer) column_lineage",
        "held()": "<src(a)",
    }
    assert_told(Made(server, FUNCTIONS, part_size=3), expected)


def test_without_column_lineage_a_view_that_calls_a_function_is_marked(server):
    made = Made(server, FUNCTIONS, column_lineage=False)
    assert_told(made, {"listed": "lineage", "operated": "<audit(x) lineage", "plain": "<audit(x)", "whole()": None})
    assert any("column_lineage is off" in it for it in made.outcome.warnings)


def test_a_routine_has_the_edges_of_all_that_it_calls_and_says_what_it_writes(server):
    bodies = {
        "inner_load()": "INSERT INTO kpi (id, n) SELECT id, a FROM src; CALL nightly();",
        "nightly()": "IF now() > '2000-01-01' THEN CALL inner_load(); END IF;",
        "store(k int)": "INSERT INTO kpi (n) VALUES (k) ON CONFLICT (id) DO NOTHING;",
        "store(k text)": "TRUNCATE audit;",
        "store(k int, j int)": "DELETE FROM kpi WHERE n < k;",
        "either()": "CALL store(1);",
        "counted()": "CALL store(1, (ARRAY[1, 2])[1]);",
        "moved()": "UPDATE src SET a = b WHERE id > 0;",
        "bumped()": "UPDATE src SET a = a + 1 WHERE id > 0; INSERT INTO audit (x) VALUES (1) RETURNING y INTO n;",
        "looped()": "FOR r IN SELECT * FROM src LOOP RAISE NOTICE '%', r.b; END LOOP;",
        "twice()": "FOR r IN TABLE kpi LOOP END LOOP; FOR r IN SELECT * FROM src LOOP n := r.id; END LOOP;",
        "missing()": "CALL nowhere();",
    }
    statements = [plpgsql(f"PROCEDURE {header}", body, "r record; n int;") for header, body in bodies.items()]
    statements.append(plpgsql("PROCEDURE typed()", "r.x := 1;", "v src.a%TYPE; r audit%ROWTYPE;"))
    statements.append(
        plpgsql("PROCEDURE opened()", "OPEN c(1);", "c CURSOR (k int) FOR SELECT a FROM src WHERE b = k;")
    )
    statements.append("CREATE FUNCTION b_of(r src) RETURNS int LANGUAGE sql AS 'SELECT r.b'")
    loads = "<src(a,id) kpi.id=id kpi.n=a >kpi(id,n)"
    expected = {
        "nightly()": f"{loads} calls:inner_load()",
        "inner_load()": f"{loads} calls:nightly()",
        "store(integer)": ">kpi(id,n)",
        "store(text)": ">audit()",
        "either()": "calls:store(integer) calls:store(text) lineage",
        "counted()": ">kpi(n) calls:store(integer, integer)",
        "moved()": "<src(b,id) src.a=b >src(a)",
        "bumped()": ">audit(x,y) >src(a,id)",
        "looped()": "<src(a*,b,id*)",
        "twice()": "<kpi(id*,n*) <src(a*,b*,id)",
        "missing()": "lineage",
        "opened()": "<src(a,b)",
        "typed()": "<audit(x,y*) <src(a)",
        '"b_of(public.src)"': "<src(b)",
    }
    assert_told(Made(server, "".join(statements)), expected)


def trigger(name, when, body, options="FOR EACH ROW"):
    function = plpgsql(f"FUNCTION {name}() RETURNS trigger", f"{body} RETURN NEW;")
    return f"{function} CREATE TRIGGER {name} {when} {options} EXECUTE FUNCTION {name}();"


ATTACHED = f"""
{trigger("log", "AFTER INSERT OR DELETE ON src", "INSERT INTO audit VALUES (new.a, length('s3cr'));")}
CREATE TRIGGER log AFTER INSERT ON other.part FOR EACH ROW EXECUTE FUNCTION log();
{trigger("guard", "BEFORE UPDATE OF a ON src", "IF OLD.id < 0 THEN RAISE; END IF;", "FOR EACH ROW WHEN (new.b > 0)")}
{trigger("fill", "BEFORE INSERT ON src", "NEW.b := NEW.a * 2;")}
{trigger("tell", "AFTER INSERT ON kpi", "PERFORM pg_notify('c', to_json(NEW)::text);")}
{trigger("bulk", "AFTER INSERT ON src", "INSERT INTO kpi (n) SELECT b FROM fresh;", "REFERENCING NEW TABLE fresh")}
{trigger("whole", "AFTER INSERT ON kpi", "INSERT INTO audit VALUES (NEW.*);")}
{trigger("leaf", "AFTER INSERT ON other.part_all", "INSERT INTO kpi (n) VALUES (new.v);")}
CREATE TABLE docs (title text, body text, words tsvector);
CREATE TRIGGER "a.b" BEFORE INSERT ON docs FOR EACH ROW
    EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.english', title);
CREATE RULE copy AS ON UPDATE TO kpi WHERE old.id::text <> ' DO s3cr' DO ALSO (
    INSERT INTO audit (x) VALUES (new.n); DELETE FROM docs);
CREATE POLICY own ON src FOR SELECT USING (id IN (SELECT id FROM kpi WHERE n::text = 's3cr'));
CREATE POLICY open ON kpi USING (true);
"""


def test_triggers_rules_and_policies(server, tmp_path):
    made = Made(server, ATTACHED)
    expected = {
        "src.log": "<src(a) audit.x=a >audit(x,y) calls:log() attached_to:src:insert:delete",
        "log()": ">audit(x,y)",
        "src.guard": "<src(a,b,id) calls:guard() attached_to:src:update",
        "src.fill": "<src(a) src.b=a >src(b) calls:fill() attached_to:src:insert",
        "kpi.tell": "<kpi(id*,n*) calls:tell() attached_to:kpi:insert",
        "src.bulk": "<src(b) kpi.n=b >kpi(n) calls:bulk() attached_to:src:insert",
        "kpi.whole": "<kpi(id,n) audit.x=id audit.y=n >audit(x,y) calls:whole() attached_to:kpi:insert",
        "bulk()": ">kpi(n)",
        "other.part_all.log": None,
        "other.part_all.leaf": "<other.part(v) kpi.n=v >kpi(n) calls:leaf() attached_to:other.part:insert",
        'docs."a.b"': "<docs(title,words) attached_to:docs:insert",
        "kpi.copy": "<kpi(id,n!) audit.x=n >audit(x) >docs() attached_to:kpi:update",
        "src.own": "<kpi(id,n) <src(id) attached_to:src:select",
        "kpi.open": "<kpi() attached_to:kpi:select:insert:update:delete",
    }
    assert_told(made, expected)
    assert "s3cr" not in str(made.outcome)
    check_sinks(made.outcome.records, tmp_path)


def test_a_dropped_trigger_is_removed_and_one_that_is_no_longer_asked_for_is_not(server):
    made = Made(server, ATTACHED)
    server.sql(made.name, 'DROP TRIGGER "a.b" ON docs; DROP TRIGGER log ON other.part; DROP POLICY own ON src')
    removed, kept = run_removals(Postgres, made.config, made.outcome)
    assert (sorted(it.split(":", 3)[3].replace(made.name, "db") for it in removed), kept) == (
        ["policy:db.src.own", 'trigger:db.docs."a.b"', "trigger:db.other.part.log"],
        {},
    )
    for narrower, is_covered in (({}, True), ({"column_lineage": False}, False), ({"exclude": {"tables": "*"}}, False)):
        extractor, ctx = load(Postgres, made.config | narrower)
        assert [extractor.covers(ctx, urn) for urn in removed] == [is_covered] * 3


def test_a_child_says_which_columns_it_inherits(server):
    made = Made(server, "CREATE TABLE child (a int, own int) INHERITS (src, kpi)", include_partitions=True)
    assert made.told["child"] == "inherits:src:id:a:b inherits:kpi:id:n"
    assert made.told["other.part_all"] == "inherits:other.part:k:v"
    (child,) = (it for it in made.outcome.records if it.entity.name == "child")
    assert [it.properties.get("also_own") for it in child.edges] == [["id", "a"], ["id"]]


def test_a_partition_and_its_parent_share_an_edge(server):
    made = Made(server, "CREATE VIEW v AS SELECT p.k, to_json(q) AS j FROM other.part p, other.part_all q")
    assert made.told["v"] == "<other.part(k,v*) k=k j=k+v"


def test_a_column_that_a_view_is_only_bound_to_is_idle(server):
    made = Made(server, "CREATE VIEW v AS WITH c AS (SELECT * FROM src) SELECT id FROM c WHERE b > 0")
    assert made.told["v"] == "<src(a~,b,id) id=id"
